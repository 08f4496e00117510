"""Has the server pack each column of many rows into one value, which costs both sides far less than sending rows."""

import re
import sys
from array import array
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from ebbtide.sources.arrays import from_hex, only_where, split
from ebbtide.sources.base import Pick

_PACKED_BYTES = 16 << 20
# The server builds the packed values in memory, so a row with a larger value than this is sent the plain way.
_VALUE_BYTES = 4096
_BOUNDED = re.compile(r"uuid|inet|cidr|interval|numeric\(.*\)|character( varying)?\(\d{1,3}\)")

# Data can hold these too. Counts tell when it does, and then the rows are sent the plain way.
_SEPARATOR, _NULL_TEXT = "\x1f", "\x1e"
_NULL_NUMBER = -(2**63) + 0x5EED

_YEAR_2000 = 946_684_800_000_000
_SENDERS = {
    "timestamp[us]": "timestamp_send({})",
    "timestamp[us, tz=UTC]": "timestamptz_send({})",
    "time64[us]": "time_send({})",
    "date32[day]": "int8send({} - DATE '1970-01-01')",
    "bool": "int8send(({})::int)",
    "float": "float8send({})",
    "double": "float8send({})",
}


@dataclass(frozen=True)
class Field:
    """An SQL expression, its type on the wire, and the column that it comes from, if any."""

    name: str
    sql: str
    type: pa.DataType
    pick: Pick | None = None

    @property
    def is_text(self) -> bool:
        return bool(pa.types.is_string(self.type) or pa.types.is_binary(self.type))

    @property
    def may_hold_marks(self) -> bool:
        """Whether it is a user's value as it stands, which could be taken for NULL."""
        return self.pick is not None and not self.pick.column.exact

    @property
    def nullable(self) -> bool:
        return self.pick is not None and (self.pick.column.nullable or self.pick.column.exact)


def packed_query(fields: Sequence[Field], tail: str) -> str:
    aggregates = ["count(*)"]
    for field in fields:
        counted = field.pick and field.may_hold_marks and field.nullable
        aggregates += [_packed(field), f"count({field.pick.sql})" if field.pick and counted else "NULL::int8"]
    return f"SELECT {', '.join(aggregates)} {tail}"


def packed_numbers(sent: str) -> str:
    return f"string_agg({sent}, '')"


def _packed(field: Field) -> str:
    if not field.is_text:
        sent = _SENDERS.get(str(field.type), "int8send({})").format(field.sql)
        return packed_numbers(f"coalesce({sent}, int8send({_NULL_NUMBER}))" if field.nullable else sent)
    assert field.pick
    raw, column, text = field.pick.sql, field.pick.column, field.sql
    if pa.types.is_binary(field.type):
        text = f"encode({text}, 'hex')"
    elif column.codec == "bpchar":
        text = f"textin(bpcharout({text}))"  # A cast would drop the padding.
    if not (_BOUNDED.fullmatch(column.sql_type) or column.kind.startswith(("time", "date"))):
        if column.codec in ("text", "varchar", "bpchar", "bytea"):
            large = f"octet_length({raw}) > {_VALUE_BYTES}"
        else:
            large = f"pg_column_size({raw}) > {_VALUE_BYTES} OR pg_column_compression({raw}) IS NOT NULL"
        text = f"CASE WHEN {large} THEN '{_SEPARATOR}' ELSE {text} END"
    text = f"coalesce({text}, '{_NULL_TEXT}')" if field.nullable else text
    whole = f"string_agg({text}, '{_SEPARATOR}')"
    return f"CASE WHEN octet_length({whole}) < {_PACKED_BYTES} THEN {whole} END"


def row_count(answer: Sequence[bytes | None]) -> int:
    return int.from_bytes(answer[0] or b"")


def unpack(fields: Sequence[Field], answer: list[bytes | None]) -> list[pa.Array] | None:
    """Each field's values, or None if the rows must be asked for the plain way. It empties `answer` as it goes."""
    rows, arrays = row_count(answer), []
    for field in fields:
        packed, present = answer.pop(1), answer.pop(1)
        if packed is None:
            return None
        values = split(packed, _SEPARATOR.encode()) if field.is_text else numbers(packed)
        if field.nullable:
            real = pc.not_equal(values, _NULL_TEXT.encode() if field.is_text else _NULL_NUMBER)
            values = only_where(real, values) if real.false_count else values
        if len(values) != rows or (present is not None and values.null_count != rows - int.from_bytes(present)):
            return None
        arrays.append(_typed(values, field.type))
    return arrays


def numbers(packed: bytes) -> pa.Array:
    """Eight bytes each, in the network's order."""
    values = array("q", packed)
    if sys.byteorder == "little":
        values.byteswap()
    return pa.Array.from_buffers(pa.int64(), len(values), [None, pa.py_buffer(values)])


def _typed(values: pa.Array, kind: pa.DataType) -> pa.Array:
    if pa.types.is_binary(kind):
        return from_hex(values)
    if pa.types.is_string(kind):
        return values.view(kind)  # The server has checked that it is UTF-8.
    if pa.types.is_timestamp(kind):
        values = pc.add(values, _YEAR_2000)
    elif pa.types.is_floating(kind):
        values = values.view(pa.float64())
    elif pa.types.is_date(kind):
        values = values.cast(pa.int32())
    return values.cast(kind)
