"""Finds people's rows in a location, and tells them from the rows of newcomers who have their ids."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any

from ebbtide.erasure import clock
from ebbtide.erasure.locations.base import People
from ebbtide.erasure.locations.table.members import Member, Scene
from ebbtide.erasure.locations.table.recomputing import partition_of
from ebbtide.erasure.people.id_tables import MARGIN, IdTable, Value, instants
from ebbtide.erasure.people.resolving import TRAIT
from ebbtide.erasure.rows.grid import Key, flag, flags, spellings
from ebbtide.guards.erasures import Erasures
from ebbtide.guards.matching import comparable
from ebbtide.guards.people import Person
from ebbtide.policy.periods import instant_of
from ebbtide.policy.streams import bare_name

Texts = tuple[str, ...]


@dataclass(slots=True, repr=False)
class Row:
    """`count` is of the rows with this key that are not anonymised yet.

    `joins` has its values for each child to join, and `joined` those by which it joins its own parent.
    """

    count: int
    links: Key
    time: int | None
    created: int | None
    joins: tuple[Texts | None, ...]
    joined: Texts = ()
    partitions: set[str] = field(default_factory=set)
    owners: set[str] = field(default_factory=set)


class Finder:
    """`unclear` has, by location and ticket, the rows under a reused id that could be either person's."""

    def __init__(self, scene: Scene, people: People) -> None:
        self._scene, self.people = scene, people
        self._rows: dict[Member, dict[Key, Row]] = {}
        self.unclear: dict[Member, dict[str, set[Key]]] = defaultdict(lambda: defaultdict(set))

    def rows(self, member: Member) -> dict[Key, Row]:
        if member not in self._rows:
            member.grid.session.admit(member.grid.table, purging=False, locking=False)
            self._rows[member] = self._joined(member, member.parent) if member.parent else self._matched(member)
        return self._rows[member]

    def _read(
        self, member: Member, by: list[str], wanted: Collection[Texts], ignore_case: bool
    ) -> Iterator[tuple[Texts, Key, Row]]:
        grid = member.grid
        clocks = [grid.clock(time) if time else None for time in member.times]
        joins = [grid.table.pick(child.settings.join.values()) for child in member.children]
        names = [*grid.identity, *member.links, *(column.name for join in joins for column in join)]
        names += [each.column.name for each in clocks if each]
        done, partition = flag("done", member.anonymising.done if member.anonymising else "1 = 0"), partition_of(member)
        extras, found = [done, *filter(None, [partition])], dict[tuple[Texts, Key], Row]()
        for rows, texts in grid.find(by, wanted, ignore_case, names=names, extras=extras, where=member.where):
            values = [
                [_texts(each) for each in zip(*(spellings(rows, c) for c in join), strict=True)] for join in joins
            ]
            partitions = grid.literals(rows, [partition.column]) if partition else [()] * len(rows)
            columns: list[Sequence[Any]] = [texts, grid.keys(rows), flags(rows, done), partitions]
            columns += [grid.literals(rows, grid.table.pick(member.links)), *(instants(c, rows) for c in clocks)]
            for text, key, is_done, its_partition, links, time, created, *its_joins in zip(
                *columns, *values, strict=True
            ):
                row = found.setdefault((text, key), Row(0, links, time, created, tuple(its_joins)))
                row.count = (0 if grid.table.key else row.count) + (not is_done)
                row.partitions.update(its_partition)
        return ((text, key, row) for (text, key), row in found.items())

    def _matched(self, member: Member) -> dict[Key, Row]:
        found: dict[Key, Row] = {}
        for column, name in member.settings.match.items():
            ignore_case = self._scene.subject.ids[name].ignore_case
            wanted: dict[Texts, list[Person]] = defaultdict(list)
            for person in self.people:
                for value in filter(str.strip, person.ids.get(name, ())):
                    wanted[(comparable(value, ignore_case),)].append(person)
            rows = list(self._read(member, [column], wanted, ignore_case))
            # Asked afterwards, so that a newcomer whose rows were read is seen too.
            taken = self._taken() if rows else {}
            stayed = {
                t: {*map(tuple, member.recall(t).get("stayed", ()))} for t, (values, _) in taken.items() if values
            }
            # Where a person has one row, it is the very row by which the newcomer was known.
            homes = {(each,) for each in self._scene.id_columns(member.grid)}
            is_home = any(index.unique and index.columns in homes for index in member.grid.table.indexes)
            for text, key, row in rows:
                for person in wanted[text]:
                    values, since = taken.get(person.ticket, ((), 0))
                    if (name, text[0]) in values:
                        if is_home or (row.created is not None and row.created > since + MARGIN):
                            continue
                        if key not in stayed[person.ticket] and (row.created is None or row.created >= since - MARGIN):
                            self.unclear[member][person.ticket].add(key)
                            continue
                    found.setdefault(key, row).owners.add(person.ticket)
        return found

    def _joined(self, member: Member, parent: Member) -> dict[Key, Row]:
        wanted: dict[Texts, set[str]] = defaultdict(set)
        for ticket, values in self.joins(member, parent).items():
            for value in values:
                wanted[value].add(ticket)
        rows = list(self._read(member, list(member.settings.join), wanted, False))
        # A key may have been given out again, or be shared. Asked afterwards, as a parent comes before its children.
        grid, own, others = parent.grid, self.rows(parent), set[Texts]()
        done = flag("done", parent.anonymising.done if parent.anonymising else "1 = 0")
        by, present = list(member.settings.join.values()), {text for text, _, _ in rows}
        for parents, texts in grid.find(by, present, names=grid.identity, extras=[done]):
            each = zip(texts, grid.keys(parents), flags(parents, done), strict=True)
            others.update(text for text, key, is_done in each if key not in own and not is_done)
        for text, _, row in rows:
            row.owners, row.joined = wanted[text], text
        return {key: row for text, key, row in rows if text not in others}

    def joins(self, child: Member, parent: Member) -> dict[str, set[Texts]]:
        """By ticket, what the person's rows of the parent have, or once had, in the columns that the child joins."""
        noted = {each.ticket: parent.recall(each.ticket).get(_joins_of(child), ()) for each in self.people}
        found, place = {ticket: {*map(tuple, values)} for ticket, values in noted.items()}, parent.children.index(child)
        for row in self.rows(parent).values():
            if values := row.joins[place]:
                for ticket in row.owners:
                    found[ticket].add(values)
        return found

    def join_notes(self, parent: Member) -> dict[str, dict[str, Any]]:
        joins = {_joins_of(child): self.joins(child, parent) for child in parent.children}
        return {p.ticket: {name: as_note(found[p.ticket]) for name, found in joins.items()} for p in self.people}

    def trait_notes(self, member: Member, tickets: Collection[str]) -> dict[str, dict[str, Any]]:
        """Before people's rows go from an id table: how to tell them from the next that get their ids."""
        table = next(each for each in self._scene.ids.tables if each.grid.place == member.grid.place)
        noted = {ticket: member.recall(ticket) for ticket in tickets}
        traits = {ticket: set(note.get("traits", ())) for ticket, note in noted.items()}
        owners, taken = self._owners([p for p in self.people if p.ticket in tickets]), self._taken()
        now = clock.now().isoformat()
        for record, at_home in table.residents(owners):
            for value in at_home:
                for person in owners.get(value, ()):
                    if value not in taken.get(person.ticket, ((), 0))[0]:
                        traits[person.ticket] |= record.traits
        return {t: {"traits": sorted(traits[t]), "freed_at": noted[t].get("freed_at", now)} for t in tickets}

    def _owners(self, people: People) -> dict[Value, list[Person]]:
        owners = defaultdict(list)
        for person in people:
            for name in person.ids.keys() & self._scene.subject.ids.keys():
                for text in person.ids[name]:
                    owners[self._scene.ids.value(name, text)].append(person)
        return owners

    @cached_property
    def _freed(self) -> dict[Member, dict[str, dict[str, Any]]]:
        """The notes of the id tables' locations, for the tickets whose rows there have begun to go."""
        names = {bare_name(each.table) for each in self._scene.subject.ids.values()}
        homes = [member for member in self._scene.members.values() if bare_name(member.settings.table_name) in names]
        return {m: {p.ticket: n for p in self.people if "freed_at" in (n := m.recall(p.ticket))} for m in homes}

    def _taken(self) -> dict[str, tuple[set[Value], int]]:
        """By ticket, the values that newcomers have, and the earliest instant at which they could have got them."""
        found: dict[str, tuple[set[Value], int]] = {}
        if any(self._freed.values()) or any(person.erased_at for person in self.people):
            for table in self._scene.ids.tables:
                for ticket, values, since in self._taken_in(table):
                    earlier, first = found.get(ticket, (set(), since))
                    found[ticket] = earlier | values, min(first, since)
        return found

    def _taken_in(self, table: IdTable) -> Iterator[tuple[str, set[Value], int]]:
        times = {person.ticket: person.erased_at for person in self.people if person.erased_at}
        traits: dict[str, set[str]] = defaultdict(set)
        for member, notes in self._freed.items():
            if table.grid.is_called(member.settings.source, member.settings.table_name):
                for ticket, note in notes.items():
                    times[ticket] = datetime.fromisoformat(note["freed_at"])
                    traits[ticket].update(note.get("traits", ()))
        owners = self._owners([person for person in self.people if person.ticket in times])
        for record, at_home in table.residents(owners):
            known: dict[str, set[Value]] = defaultdict(set)
            for value in record.values:
                for person in owners.get(value, ()):
                    known[person.ticket].add(value)
            for ticket, values in known.items():
                alike = self._buried(ticket, record.traits)
                if traits[ticket]:
                    alike = alike or bool(record.traits & traits[ticket])
                if not record.is_of(values, alike, times[ticket]):
                    yield ticket, values & at_home, instant_of(times[ticket])

    def _buried(self, ticket: str, traits: Collection[str]) -> bool | None:
        """Whether one of the traits has a tombstone of this ticket, if any has: notes end when a ticket does."""
        erasures = self._erasures
        if not (
            erasures and ticket in erasures.tickets and (digests := erasures.tickets[ticket].tombstones.get(TRAIT))
        ):
            return None
        return any(erasures.digest(TRAIT, trait) in digests for trait in traits)

    @cached_property
    def _erasures(self) -> Erasures | None:
        return self._scene.site.workspace.erasures(self._scene.subject)


def _joins_of(child: Member) -> str:
    return f"joins of {child.name} to {', '.join(child.settings.join.values())}"


def _texts(values: tuple[str | None, ...]) -> Texts | None:
    texts = tuple(comparable(value, False) for value in values if value)
    return texts if len(texts) == len(values) else None


def as_note(keys: Collection[Key]) -> list[list[str]]:
    return sorted(map(list, keys))
