"""Every kind of value as text and back, exactly, a column at a time."""

import json
import re

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from ebbtide.sources.arrays import as_digits, concatenate, flat, from_hex, to_hex

# A float's bits as an integer, and those of the two NaNs that databases make. Any other is spelled with its bits.
_FLOAT_BITS = {pa.float32(): pa.uint32(), pa.float64(): pa.uint64()}
_NANS = {
    pa.float32(): {0x7FC0_0000: "NaN", 0xFFC0_0000: "-NaN"},
    pa.float64(): {0x7FF8 << 48: "NaN", 0xFFF8 << 48: "-NaN"},
}
# The backslash comes first, or it would be doubled in the other escapes.
_ESCAPES = {0x5C: rb"\\", 0x22: rb"\""} | {code: rb"\u%04x" % code for code in range(32)}
_ESCAPES |= {9: rb"\t", 10: rb"\n", 13: rb"\r"}
_ORDINARY = bytes(code for code in range(256) if code not in _ESCAPES)
_JSON_BYTES = 900_000


def spell(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    values, kind = flat(values), values.type
    if kind == pa.binary():
        return to_hex(values)
    if pa.types.is_decimal(kind):
        return as_digits(values)
    if pa.types.is_floating(kind):
        return _spell_floats(values)
    if pa.types.is_timestamp(kind):
        text = pc.binary_replace_slice(values.cast(pa.timestamp("us")).cast(pa.string()), 10, 11, "T")
        return concatenate(text, b"Z").view(pa.string()) if kind.tz else text
    return values.cast(pa.string())


def parse(text: pa.Array | pa.ChunkedArray, kind: pa.DataType) -> pa.Array:
    text = flat(text)
    if kind == pa.binary():
        return from_hex(text)
    if pa.types.is_floating(kind):
        return _parse_floats(text, kind)
    if pa.types.is_time(kind):
        return concatenate(b"1970-01-01 ", text).view(pa.string()).cast(pa.timestamp("us")).cast(kind)
    return text.cast(kind)


def _spell_floats(values: pa.Array) -> pa.Array:
    text = values.cast(pa.string())
    # Without a point, other readers would take the number for an integer, and -0 for 0.
    if (whole := pc.and_not(pc.equal(values, pc.floor(values)), pc.match_substring(text, "e"))).true_count:
        text = pc.if_else(whole, concatenate(text, b".0").view(pa.string()), text)
    if (infinite := pc.is_inf(values)).true_count:
        text = pc.if_else(infinite, pc.if_else(pc.greater(values, 0), "Infinity", "-Infinity"), text)
    if (nan := pc.fill_null(pc.is_nan(values), False)).true_count:
        coded = values.filter(nan).view(_FLOAT_BITS[values.type]).dictionary_encode()
        names = [_NANS[values.type].get(bits, f"NaN({bits:x})") for bits in coded.dictionary.to_pylist()]
        text = pc.replace_with_mask(text, nan, pa.array(names).take(coded.indices))
    return text


def _parse_floats(text: pa.Array, kind: pa.DataType) -> pa.Array:
    nan = pc.fill_null(pc.match_substring(text, "NaN"), False)
    if not nan.true_count:
        return text.cast(kind)
    coded, known = text.filter(nan).dictionary_encode(), {name: bits for bits, name in _NANS[kind].items()}
    bits = [known.get(name) or int(re.sub(r"NaN\((.*)\)", r"\1", name), 16) for name in coded.dictionary.to_pylist()]
    others = pc.if_else(nan, "0", text).cast(kind).view(_FLOAT_BITS[kind])
    return pc.replace_with_mask(others, nan, pa.array(bits, others.type).take(coded.indices)).view(kind)


def value_bytes(values: pa.Array) -> memoryview:
    """The values of a string or binary array, end to end."""
    if not len(values):
        return memoryview(b"")
    _, offset_buffer, data = values.buffers()
    offsets = pa.Array.from_buffers(pa.int32(), len(values) + 1, [None, offset_buffer], offset=values.offset)
    return memoryview(data or b"")[offsets[0].as_py() : offsets[-1].as_py()]


def json_strings(text: pa.Array) -> pa.Array:
    text = text.view(pa.binary())
    special = bytes(value_bytes(text)).translate(None, _ORDINARY)
    for code, escape in _ESCAPES.items():
        if code in special:
            text = pc.replace_substring(text, bytes([code]), escape)
    return concatenate(b'"', text, b'"')


def json_objects(members: dict[str, pa.Array], length: int) -> pa.Array:
    """An object for each row, from values that are JSON already. A member that is NULL is left out."""
    keys = json_strings(pa.array(list(members), pa.string())).to_pylist()
    pieces = [pa.repeat(b"", length)]
    for key, values in zip(keys, members.values(), strict=True):
        if not values.null_count:
            pieces += [b"," + key + b":", values.view(pa.binary())]
        elif values.null_count < length:
            pieces.append(concatenate(b"," + key + b":", values))
    body = pc.binary_join_element_wise(*pieces, b"", null_handling="replace")
    return concatenate(pc.binary_replace_slice(body, 0, 1, b"{"), b"}")


def read_json(lines: bytes, schema: pa.Schema) -> pa.Table:
    """Objects that each end in a line feed. Arrow's parser refuses very long ones, so Python's gets those."""
    options = pyarrow.json.ReadOptions(use_threads=False, block_size=_JSON_BYTES + 1)
    parsing = pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore")
    pieces, start = [], 0
    while start < len(lines):
        if end := lines.rfind(b"\n", start, start + _JSON_BYTES) + 1:
            pieces.append(pyarrow.json.read_json(pa.BufferReader(memoryview(lines)[start:end]), options, parsing))
        else:
            end = lines.index(b"\n", start) + 1
            row = json.loads(lines[start:end], parse_int=str, parse_float=str)
            pieces.append(pa.table([pa.array([row.get(f.name)]).cast(f.type) for f in schema], schema=schema))
        start = end
    return pa.concat_tables(pieces).combine_chunks()
