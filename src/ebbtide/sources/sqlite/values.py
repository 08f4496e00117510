"""How SQLite's values travel. Any column can hold any type, so each has a usual one and an exact companion."""

import math
import re
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ebbtide.sources.arrays import concatenate, flat, to_hex
from ebbtide.sources.tables import Column

_WHOLE_FLOATS = 2**53
_REPLACED = re.compile("[\ufffe\uffff]")


def classify(declared: str) -> tuple[str, str]:
    """The usual kind of value, and SQLite's affinity, for a declared type."""
    name = declared.upper()
    if "INT" in name:
        return "int64", "integer"
    if any(word in name for word in ("CHAR", "CLOB", "TEXT")):
        return "string", "text"
    if "BLOB" in name or name in ("", "ANY"):
        return "binary" if "BLOB" in name else "string", "none"
    if any(word in name for word in ("REAL", "FLOA", "DOUB")):
        return "float64", "real"
    if any(word in name for word in ("DEC", "NUM", "MONEY")):
        return "float64", "numeric"
    return "int64" if "BOOL" in name else "string", "numeric"


def is_usual(sql: str, column: Column) -> str:
    """SQL for whether the value is of the column's kind. Numbers sort before text, and text before blobs."""
    if column.kind == "string":
        return f"{sql} < x''" if column.codec == "text" else f"typeof({sql}) = 'text'"
    if column.kind == "float64" and column.codec == "numeric":
        # This affinity stores whole floats as integers, and does so again on the way back.
        return f"({sql} BETWEEN -{_WHOLE_FLOATS} AND {_WHOLE_FLOATS} OR typeof({sql}) = 'real')"
    storage = {"int64": "integer", "float64": "real", "binary": "blob"}[column.kind]
    return f"typeof({sql}) = '{storage}'"


def from_python(column: Column, storages: Sequence[str], values: Sequence[Any], encoding: str) -> dict[str, pa.Array]:
    """The slow way, for any mix. Text comes as its stored bytes."""
    pairs = [_split(column, storage, value, encoding) for storage, value in zip(storages, values, strict=True)]
    native, exact = zip(*pairs, strict=True)
    return {column.name: pa.array(native, column.type), column.exact_name: pa.array(exact, pa.string())}


def _split(column: Column, storage: str, value: Any, encoding: str) -> tuple[Any, str | None]:
    """A value as the nearest one of the column's kind, and as exact text unless that is the value itself."""
    if storage == "null":
        return None, None
    if storage == "blob":
        return (value, None) if column.kind == "binary" else (None, f"blob:{value.hex()}")
    if storage == "text":
        text = value.decode(encoding, errors="replace")
        # On the way into a UTF-16 database, SQLite replaces these two characters.
        survives = text.encode(encoding) == value and (encoding == "UTF-8" or not _REPLACED.search(text))
        exact = f"text:{text}" if survives else f"textbytes:{value.hex()}"
        if column.kind == "string":
            return text, None if exact.startswith("text:") else exact
        return value if column.kind == "binary" else None, exact
    exact = f"{storage}:{value!r}"
    if column.kind == "int64":
        whole = int(value) if math.isfinite(value) and -(2**63) <= value < 2**63 else None
        return whole, None if storage == "integer" else exact
    if column.kind == "float64":
        return float(value), None if storage == "real" or abs(value) <= _WHOLE_FLOATS else exact
    return repr(value) if column.kind == "string" else None, exact


def parse_exact(exact: str) -> int | float | str | bytes:
    """The value that exact text stands for; for `textbytes`, its bytes, which the caller casts to text."""
    storage, _, text = exact.partition(":")
    if storage == "text":
        return text
    return int(text) if storage == "integer" else float(text) if storage == "real" else bytes.fromhex(text)


def exactly(exact_sql: str) -> str:
    value = f"ebbtide_exact({exact_sql})"
    return f"CASE WHEN {exact_sql} GLOB 'textbytes:*' THEN CAST({value} AS TEXT) ELSE {value} END"


def literals(column: Column, rows: pa.Table) -> pa.Array:
    """Floats and odd values go through a function: SQLite's own parser rounds some, and stops at a NUL."""
    values, exact = flat(rows[column.name]), flat(rows[column.exact_name])
    if column.kind == "binary":
        spelled = concatenate(b"x'", to_hex(values), b"'")
    elif column.kind == "string":
        spelled = _quoted(values)
    elif column.kind == "float64":
        spelled = concatenate(b"ebbtide_exact('real:", values.cast(pa.string()), b"')")
    else:
        spelled = values.cast(pa.string()).cast(pa.binary())
    if exact.null_count < len(exact):
        odd = [text and exactly(text.decode()).encode() for text in _quoted(exact).to_pylist()]
        spelled = pc.coalesce(pa.array(odd, pa.binary()), spelled)
    return pc.fill_null(spelled, b"NULL")


def _quoted(texts: pa.Array) -> pa.Array:
    return concatenate(b"'", pc.replace_substring(pc.replace_substring(texts, "'", "''"), "\0", "'||char(0)||'"), b"'")
