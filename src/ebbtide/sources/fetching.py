"""Reads rows by key, with their children, their fingerprints and any reason why they must stay."""

from collections.abc import Callable, Iterator
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from ebbtide.errors import RefusedError
from ebbtide.sources.arrays import flat, locate, repeat, true_positions
from ebbtide.sources.base import Pick, Select, Session, TooLargeError
from ebbtide.sources.batch import DEPTH, OWNER, REASON, ROOT, Batch, Reason, with_column
from ebbtide.sources.family import ANCHOR, Family, Member
from ebbtide.sources.references import References, owners_of, owners_where, take_aliased
from ebbtide.sources.tables import Table

PIECE_BYTES = 6 << 20
LARGEST_FAMILY_BYTES = 1 << 30
_FIRST_PIECE_ROWS = 64
_DEEPEST = 10_000


class Fetcher:
    """Learns how many rows make a short statement. `deleter` is the connection that will check the fingerprints."""

    def __init__(
        self,
        family: Family,
        session: Session,
        cutoff: int | None = None,
        deleter: Session | None = None,
        piece_bytes: int = PIECE_BYTES,
        wait: Callable[[], None] = lambda: None,
    ) -> None:
        self.family = family
        self._session = session
        self._cutoff = cutoff
        self._deleter = deleter
        self._piece_bytes = piece_bytes
        self._wait = wait
        self._rows = _FIRST_PIECE_ROWS
        # For a forecast: by member, the keys of rows to take as purged.
        self.gone: dict[str, pa.Table] = {}

    def pieces(
        self, keys: pa.Table, most: Callable[[], int] = int, unmoved: bool = False
    ) -> Iterator[tuple[pa.Table, Batch]]:
        """Each slice of the keys, with the rows that have those keys now. `most` limits the next one, unless 0.

        With `unmoved`, the keys come with times, and a row that has another by now may be left out.
        """
        start = 0
        while start < len(keys):
            self._wait()
            wanted = keys.slice(start, min(self._rows, most() or self._rows))
            try:
                batch = self._fetch(wanted, 3 * PIECE_BYTES if len(wanted) > 1 else LARGEST_FAMILY_BYTES, unmoved)
            except TooLargeError:
                if len(wanted) == 1:
                    raise RefusedError(
                        f"A row of {self.family.table.name} takes more than 1 GB with its children; "
                        "leave it out with `where`."
                    ) from None
                self._rows = max(1, len(wanted) // 8)
                continue
            fitting = len(wanted) * self._piece_bytes // max(batch.nbytes, 1)
            self._rows = max(1, min(fitting, self._rows * 16, self._session.key_limit(self.family.table)))
            start += len(wanted)
            yield wanted, batch

    def all(self, keys: pa.Table) -> Batch:
        return Batch.concat([batch for _, batch in self.pieces(keys)] or [self._fetch(keys, PIECE_BYTES)])

    def exist(self, table: Table, keys: pa.Table) -> pa.Array:
        """For each key, whether the table has a row that the database takes it to name."""
        session, fields = self._session, table.fields(table.key)
        named = true_positions(pc.invert(lacks_key(table, keys)))
        select = [
            Select(table, session.picks(table, table.key), f"FROM {session.by_key(table)} WHERE {keyed}")
            for keyed in session.in_statements(table, keys.take(named))
        ]
        found = pa.concat_tables([keys.select(fields).slice(0, 0), *map(session.read, select)])
        exact = pc.is_valid(locate(keys, found, fields))
        if not locate(found, keys, fields).null_count:
            return exact
        # Some key is spelled another way now, as in another letter case, and only the database can say which.
        if len(keys) == 1:
            return repeat(True, 1, pa.bool_())
        return pa.concat_arrays([self.exist(table, half) for half in (keys[: len(keys) // 2], keys[len(keys) // 2 :])])

    def _fetch(self, keys: pa.Table, max_bytes: int, unmoved: bool = False) -> Batch:
        family, session = self.family, self._session
        wanted = (family.unmoved if unmoved else family.keyed)(session, keys)
        tail = f"FROM {session.by_key(family.table)} WHERE {wanted}"
        root = session.read(self._select(family.table, tail, family.reason_picks(session)), max_bytes)
        root = family.with_holds(with_reasons(root))
        if family.is_plain:
            return Batch({ROOT: root})
        return self._with_relatives(root, max_bytes)

    def _with_relatives(self, root: pa.Table, max_bytes: int) -> Batch:
        family, thread, parts = self.family, self.family.descendants, {ROOT: root}
        anchors = self._anchors(with_column(root, OWNER, pa.arange(0, len(root))))
        held: list[pa.Array] = []
        if thread:
            # A row that must stay may be no root at all, and part of a loop.
            anchors = anchors.filter(pc.equal(root[REASON], 0))
            parts[thread.name] = found = self._descend(thread, anchors, max_bytes)
            root = _holding(root, list(self._under_holds(found)), Reason.HELD)
            held += self._held_threads(found)
            anchors = pa.concat_tables([anchors, self._anchors(found)])
        for member in family.children:
            parts[member.name] = self._children(member, anchors, max_bytes)
        keyless = [flat(r[OWNER]).filter(lacks_key(family.members[n].table, r)) for n, r in parts.items() if n != ROOT]
        references = References(family, self._session, parts | {ROOT: anchors}, self.gone)
        for member in family.deletion_order:
            owners, depths = references.follow(member)
            held += owners
            if depths is not None:
                name = thread.name if thread and member.name == ROOT else member.name
                parts[name] = with_column(parts[name], DEPTH, depths[len(depths) - len(parts[name]) :])
        parts[ROOT] = _holding(_holding(root, keyless, Reason.NULL_KEY), held, Reason.REFERENCED)
        return Batch(parts)

    def _select(self, table: Table, tail: str, extras: list[Pick]) -> Select:
        # A trigger writes through the deleting connection itself, where its state would not show it.
        state = self._deleter.state() if self._deleter and not self.family.has_triggers else 0
        content = self._session.picks(table, table.names)
        return Select(table, content, tail, extras, fingerprint=self._deleter is not None, state=state)

    def _anchors(self, rows: pa.Table) -> pa.Table:
        return rows.select([*self.family.table.fields(self.family.table.key), OWNER])

    def _children(self, member: Member, anchors: pa.Table, max_bytes: int) -> pa.Table:
        family, session = self.family, self._session
        extras = session.picks(family.table, family.table.key, ANCHOR)
        found = []
        for tail in family.reach(session, member, anchors):
            found.append(session.read(self._select(member.table, tail, extras), max(max_bytes, 1)))
            max_bytes -= found[-1].nbytes
        rows, above = take_aliased(pa.concat_tables(found), family.table, ANCHOR)
        # A parent whose key was respelled since it was read has changed, and its purge will find that out.
        owners = owners_of(above, anchors, family.table)
        rows = with_column(rows, OWNER, owners)
        return rows.filter(pc.is_valid(owners)) if owners.null_count else rows

    def _descend(self, member: Member, anchors: pa.Table, max_bytes: int) -> pa.Table:
        levels: list[pa.Table] = []
        while len(anchors) or not levels:
            level = self._children(member, anchors, max_bytes)
            levels.append(with_column(level, DEPTH, repeat(len(levels) + 1, len(level), pa.int64())))
            max_bytes -= level.nbytes
            if max_bytes <= 0:
                raise TooLargeError
            if len(levels) > _DEEPEST:
                raise RefusedError(
                    f"Rows of {member.table.name} refer to each other more than {_DEEPEST:,} deep; "
                    "leave that thread's root out with `where`."
                )
            anchors = self._anchors(level)
        return pa.concat_tables(levels)

    def _under_holds(self, rows: pa.Table) -> Iterator[pa.Array]:
        """The owners of the descendants that a legal hold covers."""
        for inside, condition in self.family.at_stake(rows):
            if condition:
                yield from owners_where(self._session, self.family.table, inside, condition)
            else:
                yield flat(inside[OWNER])

    def _held_threads(self, rows: pa.Table) -> Iterator[pa.Array]:
        """A thread stays whole, so one descendant that is young or must stay holds all of it."""
        family, session, table = self.family, self._session, self.family.table
        instants = family.clock.instants(rows)
        due = pc.is_valid(instants) if self._cutoff is None else pc.fill_null(pc.less(instants, self._cutoff), False)
        yield flat(rows[OWNER]).filter(pc.invert(due))
        if reason := family.reason(session, as_descendant=True):
            yield from owners_where(session, table, rows, f"{reason} <> 0")


def with_reasons(rows: pa.Table) -> pa.Table:
    return rows if REASON in rows.schema.names else rows.append_column(REASON, repeat(0, len(rows), pa.int64()))


def lacks_key(table: Table, rows: pa.Table) -> pa.Array:
    """SQLite lets a primary key hold NULL, and no statement can name such a row."""
    nulls = (reduce(pc.and_, (pc.is_null(rows[field]) for field in table.fields([name]))) for name in table.key)
    return flat(reduce(pc.or_, nulls))


def _holding(root: pa.Table, owners: list[pa.Array], reason: Reason) -> pa.Table:
    """Give the reason to those of the owners that have none yet."""
    if not any(map(len, owners)):
        return root
    stays = pc.and_(pc.is_in(pa.arange(0, len(root)), pa.concat_arrays(owners)), pc.equal(root[REASON], 0))
    return with_column(root, REASON, pc.if_else(stays, int(reason), root[REASON]))
