"""Ranges of values as Arrow holds them, and SQL that finds at least those rows under the source's own rules."""

import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa

from ebbtide.sources.base import Pick, Session, listed
from ebbtide.sources.clock import DAY, EARLIEST, EPOCH, LATEST, MICROSECOND
from ebbtide.sources.tables import Column, Definition, schema_of

EVERY_ROW = "1 = 1"
TEMPORAL = ("timestamp", "timestamptz", "date")
_MOST_TERMS = 100
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_DATE_PREFIX = re.compile(r"\d{4}-\d\d(-\d\d)?")


@dataclass(frozen=True)
class Range:
    """From `low` up to but not including `high`, and among `values`; None leaves that side open.

    Numbers have whole bounds, and times are microseconds as they read. Text has bounds only in a time column, where
    `parsed` says that they hold for ISO dates alone: the question reads the text as a time, in any spelling.
    """

    low: Any = None
    high: Any = None
    values: frozenset[Any] | None = None
    parsed: bool = False

    def __and__(self, other: "Range") -> "Range":
        both = (self, other)
        sets = [each.values for each in both if each.values is not None]
        return Range(
            max((each.low for each in both if each.low is not None), default=None),
            min((each.high for each in both if each.high is not None), default=None),
            frozenset.intersection(*sets) if sets else None,
            self.parsed or other.parsed,
        )

    def __or__(self, other: "Range") -> "Range":
        return Range(
            None if None in (self.low, other.low) else min(self.low, other.low),
            None if None in (self.high, other.high) else max(self.high, other.high),
            None if self.values is None or other.values is None else self.values | other.values,
            self.parsed or other.parsed,
        )

    @cached_property
    def _in_order(self) -> list[Any]:
        return sorted(self.values or ())

    def overlaps(self, least: Any, greatest: Any) -> bool:
        if self.values is not None:
            at = bisect_left(self._in_order, least)
            return at < len(self.values) and bool(self._in_order[at] <= greatest)
        return (self.low is None or greatest >= self.low) and (self.high is None or least < self.high)


# A row is wanted if it is within every range of any one alternative.
Alternatives = Sequence[Mapping[str, Range]]


def condition(session: Session, table: Definition, alternatives: Alternatives) -> str:
    options = [
        _all([_within(session, session.picks(table, [name])[0], wanted) for name, wanted in ranges.items()])
        for ranges in alternatives
    ]
    return EVERY_ROW if EVERY_ROW in options else _any(options)


def _all(terms: Sequence[str]) -> str:
    return " AND ".join(term for term in terms if term != EVERY_ROW) or EVERY_ROW


def _any(terms: Sequence[str]) -> str:
    return f"({' OR '.join(terms) or '1 = 0'})"


def _within(session: Session, pick: Pick, wanted: Range) -> str:
    kind = pick.column.kind
    if kind in TEMPORAL:
        return _times(pick, wanted)
    if kind not in ("string", "binary"):
        return EVERY_ROW if pick.column.codec == "bits" or kind == "float32" else _numbers(session, pick, wanted)
    if wanted.values is not None:
        return _among(session, pick, sorted(wanted.values))
    return _text_times(pick, wanted) if session.dialect == "sqlite" and kind == "string" else EVERY_ROW


def _times(pick: Pick, wanted: Range) -> str:
    terms = []
    for operator, bound in ((">=", wanted.low), ("<", wanted.high)):
        if bound is not None and EARLIEST < bound < LATEST:
            if pick.column.kind == "date":
                terms.append(f"{pick.sql} {operator} '{(EPOCH + (bound + DAY - 1) * MICROSECOND).date()}'")
            else:
                terms.append(f"{pick.sql} {operator} '{EPOCH + bound * MICROSECOND}'")
    return _all(terms)


def _numbers(session: Session, pick: Pick, wanted: Range) -> str:
    sql, column = pick.sql, pick.column
    # Where Arrow holds only the nearest value, the stored one can lie a little outside.
    rounded = column.exact and column.codec != "rowid"
    if wanted.values is not None and not rounded:
        return f"{sql} IN ({', '.join(map(str, sorted(wanted.values)))})" if wanted.values else "1 = 0"
    if wanted.values is not None and len(wanted.values) <= _MOST_TERMS:
        return _any([_numbers(session, pick, Range(value, value + 1)) for value in sorted(wanted.values)])

    def margin(bound: int) -> int:
        return abs(bound) >> 50 if column.kind == "float64" else 0

    terms = [] if wanted.high is None else [f"{sql} < {wanted.high + margin(wanted.high)}"]
    # SQLite would round a bound below its least integer up to it.
    is_open = wanted.low is None or (session.dialect == "sqlite" and wanted.low <= -(2**63))
    return _all(terms if is_open else [f"{sql} > {wanted.low - 1 - margin(wanted.low)}", *terms])


def _text_times(pick: Pick, wanted: Range) -> str:
    """By whole dates, which sort alike under every collation and which no affinity takes for numbers."""
    sql, terms = pick.sql, []
    if wanted.low and (date := _DATE_PREFIX.match(wanted.low)):
        terms.append(f"{sql} >= '{date[0]}'")
    if wanted.high and (date := _DATE_PREFIX.match(wanted.high)) and wanted.high < f"{date[0]}~":
        terms.append(f"{sql} < '{date[0]}{'~' * (date[0] != wanted.high)}'")
    if not terms:
        return EVERY_ROW
    other_spellings = [f"{sql} NOT GLOB '[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]*'"] * wanted.parsed
    return _any([_all(terms), *_other_storage(pick), *other_spellings])


def _other_storage(pick: Pick) -> list[str]:
    """SQLite's values that Arrow shows as this column's kind although they are stored as another."""
    if pick.column.kind == "binary":
        return [f"{pick.sql} >= '' AND {pick.sql} < x''"]
    return [] if pick.column.codec == "text" else [f"{pick.sql} < ''"]


def _among(session: Session, pick: Pick, values: list[Any]) -> str:
    column = pick.column
    if column.kind == "string":
        if any("\ufffd" in value for value in values) and column.exact:
            return EVERY_ROW  # It may stand for bytes that are not text.
        if session.dialect == "postgresql":
            is_uuid = column.sql_type == "uuid"
            values = [value for value in values if (_UUID.fullmatch(value) if is_uuid else "\0" not in value)]
    if not values:
        return "1 = 0"
    schema = schema_of([column])
    rows = pa.table(
        [pa.array(values, column.type), *[pa.nulls(len(values), pa.string())] * column.exact], schema=schema
    )
    found = f"{_comparable(session.dialect, pick.sql, column, values)} IN ({listed(session.literals(column, rows))})"
    return _any([found, *_other_storage(pick)]) if session.dialect == "sqlite" else found


def _comparable(dialect: str, sql: str, column: Column, values: list[Any]) -> str:
    """The column itself, so that an index serves, unless the server might reject or misread one of the values."""
    if dialect == "sqlite" or column.kind == "binary":
        return sql
    if dialect == "postgresql":
        takes_any = column.codec in ("text", "varchar", "bpchar") or column.sql_type.endswith(("uuid", "citext"))
        return sql if takes_any and (column.sql_type == "uuid" or "uuid" not in column.sql_type) else f"concat({sql})"
    # Bytes that a character set leaves undefined read as question marks. MySQL's latin1 defines all.
    if column.codec.startswith("charset:") and column.codec != "charset:latin1" and any("?" in v for v in values):
        return f"CONVERT({sql} USING utf8mb4)"
    widest = max((ord(character) for value in values for character in value), default=0)
    fits = widest < 0x10000 if column.codec == "utf8" else widest < 0x80 and column.codec.startswith(("char", "spell"))
    return sql if fits else f"CONVERT({sql} USING utf8mb4)"
