"""The inside of a purge transaction: lock, prove, delete."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from ebbtide.errors import SourceError
from ebbtide.sources.base import Select, Session
from ebbtide.sources.batch import DEPTH, ROOT, Batch
from ebbtide.sources.family import Family, Member, referenced
from ebbtide.sources.tables import Table

# A database gives a statement's fingerprints as one value, which it may cut short.
_MOST_LOCKED_AT_ONCE = 50_000


@dataclass
class Transaction:
    """The deletion of some exported rows, and what is known of its outcome even after an error."""

    rows: Batch
    committed: bool = False
    is_in_doubt: bool = False
    seconds: float = 0.0

    def run(self, session: Session, family: Family, may_commit: Callable[[], bool] = lambda: True) -> bool:
        with session.transaction():
            began = time.monotonic()
            if delete_exported(session, family, self.rows) and may_commit():
                self.is_in_doubt = True
                session.commit()
                self.committed, self.is_in_doubt, self.seconds = True, False, time.monotonic() - began
        return self.committed


def delete_exported(session: Session, family: Family, batch: Batch) -> bool:
    """Delete exactly these rows and their children, if none has changed and none must stay. After False, roll back."""
    table, reason = family.table, family.reason(session)
    keyed = _naming(session, table, batch.root, partial(family.unmoved, session))
    may_go = f"{keyed} AND {reason} = 0" if reason else keyed
    threads = [batch.parts[family.descendants.name]] if family.descendants else []
    at_stake = [each for rows in (batch.root, *threads) for each in family.at_stake(rows)]
    at_once = family.is_plain and not at_stake
    deleted = session.delete_unchanged(table, may_go, batch.root, keys_only=not reason) if at_once else None
    if deleted is None:
        if not _lock(session, family, batch, keyed):
            return False
        if session.locks_pin_definition:
            assert_definitions(session, family)
        # A statement of its own, after the locks: it must see whatever was committed while they were awaited.
        if reason and int(session.value(f"SELECT COUNT(*) FROM {session.by_key(table)} WHERE {may_go}")) != len(batch):
            return False
        if _thread_must_stay(session, family, batch) or any(_is_held(session, table, *each) for each in at_stake):
            return False
        deleted = all(_delete(session, family, member, rows) for member, rows in _steps(family, batch))
    if deleted and not session.locks_pin_definition:
        assert_definitions(session, family)
    return deleted


def _naming(session: Session, table: Table, rows: pa.Table, name: Callable[[pa.Table], str]) -> str:
    if session.locks_past_ranges and len(rows) > 1 and table.column(table.key[0]).is_integer:
        # With the last row named apart, that is the one past the range, and not a row of somebody else's.
        return f"({name(rows[:-1])} OR {name(rows[-1:])})"
    return name(rows)


def assert_definitions(session: Session, family: Family) -> None:
    for member in family.deletion_order:
        session.assert_defined_as(member.table)


def _lock(session: Session, family: Family, batch: Batch, keyed: str) -> bool:
    """Parents first, so that no child can be added to a row once it is locked."""

    def unchanged(table: Table, tail: str, rows: pa.Table) -> bool:
        return session.lock_unchanged(Select(table, session.picks(table, table.names), tail), rows)

    def unchanged_by_key(table: Table, rows: pa.Table) -> bool:
        limit = session.key_limit(table)
        return all(
            unchanged(table, f"FROM {session.by_key(table)} WHERE {condition}", rows.slice(number * limit, limit))
            for number, condition in enumerate(session.in_statements(table, rows))
        )

    if not unchanged(family.table, f"FROM {session.by_key(family.table)} WHERE {keyed}", batch.root):
        return False
    anchors, thread = batch.root, family.descendants
    if thread:
        fields = family.table.fields(family.table.key)
        anchors = pa.concat_tables([anchors.select(fields), batch.parts[thread.name].select(fields)])
    uncounted: list[tuple[list[str], int]] = []
    for member in [thread, *family.children] if thread else family.children:
        rows, tails = batch.parts[member.name], family.reach(session, member, anchors)
        if member is not thread and len(tails) == 1 and len(rows) <= _MOST_LOCKED_AT_ONCE:
            same = unchanged(member.table, tails[0], rows)
        else:
            same = unchanged_by_key(member.table, rows)
            uncounted.append((tails, len(rows)))
        if not same:
            return False
    # Locking by key cannot see a newcomer. These come last, since a first plain read may fix the snapshot.
    return all(sum(int(session.value(f"SELECT COUNT(*) {t}")) for t in tails) == rows for tails, rows in uncounted)


def _any(session: Session, table: Table, keyed: str, condition: str) -> bool:
    return bool(session.rows(f"SELECT 1 FROM {session.by_key(table)} WHERE {keyed} AND ({condition}) LIMIT 1"))


def _is_held(session: Session, table: Table, rows: pa.Table, condition: str | None) -> bool:
    """A stream that keeps no archive has no fingerprint of the column that a hold matches."""
    return not condition or any(_any(session, table, keyed, condition) for keyed in session.in_statements(table, rows))


def _thread_must_stay(session: Session, family: Family, batch: Batch) -> bool:
    """A filter may read other tables, or columns that no fingerprint covers."""
    if not (family.descendants and (reason := family.reason(session, as_descendant=True))):
        return False
    statements = session.in_statements(family.table, batch.parts[family.descendants.name])
    return any(_any(session, family.table, keyed, f"{reason} <> 0") for keyed in statements)


def _steps(family: Family, batch: Batch) -> Iterator[tuple[Member, pa.Table]]:
    for member in family.deletion_order:
        names = [family.descendants.name, ROOT] if member.name == ROOT and family.descendants else [member.name]
        for rows in (batch.parts[name] for name in names):
            if DEPTH in rows.schema.names:
                depths = sorted(pc.unique(rows[DEPTH]).to_pylist(), reverse=True)
                yield from ((member, rows.filter(pc.equal(rows[DEPTH], depth))) for depth in depths)
            else:
                yield member, rows


def _delete(session: Session, family: Family, member: Member, rows: pa.Table) -> bool:
    table, deleted = member.table, 0
    undeclared = [key for key, _ in family.undeclared(member)]
    refilled = [key for key in table.referrers if key not in undeclared] if family.has_triggers else []
    strangers, children = (" OR ".join(referenced(session, table, k) for k in keys) for keys in (undeclared, refilled))
    step = session.key_limit(table)
    for start in range(0, len(rows), step):
        keyed = _naming(session, table, rows.slice(start, step), partial(session.matching, table, table.key))
        if strangers and _any(session, table, keyed, strangers):
            return False
        if children and _any(session, table, keyed, children):
            raise SourceError(
                f"A delete trigger gave rows of {table.name} new children, which no archive holds, so all were kept; "
                "have it write to a table with no foreign key to them."
            )
        deleted += session.delete(table, keyed)
    if deleted < len(rows):
        raise SourceError(
            f"The database deleted only {deleted} of {len(rows)} locked rows of {table.name}, so all were kept; "
            "look for a trigger that cancels deletes."
        )
    return deleted == len(rows)
