"""A ticket, as the journal tells it. Nothing here holds an identifier, so it can be read with no keys."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any, Self

from ebbtide.erasure.locations.base import Retention, Status, Verdict
from ebbtide.errors import PolicyError, UnapprovedError
from ebbtide.guards.erasures import Register, Request, journal_name
from ebbtide.guards.recorded_ids import ids_of
from ebbtide.guards.renaming import refuse_renamed
from ebbtide.ledger import Entry, Journal, Kind, Ledger
from ebbtide.lifecycle.results import plain
from ebbtide.lifecycle.workspace import Workspace
from ebbtide.policy.subjects import Subject


class State(StrEnum):
    GRACE = "grace"
    ERASING = "erasing"
    # It has a receipt, and another follows when what is retained has gone.
    RETAINED = "retained"
    COMPLETE = "complete"
    CANCELLED = "cancelled"


@dataclass(frozen=True)
class Finding:
    """Where one location stands with one ticket.

    `erased_at` is when it was first erased, or last had anything removed. `verdict` is None until the assertion has
    run after that, and `at` is when it came to say what it says. `definition` is the location's fingerprint then.
    """

    kind: str
    owner: str | None
    definition: str
    removed: int = 0
    erased_at: datetime | None = None
    at: datetime | None = None
    verdict: Verdict | None = None

    @property
    def status(self) -> Status | None:
        return self.verdict.status if self.verdict else None

    @property
    def settled(self) -> bool:
        return self.status in (Status.PASSED, Status.RETAINED)

    @property
    def retains(self) -> bool:
        """Whether something stays that is to go later."""
        if not (self.verdict and self.status is Status.RETAINED):
            return False
        return not (self.verdict.retained and all(each.final for each in self.verdict.retained))


@dataclass(frozen=True)
class Issued:
    """A receipt, in the store's object `key`."""

    at: datetime
    key: str


@dataclass(kw_only=True)
class Ticket(Request):
    """`receipt_is_current` until a finding changes.

    `in_doubt` has the locations of the person's own rows whose erasure was started, and when, with no outcome since.
    `spared` has the digests of rows with the person's id that were vouched for as newcomers'.
    """

    marked: set[str] = field(default_factory=set)
    findings: dict[str, Finding] = field(default_factory=dict)
    in_doubt: dict[str, datetime] = field(default_factory=dict)
    spared: set[str] = field(default_factory=set)
    receipts: list[Issued] = field(default_factory=list)
    receipt_is_current: bool = False

    @property
    def retains(self) -> bool:
        return any(finding.retains for finding in self.findings.values())

    @property
    def state(self) -> State:
        if self.cancelled_at:
            return State.CANCELLED
        if self.receipt_is_current:
            return State.RETAINED if self.retains else State.COMPLETE
        return State.ERASING if self.begun_at else State.GRACE


class Book(Register[Ticket]):
    """A subject's tickets with their progress. A ticket changes only by an entry in the journal."""

    kinds = (*Register.kinds, Kind.ERASURE_PROGRESS, Kind.ERASURE_RECEIPT)

    def __init__(self, subject: Subject, journal: Journal) -> None:
        super().__init__(subject, journal, Ticket)

    @classmethod
    def open(cls, workspace: Workspace, subject: Subject) -> Self:
        if not (journal := workspace.subject_journal(subject)):
            raise UnapprovedError(
                f"The store of {subject.name} does not exist yet (or is not mounted); "
                "mount it or, if it is new, run `ebbtide approve --by NAME --reason TEXT`."
            )
        if workspace.writing:
            register(workspace.ledger, subject, journal)
        refuse_renamed(workspace.policy, book := cls(subject, journal), workspace.ledger)
        if workspace.writing:
            book._record_ids()
        return book

    def _record_ids(self) -> None:
        """Tickets of version 0.2.0 do not say how their tombstones were made, so the policy is taken at its word."""
        ids, tickets = ids_of(self.subject), (ticket for ticket in self.tickets.values() if not ticket.cancelled_at)
        if any(name in ticket.tombstones and name not in ticket.ids for ticket in tickets for name in ids):
            # A kind that 0.2.0 can read. With no `archives` at all, it would vouch for every one.
            self.append(Kind.ERASURE_CLOSED, tickets=[], archives={}, ids=ids)

    @classmethod
    def as_indexed(cls, subject: Subject, ledger: Ledger) -> Self:
        """From the ledger alone, for reading `tickets`."""
        known = ledger.stream(journal_name(subject.name))
        return cls(subject, Journal.as_indexed(known.store_id if known else "", ledger))

    def record(self, kind: Kind, tickets: Iterable[Ticket], **facts: Any) -> None:
        if names := [ticket.id for ticket in tickets]:
            self.append(kind, tickets=names, **plain(facts))

    def record_findings(self, findings: Mapping[tuple[str, str], Finding]) -> None:
        """By ticket and location. Tickets that differ only in their counts share a group."""
        groups: dict[tuple[Any, ...], dict[str, Any]] = {}
        for (ticket, location), f in findings.items():
            alike = (location, f.kind, f.owner, f.definition, f.erased_at, f.at, f.verdict)
            if (group := groups.get(alike)) is None:
                group = groups[alike] = plain(f) | {"location": location, "removed": {}}
            group["removed"][ticket] = f.removed
        if groups:
            self.append(Kind.ERASURE_PROGRESS, findings=list(groups.values()))

    def append(self, kind: Kind, **body: Any) -> None:
        self.journal.append(kind, journal_name(self.subject.name), **body)
        self.catch_up()

    def _take(self, entry: Entry, at: datetime) -> None:
        body = entry.body
        if entry.kind == Kind.ERASURE_PROGRESS:
            for location, names in body.get("marked", {}).items():
                for name in names:
                    self.tickets[name].marked.add(location)
            for name in body.get("tickets", ()):
                self.tickets[name].in_doubt[body["starting"]] = at
            for name, digests in body.get("spared", {}).items():
                self.tickets[name].spared.update(digests)
            for group in body.get("findings", ()):
                self._take_findings(group)
        elif entry.kind == Kind.ERASURE_RECEIPT:
            for ticket in (self.tickets[name] for name in body["tickets"]):
                if (issued := Issued(at, body["key"])) not in ticket.receipts:
                    ticket.receipts.append(issued)
                ticket.receipt_is_current = True
        else:
            super()._take(entry, at)
        if entry.kind == Kind.ERASURE_REOPENED:
            for ticket in (self.tickets[name] for name in body["tickets"]):
                spared = body.get("spared", {}).get(ticket.id, ())
                ticket.findings = {
                    n: f if n in spared else Finding(f.kind, f.owner, f.definition, f.removed)
                    for n, f in ticket.findings.items()
                }
                ticket.marked, ticket.receipt_is_current = set(), False

    def _take_findings(self, group: dict[str, Any]) -> None:
        place = group["kind"], group["owner"], group["definition"]
        rest = _moment(group["erased_at"]), _moment(group["at"]), group["verdict"] and _verdict(group["verdict"])
        alike = {removed: Finding(*place, removed, *rest) for removed in set(group["removed"].values())}
        for name, removed in group["removed"].items():
            ticket = self.tickets[name]
            ticket.findings[group["location"]], ticket.receipt_is_current = alike[removed], False
            ticket.in_doubt.pop(group["location"], None)


def register(ledger: Ledger, subject: Subject, journal: Journal) -> None:
    """So that `health` finds the tickets, and a store that has gone is missed."""
    known = ledger.stream(name := journal_name(subject.name))
    if not known or known.store_id != journal.id:
        ledger.register(name, journal.id)


def find(workspace: Workspace, ticket: str) -> tuple[Book, Ticket]:
    for subject in workspace.policy.subjects.values():
        if workspace.subject_journal(subject):
            book = Book.open(workspace, subject)
            if found := book.tickets.get(ticket.strip().lower()):
                return book, found
    # What was typed may be a person's identifier, so it is not repeated.
    raise PolicyError("There is no such ticket; `ebbtide erasures list` shows each one's id.")


def _moment(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None


def _verdict(written: dict[str, Any]) -> Verdict:
    retained = tuple(Retention(**each | {"until": _moment(each["until"])}) for each in written["retained"])
    read: dict[str, Any] = {
        "status": Status(written["status"]),
        "until": _moment(written["until"]),
        "retained": retained,
    }
    read["remains"] = tuple(written["remains"])
    return Verdict(**written | read)
