"""Fits archived rows to a table whose definition has changed since. Columns are matched by name."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import ROUND_DOWN, ROUND_HALF_UP, Context, Decimal

import pyarrow as pa
import pyarrow.compute as pc

from ebbtide.sources.arrays import as_digits, cast_or_null, flat, identical, only_where
from ebbtide.sources.tables import RESERVED, Column, Definition, schema_of

# Numbers too wide for Arrow, whose exact text is always kept.
_WIDE = ("wide_numeric", "wide_decimal")
_SPELLED_ALIKE = ({"timestamp", "date"}, {"enum", "numbered"})
_UNLIMITED = Context(prec=200_000)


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

    then, now = set(old.names), set(new.names)

    def latest(name: str) -> str:
        # With both names in use, this definition is from after the renaming and the old name was taken again.
        if name in now and renamed.get(name) in then:
            return name
        return next((link for link in reversed(_later_names(name, then, renamed)) if link in now), name)

    # A declared renaming wins over a column that merely has the name.
    pairs = sorted(((latest(name), name) for name in old.names), key=lambda pair: pair[0] != pair[1])
    return {today: name for today, name in pairs if today in now}


def _later_names(name: str, taken: set[str], renamed: Mapping[str, str]) -> list[str]:
    """The names that the column has had since, up to the first that another column had at the time."""
    chain = [name]
    while (following := renamed.get(chain[-1])) and following not in chain:
        chain.append(following)
        if following in taken:
            break
    return chain[1:]


def with_latest_names(old: Definition, renamed: Mapping[str, str]) -> Definition:
    taken, names = set(old.names), dict[str, str]()
    for name in old.names:
        free = [later for later in _later_names(name, taken, renamed) if later not in {*taken, *names.values()}]
        names[name] = free[-1] if free else name
    columns = tuple(replace(column, name=names[column.name]) for column in old.columns)
    return replace(old, columns=columns, key=tuple(names[name] for name in old.key))


def widest(definitions: Sequence[Definition], renamed: Mapping[str, str]) -> Definition:
    """The last definition, with any columns that only earlier ones have."""
    known = definitions[-1]
    for earlier in dict.fromkeys(reversed(definitions)):
        covered = {*old_names(earlier, known, renamed).values(), *known.names}
        known = replace(known, columns=known.columns + tuple(c for c in earlier.columns if c.name not in covered))
    return known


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
    if (old.sql_type, old.kind, old.exact) == (new.sql_type, new.kind, new.exact):
        return {new.name: values, new.exact_name: exact}, True
    if new.codec in _WIDE and (old.codec in _WIDE or old.codec == "numeric" or not old.exact) and _is_number(old):
        return _to_wide(pc.coalesce(exact, as_digits(values)), new)
    if old.codec == "numbered":
        # The members' numbers may have moved, so go by label. Only an ENUM's invalid value has none.
        invalid = pc.and_(pc.equal(exact, "0"), old.sql_type.startswith("enum"))
        exact = only_where(invalid, exact)
    if old.codec in _WIDE:
        values, exact = exact, pa.nulls(len(rows), pa.string())
    converted = _cast(values, new.type)
    if old.codec in _WIDE and pa.types.is_decimal(new.type):
        whole = cast_or_null(values, new.type).null_count == values.null_count
    else:
        # Which instant a time without a zone meant is not for Ebbtide to guess.
        rezoned = (old.kind == "timestamptz") != (new.kind == "timestamptz") and values.null_count < len(values)
        whole = not rezoned and identical(pa.table({"": _cast(converted, values.type)}), pa.table({"": values}))
    if not (new.exact and (new.codec == old.codec or {new.codec, old.codec} in _SPELLED_ALIKE)):
        whole, exact = whole and exact.null_count == len(exact), pa.nulls(len(rows), pa.string())
    elif new.codec == "temporal":
        exact = _with_fraction(exact, new)
    return {new.name: converted, new.exact_name: exact}, whole


def _is_number(column: Column) -> bool:
    return column.is_integer or column.kind.startswith("decimal")


def _cast(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """The nearest value of the kind, or NULL."""
    try:
        if pa.types.is_decimal(kind) and not pa.types.is_floating(values.type):
            roomy = cast_or_null(values, pa.decimal256(76, 38))
            values = pc.round(roomy, kind.scale, "half_towards_infinity")
        return cast_or_null(values, kind)
    except pa.ArrowNotImplementedError:
        return pa.nulls(len(values), kind)


def _to_wide(texts: pa.Array, new: Column) -> tuple[dict[str, pa.Array], bool]:
    """Databases print every declared decimal place. Arrow cannot hold these numbers, so Python does the work."""
    declared, coded = re.search(r"\((\d+),(\d+)\)", new.sql_type), texts.dictionary_encode()
    natives, exacts, whole = [], [], True
    for text in coded.dictionary.to_pylist():
        number = Decimal(text)
        stored = _at_scale(number, int(declared[1]), int(declared[2]), ROUND_HALF_UP) if declared else number
        whole &= number.is_nan() or stored == number
        exacts.append(None if stored is None else f"{stored:f}")
        natives.append(None if stored is None or stored.is_nan() else _at_scale(stored, 38, new.type.scale, ROUND_DOWN))
    fields = {new.name: pa.array(natives, new.type), new.exact_name: pa.array(exacts, pa.string())}
    return {name: values.take(coded.indices) for name, values in fields.items()}, whole


def _at_scale(number: Decimal, precision: int, scale: int, rounding: str) -> Decimal | None:
    if not number.is_finite():
        return number if number.is_nan() else None
    rounded = number.quantize(Decimal(1).scaleb(-scale), rounding, _UNLIMITED)
    return rounded if rounded.copy_abs() < Decimal(1).scaleb(precision - scale) else None


def _with_fraction(texts: pa.Array, new: Column) -> pa.Array:
    """MySQL's zero dates and long times, with as many decimal places as the column has now, or as they need."""
    digits = int(found[0]) if (found := re.search(r"\d", new.sql_type)) else 0
    texts = pc.replace_substring_regex(texts, r"(:\d\d)(?:\.(\d*))?$", r"\1.\2" + "0" * digits)
    return pc.utf8_rtrim(pc.replace_substring_regex(texts, rf"(\.\d{{{digits}}}\d*?)0*$", r"\1"), ".")
