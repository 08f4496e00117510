"""Puts archived rows back into tables. A row goes back with all of its children or not at all, and replaces nothing."""

from collections.abc import Iterator

import pyarrow as pa

from ebbtide.errors import ContentionError, MissingParentError, RejectedRowError
from ebbtide.guards.control import Control
from ebbtide.lifecycle.restoring.fitting import Load
from ebbtide.lifecycle.restoring.lookups import Claims, Lookup, own
from ebbtide.lifecycle.restoring.parents import Orphans, Parents
from ebbtide.lifecycle.restoring.screening import MISSING, Screen, missing
from ebbtide.lifecycle.restoring.tally import Tally
from ebbtide.sources import Session
from ebbtide.sources.arrays import count
from ebbtide.sources.batch import DEPTH, ROOT, Batch
from ebbtide.sources.family import Family, Member

_TRANSACTION_ROWS = 50_000
_TRANSACTION_BYTES = 16 << 20
_PAUSES_AFTER_CONTENTION = (0.1, 1.0, 3.0)
_SPLIT = 8


def transactions(rows: Batch) -> Iterator[Batch]:
    """Slices of equal size, each small enough for one transaction."""
    return _slices(rows, 1 + max(len(rows) // _TRANSACTION_ROWS, rows.nbytes // _TRANSACTION_BYTES))


def _slices(rows: Batch, number: int) -> Iterator[Batch]:
    step = max(1, -(-len(rows) // number))
    return (rows.slice(start, step) for start in range(0, len(rows), step))


class Reinserter:
    """Takes rows that have been screened by key. Given `claims`, it previews: the same tests, and no insert."""

    def __init__(self, family: Family, session: Session, control: Control, tally: Tally, claims: Claims | None) -> None:
        lookup = Lookup(family, session)
        self._family = family
        self._session = session
        self._control = control
        self._tally = tally
        self._previewing = claims is not None
        self._screen = Screen(family, lookup, claims)
        self._parents = Parents(family, lookup, claims)

    def put_back(self, load: Load, rows: Batch, orphans: Orphans) -> None:
        if self._previewing:
            rows = self._admissible(load, rows, orphans)
            self._screen.claim(load, rows)
            self._count(rows)
        # Most rows just go in, so the further tests wait until the database objects.
        elif rejected := self._try(load, rows):
            rows = self._screen.by_key(load, rejected[0], self._tally)
            self._isolate(load, self._admissible(load, rows, orphans))

    def _admissible(self, load: Load, rows: Batch, orphans: Orphans) -> Batch:
        return self._parents.first(load, self._screen.by_unique_indexes(load, rows, self._tally), orphans)

    def _isolate(self, load: Load, rows: Batch) -> None:
        """Find by trial the rows that break a rule which no test here knows, such as a CHECK, and insert the rest."""
        if not (rejected := self._try(load, rows)):
            return
        (rows, error), table, tally = rejected, self._family.table, self._tally
        if len(rows) > 1:
            for part in _slices(rows, _SPLIT):
                self._isolate(load, part)
            return
        tally.note(table.name, own(table, table.key), rows.root, str(error), load.chunk)
        tally.add(Tally(missing_parents=1) if isinstance(error, MissingParentError) else Tally(conflicts=1))

    def _try(self, load: Load, rows: Batch) -> tuple[Batch, RejectedRowError] | None:
        """If the database objects, gives the rows that are still to go in, and its objection."""
        pauses = list(_PAUSES_AFTER_CONTENTION)
        while len(rows):
            self._control.check()
            try:
                unchanged = self._insert(load, rows)
            except RejectedRowError as error:
                return rows, error
            except ContentionError:
                if not pauses:
                    raise
                self._control.sleep(pauses.pop(0))
                continue
            if len(unchanged) == len(rows):
                self._count(rows)
                break
            rows = unchanged
        return None

    def _insert(self, load: Load, rows: Batch) -> Batch:
        """Gives the rows that went in unchanged, and commits only if that is all of them."""
        session, doubtful = self._session, load.retyped
        with session.transaction():
            for member, part in self._parents_first(rows):
                table = member.table
                exact = session.insert(table, table.pick(load.written[member.name]), part)
                doubtful |= table.has_insert_triggers or not exact
            for name in rows.parts:
                session.assert_defined_as(self._family.members[name].table)
            # After all parts, since a child's trigger can change its parent.
            unchanged = self._screen.as_stored(load, rows, self._tally) if doubtful else rows
            if len(unchanged) == len(rows):
                session.commit()
        return unchanged

    def _parents_first(self, rows: Batch) -> Iterator[tuple[Member, pa.Table]]:
        for table_member in self._family.deletion_order[::-1]:
            for member in (table_member, self._family.descendants if table_member.name == ROOT else None):
                if member and member.name in rows.parts and len(part := missing(rows.parts[member.name])):
                    yield member, part.sort_by(DEPTH) if DEPTH in part.schema.names else part

    def _count(self, rows: Batch) -> None:
        new = count(rows.root[MISSING])
        children = sum(count(part[MISSING]) for part in rows.parts.values()) - new
        self._tally.add(Tally(inserted=new, child_rows_inserted=children, identical=len(rows) - new))
