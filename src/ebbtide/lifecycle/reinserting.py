"""Puts archived rows back into tables. A row goes back with all of its children or not at all, and replaces nothing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ebbtide.archive import Contents
from ebbtide.archive.evolution import fit
from ebbtide.errors import MissingParentError, RefusedError, RejectedRowError, SourceError, TransientError
from ebbtide.lifecycle.results import plain
from ebbtide.sources import Session
from ebbtide.sources.arrays import count, equal_rows, flat, locate, repeat, true_positions
from ebbtide.sources.base import Pick, Select
from ebbtide.sources.batch import DEPTH, OWNER, ROOT, Batch, with_column
from ebbtide.sources.family import Family, Member
from ebbtide.sources.fetching import Fetcher
from ebbtide.sources.tables import RESERVED, ForeignKey, Table

MOST_LISTED = 100
_TRANSACTION_ROWS = 25_000
_TRANSACTION_BYTES = 8 << 20
_MISSING = f"{RESERVED}missing"


@dataclass(frozen=True)
class Obstacle:
    """A row that did not go back. For a missing parent, `table` and `key` name that parent."""

    table: str
    key: dict[str, Any]
    reason: str


@dataclass
class Tally:
    """Counts are of the stream's own rows. `obstacles` has the first hundred."""

    inserted: int = 0
    child_rows_inserted: int = 0
    identical: int = 0
    conflicts: int = 0
    missing_parents: int = 0
    obstacles: list[Obstacle] = field(default_factory=list)

    def note(self, table: str, keys: pa.Table, reason: str) -> None:
        for key in keys.slice(0, max(0, MOST_LISTED - len(self.obstacles))).to_pylist():
            shown = {name: value.hex() if isinstance(value, bytes) else plain(value) for name, value in key.items()}
            if (obstacle := Obstacle(table, shown, reason)) not in self.obstacles:
                self.obstacles.append(obstacle)


@dataclass(frozen=True)
class Load:
    """Archived rows in the target tables' schemas, with the columns to write and those that must come back equal."""

    batch: Batch
    written: dict[str, list[str]]
    compared: dict[str, list[str]]
    reshaped: bool


def prepare(contents: Contents, family: Family, accept_loss: Sequence[str]) -> Load:
    parts, written, compared, reshaped = {}, {}, {}, False
    for name, rows in contents.batch.parts.items():
        if name not in family.members:
            if len(rows) and name not in accept_loss:
                raise _lossy(f"The archive has rows of the child {name}, which the stream no longer declares", name)
            continue
        member, then = family.members[name], contents.tables[name]
        table, result = member.table, fit(rows, then, member.table, member.renamed)
        if lost := [column for column in result.dropped if column not in accept_loss]:
            fault = (
                f"{table.name} has no column {lost[0]} for its archived values (if it has a new name, set `renamed`)"
            )
            raise _lossy(fault, lost[0])
        if lost := [column for column in result.narrowed if column in table.stored and column not in accept_loss]:
            raise _lossy(f"{table.name}.{lost[0]} can no longer hold some archived values", lost[0])
        if lost := [column for column in table.key if column in result.added]:
            raise RefusedError(
                f"The archive has no values for {table.name}'s key {lost[0]}; set `renamed`, or use --into."
            )
        parts[name] = result.rows
        written[name] = [column for column in table.stored if column not in result.added]
        compared[name] = [column for column in written[name] if column not in accept_loss]
        reshaped |= then.columns != table.columns
    return Load(Batch(parts), written, compared, reshaped)


def _lossy(fault: str, name: str) -> RefusedError:
    return RefusedError(f"{fault}; restore with --into, or accept that with `--accept-loss {name}`.")


class Reinserter:
    """`reader` is None for a preview of tables that do not exist yet, and `writer` for any preview."""

    def __init__(self, family: Family, reader: Session | None, writer: Session | None) -> None:
        self._family = family
        self._reader = reader
        self._writer = writer
        self._fetchers: dict[tuple[str, Session], Fetcher] = {}

    def sort(self, load: Load, tally: Tally) -> Iterator[Batch]:
        """Count what is online already or in conflict; give the rest, a transaction's worth at a time."""
        batch = load.batch
        step = max(1, min(_TRANSACTION_ROWS, len(batch) * _TRANSACTION_BYTES // max(batch.nbytes, 1)))
        for start in range(0, len(batch), step):
            rows, parts = batch.slice(start, step), {}
            wanting = clashing = repeat(False, len(rows), pa.bool_())
            for name, part in rows.parts.items():
                table = self._family.members[name].table
                missing, different = self._compare(name, part, load.compared[name], self._reader)
                tally.note(table.name, part.filter(different).select(list(table.key)), "another row has this key")
                wanting = pc.or_(wanting, _owning(rows, name, missing))
                clashing = pc.or_(clashing, _owning(rows, name, different))
                parts[name] = with_column(part, _MISSING, missing)
            tally.conflicts += count(clashing)
            tally.identical += len(rows) - count(pc.or_(wanting, clashing))
            if len(wanted := Batch(parts).take(true_positions(pc.and_not(wanting, clashing)))):
                yield wanted

    def put_back(self, load: Load, rows: Batch, tally: Tally) -> None:
        """Insert the missing rows, or only count them in a preview."""
        if not self._writer:
            self._count(self._with_parents(rows, tally), tally)
            return
        try:
            self._insert(load, rows, self._writer)
        except RejectedRowError as error:
            if isinstance(error, MissingParentError) and len(fitting := self._with_parents(rows, tally)) < len(rows):
                parts = [fitting] if len(fitting) else []
            elif len(rows) > 1:
                step = -(-len(rows) // 8)
                parts = [rows.slice(start, step) for start in range(0, len(rows), step)]
            else:
                self._reject(load, rows, tally, error)
                return
            for part in parts:
                self.put_back(load, part, tally)
        else:
            self._count(rows, tally)

    def _reject(self, load: Load, row: Batch, tally: Tally, error: RejectedRowError) -> None:
        table = self._family.table
        new = [c.name for c in table.pick(table.stored) if not c.nullable and c.name not in load.written[ROOT]]
        if new and "null" in str(error).lower():
            raise RefusedError(
                f"The archive has no values for {table.name}.{new[0]}; give it a default, or use --into."
            )
        tally.note(table.name, row.root.select(list(table.key)), str(error))
        if isinstance(error, MissingParentError):
            tally.missing_parents += 1
        else:
            tally.conflicts += 1

    @staticmethod
    def _count(rows: Batch, tally: Tally) -> None:
        tally.inserted += len(rows)
        tally.child_rows_inserted += sum(count(part[_MISSING]) for name, part in rows.parts.items() if name != ROOT)

    def _insert(self, load: Load, rows: Batch, writer: Session) -> None:
        with writer.transaction():
            for member, part in self._parents_first(rows):
                table = member.table
                exact = writer.insert(table, table.pick(load.written[member.name]), part)
                if load.reshaped or table.has_insert_triggers or not exact:
                    self._read_back(member, part, load.compared[member.name], writer)
            for name in rows.parts:
                writer.assert_defined_as(self._family.members[name].table)
            writer.commit()

    def _parents_first(self, rows: Batch) -> Iterator[tuple[Member, pa.Table]]:
        root, *children = self._family.deletion_order[::-1]
        for member in (root, self._family.descendants, *children):
            if member and member.name in rows.parts:
                part = rows.parts[member.name]
                part = part if count(part[_MISSING]) == len(part) else part.filter(part[_MISSING])
                if len(part):
                    yield member, part.sort_by(DEPTH) if DEPTH in part.schema.names else part

    def _read_back(self, member: Member, rows: pa.Table, compared: list[str], writer: Session) -> None:
        table, stored = member.table, self._online(member.name, rows, writer)
        at = locate(rows, stored, table.fields(table.key))
        for name in compared:
            if at.null_count or equal_rows(rows, stored.take(at), table.fields([name])).false_count:
                changed = table.key[0] if at.null_count else name
                raise _lossy(
                    f"The database would change archived values of {table.name}.{changed} as they go in", changed
                )

    def _compare(
        self, name: str, rows: pa.Table, compared: list[str], session: Session | None
    ) -> tuple[pa.Array, pa.Array]:
        """For each row: whether its key is missing online, and whether it is there with other content."""
        table = self._family.members[name].table
        if not session or not len(online := self._online(name, rows, session)):
            return repeat(True, len(rows), pa.bool_()), repeat(False, len(rows), pa.bool_())
        at = locate(rows, online, table.fields(table.key))
        return pc.is_null(at), pc.and_not(pc.is_valid(at), equal_rows(rows, online.take(at), table.fields(compared)))

    def _online(self, name: str, keys: pa.Table, session: Session) -> pa.Table:
        if (name, session) not in self._fetchers:
            alone = replace(self._family.members[name].table, referrers=(), delete_triggers=())
            self._fetchers[name, session] = Fetcher(Family({ROOT: Member(ROOT, alone)}, self._family.clock), session)
        return self._fetchers[name, session].all(keys).root

    def _with_parents(self, rows: Batch, tally: Tally) -> Batch:
        """Leave out, and count, the rows that refer to a parent that is neither online nor coming back with them."""
        session, orphaned = self._writer or self._reader, repeat(False, len(rows), pa.bool_())
        coming = {self._family.members[name].table.place for name in rows.parts}
        for name, part in rows.parts.items() if session else ():
            table = self._family.members[name].table
            for key in table.parents:
                # In a preview, a parent from the same archive may simply not have had its turn.
                if session and (key.parent not in coming or (self._writer and len(rows.parts) == 1)):
                    absent = _absent_parents(session, table, key, part)
                    tally.note(
                        key.parent[1], absent.select(list(key.columns)).rename_columns(key.targets), "missing parent"
                    )
                    lacking = pc.is_valid(locate(part, absent, table.fields(key.columns)))
                    orphaned = pc.or_(orphaned, _owning(rows, name, pc.and_(lacking, flat(part[_MISSING]))))
        tally.missing_parents += count(orphaned)
        return rows.take(true_positions(pc.invert(orphaned)))


def _owning(rows: Batch, name: str, mask: pa.Array) -> pa.Array:
    """For each of the stream's own rows, whether the mask holds for it or for one of its rows in this part."""
    return mask if name == ROOT else pc.is_in(pa.arange(0, len(rows)), flat(rows.parts[name][OWNER]).filter(mask))


def _absent_parents(session: Session, table: Table, key: ForeignKey, rows: pa.Table) -> pa.Table:
    """The distinct values of the foreign key for which the parent table certainly has no row."""
    fields = table.fields(key.columns)
    wanted = rows.select(fields)
    for name in key.columns:
        wanted = wanted.filter(pc.is_valid(wanted[name]))
    wanted = wanted.take(pc.unique(locate(wanted, wanted, fields)))
    picks = [
        Pick(session.quote(*key.parent, target), table.column(name))
        for name, target in zip(key.columns, key.targets, strict=True)
    ]

    def present(values: pa.Table) -> pa.Table:
        return session.read(
            Select(table, picks, f"FROM {session.quote(*key.parent)} WHERE {session.among(picks, values)}")
        )

    absent = [wanted.slice(0, 0)]
    try:
        for start in range(0, len(wanted), 1000):
            values = wanted.slice(start, 1000)
            unmatched = values.filter(pc.is_null(locate(values, present(values), fields)))
            if key.parent == table.place:
                own = rows.select(table.fields(key.targets)).rename_columns(fields)
                unmatched = unmatched.filter(pc.is_null(locate(unmatched, own.cast(unmatched.schema), fields)))
            # The database may match what Arrow does not, such as another letter case.
            absent += [unmatched] if len(unmatched) and not len(present(unmatched)) else []
    except TransientError:
        raise
    except SourceError:
        return absent[0]  # Without the right to read the parent, the insert itself will tell.
    return pa.concat_tables(absent)
