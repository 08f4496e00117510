"""Rows of a stream together with their children's rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from ebbtide.sources.arrays import flat, repeat, true_positions
from ebbtide.sources.base import FINGERPRINT
from ebbtide.sources.tables import RESERVED

ROOT = ""
# In a child's rows: the position of the stream's row that each belongs to, and how many links lie between.
OWNER = f"{RESERVED}owner"
DEPTH = f"{RESERVED}depth"
REASON = f"{RESERVED}reason"


class Reason(IntEnum):
    """Why a row that is old enough must stay. The lower-case name is what reports show."""

    NONE = 0
    WHERE = 1
    BLOCKED = 2
    REFERENCED = 3
    PARENT = 4
    NULL_KEY = 5
    TWO_STREAMS = 6
    HELD = 7


@dataclass(frozen=True)
class Batch:
    """`parts[ROOT]` has the stream's own rows; each other part is a child. A position names a row and its children."""

    parts: dict[str, pa.Table]

    @property
    def root(self) -> pa.Table:
        return self.parts[ROOT]

    @cached_property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self.parts.values())

    @property
    def child_rows(self) -> int:
        return sum(map(len, self.parts.values())) - len(self)

    def __len__(self) -> int:
        return len(self.root)

    def take(self, positions: pa.Array) -> "Batch":
        """The rows at these distinct positions, in their order."""
        positions = flat(positions).cast(pa.int64())
        if len(positions) == len(self) and positions.equals(pa.arange(0, len(self))):
            return self
        return self._with_root(self.root.take(positions), positions)

    def slice(self, start: int, length: int) -> "Batch":
        root = self.root.slice(start, length)
        if len(root) == len(self):
            return self
        parts = {ROOT: root}
        for name, part in self.parts.items():
            if name != ROOT:
                inside = pc.and_(pc.greater_equal(part[OWNER], start), pc.less(part[OWNER], start + len(root)))
                rows = _within(part, flat(inside))
                parts[name] = with_column(rows, OWNER, pc.subtract(rows[OWNER], start))
        return Batch(parts)

    def _with_root(self, root: pa.Table, positions: pa.Array) -> "Batch":
        parts = {ROOT: root}
        for name, part in self.parts.items():
            if name != ROOT:
                owners = pc.index_in(part[OWNER], positions).cast(pa.int64())
                parts[name] = with_column(part, OWNER, owners).filter(pc.is_valid(owners))
        return Batch(parts)

    def content(self) -> "Batch":
        """Without the fields that only mean something during this run."""
        return Batch({name: _without(part, (FINGERPRINT, REASON)) for name, part in self.parts.items()})

    @staticmethod
    def concat(batches: Sequence["Batch"]) -> "Batch":
        if len(batches) == 1:
            return batches[0]
        parts: dict[str, list[pa.Table]] = {name: [] for name in batches[0].parts}
        offset = 0
        for batch in batches:
            for name, part in batch.parts.items():
                parts[name].append(part if name == ROOT else with_column(part, OWNER, pc.add(part[OWNER], offset)))
            offset += len(batch)
        return Batch({name: stacked(tables) for name, tables in parts.items()})


def stacked(tables: Sequence[pa.Table]) -> pa.Table:
    """Rows exported before their table came to refer to itself have no depth."""
    if any(DEPTH in table.schema.names for table in tables):
        tables = [
            t if DEPTH in t.schema.names else t.append_column(DEPTH, repeat(0, len(t), pa.int64())) for t in tables
        ]
    return pa.concat_tables(tables)


def with_column(table: pa.Table, name: str, values: pa.Array) -> pa.Table:
    if name in table.schema.names:
        return table.set_column(table.schema.get_field_index(name), name, values)
    return table.append_column(name, values)


def _within(table: pa.Table, mask: pa.Array) -> pa.Table:
    """Filters only the stretch that has any such row. Children are read by pieces of their parents, so it is short."""
    if not len(positions := true_positions(mask)):
        return table.slice(0, 0)
    first, end = positions[0].as_py(), positions[-1].as_py() + 1
    return table.slice(first, end - first).filter(mask[first:end])


def _without(table: pa.Table, names: Iterable[str]) -> pa.Table:
    return table.drop_columns([name for name in names if name in table.schema.names])
