"""Has the server pack many rows into one string, since the driver is slow for each row but quick for each byte."""

from array import array
from collections.abc import Sequence
from io import BytesIO
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
from zlib_ng.zlib_ng import crc32

from ebbtide.sources.arrays import NULL_MARK, SEPARATOR, split, with_nulls
from ebbtide.sources.base import FINGERPRINT, Pick, Select, listed
from ebbtide.sources.mysql import values

PACKED_BYTES = 16 << 20
_ELEVEN_DIGITS = 10**10
# Rows with more than this in large values are never concatenated: past max_allowed_packet that gives NULL.
_WIDE_ROW_BYTES = 256 << 10
# An explicit collation outranks a column's, so values are joined as bytes without a cast for each.
_SEPARATOR, _NULL = (f"_binary x'{mark.hex()}' COLLATE `binary`" for mark in (SEPARATOR, NULL_MARK))


def _fields(picks: Sequence[Pick], packed: bool) -> list[str]:
    return [field for pick in picks for field in values.project(pick, packed)]


def _line(picks: Sequence[Pick]) -> str:
    """The row's fields, each with a separator after it."""
    fields = (
        field if field == pick.sql and not pick.column.nullable else f"IFNULL({field}, {_NULL})"
        for pick in picks
        for field in values.project(pick, packed=True)
    )
    return f"CONCAT_WS({_SEPARATOR}, {', '.join(fields)}, '')"


def _unless_wide(picks: Sequence[Pick], narrow: str, wide: str) -> str:
    lengths = [f"IFNULL(LENGTH({pick.sql}), 0)" for pick in picks if values.is_large(pick.column)]
    return f"IF({' + '.join(lengths)} > {_WIDE_ROW_BYTES}, {wide}, {narrow})" if lengths else narrow


def fingerprint(picks: Sequence[Pick]) -> str:
    """The CRC32 of a row's packed line, or for a wide row, of its values' own lengths and CRC32s."""
    each = (f"IFNULL(CONCAT(LENGTH({field}), ':', CRC32({field})), '')" for field in _fields(picks, packed=False))
    return _unless_wide(picks, f"CRC32({_line(picks)})", f"CRC32(CONCAT_WS(',', {', '.join(each)}))")


def has_fingerprint(picks: Sequence[Pick], id_sql: str, ids: pa.Array, fingerprints: pa.Array) -> str:
    """SQL for whether a row has the fingerprint that goes with its id. A gap among the ids matches no row."""
    low, high = pc.min_max(ids).as_py().values()
    # One more digit makes them all the same length.
    slots = pc.add(fingerprints, _ELEVEN_DIGITS).cast(pa.string())
    if not ids.cast(pa.int64()).equals(every_id := pa.arange(low, high + 1)):
        slots = pc.fill_null(slots.take(pc.index_in(every_id, ids.cast(pa.int64()))), "0" * 11)
    expected = f"SUBSTRING(_binary '{listed(slots, b'')}', (CAST({id_sql} AS SIGNED) - {low}) * 11 + 1, 11)"
    return f"{fingerprint(picks)} + {_ELEVEN_DIGITS} = CAST({expected} AS UNSIGNED)"


def packed_query(select: Select) -> str:
    lines = [
        _unless_wide(select.content, _line(select.content), "NULL"),
        *([_line(select.extras)] if select.extras else []),
    ]
    groups = ", ".join(f"GROUP_CONCAT({line} SEPARATOR '')" for line in lines)
    return f"SELECT COUNT(*), {groups} {select.tail}"


def unpack(select: Select, rows: int, groups: list[bytes | None]) -> pa.Table | None:
    """The rows, or None if the server left any out or cut any short. It empties `groups`, to free them early."""
    arrays: dict[str, pa.Array] = {}
    for picks in (select.content, select.extras)[: len(groups)]:
        width, packed = len(_fields(picks, packed=True)), groups.pop(0)
        cells = split(packed or b"")
        if not packed or len(cells) != rows * width + 1:
            return None
        if select.fingerprint and picks is select.content:
            arrays[FINGERPRINT] = _line_checksums(packed, cells, width)
        # One scan for the byte is far quicker than comparing every value with it.
        has_nulls = NULL_MARK in packed
        del packed
        columns = [cells.take(pa.arange(place, rows * width, width)) for place in range(width)]
        del cells
        arrays |= _decode(picks, [with_nulls(column) for column in columns] if has_nulls else columns, packed=True)
    return select.assemble(arrays)


def _line_checksums(packed: bytes, cells: pa.Array, width: int) -> pa.Array:
    """Taken here from the very bytes that are archived, which also spares the server from building them twice."""
    offsets = pa.Array.from_buffers(pa.int32(), len(cells), [None, cells.buffers()[1]])
    first_cells = pa.arange(0, len(cells), width)
    starts = pc.add(offsets.take(first_cells).cast(pa.int64()), first_cells)
    lengths = memoryview(pc.subtract(starts[1:], starts[:-1]).buffers()[1]).cast("B").cast("q")[: len(starts) - 1]
    checksums = array("q", map(crc32, map(BytesIO(packed).read, lengths)))
    return pa.Array.from_buffers(pa.int64(), len(checksums), [None, pa.py_buffer(checksums)])


def plain_query(select: Select) -> str:
    fields = _fields(select.picks, packed=False) + [fingerprint(select.content)] * select.fingerprint
    return f"SELECT {', '.join(fields)} {select.tail}"


def from_rows(select: Select, rows: Sequence[Sequence[bytes | None]]) -> pa.Table:
    columns = [pa.array(column, pa.binary()) for column in zip(*rows, strict=True)]
    arrays = _decode(select.picks, columns, packed=False)
    if select.fingerprint:
        arrays[FINGERPRINT] = columns[-1].view(pa.string()).cast(pa.int64())
    return select.assemble(arrays)


def _decode(picks: Sequence[Pick], columns: list[pa.Array], packed: bool) -> dict[str, pa.Array]:
    remaining, arrays = iter(columns), {}
    for pick in picks:
        arrays.update(values.decode(pick.column, list(islice(remaining, len(values.project(pick, packed)))), packed))
    return arrays
