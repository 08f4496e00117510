"""Rows as INSERT statements of many rows each, which SQLite runs without holding up Python's other threads."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from ebbtide.sources.base import Session
from ebbtide.sources.spelling import spelled
from ebbtide.sources.sqlite.values import exactly
from ebbtide.sources.tables import Column, Table

_MOST_ROWS = 512
_MOST_VARIABLES = 32_766


def statements(
    session: Session, table: Table, columns: Sequence[Column], rows: pa.Table
) -> Iterator[tuple[str, Iterator[list[Any]]]]:
    """Each statement with its sets of parameters: one for most of the rows, and one for the remainder."""
    slots, fields = [], []
    for column in columns:
        if rows[column.exact_name].null_count == len(rows):
            slots.append("?")
            fields.append(column.name)
        else:
            value = exactly("?")
            slots.append(f"iif(? IS NULL, ?, {value})")
            fields += [column.exact_name, column.name, *[column.exact_name] * value.count("?")]
    names = session.quote_all([column.name for column in columns])
    head, row = f"{_verb(session, table)} INTO {session.quote(*table.place)} ({names}) VALUES ", f"({','.join(slots)})"
    width = len(fields)

    def spell(part: pa.Table) -> list[Any]:
        values: list[Any] = [None] * (len(part) * width)
        for place, name in enumerate(fields):
            values[place::width] = part[name].to_pylist()
        return values

    def parameters(part: pa.Table, size: int) -> Iterator[list[Any]]:
        for values in spelled(part, spell, multiple_of=size):
            yield from (values[start : start + size * width] for start in range(0, len(values), size * width))

    usual = max(1, min(_MOST_ROWS, _MOST_VARIABLES // width))
    rest = len(rows) % usual
    for part, size in ((rows.slice(0, len(rows) - rest), usual), (rows.slice(len(rows) - rest), rest)):
        if len(part):
            yield head + ",".join([row] * size), parameters(part, size)


def _verb(session: Session, table: Table) -> str:
    """OR FAIL overrides a constraint's own ON CONFLICT REPLACE, and spares SQLite a journal for each statement.

    It also overrides what the statements in a trigger ask for, so there it is used only if the table needs it.
    """
    own_rule = f"SELECT sql LIKE '%CONFLICT%' FROM sqlite_master WHERE name = {session.literal(table.name)}"
    return "INSERT" if table.has_insert_triggers and not session.value(own_rule) else "INSERT OR FAIL"
