"""Lets through one SELECT that reads the declared tables and nothing else, judging by DuckDB's own parse of it."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import duckdb

from ebbtide.errors import PolicyError
from ebbtide.policy.faults import unknown
from ebbtide.query.engine import Engine, literal, rejected

Parameters = Sequence[object] | Mapping[str, object]

TABLE_FUNCTIONS = frozenset(("range", "generate_series", "unnest", "json_each", "json_tree"))
_READING_NODES = ("SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE")
# These tell of the engine or its host, or bind SQL of their own.
_FORBIDDEN = (
    *("current_setting", "getenv", "getvariable", "json_serialize_plan", "write_log", "nextval", "setval"),
    *("get_block_size", "pg_get_viewdef", "pg_get_constraintdef", "format_type", "sleep_ms", "pg_sleep"),
)
_LONGEST_BYTES = 1 << 20


@dataclass
class Statement:
    """`tables` are the declared ones that it names. With `collates`, equal text need not be the same text."""

    sql: str
    tables: set[str] = field(default_factory=set)
    collates: bool = False
    slots: dict[int, tuple[int, str]] = field(default_factory=dict)


def checked(engine: Engine, sql: str, parameters: Parameters, declared: Collection[str]) -> Statement:
    statement = _parsed(engine, sql, declared)
    if not statement.slots and not parameters:
        return statement
    # DuckDB shows a plan only for literals, so it spells each value as one.
    given = parameters if isinstance(parameters, Mapping) else {str(n): v for n, v in enumerate(parameters, 1)}
    if given.keys() != (wanted := {name for _, name in statement.slots.values()}):
        raise PolicyError(f"The SQL has {len(wanted)} parameters, which are not the {len(given)} given; match them up.")
    text = sql.encode()
    for start, (length, name) in sorted(statement.slots.items(), reverse=True):
        text = text[:start] + f" {_spelled(given[name])} ".encode() + text[start + length :]
    return _parsed(engine, text.decode(), declared)


def _spelled(value: object) -> str:
    if isinstance(value, str):
        return literal(value)
    if isinstance(value, float):
        return f"('{value!r}'::DOUBLE)"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_spelled, value))}]"
    try:
        return f"({duckdb.ConstantExpression(value)})"
    except duckdb.Error:
        raise PolicyError(f"A parameter cannot be of type {type(value).__name__}; pass text or a number.") from None


def _parsed(engine: Engine, sql: str, declared: Collection[str]) -> Statement:
    if "\0" in sql or len(encoded := sql.encode(errors="replace")) > _LONGEST_BYTES or encoded.decode() != sql:
        raise PolicyError("The SQL must be text of at most 1 MB, without NUL characters; shorten or correct it.")
    statement = Statement(sql)
    try:
        tree = json.loads(engine.value(f"SELECT json_serialize_sql({literal(sql)}, skip_null := true)"))
        if tree["error"] and tree["error_type"] != "not implemented":
            raise rejected(tree["error_message"])
        if tree["error"] or len(tree["statements"]) != 1:
            raise PolicyError("A query is exactly one SELECT, and a PIVOT must list its values with IN; rewrite it.")
        _Walk(statement, declared).visit(tree["statements"], frozenset())
    except RecursionError:
        raise PolicyError("The SQL is nested too deeply; simplify it.") from None
    return statement


def refusal(what: str) -> PolicyError:
    return PolicyError(f"A query only reads the declared streams, so it cannot use {what}; take that out.")


def _folded(name: str) -> bytes:
    """DuckDB ignores the case of ASCII letters only."""
    return name.encode().lower()


class _Walk:
    def __init__(self, statement: Statement, declared: Collection[str]) -> None:
        self._statement = statement
        self._declared = {_folded(name): name for name in declared}

    def visit(self, node: Any, local: frozenset[bytes]) -> None:
        """`local` are the names that WITH has defined at this point."""
        if isinstance(node, list):
            for item in node:
                self.visit(item, local)
        if not isinstance(node, dict):
            return
        for entry in node.get("cte_map", {}).get("map", ()):
            self.visit(entry["value"], local)
            local |= {_folded(entry["key"])}
        self._judge(node, local)
        own = {_folded(node["cte_name"])} if node.get("type") == "RECURSIVE_CTE_NODE" else set()
        for key, child in node.items():
            if key != "cte_map":
                self.visit(child, local | own if key == "right" else local)

    def _judge(self, node: dict[str, Any], local: frozenset[bytes]) -> None:
        kind, statement = str(node.get("type")), self._statement
        if kind.endswith("_NODE") and kind not in _READING_NODES:
            raise refusal(kind.partition("_")[0])
        if kind == "SHOW_REF" and "query" not in node:
            raise refusal("SHOW, or DESCRIBE without a SELECT")
        if (
            kind == "TABLE_FUNCTION"
            and (name := node["function"].get("function_name", "")).lower() not in TABLE_FUNCTIONS
        ):
            raise refusal(f"{name}()")
        if node.get("function_name", "").lower() in _FORBIDDEN:
            raise refusal(f"{node['function_name']}()")
        if kind == "BASE_TABLE":
            self._table(".".join(path := node["qualified_name"]["path"]), len(path) == 1, local)
        if kind == "VALUE_PARAMETER":
            statement.slots[node["query_location"]] = node["query_location_length"], node["identifier"]
        statement.collates |= kind == "COLLATE"

    def _table(self, name: str, is_bare: bool, local: frozenset[bytes]) -> None:
        if is_bare and _folded(name) in local:
            return
        if not is_bare or _folded(name) not in self._declared:
            choices = list(self._declared.values())
            raise PolicyError(f"A query only reads the declared streams: {unknown('table', name, choices)}.")
        self._statement.tables.add(self._declared[_folded(name)])
