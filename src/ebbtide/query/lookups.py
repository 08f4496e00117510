"""A point lookup as a need and a SELECT."""

import math
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa

from ebbtide.errors import PolicyError
from ebbtide.policy.faults import unknown
from ebbtide.query.conforming import NarrowedError
from ebbtide.query.engine import literal, quote, sql_type
from ebbtide.query.subjects import Need, Subject, as_text
from ebbtide.sources.clock import DAY
from ebbtide.sources.narrowing import TEMPORAL, Range
from ebbtide.sources.tables import Column


def require_table(name: str, declared: Collection[str]) -> None:
    if name not in declared:
        raise PolicyError(f"Cannot look up rows: {unknown('stream or child', name, declared)}.")


def question(subject: Subject, match: Mapping[str, object], earlier: Callable[[str], list[Column]]) -> tuple[Need, str]:
    """`earlier` gives a column as the archive has it."""
    table, ranges, tests = subject.table, {}, []
    sought = replace(subject, as_text=frozenset()).sought
    choices = [name for name in dict.fromkeys([*table.key, *sought]) if name != subject.time or name in table.key]
    if not match.keys() & set(choices) or match.keys() - {*choices, subject.time}:
        raise PolicyError(
            f"{subject.name} is looked up by {', '.join(choices)}; give one of those as COLUMN=VALUE, "
            "add the column to `lookup`, or use `ebbtide query`."
        )
    for name, given in match.items():
        shown, kind = subject.shown[name]
        if name in subject.as_text:
            texts = {str(given), *_spellings(subject, [table.column(name), *earlier(name)], given)}
            tests.append(f"{quote(shown)} IN ({', '.join(map(literal, sorted(texts)))})")
            continue
        try:
            value = _typed(subject, table.column(name), given)
        except PolicyError:
            if _spellings(subject, earlier(name), given):
                raise NarrowedError(subject.name, [name]) from None
            raise
        ranges[name] = _range(subject, table.column(name), value)
        text = "".join(f"\\x{byte:02x}" for byte in value.as_py()) if kind == "binary" else str(value.as_py())
        tests.append(f"{quote(shown)} = {literal(text)}::{sql_type(kind)}")
    order = ", ".join(quote(subject.shown[name][0]) for name in filter(None, [subject.time, *table.key]))
    sql = f"SELECT * FROM {quote(subject.name)} WHERE {' AND '.join(tests)} ORDER BY {order}"
    return Need(frozenset(subject.shown), [ranges] if ranges else None), sql


def _spellings(subject: Subject, columns: list[Column], given: object) -> set[str]:
    """The value as text, under each of the columns that can hold it."""
    texts = set()
    for column in columns:
        with suppress(PolicyError):
            texts.add(as_text(pa.repeat(_typed(subject, column, given), 1))[0].as_py())
    return texts


def _typed(subject: Subject, column: Column, given: object) -> pa.Scalar:
    value: Any = given
    try:
        if given is None:
            raise ValueError
        if column.kind == "binary":
            value = getattr(given, "bytes", given)
            value = bytes.fromhex(value.removeprefix("0x").replace("-", "")) if isinstance(value, str) else value
        elif column.kind == "timestamptz":
            value = datetime.fromisoformat(str(given))
            value = (value if value.tzinfo else value.replace(tzinfo=subject.zone)).astimezone(UTC)
        else:
            return pa.scalar(str(given).lower() if column.sql_type == "uuid" else str(given)).cast(column.type)
        return pa.scalar(value, column.type)
    except (ValueError, TypeError, OverflowError, pa.ArrowException):
        kind = "hexadecimal bytes" if column.kind == "binary" else column.sql_type or "text"
        raise PolicyError(f"The value for {column.name} is not one that it can hold ({kind}); correct it.") from None


def _range(subject: Subject, column: Column, value: pa.Scalar) -> Range:
    if column.kind in TEMPORAL:
        micros = value.value * (DAY if column.kind == "date" else 1)
        return Range(micros, micros + 1)
    plain = value.as_py()
    if column.is_integer:
        return Range(plain, plain + 1, frozenset([plain]))
    if column.kind in ("string", "binary"):
        return Range(values=frozenset([plain]))
    is_number = column.kind.startswith(("decimal", "float64")) and math.isfinite(plain)
    return Range(math.floor(plain), math.floor(plain) + 1) if is_number else Range()
