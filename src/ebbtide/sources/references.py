"""Follows the foreign keys that no `join` covers, to find which fetched families they keep online."""

from collections.abc import Iterator, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from ebbtide.sources.arrays import flat, locate, repeat
from ebbtide.sources.base import Select, Session
from ebbtide.sources.batch import OWNER, ROOT
from ebbtide.sources.family import OTHER, Family, Member, equal, referenced
from ebbtide.sources.tables import ForeignKey, Table


class References:
    """`rows` has each member's rows with their owners; the root's include its descendants.

    `gone` has, by member, the keys of rows that a forecast takes as purged already.
    """

    def __init__(
        self, family: Family, session: Session, rows: Mapping[str, pa.Table], gone: Mapping[str, pa.Table]
    ) -> None:
        self._family = family
        self._session = session
        self._rows = rows
        self._gone = gone

    def follow(self, member: Member) -> tuple[list[pa.Array], pa.Array | None]:
        """The owners that must stay and, if the member's rows may refer to each other, how deep each one lies."""
        family, rows = self._family, self._rows[member.name]
        held, links = list[pa.Array](), list[pa.Table]()
        for key, inside in family.undeclared(member):
            if other := inside or family.foreseen(key):
                pairs = self._pairs(member, key, other)
                owners = flat(rows[OWNER]).take(flat(pairs["target"]))
                theirs = flat(self._rows[other.name][OWNER]).take(flat(pairs["referrer"]))
                together = pc.and_(pc.fill_null(pc.equal(owners, theirs), False), inside is not None)
                held.append(owners.filter(pc.invert(together)))
                links += [pairs.filter(together)] if inside is member else []
            elif member.name != ROOT or family.unindexed:
                condition = referenced(self._session, member.table, key)
                held += owners_where(self._session, member.table, rows, condition)
        if not links:
            return held, None
        if member.name == ROOT and (thread := family.descendants):
            links.append(self._pairs(member, family.link(thread), member).drop_null())
        depths, looping = _depths(len(rows), pa.concat_tables(links))
        return [*held, flat(rows[OWNER]).take(looping)], depths

    def _pairs(self, member: Member, key: ForeignKey, other: Member) -> pa.Table:
        """For each reference to one of the member's rows, both positions; NULL for a referrer that was not fetched."""
        session, table, rows = self._session, member.table, self._rows[member.name]
        own, fields = session.quote(*table.place), other.table.fields(other.table.key)
        link = equal(session, own, OTHER, zip(key.targets, key.columns, strict=True))
        if other is member:
            link += f" AND ({equal(session, own, OTHER, [(name, name) for name in table.key])}) IS NOT TRUE"
        content, extras = session.picks(table, table.key), session.picks(other.table, other.table.key, OTHER)
        tables = f"{session.by_key(table)}, {session.quote(*key.child)} AS {OTHER}"
        found = [
            session.read(Select(table, content, f"FROM {tables} WHERE {keyed} AND {link}", extras))
            for keyed in session.in_statements(table, rows)
        ] or [Select(table, content, "", extras).schema.empty_table()]
        targets, referrers = take_aliased(pa.concat_tables(found), other.table, OTHER)
        pairs = pa.table(
            {
                "target": locate(targets, rows, table.fields(table.key)),
                "referrer": locate(referrers, self._rows[other.name], fields),
            }
        )
        counts = pc.is_valid(pairs["target"])
        if other.name in self._gone:
            counts = pc.and_(counts, pc.is_null(locate(referrers, self._gone[other.name], fields)))
        return pairs.filter(counts)


def _depths(rows: int, links: pa.Table) -> tuple[pa.Array, pa.Array]:
    """Numbers that put each row deeper than all that it refers to, and the positions that a loop leaves without."""
    depths = repeat(0, rows, pa.int64())
    while len(links):
        referrers = flat(links["referrer"])
        depths = pc.add(depths, pc.is_in(pa.arange(0, rows), referrers).cast(pa.int64()))
        deeper = links.filter(pc.is_in(links["target"], referrers))
        if len(deeper) == len(links):
            break
        links = deeper
    return depths, flat(links["referrer"])


def owners_where(session: Session, table: Table, rows: pa.Table, condition: str) -> Iterator[pa.Array]:
    for keyed in session.in_statements(table, rows):
        tail = f"FROM {session.by_key(table)} WHERE {keyed} AND {condition}"
        yield owners_of(session.read(Select(table, session.picks(table, table.key), tail)), rows, table).drop_null()


def owners_of(keys: pa.Table, among: pa.Table, table: Table) -> pa.Array:
    return flat(among[OWNER]).take(locate(keys, among, table.fields(table.key)))


def take_aliased(rows: pa.Table, table: Table, alias: str) -> tuple[pa.Table, pa.Table]:
    """Split off the key that was read under an alias, and give it its own names back."""
    aliased = [name for name in rows.schema.names if alias in name]
    return rows.drop_columns(aliased), rows.select(aliased).rename_columns(table.fields(table.key))
