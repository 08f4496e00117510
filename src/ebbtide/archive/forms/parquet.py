"""Parquet: the table's columns under their own names, and one struct for values that no native type holds."""

from collections.abc import Iterator, Sequence
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ebbtide.archive.forms.base import FileForm
from ebbtide.archive.manifest import Part
from ebbtide.sources.arrays import flat, identical
from ebbtide.sources.tables import EXACT

_ROW_GROUP_ROWS = 32_768
_SAMPLE_ROWS = 512
_SAMPLE_BYTES = 1 << 18
_COMPARED_BYTES = 4 << 20


class Parquet(FileForm):
    suffix = ".parquet"

    def encode(self, rows: pa.Table, part: Part) -> memoryview:
        sink, table = pa.BufferOutputStream(), part.table
        row_bytes = max(1, rows.nbytes // max(len(rows), 1))
        sample = rows.slice(0, min(_SAMPLE_ROWS, _SAMPLE_BYTES // row_bytes))
        pq.write_table(
            _with_struct(rows, part),
            sink,
            compression="zstd",
            compression_level=1,
            row_group_size=_ROW_GROUP_ROWS,
            # Pages end only between write batches, so wide rows need small ones.
            write_batch_size=max(1, min(4096, (1 << 20) // row_bytes)),
            # A dictionary of values that never repeat costs time and saves nothing.
            use_dictionary=[name for name in table.names if len(pc.unique(sample[name])) * 2 <= len(sample)],
            write_statistics=[
                c.name for c in table.columns if c.name in table.key or c.kind not in ("string", "binary")
            ],
            store_schema=False,
        )
        return memoryview(sink.getvalue())

    def decode(self, data: bytes, part: Part, fields: Sequence[str] | None = None) -> pa.Table:
        reader, schema = pq.ParquetFile(pa.BufferReader(data)).reader, part.arrow_schema
        # Leaves are in the schema's order. By number, since a name with a dot would be taken for a path.
        wanted = sorted(schema.get_field_index(name) for name in fields) if fields else None
        rows = reader.read_all(column_indices=wanted, use_threads=False).flatten()
        return rows.select(list(fields)) if fields else rows

    def decodes_to(self, data: bytes, part: Part, rows: pa.Table) -> bool:
        """A few columns at a time, so that the chunk is not in memory twice."""
        reader = pq.ParquetFile(pa.BufferReader(data)).reader
        return reader.metadata.num_columns == rows.num_columns and all(
            identical(reader.read_all(column_indices=places, use_threads=False).flatten(), rows.select(places))
            for places in _column_groups(rows)
        )


def _column_groups(rows: pa.Table) -> Iterator[list[int]]:
    group, size = list[int](), 0
    for place, column in enumerate(rows.columns):
        if group and size + column.nbytes > _COMPARED_BYTES:
            yield group
            group, size = [], 0
        group.append(place)
        size += column.nbytes
    yield group


def _with_struct(rows: pa.Table, part: Part) -> pa.Table:
    columns = [column for column in part.table.columns if column.exact]
    if not columns:
        return rows
    exact = [flat(rows[column.exact_name]) for column in columns]
    ordinary = reduce(pc.and_, (pc.is_null(values) for values in exact))
    struct = pa.StructArray.from_arrays(exact, [column.name for column in columns], mask=ordinary)
    rest = rows.drop_columns([column.exact_name for column in columns])
    return rest.add_column(len(part.table.columns), EXACT, struct)
