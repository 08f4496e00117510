"""Reads rows by key, with their children, their fingerprints and any reason why they must stay."""

from collections.abc import Callable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from ebbtide.errors import RefusedError
from ebbtide.sources.arrays import flat, locate, repeat
from ebbtide.sources.base import Pick, Select, Session, TooLargeError
from ebbtide.sources.batch import DEPTH, OWNER, REASON, ROOT, Batch, Reason, with_column
from ebbtide.sources.family import ANCHOR, OTHER, Family, Member, equal, referenced
from ebbtide.sources.tables import ForeignKey, Table

PIECE_BYTES = 8 << 20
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

    def pieces(self, keys: pa.Table) -> Iterator[tuple[pa.Table, Batch]]:
        """Each slice of the keys, with the rows that have those keys now."""
        start = 0
        while start < len(keys):
            self._wait()
            wanted = keys.slice(start, self._rows)
            try:
                batch = self._fetch(wanted, 3 * PIECE_BYTES if len(wanted) > 1 else LARGEST_FAMILY_BYTES)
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

    def _fetch(self, keys: pa.Table, max_bytes: int) -> Batch:
        family, session = self.family, self._session
        tail = f"FROM {session.by_key(family.table)} WHERE {family.keyed(session, keys)}"
        root = session.read(self._select(family.table, tail, family.reason_picks(session)), max_bytes)
        root = with_reasons(root)
        if family.is_plain:
            return Batch({ROOT: root})
        parts = {ROOT: root}
        anchors = self._anchors(with_column(root, OWNER, pa.arange(0, len(root))))
        held: list[pa.Array] = []
        if family.descendants:
            # A row with a parent of its own is no root, and may be part of a loop.
            roots = anchors.filter(pc.not_equal(root[REASON], int(Reason.PARENT)))
            parts[family.descendants.name] = found = self._descend(family.descendants, roots, max_bytes)
            held += self._held_threads(found)
            anchors = pa.concat_tables([roots, self._anchors(found)])
        for member in family.children:
            parts[member.name] = self._children(member, anchors, max_bytes)
        owned = parts | {ROOT: anchors}
        for member in family.deletion_order:
            for key, inside in family.undeclared(member):
                if inside or member.name != ROOT:
                    held += self._held_by(key, member, inside, owned)
        if held:
            stays = pc.and_(pc.is_in(pa.arange(0, len(root)), pa.concat_arrays(held)), pc.equal(root[REASON], 0))
            parts[ROOT] = with_column(root, REASON, pc.if_else(stays, int(Reason.REFERENCED), root[REASON]))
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
        rows = session.read(self._select(member.table, family.reach(session, member, anchors), extras), max_bytes)
        rows, above = _take_aliased(rows, family.table, ANCHOR)
        return with_column(rows, OWNER, _owners(above, anchors, family.table))

    def _descend(self, member: Member, anchors: pa.Table, max_bytes: int) -> pa.Table:
        levels: list[pa.Table] = []
        while len(anchors) or not levels:
            level = self._children(member, anchors, max_bytes)
            levels.append(with_column(level, DEPTH, repeat(len(levels) + 1, len(level), pa.int64())))
            max_bytes -= level.nbytes
            if max_bytes <= 0:
                raise TooLargeError
            if len(levels) > _DEEPEST:
                raise RefusedError(f"Rows of {member.table.name} refer to each other more than {_DEEPEST:,} deep.")
            anchors = self._anchors(level)
        return pa.concat_tables(levels)

    def _held_threads(self, rows: pa.Table) -> Iterator[pa.Array]:
        """A thread stays whole, so one descendant that is young or must stay holds all of it."""
        family, session, table = self.family, self._session, self.family.table
        instants = family.clock.instants(rows)
        due = pc.is_valid(instants) if self._cutoff is None else pc.fill_null(pc.less(instants, self._cutoff), False)
        yield flat(rows[OWNER]).filter(pc.invert(due))
        if reason := family.reason(session, as_descendant=True):
            yield from self._owners_where(table, rows, f"{reason} <> 0")

    def _owners_where(self, table: Table, rows: pa.Table, condition: str) -> Iterator[pa.Array]:
        session = self._session
        for keyed in session.in_statements(table, rows):
            tail = f"FROM {session.by_key(table)} WHERE {keyed} AND {condition}"
            yield _owners(session.read(Select(table, session.picks(table, table.key), tail)), rows, table).drop_null()

    def _held_by(
        self, key: ForeignKey, member: Member, inside: Member | None, owned: dict[str, pa.Table]
    ) -> Iterator[pa.Array]:
        """The owners of the member's rows that a row outside their own family refers to."""
        session, table, rows = self._session, member.table, owned[member.name]
        if not inside:
            yield from self._owners_where(table, rows, referenced(session, table, key))
            return
        link = equal(session, session.quote(*table.place), OTHER, zip(key.targets, key.columns, strict=True))
        content, extras = session.picks(table, table.key), session.picks(inside.table, inside.table.key, OTHER)
        for keyed in session.in_statements(table, rows):
            tail = f"FROM {session.by_key(table)}, {session.quote(*key.child)} AS {OTHER} WHERE {keyed} AND {link}"
            pairs = session.read(Select(table, content, tail, extras))
            targets, referrers = _take_aliased(pairs, inside.table, OTHER)
            owners = _owners(targets, rows, table)
            same = pc.fill_null(pc.equal(owners, _owners(referrers, owned[inside.name], inside.table)), False)
            yield owners.filter(pc.invert(same)).drop_null()


def with_reasons(rows: pa.Table) -> pa.Table:
    return rows if REASON in rows.schema.names else rows.append_column(REASON, repeat(0, len(rows), pa.int64()))


def _take_aliased(rows: pa.Table, table: Table, alias: str) -> tuple[pa.Table, pa.Table]:
    """Split off the key that was read under an alias, and give it its own names back."""
    fields = table.fields(table.key)
    aliased = [name for name in rows.schema.names if alias in name]
    return rows.drop_columns(aliased), rows.select(aliased).rename_columns(fields)


def _owners(keys: pa.Table, among: pa.Table, table: Table) -> pa.Array:
    return flat(among[OWNER]).take(locate(keys, among, table.fields(table.key)))
