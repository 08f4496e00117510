"""Turns the filters in DuckDB's plan into ranges. Whatever is not understood restricts nothing."""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import reduce
from operator import or_
from typing import Any

from ebbtide.query.engine import sql_type
from ebbtide.query.subjects import Subject
from ebbtide.sources.clock import DAY, EARLIEST, EPOCH, LATEST, MICROSECOND
from ebbtide.sources.narrowing import Range

Node = dict[str, Any]
Options = list[dict[str, Range]]

_MOST_OPTIONS = 32
_ZONED = "TIMESTAMP WITH TIME ZONE"
_TIMES = (_ZONED, "TIMESTAMP", "DATE")
INTEGER = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER")
_DAYS_IN = {"second": 1, "minute": 1, "hour": 1, "day": 2, "week": 8, "month": 32, "quarter": 93, "year": 367}
# Whether each comparison bounds its left side from below and from above, and whether strictly.
_COMPARISONS = {
    "COMPARE_EQUAL": (True, True, False),
    "COMPARE_GREATERTHAN": (True, False, True),
    "COMPARE_GREATERTHANOREQUALTO": (True, False, False),
    "COMPARE_LESSTHAN": (False, True, True),
    "COMPARE_LESSTHANOREQUALTO": (False, True, False),
}


def every_row() -> Options:
    return [{}]


def all_of(parts: Iterable[Options]) -> Options:
    def both(left: Options, right: Options) -> Options:
        return _few([a | {name: a.get(name, Range()) & b[name] for name in b} for a in left for b in right])

    return reduce(both, parts, every_row())


def any_of(parts: Iterable[Options]) -> Options:
    options = [option for part in parts for option in part]
    return _few(options) if all(options) else every_row()


def _few(options: Options) -> Options:
    if len(options) <= _MOST_OPTIONS:
        return options
    shared = set.intersection(*map(set, options))
    return [{name: reduce(or_, (option[name] for option in options)) for name in shared}]


@dataclass(frozen=True)
class _Operand:
    """A column, or a function of it that is at most `slack` microseconds away. `type` is the function's."""

    column: str
    type: str
    slack: int = 0
    parsed: bool = False


@dataclass(frozen=True)
class Filters:
    """Reads the filters on one table. Without `texts`, comparisons of text are left alone."""

    subject: Subject
    texts: bool

    def of_scan(self, node: Node, column: str) -> Options:
        """A filter that DuckDB has put into the scan itself."""
        kind = node["filter_type"].removeprefix("LEGACY_")
        if kind in ("CONJUNCTION_AND", "CONJUNCTION_OR"):
            parts = [self.of_scan(child, column) for child in node["child_filters"]]
            return all_of(parts) if kind.endswith("AND") else any_of(parts)
        if kind == "OPTIONAL_FILTER":
            return self.of_scan(node["child_filter"], column)
        if kind == "EXPRESSION_FILTER":
            return self.of_expression(node["expr"], lambda _: column)
        if kind == "CONSTANT_COMPARISON":
            return self._compared(self._column(column), node["comparison_type"], [node["constant"]])
        return self.among(column, node["values"]) if kind == "IN_FILTER" else every_row()

    def among(self, column: str, constants: list[Node]) -> Options:
        return self._compared(self._column(column), "COMPARE_EQUAL", constants)

    def of_expression(self, node: Node, column_at: Callable[[int], str | None]) -> Options:
        kind, children = node["type"], node.get("children", [])
        if kind in ("CONJUNCTION_AND", "CONJUNCTION_OR"):
            parts = [self.of_expression(child, column_at) for child in children]
            return all_of(parts) if kind.endswith("AND") else any_of(parts)
        if kind not in (*_COMPARISONS, "COMPARE_IN", "COMPARE_BETWEEN"):
            return every_row()
        if children[0]["type"] == "VALUE_CONSTANT" and kind in _COMPARISONS:
            children = children[::-1]
            kind = kind.replace("LESS", "GREATER") if "LESS" in kind else kind.replace("GREATER", "LESS")
        if any(child["type"] != "VALUE_CONSTANT" for child in children[1:]):
            return every_row()
        operand, constants = self._operand(children[0], column_at), [child["value"] for child in children[1:]]
        if kind != "COMPARE_BETWEEN":
            return self._compared(operand, kind.replace("_IN", "_EQUAL"), constants)
        low = "COMPARE_GREATERTHAN" + "OREQUALTO" * node["function_data"]["lower_inclusive"]
        high = "COMPARE_LESSTHAN" + "OREQUALTO" * node["function_data"]["upper_inclusive"]
        return all_of([self._compared(operand, low, constants[:1]), self._compared(operand, high, constants[1:])])

    def _column(self, name: str | None) -> _Operand | None:
        if name is None or name not in self.subject.sought:
            return None
        kind = sql_type(self.subject.table.column(name).kind).partition("(")[0]
        return _Operand(name, _ZONED if kind == "TIMESTAMPTZ" else kind)

    def _operand(self, node: Node, column_at: Callable[[int], str | None]) -> _Operand | None:
        result, children = node.get("return_type", {}).get("id"), node.get("children", [])
        if node["type"] == "BOUND_REF":
            found = self._column(column_at(node["index"]))
            return found if found and found.type == result else None
        function = node.get("qname", {}).get("path", [None])[-1]
        if not children or not (inner := self._operand(children[-1], column_at)):
            return None
        if function == "__cast" and INTEGER.fullmatch(inner.type):
            return inner if INTEGER.fullmatch(result) or result == "DECIMAL" else None
        is_text_time = inner.type == "VARCHAR" and inner.column == self.subject.time
        if result not in _TIMES or not (inner.type in _TIMES or (is_text_time and function == "__cast")):
            return None
        if function == "__cast":
            rezoned = (inner.type == _ZONED) != (result == _ZONED) and self.subject.zone.key != "UTC"
            # A date made a time again stands for its whole day.
            slack = DAY * (rezoned + is_text_time + (inner.type == "DATE" and result != "DATE"))
        elif function == "timezone" and len(children) == 2 and _text_of(children[0]):
            slack = DAY
        elif function in ("date_trunc", "datetrunc") and _text_of(children[0]) in _DAYS_IN:
            slack = DAY * _DAYS_IN[_text_of(children[0])]
        else:
            return None
        return _Operand(inner.column, result, inner.slack + slack, inner.parsed or is_text_time)

    def _compared(self, operand: _Operand | None, comparison: str, constants: list[Node]) -> Options:
        if not operand or comparison not in _COMPARISONS:
            return every_row()
        ranges = [self._range(operand, comparison, constant) for constant in constants if not constant["is_null"]]
        if not ranges or None in ranges:
            return every_row()
        known = [each for each in ranges if each]
        hull = reduce(or_, (replace(each, values=None) for each in known))
        if all(each.values is not None for each in known):
            hull = replace(hull, values=frozenset(value for each in known for value in each.values or ()))
        return every_row() if hull == Range() else [{operand.column: hull}]

    def _range(self, operand: _Operand, comparison: str, constant: Node) -> Range | None:
        below, above, strict = _COMPARISONS[comparison]
        kind, value, is_equality = constant["type"]["id"], constant["value"], below and above
        if kind == operand.type == "BLOB" and is_equality:
            return Range(values=frozenset([_blob(value)]))
        if kind == operand.type == "VARCHAR" and self.texts:
            if operand.column != self.subject.time or self.subject.stream.time.unit:
                return Range(values=frozenset([value])) if is_equality else None
            return Range(value if below else None, value + "\0" * (not strict) if above else None)
        if kind == operand.type and kind in _TIMES:
            step = DAY if kind == "DATE" else 1
            low, high = (value + strict) * step - operand.slack, (value + (not strict)) * step + operand.slack
            if operand.parsed:
                return Range(_date(low) if below else None, _date(high + DAY - 1) if above else None, parsed=True)
            return Range(low if below else None, high if above else None)
        if operand.type in (*_TIMES, "VARCHAR", "BLOB", "FLOAT") or (number := _number(constant)) is None:
            return None
        is_whole = bool(INTEGER.fullmatch(operand.type)) and number.denominator == 1
        floor, step = math.floor(number), strict and is_whole
        values = frozenset([floor]) if is_whole and is_equality else None
        return Range(floor + step if below else None, floor + 1 - step if above else None, values)


def _text_of(node: Node) -> str:
    constant = node["value"] if node["type"] == "VALUE_CONSTANT" else {}
    return constant["value"].lower() if isinstance(constant.get("value"), str) else ""


def _number(constant: Node) -> Fraction | None:
    kind, value = constant["type"]["id"], constant["value"]
    if kind == "DOUBLE":
        return Fraction(value) if isinstance(value, int | float) and abs(value) < 1e30 else None
    if kind != "DECIMAL" and not INTEGER.fullmatch(kind):
        return None
    whole = (value["upper"] << 64) + value["lower"] if isinstance(value, dict) else value
    return Fraction(whole, 10 ** constant["type"]["type_info"].get("scale", 0) if kind == "DECIMAL" else 1)


def _blob(text: str) -> bytes:
    return re.sub(rb"\\x([0-9A-Fa-f]{2})", lambda match: bytes([int(match[1], 16)]), text.encode())


def _date(micros: int) -> str | None:
    return str((EPOCH + micros * MICROSECOND).date()) if EARLIEST < micros < LATEST else None
