"""Narrows a child to the values that its parent's wanted rows have in the columns on which they are joined.

By value, and not by the parent's chunk or tier: an id that was reused joins rows of any chunk and of either tier.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from ebbtide.query.archived import Archived
from ebbtide.query.filters import all_of
from ebbtide.query.online import Online
from ebbtide.query.subjects import Layout
from ebbtide.sources.narrowing import Range

_MOST_ROWS = 1_000_000
_MOST_LISTED = 10_000
_MOST_LISTED_BYTES = 512 << 10


class OvertakenError(Exception):
    """The parent has gained rows since its children were narrowed."""


class ParentValues:
    """Archived values are gathered before the snapshot, to keep that short, so `confirm` them after it."""

    def __init__(self, layout: Layout, columns: Collection[str], archived: Archived | None) -> None:
        self._values = {name: [pa.array([], layout.schema.field(name).type)] for name in columns}
        self._rows = 0
        self._attempts = {chunk.attempt for chunk in archived.chunks} if archived else set()
        if archived:
            self.add(archived.versions(Layout(layout.subject, replace(layout.need, columns=frozenset(columns)), False)))

    def add(self, batches: Iterable[pa.RecordBatch]) -> None:
        for batch in batches:
            self._rows += len(batch)
            if self._rows > _MOST_ROWS:
                self._values = {}
                return
            for name, arrays in self._values.items():
                arrays.append(batch[name])

    def narrowed(self, child: Layout) -> Layout:
        need = child.need
        ranges = {own: found for own, theirs in need.through if (found := self._range(theirs))}
        if not ranges:
            return child
        alternatives = all_of([[dict(each) for each in need.alternatives or [{}]], [ranges]])
        return replace(child, need=replace(need, alternatives=alternatives))

    def confirm(self, online: Online | None, archived: Archived | None) -> None:
        if not self._values:
            return
        if archived and any(chunk.attempt not in self._attempts for chunk in archived.chunks):
            raise OvertakenError
        if not online:
            return
        # Rows that were looked up by key came after the snapshot.
        for name in self._values:
            known = self._distinct(name)
            found = pa.chunked_array([batch[name] for batch in online.rows], known.type)
            if pc.all(pc.is_in(found.drop_null(), known)).as_py() is False:
                raise OvertakenError

    def _distinct(self, name: str) -> pa.Array:
        return pc.unique(pa.chunked_array(self._values[name])).drop_null()

    def _range(self, name: str) -> Range | None:
        if name not in self._values:
            return None
        values = self._distinct(name)
        is_few = len(values) <= _MOST_LISTED and values.nbytes <= _MOST_LISTED_BYTES
        listed = frozenset(values.to_pylist()) if is_few else None
        if pa.types.is_integer(values.type) and len(values):
            return Range(pc.min(values).as_py(), pc.max(values).as_py() + 1, listed)
        return Range(values=listed) if is_few else None
