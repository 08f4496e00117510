"""A stream's table, its children and its filters, and the SQL that names their rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

import pyarrow as pa
import pyarrow.compute as pc

from ebbtide.sources.base import Pick, Session
from ebbtide.sources.batch import REASON, ROOT, Batch, Reason, with_column
from ebbtide.sources.clock import Clock
from ebbtide.sources.tables import RESERVED, Column, ForeignKey, Table

ANCHOR = f"{RESERVED}anchor_"
OTHER = f"{RESERVED}other_"
_MATCHED = f"{RESERVED}matched_"


@dataclass(frozen=True)
class Member:
    """One table of a family. `join` maps its columns to its parent's."""

    name: str
    table: Table
    parent: str | None = None
    join: dict[str, str] = field(default_factory=dict)
    renamed: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Holding:
    """The rows from `start` to before `end` that meet the condition, if there is one, are under a legal hold.

    Times are compared in Arrow, because SQL can only narrow them down. The condition may quote a person's identifier.
    """

    start: int
    end: int
    condition: str | None = field(repr=False)

    def spans(self, instants: pa.Array) -> pa.Array:
        return pc.fill_null(pc.and_(pc.greater_equal(instants, self.start), pc.less(instants, self.end)), True)


@dataclass(frozen=True)
class Family:
    """`members` has parents before children. `rivals` are the filters of other streams on the same table.

    In a `forecast`, references among the family's own tables are left for the fetcher to follow. With
    `unindexed`, all are: it asks in joins, which read another table once a statement and not once a row.
    """

    members: dict[str, Member]
    clock: Clock
    where: str | None = None
    blocked_by: str | None = None
    rivals: tuple[str, ...] = ()
    forecast: bool = False
    unindexed: bool = False
    holdings: tuple[Holding, ...] = ()

    @property
    def table(self) -> Table:
        return self.members[ROOT].table

    @property
    def identity(self) -> list[str]:
        """Ids get reused, so a row is known by its key and its time."""
        return list(dict.fromkeys([*self.table.key, self.clock.column.name]))

    @cached_property
    def descendants(self) -> Member | None:
        """The child that is the stream's own table: its rows hang, at any depth, from a row with no parent."""
        return next(
            (m for m in self.members.values() if m.parent is not None and m.table.place == self.table.place), None
        )

    @property
    def children(self) -> list[Member]:
        return [m for m in self.members.values() if m.parent is not None and m is not self.descendants]

    @property
    def has_triggers(self) -> bool:
        return any(member.table.delete_triggers for member in self.members.values())

    @property
    def is_plain(self) -> bool:
        """Whether deleting a row concerns no other row."""
        return len(self.members) == 1 and not self.table.referrers and not self.has_triggers

    @cached_property
    def deletion_order(self) -> list[Member]:
        """Whatever refers to a table comes before it, as far as foreign keys allow. Descendants go with the root."""
        members = [self.members[ROOT], *self.children]
        earlier = {m.name: [c.name for c in self.children if c.parent == m.name] for m in members}
        for member in members:
            for key in member.table.referrers:
                if other := self.member_at(key.child):
                    earlier[member.name].append(other.name)
                    try:
                        TopologicalSorter(earlier).prepare()
                    except CycleError:
                        earlier[member.name].pop()
        return [self.members[name] for name in TopologicalSorter(earlier).static_order()]

    def member_at(self, place: tuple[str, str]) -> Member | None:
        return next((member for member in self.members.values() if member.table.place == place), None)

    def link(self, member: Member) -> ForeignKey:
        """A child's `join`, as the foreign key that it may or may not be in the database."""
        parent = self.members[member.parent or ROOT].table
        return ForeignKey(member.name, member.table.place, (*member.join,), parent.place, (*member.join.values(),))

    def undeclared(self, member: Member) -> list[tuple[ForeignKey, Member | None]]:
        """Foreign keys to the member that no `join` covers, each with its own member if that can be deleted first.

        A table's rows can go before others of the same table, deepest first, unless each is a family of its own.
        """
        declared = [(m.table.place, m.join) for m in self.members.values() if m.parent == member.name]
        layered = member.name != ROOT or self.descendants is not None
        earlier = {m.table.place: m for m in self.deletion_order[: self.deletion_order.index(member) + layered]}
        return [
            (key, earlier.get(key.child))
            for key in member.table.referrers
            if (key.child, dict(zip(key.columns, key.targets, strict=True))) not in declared
        ]

    def foreseen(self, key: ForeignKey) -> Member | None:
        return self.member_at(key.child) if self.forecast else None

    @property
    def goes_in_layers(self) -> bool:
        """Whether purging one family can set another free."""
        return any(self.member_at(key.child) for member in self.deletion_order for key, _ in self.undeclared(member))

    def _telling(self, member: Member) -> Sequence[str]:
        return self.identity if member.table.place == self.table.place else member.table.key

    def narrowed(self) -> "Family":
        """The same rows, with only the columns that tell them apart."""

        def narrow(member: Member) -> Member:
            return replace(member, table=replace(member.table, columns=tuple(member.table.pick(self._telling(member)))))

        return replace(self, members={name: narrow(member) for name, member in self.members.items()})

    def without_content(self, batch: Batch) -> Batch:
        """What tells the rows apart, and what the export added to them."""

        def lighten(member: Member, rows: pa.Table) -> pa.Table:
            telling = self._telling(member)
            content = set(member.table.fields([name for name in member.table.names if name not in telling]))
            return rows.select([place for place, name in enumerate(rows.schema.names) if name not in content])

        return Batch({name: lighten(self.members[name], rows) for name, rows in batch.parts.items()})

    def keyed(self, session: Session, rows: pa.Table, alias: str | None = None) -> str:
        return session.matching(self.table, self.table.key, rows, alias)

    def unmoved(self, session: Session, rows: pa.Table) -> str:
        """As `keyed`, but it may miss a row whose time has changed. Scattered keys are found faster by their times."""
        keyed, time = self.keyed(session, rows), self.clock.column.name
        if not len(rows) or session.lies_by_key(self.table) or not self.table.index_on(time):
            return keyed
        span = session.span(session.picks(self.table, [time])[0], rows)
        return f"{keyed} AND {span}" if span else keyed

    def reason(self, session: Session, as_descendant: bool = False) -> str | None:
        """SQL for each row's `Reason`, or None if every row may go."""
        table = self.table
        cases: list[tuple[str, Reason]] = []
        if self.blocked_by:
            cases.append((enclosed(self.blocked_by), Reason.BLOCKED))
        if self.where:
            cases.append((f"CASE WHEN {enclosed(self.where)} THEN 0 ELSE 1 END = 1", Reason.WHERE))
        cases += [(enclosed(rival), Reason.TWO_STREAMS) for rival in self.rivals]
        cases += [
            (f"{pick.sql} IS NULL", Reason.NULL_KEY) for pick in session.picks(table, table.key) if pick.column.nullable
        ]
        if self.descendants and not as_descendant:
            links = [(theirs, own) for own, theirs in self.descendants.join.items()]
            cases.append((_linked(session, table, table.place, links, theirs_is_parent=True), Reason.PARENT))
        outside = [key for key, inside in self.undeclared(self.members[ROOT]) if not (inside or self.foreseen(key))]
        cases += [(referenced(session, table, key), Reason.REFERENCED) for key in outside if not self.unindexed]
        return (
            f"CASE {' '.join(f'WHEN {test} THEN {int(reason)}' for test, reason in cases)} ELSE 0 END"
            if cases
            else None
        )

    def reason_picks(self, session: Session) -> list[Pick]:
        """Rows that are read with these go through `with_holds`."""
        picks = {REASON: self.reason(session)}
        for number, holding in enumerate(self.holdings):
            picks[f"{_MATCHED}{number}"] = holding.condition and f"CASE WHEN {holding.condition} THEN 1 ELSE 0 END"
        return [Pick(sql, Column(name, "", "int64", nullable=False)) for name, sql in picks.items() if sql]

    def with_holds(self, rows: pa.Table) -> pa.Table:
        """Give held rows that reason, unless they have one."""
        if not self.holdings:
            return rows
        instants, reasons = self.clock.instants(rows), rows[REASON]
        for number, holding in enumerate(self.holdings):
            held = pc.and_(holding.spans(instants), pc.equal(reasons, 0))
            if holding.condition:
                held = pc.and_(held, pc.equal(rows[f"{_MATCHED}{number}"], 1))
                rows = rows.drop_columns([f"{_MATCHED}{number}"])
            reasons = pc.if_else(held, int(Reason.HELD), reasons)
        return with_column(rows, REASON, reasons)

    def at_stake(self, rows: pa.Table) -> list[tuple[pa.Table, str | None]]:
        """For each holding that spans some of these rows of the stream's table: those rows, and its condition."""
        instants = self.clock.instants(rows) if self.holdings else None
        spanned = ((rows.filter(holding.spans(instants)), holding.condition) for holding in self.holdings)
        return [(inside, condition) for inside, condition in spanned if len(inside)]

    def reach(self, session: Session, member: Member, anchors: pa.Table) -> list[str]:
        """`FROM ... WHERE ...`, once a statement, for the member's rows that hang from these rows of the root table."""
        own = name = session.quote(*member.table.place)
        tables, conditions, step = [own], [], member
        while step.parent is not None:
            parent = self.members[step.parent]
            alias = ANCHOR if parent.name == ROOT else f"{RESERVED}step{len(tables)}"
            named = f"{session.quote(*parent.table.place)} AS {alias}"
            tables.append(session.by_key(parent.table, alias) if alias == ANCHOR else named)
            conditions.append(equal(session, alias, name, [(theirs, ours) for ours, theirs in step.join.items()]))
            step, name = parent, alias
        if member is self.descendants:
            conditions.append(f"({equal(session, ANCHOR, own, [(key, key) for key in self.table.key])}) IS NOT TRUE")
        head, limit = (
            f"FROM {', '.join(reversed(tables))} WHERE {' AND '.join(conditions)}",
            session.key_limit(self.table),
        )
        starts = range(0, len(anchors) or 1, limit)
        return [f"{head} AND {self.keyed(session, anchors.slice(start, limit), ANCHOR)}" for start in starts]


def enclosed(sql: str) -> str:
    """A policy's condition, safe to put beside others even if it ends in a comment."""
    return f"({sql}\n)"


def equal(session: Session, left: str, right: str, pairs: Iterable[tuple[str, str]]) -> str:
    """SQLite compares in the left side's collation, so the parent goes there."""
    return " AND ".join(f"{left}.{session.quote(a)} = {right}.{session.quote(b)}" for a, b in pairs)


def referenced(session: Session, table: Table, key: ForeignKey) -> str:
    """SQL for whether another row refers to this one through the key."""
    return _linked(session, table, key.child, zip(key.targets, key.columns, strict=True), theirs_is_parent=False)


def _linked(
    session: Session, table: Table, other: tuple[str, str], pairs: Iterable[tuple[str, str]], theirs_is_parent: bool
) -> str:
    own = session.quote(*table.place)
    condition = equal(session, OTHER, own, pairs) if theirs_is_parent else equal(session, own, OTHER, pairs)
    if other == table.place:
        condition += f" AND ({equal(session, own, OTHER, [(key, key) for key in table.key])}) IS NOT TRUE"
    return f"EXISTS (SELECT 1 FROM {session.quote(*other)} AS {OTHER} WHERE {condition})"
