"""`erasures replay`: finding the erased people whom a restore has brought back, and erasing them again."""

from dataclasses import dataclass, field, replace

from ebbtide.erasure.locations.base import Status
from ebbtide.erasure.people.doubts import displaced, doubts
from ebbtide.erasure.people.tombstones import as_returned, had_no_row, returned, succeeded, tombstones_of
from ebbtide.erasure.people.tracing import forgotten, trace
from ebbtide.erasure.questions import searched_by, verdicts
from ebbtide.erasure.results import SubjectErasures
from ebbtide.erasure.sites import DISCERNING, Notebook, Sites
from ebbtide.erasure.tickets.advancing import work
from ebbtide.erasure.tickets.book import Book, State, Ticket
from ebbtide.erasure.tickets.claims import at_desk, at_work
from ebbtide.erasure.tickets.desk import Desk, signature
from ebbtide.guards.cleared import marks_of
from ebbtide.guards.control import Control
from ebbtide.guards.erasures import person_of
from ebbtide.guards.people import Person
from ebbtide.guards.recorded_ids import ids_of
from ebbtide.ledger import Kind
from ebbtide.lifecycle.workspace import Workspace


@dataclass
class _Return:
    """`tombstones` are those of the person's own rows, if they are back. `spared` locations have a newcomer's data."""

    person: Person
    tombstones: dict[str, list[str]] = field(default_factory=dict)
    spared: list[str] = field(default_factory=list)


def replay(
    workspace: Workspace, book: Book, control: Control, execute: bool, by: str | None, outcome: SubjectErasures
) -> None:
    """Reopen the tickets of those who are back, and take them to a new receipt."""
    if not book.tickets:
        return
    with Sites(workspace, book.subject, control, Notebook(book, durable=execute)) as sites:
        desk, tickets = Desk(book, sites, outcome), list[Ticket]()
        if not execute:
            tickets = [book.tickets[name] for name in _back(desk)]
        else:
            with outcome.recording(), at_work(book) as claim:
                found, unmarked = _back(desk), _still_theirs(desk)
                with at_desk(book):
                    _reopen(book, found, by)
                    # A restore also undoes the soft deletes of those still in their grace.
                    desk.mark(unmarked, again=True)
                # With any that an earlier replay reopened and did not finish.
                back = {t.id for t in book.tickets.values() if t.receipts and t.state is not State.RETAINED}
                back |= found.keys()
                tickets = [t for t in book.tickets.values() if not t.closed_at and t.id in back]
                if tickets:
                    work(desk, tickets, claim)
                _vouch(desk)
    outcome.people = len(tickets)
    outcome.report(book.subject, tickets)


def _still_theirs(desk: Desk) -> list[Ticket]:
    """The tickets in their grace, less those whose id is a newcomer's, or may be."""
    waiting = [ticket for ticket in desk.book.tickets.values() if not (ticket.begun_at or ticket.cancelled_at)]
    freed, undecided = displaced(desk.sites.workspace, desk.book, list(desk.people(waiting).values()))
    desk.outcome.problems += undecided.values()
    return [ticket for ticket in waiting if ticket.id not in freed and ticket.id not in undecided]


def _vouch(desk: Desk) -> None:
    """Whoever was back in an archive that could be read has an open ticket by now, or is gone from it."""
    book, workspace = desk.book, desk.sites.workspace
    read = book.subject.locations.keys() - {problem.stage for problem in desk.outcome.problems}
    if archives := marks_of(workspace.policy, book.subject, read, workspace.journal, workspace.ledger):
        book.append(Kind.ERASURE_CLOSED, tickets=[], archives=archives)


def _back(desk: Desk) -> dict[str, _Return]:
    """By ticket: those whose own rows are back, and those who are back where they had been cleared."""
    book, sites, workspace = desk.book, desk.sites, desk.sites.workspace
    begun = [ticket for ticket in book.tickets.values() if ticket.begun_at]
    sites.notebook.load()
    people, found = desk.people(begun) | _traced(desk, begun), returned(workspace, book, begun)
    for name, each in found.items():
        people[name] = as_returned(people.get(name) or _from_traces(book, book.tickets[name], {}), each)
    # Where the own rows were never to go, being there proves nothing.
    whole = {name for name in found if book.tickets[name].erased_at}
    freed = [person for person in people.values() if person.erased_at]
    taken, failed = succeeded(workspace, book, freed), {name: set[str]() for name in whole}
    desk.outcome.problems += doubts(workspace, book, [people[name] for name in taken])
    for name, place in book.subject.locations.items():
        asked = people.keys() - whole - (set() if place.kind in DISCERNING else taken)
        cleared = [people[t] for t in asked if _is_past(book.tickets[t], name)]
        if cleared and searched_by(book.subject, place):
            with desk.outcome.asking(name):
                for whose, verdict in verdicts(sites[name], cleared).items():
                    if verdict.status is Status.FAILED and verdict.found:
                        failed.setdefault(whose, set()).add(name)
    back = {}
    for ticket in (ticket for ticket in begun if ticket.id in failed):
        clean = [n for n, f in ticket.findings.items() if f.status is Status.PASSED and n not in failed[ticket.id]]
        tombstones = tombstones_of(book, found[ticket.id]) if ticket.id in found else {}
        back[ticket.id] = _Return(people[ticket.id], tombstones, clean if ticket.id in taken else [])
    return back


def _is_past(ticket: Ticket, location: str) -> bool:
    """A closed ticket is also past a location that has joined the map since."""
    return finding.settled if (finding := ticket.findings.get(location)) else bool(ticket.closed_at)


def _traced(desk: Desk, tickets: list[Ticket]) -> dict[str, Person]:
    """The people of complete tickets, as far as any location has one of their identifiers."""
    book = desk.book
    traces = trace(book, desk.sites, {t.id: forgotten(book, t.id, {}) for t in tickets if t.closed_at}, desk.outcome)
    desk.outcome.warnings += [
        f"{name} could not be searched for complete tickets' people; if it was restored, `ebbtide erase` them again."
        for name in traces.unlisted
    ]
    return {name: _from_traces(book, book.tickets[name], ids) for name, ids in traces.ids.items()}


def _from_traces(book: Book, ticket: Ticket, ids: dict[str, set[str]]) -> Person:
    """An identifier with a tombstone and no trace is nowhere."""
    absent = forgotten(book, ticket.id, ids) if had_no_row(book, ticket) else book.subject.ids.keys() - ids.keys()
    return replace(person_of(ticket, ids), absent=frozenset(absent))


def _reopen(book: Book, back: dict[str, _Return], by: str | None) -> None:
    if not back:
        return
    people = [each.person for each in back.values()]
    by = signature(by, None, people)["by"]
    book.identifiers.add({p.ticket: {n: sorted(p.ids.get(n, ())) for n in (*p.ids, *p.absent)} for p in people})
    book.append(
        Kind.ERASURE_REOPENED,
        by=by,
        ids=ids_of(book.subject),
        tickets={name: each.tombstones for name, each in back.items()},
        spared={name: each.spared for name, each in back.items() if each.spared},
    )
