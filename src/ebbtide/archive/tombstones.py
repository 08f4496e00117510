"""What the journal's tombstones say: which revisions have expired, and what is left of their chunks."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import date

from ebbtide.errors import IncompleteError
from ebbtide.ledger import Chunk, Entry, Journal, Kind, State
from ebbtide.ledger.chunks import GONE

KINDS = Kind.EXPIRY, Kind.EXPIRY_FINISHED


class ExpiredError(IncompleteError):
    def __init__(self, chunk: Chunk) -> None:
        super().__init__(f"Chunk {chunk.id} expired while it was being read; give the command again for the rest.")


def records_in(entry: Entry) -> list[Chunk]:
    """The expired revision, counting only the rows that go; then the revision that has its held rows, if any."""
    state = State.EXPIRED if entry.kind == Kind.EXPIRY_FINISHED else State.EXPIRING
    named = [(entry.body["chunk"], state), (entry.body["remainder"], State.PURGED)]
    return [replace(Chunk.from_facts(entry.stream, f), state=s, deleted=f["rows"]) for f, s in named if f]


def settle(recorded: Iterable[Chunk], news: Iterable[Entry], live: dict[str, Chunk]) -> dict[tuple[str, int], Chunk]:
    """The expired revisions, by id and revision. In `live`, each such chunk is left with its remainder or nothing.

    Of two tombstones for one revision the first counts, unless it was the other that was finished.
    """
    expired = {(chunk.id, chunk.revision): chunk for chunk in recorded if chunk.state in GONE}
    for entry in news:
        gone, *remainder = records_in(entry)
        known = expired.get(revision := (gone.id, gone.revision))
        if known and (known.state is State.EXPIRED or gone.state is State.EXPIRING):
            continue
        expired[revision] = gone
        if gone.id not in live or live[gone.id].revision <= gone.revision + 1:
            live.pop(gone.id, None)
            live |= {chunk.id: chunk for chunk in remainder}
    for chunk_id, number in expired:
        if chunk_id in live and live[chunk_id].revision <= number:
            del live[chunk_id]
    return expired


def unfinished(journal: Journal, stream: str, hold: str, start: int, end: int) -> list[str]:
    """The ids of the chunks between two instants whose expiry, decided without that hold, is not finished."""
    entries = journal.entries(stream, *KINDS)
    settled = {e.body["chunk"]["attempt"] for e in entries if e.kind != Kind.EXPIRY or hold in e.body["holds"]}
    begun = (entry.body["chunk"] for entry in entries if entry.body["chunk"]["attempt"] not in settled)
    return sorted({chunk["id"] for chunk in begun if start < chunk["ends_at"] and chunk["starts_at"] < end})


def expired_before(journal: Journal | None, stream: str) -> date | None:
    """The day from which no row has expired, as of the journal's last sync."""
    entry = journal.latest(stream, Kind.EXPIRY) if journal else None
    return date.fromisoformat(entry.body["expired_before"]) if entry else None
