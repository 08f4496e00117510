"""Restored rows are pinned online for a while, so that the next run leaves them alone."""

from datetime import UTC, datetime

from ebbtide.archive.publishing import Publisher
from ebbtide.ledger import Chunk, Journal, Kind
from ebbtide.ledger.marks import DOUBTS, Marks


def pin(publisher: Publisher, chunk: Chunk, until: datetime) -> None:
    """Call before the first of the chunk's rows goes back. The latest pin of a chunk is the one that counts."""
    facts = {"chunk": chunk.id, "until": until.astimezone(UTC).isoformat(), "run": publisher.lease.run_id}
    publisher.archive.journal.append(Kind.PIN, chunk.stream, **facts)
    if chunk.marks and any(map((marks := Marks.unpack(chunk.marks)).count, DOUBTS)):
        # Once they are restored, finding these rows online no longer shows that their delete was rolled back.
        marks.settle(committed=True)
        publisher.save(chunk.become(chunk.state, marks=marks.pack()), durable=True)


def pinned_chunks(journal: Journal, stream: str) -> set[str]:
    now = datetime.now(UTC)
    ends = {entry.body["chunk"]: entry.body["until"] for entry in journal.entries(stream, Kind.PIN)}
    return {chunk_id for chunk_id, until in ends.items() if datetime.fromisoformat(until) > now}
