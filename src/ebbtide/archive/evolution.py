"""Fits archived rows to a table whose definition has changed since. Columns are matched by name."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from ebbtide.sources.arrays import as_digits, cast_or_null, flat, identical
from ebbtide.sources.tables import RESERVED, Column, Definition, schema_of

_EXACT_NUMBERS = ("numeric", "wide_numeric", "wide_decimal")


@dataclass(frozen=True)
class Fitted:
    """`rows` are in the new definition's schema, with NULL in the `added` columns.

    `dropped` (old names) and `narrowed` (new names) are the columns where some value does not carry over.
    """

    rows: pa.Table
    added: list[str] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)
    narrowed: list[str] = field(default_factory=list)


def old_names(old: Definition, new: Definition, renamed: Mapping[str, str]) -> dict[str, str]:
    """For each column of `new` that `old` had too, its name then."""

    def latest(name: str) -> str:
        seen = {name}
        # A definition that already has the new name is from after the renaming.
        while (following := renamed.get(name)) and following not in seen and following not in old.names:
            seen.add(name := following)
        return name if name in new.names else next((found for found in seen if found in new.names), name)

    return {latest(name): name for name in old.names if latest(name) in new.names}


def fit(rows: pa.Table, old: Definition, new: Definition, renamed: Mapping[str, str]) -> Fitted:
    if old.columns == new.columns:
        return Fitted(rows)
    names, arrays, narrowed = old_names(old, new, renamed), dict[str, pa.Array](), []
    for column in new.columns:
        if column.name in names:
            converted, whole = _convert(rows, old.column(names[column.name]), column)
            arrays |= converted
            narrowed += [] if whole else [column.name]
    schema = schema_of(new.columns)
    fitted = pa.table([arrays.get(f.name, pa.nulls(len(rows), f.type)) for f in schema], schema=schema)
    for link in rows.schema.names:
        if link.startswith(RESERVED) and "." not in link:
            fitted = fitted.append_column(link, rows[link])
    dropped = [
        name
        for name in old.stored
        if (name not in names.values()) and any(rows[field].null_count < len(rows) for field in old.fields([name]))
    ]
    return Fitted(fitted, [name for name in new.names if name not in names], dropped, narrowed)


def _convert(rows: pa.Table, old: Column, new: Column) -> tuple[dict[str, pa.Array], bool]:
    """The column's fields under the new definition, and whether every value is still what it was."""
    values = flat(rows[old.name])
    exact = flat(rows[old.exact_name]) if old.exact else pa.nulls(len(rows), pa.string())
    if (old.sql_type, old.kind) == (new.sql_type, new.kind):
        return {new.name: values, new.exact_name: exact}, True
    if old.kind.startswith(("decimal", "int", "uint")) and new.codec in _EXACT_NUMBERS[1:]:
        exact = pc.coalesce(exact, as_digits(values))
        if new.codec == "wide_decimal":
            exact = _with_scale(exact, int(new.sql_type.partition(",")[2].partition(")")[0]))
        return {new.name: _cast(values, new.type), new.exact_name: exact}, True
    if old.codec in _EXACT_NUMBERS[1:] and old.codec != new.codec:
        values, exact = exact, pa.nulls(len(rows), pa.string())
    converted = _cast(values, new.type)
    if pa.types.is_string(values.type) and pa.types.is_decimal(new.type):
        whole = converted.null_count == values.null_count
    else:
        # Which instant a time without a zone meant is not for Ebbtide to guess.
        rezoned = (old.kind == "timestamptz") != (new.kind == "timestamptz") and values.null_count < len(values)
        whole = not rezoned and identical(pa.table({"": _cast(converted, values.type)}), pa.table({"": values}))
    carries_exact = new.exact and (new.codec == old.codec or {new.codec, old.codec} <= {"timestamp", "date"})
    if not carries_exact:
        whole, exact = whole and exact.null_count == len(exact), pa.nulls(len(rows), pa.string())
    return {new.name: converted, new.exact_name: exact}, whole


def _cast(values: pa.Array, kind: pa.DataType) -> pa.Array:
    if pa.types.is_integer(values.type) and pa.types.is_decimal(kind):
        values = values.cast(pa.decimal128(20, 0))
    try:
        return cast_or_null(values, kind)
    except pa.ArrowNotImplementedError:
        return pa.nulls(len(values), kind)


def _with_scale(texts: pa.Array, scale: int) -> pa.Array:
    """MySQL prints every declared decimal place."""
    return pc.coalesce(as_digits(cast_or_null(texts, pa.decimal256(76, scale))), texts)
