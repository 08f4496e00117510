"""Who is being erased, and who has been: what queries, restores and runs need to know of tickets."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from ebbtide.errors import DamageError
from ebbtide.guards.matching import comparable
from ebbtide.guards.people import Person
from ebbtide.guards.recorded_ids import Ids, ids_of, refuse_changed
from ebbtide.guards.vault import Contents, Vault, folder_of
from ebbtide.ledger import Entry, Journal, Kind
from ebbtide.policy.subjects import Subject

if TYPE_CHECKING:
    from ebbtide.keys import Keys

DIGEST_BYTES = 16
_MOST_TRIES = 3
# For one identifier: its keyed digest, and whether its letter case is ignored.
_Digester = tuple[Callable[[bytes], bytes], bool]


def journal_name(subject: str) -> str:
    """What a subject's entries are filed under. No stream's name has a colon."""
    return f"subject:{subject}"


@dataclass(kw_only=True)
class Request:
    """What was decided about one person. Once it has begun, it cannot be cancelled.

    `tombstones` has the keyed digests of each identifier that had a known value. `scope` has the fingerprint of
    each location's definition at acceptance. `ids` are as the tombstones were made; version 0.2.0 recorded none.
    """

    id: str
    subject: str
    by: str
    reason: str | None
    journal_entry: int
    accepted_at: datetime
    grace_ends: datetime
    deadline: datetime
    scope: dict[str, str] = field(repr=False)
    tombstones: dict[str, list[str]] = field(repr=False)
    idempotency_key: str | None = field(repr=False)
    ids: Ids = field(default_factory=dict, repr=False)
    begun_at: datetime | None = None
    erased_at: datetime | None = None
    cancelled_at: datetime | None = None
    closed_at: datetime | None = None


RequestT = TypeVar("RequestT", bound=Request)


class Register(Generic[RequestT]):
    """A subject's tickets, oldest first, as of the journal's last sync. Keys are loaded only if there are any."""

    kinds: ClassVar[tuple[Kind, ...]] = (
        Kind.ERASURE_ACCEPTED,
        Kind.ERASURE_CANCELLED,
        Kind.ERASURE_BEGUN,
        Kind.ERASURE_IDS_FREED,
        Kind.ERASURE_CLOSED,
        Kind.ERASURE_REOPENED,
    )

    def __init__(self, subject: Subject, journal: Journal, record: type[RequestT]) -> None:
        self.subject = subject
        self.journal = journal
        self.tickets: dict[str, RequestT] = {}
        self._record = record
        self._fingerprint: str | None = None
        self._digesters: dict[str, _Digester] = {}
        self._number = 0
        self._taken: set[str] = set()
        self._is_checked = False
        self.catch_up()

    def refresh(self) -> bool:
        """Take in what other processes have decided; True if there was anything."""
        self.journal.sync()
        has_news = self.catch_up()
        # The other process may have had another policy.
        self.refuse_changed_ids()
        return has_news

    def refuse_changed_ids(self) -> None:
        if not self._is_checked:
            now = ids_of(self.subject)
            for ticket in self.tickets.values():
                if ticket.ids != now and not ticket.cancelled_at:
                    refuse_changed(self.subject.name, ticket.ids, now, ticket.tombstones)
            self._is_checked = True

    def catch_up(self) -> bool:
        """Like `refresh`, for a journal that has just been synced."""
        # Two entries can share a number, and the second may arrive later.
        number, name = self.journal.number, journal_name(self.subject.name)
        entries = self.journal.entries(name, *self.kinds, after=self._number - 1)
        news = [entry for entry in entries if entry.sha256 not in self._taken]
        for entry in news:
            self._take(entry, datetime.fromisoformat(entry.body.get("at", entry.at)))
            self._taken.add(entry.sha256)
            self._is_checked = False
        self._number = number
        return bool(news)

    @cached_property
    def keys(self) -> "Keys":
        from ebbtide.keys import load_keys

        keys = load_keys()
        if self._fingerprint:
            keys.expect(self._fingerprint, f"The subject {self.subject.name}")
        return keys

    @cached_property
    def identifiers(self) -> Vault:
        return Vault(self.journal.store, self.keys, self.subject.name, "identifiers")

    def people(self, begun_only: bool = False) -> list[Person]:
        """Those whose identifiers are still kept, unless cancelled. With `begun_only`, only those past their grace."""
        kept = self.kept()
        tickets = (self.tickets[name] for name in kept)
        return [person_of(t, kept[t.id]) for t in tickets if not t.cancelled_at and (t.begun_at or not begun_only)]

    def kept(self) -> Contents:
        """The identifiers of each ticket that is not closed."""
        for _ in range(_MOST_TRIES):
            names = [name for name, ticket in self.tickets.items() if not ticket.closed_at]
            contents = self.identifiers.read() if names else {}
            if all(name in contents for name in names):
                return {name: contents[name] for name in names}
            # Another process may have closed one, and swept.
            self.refresh()
        raise DamageError(
            f"The identifiers of an open ticket are missing from {folder_of(self.subject.name)} in the store; "
            "put that folder back from a backup."
        )

    def digest(self, identifier: str, text: str) -> str:
        """What `tombstones` has for this value, in any of its spellings."""
        digest, ignore_case = self._digesters.get(identifier) or self._prepare(identifier)
        return digest(comparable(text, ignore_case).encode("utf-8", "surrogatepass"))[:DIGEST_BYTES].hex()

    def _prepare(self, identifier: str) -> _Digester:
        known, prefix = self.subject.ids.get(identifier), f"{self.subject.name}\0{identifier}\0"
        digest = self.keys.digester("tombstone", prefix.encode(errors="surrogatepass"))
        return self._digesters.setdefault(identifier, (digest, bool(known and known.ignore_case)))

    def tombstones(self, identifier: str) -> dict[str, list[RequestT]]:
        """By digest, the tickets that had this value and were not cancelled, oldest first. They are never dropped."""
        found: dict[str, list[RequestT]] = {}
        for ticket in self.tickets.values():
            for digest in () if ticket.cancelled_at else ticket.tombstones.get(identifier, ()):
                found.setdefault(digest, []).append(ticket)
        return found

    def _take(self, entry: Entry, at: datetime) -> None:
        body = entry.body
        if entry.kind == Kind.ERASURE_ACCEPTED:
            self._fingerprint = self._fingerprint or body["keys"]
            shared: dict[str, Any] = {key: body[key] for key in ("by", "reason", "scope")}
            shared |= {key: datetime.fromisoformat(body[key]) for key in ("grace_ends", "deadline")}
            shared |= {"subject": self.subject.name, "journal_entry": entry.number, "accepted_at": at}
            shared["ids"] = body.get("ids", {})
            for name, own in body["tickets"].items():
                ticket = self._record(id=name, tombstones=own["tombstones"], idempotency_key=own.get("key"), **shared)
                self.tickets.setdefault(name, ticket)
            return
        if "ids" in body:
            # An entry that names no ticket speaks for all. What a tombstone was made under never changes.
            for ticket in (self.tickets[name] for name in body["tickets"] or self.tickets):
                ticket.ids = body["ids"] | {name: was for name, was in ticket.ids.items() if name in ticket.tombstones}
        for ticket in (self.tickets[name] for name in body["tickets"]):
            if entry.kind == Kind.ERASURE_CANCELLED and not ticket.begun_at:
                ticket.cancelled_at = at
            elif entry.kind == Kind.ERASURE_BEGUN and not ticket.cancelled_at:
                ticket.begun_at = at
            elif entry.kind == Kind.ERASURE_IDS_FREED:
                ticket.erased_at = at
            elif entry.kind == Kind.ERASURE_CLOSED:
                ticket.closed_at = at
            elif entry.kind == Kind.ERASURE_REOPENED:
                ticket.closed_at = None
                # It has tombstones to add if the person's own rows are back.
                for name, digests in body["tickets"][ticket.id].items():
                    ticket.tombstones[name] = sorted({*ticket.tombstones.get(name, ()), *digests})
                    ticket.erased_at = None


class Erasures(Register[Request]):
    """The decisions alone, without each location's progress. `Workspace.erasures` gives one."""

    def __init__(self, subject: Subject, journal: Journal) -> None:
        super().__init__(subject, journal, Request)


def person_of(ticket: Request, ids: dict[str, Any]) -> Person:
    """An identifier with no values is one that the person does not have."""
    known = {name: frozenset(values) for name, values in ids.items() if values}
    return Person(ticket.id, known, ticket.accepted_at, ticket.erased_at, frozenset(ids.keys() - known.keys()))
