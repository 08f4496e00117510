"""`erase` and `erasures cancel`: previewing a request, opening its tickets, and taking one back."""

import secrets
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ebbtide.erasure import clock
from ebbtide.erasure.commands.lists import Asked
from ebbtide.erasure.commands.screening import Applicant, identify, match_tickets, screen, warnings
from ebbtide.erasure.locations.base import Retention
from ebbtide.erasure.people.tombstones import NO_ROW, covers, tombstones_of
from ebbtide.erasure.questions import tallies
from ebbtide.erasure.results import LocationPreview, SubjectErasures
from ebbtide.erasure.sites import Notebook, Sites
from ebbtide.erasure.tickets.advancing import carry_out
from ebbtide.erasure.tickets.book import Book, Ticket
from ebbtide.erasure.tickets.claims import at_desk
from ebbtide.erasure.tickets.desk import Desk, signature
from ebbtide.errors import PolicyError
from ebbtide.guards.control import Control
from ebbtide.guards.held_people import holds_on
from ebbtide.guards.recorded_ids import ids_of
from ebbtide.ledger import Kind
from ebbtide.lifecycle.workspace import Workspace
from ebbtide.policy.subjects import Subject

_LONGEST_KEY = 500


@dataclass(frozen=True)
class Options:
    by: str | None = None
    reason: str | None = None
    idempotency_key: str | None = None
    max_matches: int = 1
    allow_unknown: bool = False
    accept_only: bool = False


def preview(
    workspace: Workspace, subject: Subject, requests: Sequence[Asked], options: Options, control: Control
) -> SubjectErasures:
    applicants = identify(workspace, subject, requests, options.max_matches)
    if journal := workspace.subject_journal(subject):
        match_tickets(Book.open(workspace, subject), applicants)
    held = holds_on(journal, subject, [each.person for each in applicants]) if journal else {}
    screen(workspace, subject, applicants, options.allow_unknown)
    outcome = _answer(subject, applicants)
    for hold, count in Counter(hold for holds in held.values() for hold in holds).items():
        whom = "this person" if len(applicants) == 1 else f"{count:,} of them"
        outcome.warnings.append(f"The legal hold {hold} is on {whom}; their erasure waits for its release.")
    with Sites(workspace, subject, control, Notebook()) as sites:
        found = tallies(sites, [each.person for each in applicants], outcome)
    for name, place in subject.locations.items():
        each, kept = found.get(name, {}).values(), dict[tuple[str, bool], Retention]()
        for one in (retention for tally in each for retention in tally.retained):
            if other := kept.get((one.basis, one.final)):
                total = None if one.count is None or other.count is None else one.count + other.count
                kept[one.basis, one.final] = replace(
                    one, count=total, until=one.until and other.until and max(one.until, other.until)
                )
            else:
                kept[one.basis, one.final] = one
        counts = [tally.count for tally in each if tally.count is not None]
        effects = Counter(effect for tally in each for effect in tally.effects)
        told = [text + f" (for {n:,} people)" * (n > 1) for text, n in effects.most_common()]
        outcome.preview[name] = LocationPreview(
            kind=place.kind,
            owner=place.owner,
            count=sum(counts) if counts else None,
            retained=[*kept.values()],
            effects=told,
        )
    return outcome


def submit(
    workspace: Workspace, subject: Subject, requests: Sequence[Asked], options: Options, control: Control
) -> SubjectErasures:
    """Until the tickets are in the journal, a fault is raised and nothing has changed. After that it is a problem."""
    book = Book.open(workspace, subject)
    key, seen = _key(book, options.idempotency_key), book.journal.number
    applicants = identify(workspace, subject, requests, options.max_matches)
    signed = signature(options.by, options.reason, [each.person for each in applicants])
    for each in applicants:
        each.tombstones = tombstones_of(book, replace(each.found, traits=each.found.traits or frozenset([NO_ROW])))
    if not _repeats(book, key, applicants):
        match_tickets(book, applicants)
        screen(workspace, subject, applicants, options.allow_unknown)
    with Sites(workspace, subject, control, Notebook(book, durable=True)) as sites:
        desk = Desk(book, sites, outcome := SubjectErasures(), attended=True)
        with at_desk(book):
            # Another process may have had the same request meanwhile.
            if not _repeats(book, key, applicants):
                match_tickets(book, applicants, since=seen)
                for each in (each for each in applicants if each.ticket and each.ticket.cancelled_at):
                    each.ticket = None
            new = _accept(desk, [each for each in applicants if not each.ticket], signed, key)
            tickets = list({each.ticket.id: each.ticket for each in applicants if each.ticket}.values())
            with outcome.recording():
                desk.mark(tickets)
        if not options.accept_only:
            with outcome.recording():
                carry_out(desk, tickets)
    return replace(_answer(subject, applicants, new), problems=outcome.problems)


def cancel(workspace: Workspace, book: Book, ticket: Ticket, by: str | None, reason: str | None) -> SubjectErasures:
    outcome = SubjectErasures()
    with Sites(workspace, book.subject, Control(), Notebook(book, durable=True)) as sites, at_desk(book):
        desk = Desk(book, sites, outcome)
        if not ticket.cancelled_at:
            if ticket.begun_at or ticket.grace_ends <= clock.now():
                raise PolicyError(
                    f"The grace of ticket {ticket.id} ended at {ticket.grace_ends:%Y-%m-%d %H:%M}Z, so it cannot be "
                    "cancelled; a legal hold can still keep what has not gone yet."
                )
            book.record(Kind.ERASURE_CANCELLED, [ticket], **signature(by, reason, desk.people([ticket]).values()))
        with outcome.recording():
            desk.unmark([ticket])
            desk.sweep()
    outcome.report(book.subject, [ticket])
    return outcome


def _key(book: Book, key: str | None) -> str | None:
    """Keyed, since a caller may well make it from the person's id."""
    if key is not None and not 0 < len(key.strip()) <= _LONGEST_KEY:
        raise PolicyError(f"An idempotency key has 1 to {_LONGEST_KEY} characters; correct it, or leave it out.")
    return key and book.keys.digest("idempotency", key.encode(errors="surrogatepass"))[:16].hex()


def _repeats(book: Book, key: str | None, applicants: Sequence[Applicant]) -> bool:
    """Whether the key has been used. Its answer stands, whatever has become of the tickets or the people since."""
    if not (earlier := [ticket for ticket in book.tickets.values() if key and ticket.idempotency_key == key]):
        return False
    by_digest: dict[str, list[Ticket]] = {}
    for ticket in [*earlier, *(ticket for ticket in book.tickets.values() if ticket.idempotency_key != key)]:
        for digest in (digest for digests in ticket.tombstones.values() for digest in digests):
            by_digest.setdefault(digest, []).append(ticket)
    for each in applicants:
        marks = {name: [book.digest(name, text)] for name, text in each.asked[0].ids.items()}
        each.ticket = next((t for t in by_digest.get(next(iter(marks.values()))[0], ()) if covers(t, marks)), None)
    if not all(each.ticket for each in applicants) or {t.id for t in earlier}.isdisjoint(
        each.ticket.id for each in applicants if each.ticket
    ):
        raise PolicyError("This idempotency key was used for somebody else; give each request its own.")
    return True


def _accept(desk: Desk, applicants: Sequence[Applicant], signed: dict[str, str | None], key: str | None) -> list[str]:
    """Identifiers first: no ticket is ever without them, and those of no ticket are swept away."""
    if not applicants:
        return []
    book, subject, at = desk.book, desk.book.subject, clock.now()
    named = {secrets.token_hex(6): each for each in applicants}
    book.identifiers.add({name: each.found.as_kept(subject) for name, each in named.items()})
    book.append(
        Kind.ERASURE_ACCEPTED,
        **signed,
        at=at.isoformat(),
        grace_ends=(subject.grace.after(at) if subject.grace else at).isoformat(),
        deadline=subject.deadline.after(at).isoformat(),
        scope=desk.scope,
        ids=ids_of(subject),
        keys=book.keys.fingerprint,
        tickets={name: {"tombstones": each.tombstones, "key": key} for name, each in named.items()},
    )
    for name, each in named.items():
        each.ticket = book.tickets[name]
    return list(named)


def _answer(subject: Subject, applicants: Sequence[Applicant], new: Sequence[str] = ()) -> SubjectErasures:
    fresh = set(new)
    unticketed = [each for each in applicants if not each.ticket or each.ticket.id in fresh]
    outcome = SubjectErasures(people=len(applicants), warnings=warnings(subject, unticketed))
    outcome.report(subject, {each.ticket.id: each.ticket for each in applicants if each.ticket}.values(), new)
    outcome.lines = {a.line: each.ticket.id for each in applicants for a in each.asked if a.line and each.ticket}
    return outcome
