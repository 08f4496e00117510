"""The inside of a purge transaction: lock, prove, delete."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from ebbtide.errors import SourceError
from ebbtide.sources.base import Select, Session
from ebbtide.sources.batch import DEPTH, ROOT, Batch
from ebbtide.sources.family import Family, Member, referenced


def delete_exported(session: Session, family: Family, batch: Batch) -> bool:
    """Delete exactly these rows and their children, if none has changed and none must stay. After False, roll back."""
    table, keyed, reason = family.table, family.keyed(session, batch.root), family.reason(session)
    may_go = f"{keyed} AND {reason} = 0" if reason else keyed
    deleted = session.delete_unchanged(table, may_go, batch.root) if family.is_plain else None
    if deleted is None:
        if not _lock(session, family, batch, keyed):
            return False
        if session.locks_pin_definition:
            assert_definitions(session, family)
        # A statement of its own, after the locks: it must see whatever was committed while they were awaited.
        if reason and int(session.value(f"SELECT COUNT(*) FROM {session.by_key(table)} WHERE {may_go}")) != len(batch):
            return False
        deleted = all(_delete(session, family, member, rows) for member, rows in _steps(family, batch))
    if deleted and not session.locks_pin_definition:
        assert_definitions(session, family)
    return deleted


def assert_definitions(session: Session, family: Family) -> None:
    for member in family.deletion_order:
        session.assert_defined_as(member.table)


def _lock(session: Session, family: Family, batch: Batch, keyed: str) -> bool:
    """Parents first, so that no child can be added to a row once it is locked."""

    def unchanged(member: Member, tail: str) -> bool:
        table = member.table
        return session.lock_unchanged(Select(table, session.picks(table, table.names), tail), batch.parts[member.name])

    if not unchanged(family.members[ROOT], f"FROM {session.by_key(family.table)} WHERE {keyed}"):
        return False
    anchors, members = batch.root, family.children
    if thread := family.descendants:
        rows, fields = batch.parts[thread.name], family.table.fields(family.table.key)
        if len(rows) and not unchanged(
            thread, f"FROM {session.by_key(family.table)} WHERE {family.keyed(session, rows)}"
        ):
            return False
        anchors, members = pa.concat_tables([anchors.select(fields), rows.select(fields)]), [thread, *members]
    return all(unchanged(member, family.reach(session, member, anchors)) for member in members)


def _steps(family: Family, batch: Batch) -> Iterator[tuple[Member, pa.Table]]:
    for member in family.deletion_order:
        if member.name == ROOT and family.descendants:
            rows = batch.parts[family.descendants.name]
            for depth in range(pc.max(rows[DEPTH]).as_py() or 0, 0, -1):
                yield member, rows.filter(pc.equal(rows[DEPTH], depth))
        yield member, batch.parts[member.name]


def _delete(session: Session, family: Family, member: Member, rows: pa.Table) -> bool:
    table, deleted = member.table, 0
    referrers = " OR ".join(referenced(session, table, key) for key, _ in family.undeclared(member))
    for keyed in session.in_statements(table, rows):
        if referrers and session.rows(f"SELECT 1 FROM {session.by_key(table)} WHERE {keyed} AND ({referrers}) LIMIT 1"):
            return False
        deleted += session.delete(table, keyed)
    if deleted < len(rows):
        raise SourceError(
            f"The database deleted only {deleted} of {len(rows)} locked rows of {table.name}, so all were kept; "
            "look for a trigger that cancels deletes."
        )
    return deleted == len(rows)
