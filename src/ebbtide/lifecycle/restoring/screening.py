"""Sorts archived rows into those that are online already, those that conflict, and those that can go back."""

from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from ebbtide.lifecycle.restoring.fitting import PLACE, Load, loss_name
from ebbtide.lifecycle.restoring.lookups import Claims, Lookup, Wanted, images, own
from ebbtide.lifecycle.restoring.tally import Tally
from ebbtide.sources.arrays import count, equal_rows, flat, locate, repeat, true_positions
from ebbtide.sources.batch import OWNER, ROOT, Batch, with_column
from ebbtide.sources.family import Family, Member
from ebbtide.sources.tables import RESERVED

# In every part, once it has been screened by key: whether the row is to be inserted.
MISSING = f"{RESERVED}missing"

# A member, those of its rows that cannot go back, and why.
_Fault = tuple[Member, pa.Table, str]


def missing(part: pa.Table) -> pa.Table:
    return part if count(part[MISSING]) == len(part) else part.filter(part[MISSING])


def owners(name: str, part: pa.Table) -> pa.Array:
    """For each row of a whole part, the position of the stream's row that it belongs to."""
    return pa.arange(0, len(part)) if name == ROOT else flat(part[OWNER])


class Screen:
    """Each test counts and lists the rows that fail it, and gives the rest. A row stands or falls with its children."""

    def __init__(self, family: Family, lookup: Lookup, claims: Claims | None = None) -> None:
        self._members = family.members
        self._lookup = lookup
        self._claims = claims

    def by_key(self, load: Load, rows: Batch, tally: Tally) -> Batch:
        """The rows that are not online, or that lack a child there."""
        rows = self._without(load, rows, self._nulls(load, rows), tally)
        parts, faults = {}, []
        for member, part in self._parts(rows):
            table, absent = member.table, repeat(True, len(part), pa.bool_())
            if (online := self._lookup.by_key(member, part)) is not None:
                at = locate(part, online, table.fields(table.key))
                same = equal_rows(part, online.take(at), list(chain(*load.compared[member.name].values())))
                absent = pc.is_null(at)
                faults.append((member, part.filter(pc.invert(pc.or_(absent, same))), "another row has this key"))
            parts[member.name] = with_column(part, MISSING, absent)
        if not faults:
            return Batch(parts)
        rows = self._without(load, Batch(parts), faults, tally)
        lacking = pa.concat_arrays([owners(name, p).filter(flat(p[MISSING])) for name, p in rows.parts.items()])
        wanted = rows.take(pc.unique(lacking).sort())
        tally.identical += len(rows) - len(wanted)
        return wanted

    def by_unique_indexes(self, load: Load, rows: Batch, tally: Tally) -> Batch:
        return self._without(load, rows, self._duplicates(load, rows), tally)

    def as_stored(self, load: Load, rows: Batch, tally: Tally) -> Batch:
        """Of rows that were just inserted, those that the database has kept as they are."""
        return self._without(load, rows, self._changes(load, rows), tally)

    def claim(self, load: Load, rows: Batch) -> None:
        """In a preview, remember the rows as if they had been inserted."""
        for member, part in self._parts(rows):
            for wanted, _ in _unique(load, member):
                if self._claims:
                    self._claims.add(member.table.place, wanted, missing(part))

    def _parts(self, rows: Batch) -> Iterator[tuple[Member, pa.Table]]:
        return ((self._members[name], part) for name, part in rows.parts.items())

    def _without(self, load: Load, rows: Batch, faults: Iterable[_Fault], tally: Tally) -> Batch:
        failed = []
        for member, part, reason in faults:
            if len(part):
                tally.note(member.table.name, own(member.table, member.table.key), part, reason, load.chunk)
                owner = pc.index_in(part[PLACE], flat(rows.root[PLACE])) if member.name == ROOT else part[OWNER]
                failed.append(flat(owner).cast(pa.int64()))
        if not failed:
            return rows
        passed = pc.invert(pc.is_in(pa.arange(0, len(rows)), pa.concat_arrays(failed)))
        tally.conflicts += passed.false_count
        return rows.take(true_positions(passed))

    def _nulls(self, load: Load, rows: Batch) -> Iterator[_Fault]:
        """MySQL would make up a value, and so would a counter."""
        for member, part in self._parts(rows):
            for column in member.table.pick(load.written[member.name]):
                if not column.nullable and part[column.name].null_count:
                    void = reduce(pc.and_, (pc.is_null(part[name]) for name in member.table.fields([column.name])))
                    yield member, part.filter(void), f"{column.name} cannot be NULL"

    def _duplicates(self, load: Load, rows: Batch) -> Iterator[_Fault]:
        for member, whole in self._parts(rows):
            table, part = member.table, missing(whole)
            for wanted, reason in _unique(load, member):
                words = images(wanted, part)
                taken = pc.and_(pc.is_valid(words), pc.less(pc.index_in(words, words), pa.arange(0, len(part))))
                if self._claims:
                    taken = pc.or_(taken, self._claims.has(table.place, wanted, part))
                # `by_key` has found every equal key, unless a collation has its own idea of that.
                if tuple(wanted) != table.key or not all(column.is_integer for column in wanted.values()):
                    taken = pc.or_(taken, self._lookup.has(table, table.place, wanted, part))
                yield member, part.filter(taken), reason

    def _changes(self, load: Load, rows: Batch) -> Iterator[_Fault]:
        for member, whole in self._parts(rows):
            table, part = member.table, missing(whole)
            online = self._lookup.by_key(member, part)
            online = part.slice(0, 0) if online is None else online
            at = locate(part, online, table.fields(table.key))
            yield member, part.filter(pc.is_null(at)), "the database would drop it, or change its key"
            stored = online.take(at)
            for name, fields in load.compared[member.name].items():
                changed = pc.and_not(pc.is_valid(at), equal_rows(part, stored, fields))
                flag = f"--accept-loss {loss_name(member.name, name)}"
                yield member, part.filter(changed), f"the database would change {name} ({flag} allows it)"


def _unique(load: Load, member: Member) -> Iterator[tuple[Wanted, str]]:
    """The key, and each unique index whose values are all in the archive, with what it means to find them taken."""
    table = member.table
    yield own(table, table.key), "another row has this key"
    for index in table.indexes:
        if index.unique and index.columns != table.key and set(index.columns) <= set(load.written[member.name]):
            yield own(table, index.columns), f"another row has its {', '.join(index.columns)}"
