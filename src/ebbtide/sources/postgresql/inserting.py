"""Rows as input for COPY, and the sequences that such rows pass by."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from ebbtide.sources.base import Session
from ebbtide.sources.postgresql.catalog import oid_of
from ebbtide.sources.postgresql.values import as_text
from ebbtide.sources.spelling import spelled
from ebbtide.sources.tables import Column, Table

# A column's own sequence, or one that its default draws from.
_SEQUENCES = """
SELECT attname::text, seqrelid::regclass::text, seqmax FROM pg_attribute, pg_sequence
WHERE attrelid = {oid} AND attnum > 0 AND NOT attisdropped AND seqincrement > 0 AND seqrelid IN (
  SELECT pg_get_serial_sequence(attrelid::regclass::text, attname)::regclass::oid
  UNION ALL SELECT refobjid FROM pg_attrdef d JOIN pg_depend ON classid = 'pg_attrdef'::regclass AND objid = d.oid
  WHERE adrelid = attrelid AND adnum = attnum AND refclassid = 'pg_class'::regclass
    AND pg_get_expr(adbin, adrelid) LIKE 'nextval(%')
"""


def as_csv(columns: Sequence[Column], rows: pa.Table) -> Iterator[memoryview]:
    from pyarrow import csv

    def spell(part: pa.Table) -> memoryview:
        sink = pa.BufferOutputStream()
        text = pa.table([as_text(column, part) for column in columns], names=[column.name for column in columns])
        csv.write_csv(text, sink, csv.WriteOptions(include_header=False, batch_size=max(1, len(part))))
        return memoryview(sink.getvalue())

    return spelled(rows, spell)


def advance_sequences(session: Session, table: Table) -> None:
    for name, sequence, limit in session.rows(_SEQUENCES.format(oid=oid_of(session, table.place))):
        if name in table.names and (table.column(name).is_integer or table.column(name).kind.startswith("decimal")):
            highest = f"SELECT max({session.quote(name)}) AS highest FROM {session.quote(*table.place)}"
            session.rows(
                f"SELECT setval({session.literal(sequence)}, highest::int8) FROM {sequence}, ({highest}) AS ids "
                f"WHERE highest <= {limit} AND highest - is_called::int >= last_value"
            )
