"""Whole-column operations that Arrow lacks. Nothing here does Python work for an ordinary value."""

from collections.abc import Sequence
from decimal import Decimal
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

# Valid UTF-8 never holds these bytes, so a server can frame text with them and escape nothing.
SEPARATOR, NULL_MARK = b"\xff", b"\xfe"


def flat(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    if not isinstance(values, pa.ChunkedArray):
        return values
    return values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()


def count(mask: pa.Array) -> int:
    return int(pc.sum(mask).as_py() or 0)


def true_positions(mask: pa.Array) -> pa.Array:
    return pc.indices_nonzero(flat(mask)).cast(pa.int64())


def repeat(value: object, length: int, kind: pa.DataType) -> pa.Array:
    return pa.repeat(pa.scalar(value, kind), length)


def only_where(mask: pa.Array, values: pa.Array) -> pa.Array:
    return pc.if_else(mask, values, pa.scalar(None, values.type))


def concatenate(*parts: pa.Array | bytes, separator: bytes = b"") -> pa.Array:
    """Join the parts of each row into bytes; NULL if any part is."""
    return pc.binary_join_element_wise(*(p if isinstance(p, bytes) else p.cast(pa.binary()) for p in parts), separator)


def joined(values: pa.Array, separator: bytes) -> bytes:
    whole = pa.ListArray.from_arrays([0, len(values)], flat(values).cast(pa.binary()))
    return bytes(pc.binary_join(whole, separator)[0].as_py())


def split(packed: bytes, separator: bytes = SEPARATOR) -> pa.Array:
    """The values of a string that a server packed."""
    offsets = pa.array([0, len(packed)], pa.int32()).buffers()[1]
    whole = pa.Array.from_buffers(pa.binary(), 1, [None, offsets, pa.py_buffer(packed)])
    return pc.split_pattern(whole, separator).values


def with_nulls(values: pa.Array) -> pa.Array:
    present = pc.not_equal(values, NULL_MARK)
    return values if present.false_count == 0 else only_where(present, values)


def _recoded(values: pa.Array, to_hex: bool) -> pa.Array:
    values = flat(values).cast(pa.binary())
    filled = pc.fill_null(values, b"")
    _, offset_buffer, data = filled.buffers()
    offsets = pa.Array.from_buffers(pa.int32(), len(filled) + 1, [None, offset_buffer], offset=filled.offset)
    body = memoryview(data or b"")[offsets[0].as_py() : offsets[-1].as_py()]
    offsets, two = pc.subtract(offsets, offsets[0]), pa.scalar(2, pa.int32())
    if to_hex:
        offsets, recoded = pc.multiply_checked(offsets, two), body.hex().encode()
    else:
        offsets, recoded = pc.divide(offsets, two), bytes.fromhex(str(body, "ascii"))
    result = pa.Array.from_buffers(pa.binary(), len(filled), [None, offsets.buffers()[1], pa.py_buffer(recoded)])
    return only_where(pc.is_valid(values), result) if values.null_count else result


def to_hex(values: pa.Array) -> pa.Array:
    return _recoded(values, to_hex=True).view(pa.string())


def from_hex(values: pa.Array) -> pa.Array:
    return _recoded(values, to_hex=False)


def cast_or_null(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """Cast, with NULL for each value that the type cannot hold."""
    try:
        return values.cast(kind)
    except pa.ArrowInvalid:
        coded = flat(values).dictionary_encode()
        return _cast_halves(coded.dictionary, kind).take(coded.indices)


def _cast_halves(values: pa.Array, kind: pa.DataType) -> pa.Array:
    try:
        return values.cast(kind)
    except pa.ArrowInvalid:
        if len(values) == 1:
            return pa.nulls(1, kind)
        middle = len(values) // 2
        return pa.concat_arrays([_cast_halves(values[:middle], kind), _cast_halves(values[middle:], kind)])


def as_digits(numbers: pa.Array) -> pa.Array:
    """Integers or decimals as text, as a database prints them: Arrow gives tiny decimals an exponent."""
    text = flat(numbers).cast(pa.string())
    tiny = pc.fill_null(pc.match_substring(text, "E"), False)
    if not tiny.true_count:
        return text
    coded = text.filter(tiny).dictionary_encode()
    spelled = pa.array([f"{Decimal(value):f}" for value in coded.dictionary.to_pylist()], pa.string())
    return pc.replace_with_mask(text, tiny, spelled.take(coded.indices))


def in_order(rows: pa.Table, fields: Sequence[str]) -> pa.Table:
    """The rows sorted by these fields; quick when they already are."""
    first = rows[fields[0]]
    ascending = pc.less_equal if len(fields) == 1 else pc.less
    if len(rows) < 2 or pc.all(ascending(first[:-1], first[1:])).as_py():
        return rows
    # Under plain names, since Arrow reads a leading dot as a path.
    keys = pa.table({f"k{place}": rows[name] for place, name in enumerate(fields)})
    return rows.take(pc.sort_indices(keys, [(name, "ascending") for name in keys.schema.names]))


def _bits(values: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Floats as their bits, so that NaN equals itself and -0 differs from 0."""
    if pa.types.is_floating(values.type):
        return flat(values).view(pa.int64() if values.type.bit_width == 64 else pa.int32())
    return values


def identical(left: pa.Table, right: pa.Table) -> bool:
    return bool(left.schema.equals(right.schema)) and all(
        _bits(a).equals(_bits(b)) for a, b in zip(left.columns, right.columns, strict=True)
    )


def equal_rows(left: pa.Table, right: pa.Table, fields: Sequence[str]) -> pa.Array:
    """For two tables of one length, whether each row is the same in these fields."""
    masks = [repeat(True, len(left), pa.bool_())]
    for name in fields:
        a, b = _bits(left[name]), _bits(right[name])
        if not a.equals(b):
            masks.append(pc.coalesce(pc.equal(a, b), pc.and_(pc.is_null(a), pc.is_null(b))))
    return flat(reduce(pc.and_, masks))


def locate(rows: pa.Table, among: pa.Table, fields: Sequence[str]) -> pa.Array:
    """For each row, the position of the first in `among` with the same values in these fields, or NULL."""
    found, own = repeat(0 if len(among) else None, len(rows), pa.int64()), repeat(0, len(among), pa.int64())
    for name in fields:
        if rows[name].null_count == len(rows) and among[name].null_count == len(among):
            continue
        wanted, held = flat(_bits(rows[name])), flat(_bits(among[name]))
        if len(among) and pc.max(own).as_py() == len(among) - 1 and own.equals(pa.arange(0, len(among))):
            # The fields so far tell all rows apart, so the rest need only be compared.
            same = equal_rows(pa.table({name: wanted}), pa.table({name: held.take(found)}), [name])
            found = only_where(same, found)
            continue
        wanted, held = (
            pc.add(pc.multiply(so_far, len(among)), pc.index_in(values, held))
            for so_far, values in ((found, wanted), (own, held))
        )
        found, own = (pc.index_in(values, held).cast(pa.int64()) for values in (wanted, held))
    return found
