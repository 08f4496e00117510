"""How each PostgreSQL type travels: natively where the reader is known to be exact, else as the server's text."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from ebbtide.sources.arrays import concatenate, flat, to_hex
from ebbtide.sources.base import Pick
from ebbtide.sources.tables import Column

_NATIVE = {
    "bool": "bool",
    "int2": "int16",
    "int4": "int32",
    "int8": "int64",
    "float4": "float32",
    "float8": "float64",
    "bytea": "binary",
    "text": "string",
    "varchar": "string",
    "bpchar": "string",
}
_TEMPORAL = {
    "timestamp": ("'0001-01-02'", "'10000-01-01'"),
    "timestamptz": ("'0001-01-02'", "'10000-01-01'"),
    "date": ("'0001-01-01'", "'10000-01-01'"),
    "time": ("'00:00'", "'24:00'"),
}
_CAST_TO_TEXT = ("uuid", "json", "jsonb")


def classify(base_type: str, base_sql: str) -> tuple[str, str, bool]:
    """Kind, codec and whether exact values are needed, for a built-in type's name ('' for any other)."""
    if base_type in _NATIVE:
        return _NATIVE[base_type], base_type, False
    if base_type in _TEMPORAL:
        return base_type, base_type, True
    if base_type == "numeric":
        match = re.fullmatch(r"numeric\((\d+),(\d+)\)", base_sql)
        if match and int(match[2]) <= int(match[1]) <= 38:
            return f"decimal({match[1]},{match[2]})", "numeric", True
        return f"decimal(38,{min(int(match[2]), 18) if match else 18})", "wide_numeric", True
    return "string", "cast" if base_type in _CAST_TO_TEXT else "output", False


def project(pick: Pick) -> list[tuple[str, str, pa.DataType]]:
    """Field name, SQL and type on the wire, for the value and its exact companion."""
    sql, column = pick.sql, pick.column
    if not column.exact:
        # concat() uses the type's output function, which a user's cast to text might not.
        forms = {"cast": f"{sql}::text", "output": f"CASE WHEN num_nulls({sql}) = 0 THEN concat({sql}) END"}
        cast = "int8" if column.codec == "plain" else column.codec
        return [(column.name, forms.get(column.codec, f"({sql})::{cast}"), column.type)]
    wire, exact = pa.string(), f"{sql}::text"
    if column.codec == "numeric":
        value, exact = f"nullif({sql}, 'NaN')::text", f"CASE WHEN {sql} = 'NaN' THEN 'NaN' END"
    elif column.codec == "wide_numeric":
        scale = column.type.scale
        value = f"CASE WHEN abs({sql}) < 1e{38 - scale} THEN trunc({sql}, {scale})::text END"
    else:
        low, high = _TEMPORAL[column.codec]
        value = f"CASE WHEN {sql} >= {low} AND {sql} < {high} THEN {sql}::{column.codec} END"
        wire, exact = column.type, f"CASE WHEN {sql} < {low} OR {sql} >= {high} THEN {exact} END"
    return [(column.name, value, wire), (column.exact_name, exact, pa.string())]


def as_text(column: Column, rows: pa.Table) -> pa.Array:
    """Each value as the server's input function reads it."""
    values = flat(rows[column.name])
    if column.kind == "binary":
        return concatenate(b"\\x", to_hex(values)).view(pa.string())
    if column.kind == "timestamptz":
        values = values.cast(pa.timestamp("us"))  # Much quicker to print, and the connection's zone is UTC.
    text = values.cast(pa.string())
    if column.exact and rows[column.exact_name].null_count < len(rows):
        return pc.coalesce(flat(rows[column.exact_name]), text)
    return text
