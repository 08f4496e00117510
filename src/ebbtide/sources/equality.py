"""A value that a person typed, as a column's own type, and the SQL for the rows that have it."""

import math
import re
from datetime import UTC, datetime, time
from ipaddress import ip_address
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import pyarrow as pa

from ebbtide.errors import SourceError, TransientError
from ebbtide.sources import narrowing
from ebbtide.sources.base import Session, listed
from ebbtide.sources.tables import Column, Definition, schema_of


def typed(column: Column, text: str, zone: ZoneInfo) -> pa.Scalar | None:
    """None if the column cannot hold it. Bytes are written in hexadecimal; `zone` is for a time that names none."""
    value: Any
    try:
        if column.kind == "binary":
            value = bytes.fromhex(text.removeprefix("0x").replace("-", ""))
        elif column.kind == "timestamptz":
            value = datetime.fromisoformat(text)
            value = (value if value.tzinfo else value.replace(tzinfo=zone)).astimezone(UTC)
        elif column.kind == "time":
            value = time.fromisoformat(text)
        elif column.sql_type == "uuid" and not column.exact:
            value = str(UUID(text))
        else:
            value = pa.scalar(text).cast(column.type).as_py()
        return None if isinstance(value, float) and math.isnan(value) else pa.scalar(value, column.type)
    except (ValueError, TypeError, OverflowError, pa.ArrowException):
        return None


def as_stored(session: Session, column: Column, text: str, zone: ZoneInfo) -> str | None:
    """The text as the database spells it, where archives hold that spelling; None if the column cannot hold it."""
    if "\0" in text or typed(column, text, zone) is None:
        return None
    try:
        if session.dialect == "postgresql" and column.codec in ("cast", "output"):
            return str(session.value(f"SELECT concat(CAST({session.literal(text)} AS {column.sql_type}))"))
        if column.codec == "spelled" and column.sql_type.startswith("inet"):
            return str(ip_address(text))
    except TransientError:
        raise
    except (SourceError, ValueError):
        return None
    if column.codec == "enum":
        labels = [label.replace("''", "'") for label in re.findall(r"'((?:[^']|'')*)'", column.sql_type)]
        return next((label for label in labels if label.lower() == text.lower()), None)
    return text


def equals(session: Session, table: Definition, name: str, value: pa.Scalar) -> str:
    """A condition for the rows whose column equals the value, under the database's own collation."""
    column, sql = table.column(name), session.picks(table, [name])[0].sql
    if column.kind == "string" and session.dialect != "sqlite":
        return narrowing.condition(session, table, [{name: narrowing.Range(values=frozenset([value.as_py()]))}])
    row = pa.table([pa.repeat(value, 1), *[pa.nulls(1, pa.string())] * column.exact], schema=schema_of([column]))
    literal = listed(session.literals(column, row))
    if session.dialect == "sqlite" and column.kind in ("string", "binary"):
        # Any column can hold any type, and 42 is not equal to '42' in one that has no affinity.
        return f"({sql} = {literal} OR CAST({sql} AS {'TEXT' if column.kind == 'string' else 'BLOB'}) = {literal})"
    return f"{sql} = {literal}"
