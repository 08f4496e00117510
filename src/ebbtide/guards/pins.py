"""Restored rows are pinned online for a while, so that the next run leaves them alone."""

from datetime import UTC, datetime

from ebbtide.ledger import Journal, Kind


def pin(journal: Journal, stream: str, chunk_id: str, until: datetime, run_id: str) -> None:
    journal.append(Kind.PIN, stream, chunk=chunk_id, until=until.astimezone(UTC).isoformat(), run=run_id)


def pinned_chunks(journal: Journal, stream: str) -> set[str]:
    now = datetime.now(UTC)
    ends = {entry.body["chunk"]: entry.body["until"] for entry in journal.entries(stream, Kind.PIN)}
    return {chunk_id for chunk_id, until in ends.items() if datetime.fromisoformat(until) > now}
