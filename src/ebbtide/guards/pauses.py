"""Pauses that a person asked for. They live in the journal, so every host sees them."""

from dataclasses import dataclass
from datetime import datetime

from ebbtide.ledger import Journal, Kind


@dataclass(frozen=True)
class Pause:
    by: str
    reason: str | None
    at: datetime

    def __str__(self) -> str:
        why = f" ({self.reason})" if self.reason else ""
        return f"{self.by} ran `ebbtide pause` at {self.at:%Y-%m-%d %H:%M}Z{why}"


def current_pause(journal: Journal | None, stream: str) -> Pause | None:
    """As of the journal's last sync."""
    entry = journal.latest(stream, Kind.PAUSE) if journal else None
    if not (entry and entry.body["paused"]):
        return None
    return Pause(entry.body["by"], entry.body["reason"], datetime.fromisoformat(entry.at))
