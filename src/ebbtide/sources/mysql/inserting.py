"""Rows as INSERT statements. LOAD DATA would need `local_infile`, and skips duplicates where it must fail."""

from collections.abc import Iterator, Sequence
from itertools import chain, pairwise

import pyarrow as pa
import pyarrow.compute as pc

from ebbtide.errors import SourceError
from ebbtide.sources.arrays import concatenate, joined
from ebbtide.sources.base import Session
from ebbtide.sources.spelling import spelled
from ebbtide.sources.tables import Column, Table

_STATEMENT_BYTES = 256 << 10


def statements(
    session: Session, table: Table, columns: Sequence[Column], rows: pa.Table, packet_limit: int
) -> Iterator[bytes]:
    names = session.quote_all([column.name for column in columns])
    head = f"INSERT INTO {session.quote(*table.place)} ({names}) VALUES (".encode()

    def spell(part: pa.Table) -> list[bytes]:
        tuples = concatenate(*(session.literals(column, part) for column in columns), separator=b",")
        sizes = pc.add(pc.binary_length(tuples).cast(pa.int64()), len("),("))
        if (needed := pc.max(sizes).as_py() + len(head) + _STATEMENT_BYTES + 16) > packet_limit:
            raise SourceError(f"A row is too large for the server; raise max_allowed_packet to {needed} and try again.")
        ends = pc.run_end_encode(pc.divide(pc.cumulative_sum(sizes), _STATEMENT_BYTES)).run_ends.to_pylist()
        return [head + joined(tuples[start:end], b"),(") + b")" for start, end in pairwise([0, *ends])]

    return chain.from_iterable(spelled(rows, spell))
