"""A chunk's record, and the one place that says which state may follow which."""

from dataclasses import dataclass, replace
from datetime import date
from enum import StrEnum
from typing import Any


class State(StrEnum):
    PLANNED = "planned"
    STAGING = "staging"
    VERIFIED = "verified"
    PUBLISHED = "published"
    PURGING = "purging"
    PURGED = "purged"
    # It has its tombstone, and may still have files.
    EXPIRING = "expiring"
    EXPIRED = "expired"
    FAILED = "failed"
    NEEDS_RECOVERY = "needs_recovery"
    SUPERSEDED = "superseded"


_NEXT = {
    State.PLANNED: {State.STAGING, State.FAILED},
    State.STAGING: {State.VERIFIED, State.FAILED},
    State.VERIFIED: {State.PUBLISHED, State.FAILED},
    State.PUBLISHED: {State.PURGING, State.NEEDS_RECOVERY, State.SUPERSEDED},
    State.PURGING: {State.PURGING, State.PURGED, State.NEEDS_RECOVERY, State.SUPERSEDED},
    State.NEEDS_RECOVERY: {State.NEEDS_RECOVERY, State.PUBLISHED, State.PURGING, State.SUPERSEDED},
    State.PURGED: {State.EXPIRING, State.SUPERSEDED},
    State.EXPIRING: {State.EXPIRED},
}
UNFINISHED = (State.PUBLISHED, State.PURGING, State.NEEDS_RECOVERY)
LIVE = (*UNFINISHED, State.PURGED)
GONE = (State.EXPIRING, State.EXPIRED)


@dataclass(frozen=True, slots=True)
class Chunk:
    """One attempt at one revision. `starts_at` and `ends_at` are its period's bounds, in microseconds since 1970.

    `basis` names the table, time column and calendar that cut it. `marks` is None until its purge begins.
    """

    stream: str
    id: str
    revision: int
    attempt: str
    period: date
    starts_at: int
    ends_at: int
    basis: str
    run_id: str
    state: State = State.PLANNED
    rows: int = 0
    child_rows: int = 0
    size: int = 0
    manifest_sha256: str = ""
    published_at: str = ""
    deleted: int = 0
    marks: bytes | None = None
    cause: str | None = None

    @property
    def name(self) -> str:
        return f"{self.id}.r{self.revision}.{self.attempt}"

    @property
    def purge_begun(self) -> bool:
        return self.marks is not None or self.state is State.PURGED

    def become(self, state: State, **changes: Any) -> "Chunk":
        if state not in _NEXT.get(self.state, ()):
            raise ValueError(f"chunk {self.name} cannot go from {self.state} to {state}")
        return replace(self, state=state, **changes)

    def facts(self) -> dict[str, Any]:
        """What the journal keeps, which is enough to make this record again."""
        return {name: getattr(self, name) for name in _FACTS} | {"period": self.period.isoformat()}

    @classmethod
    def from_facts(cls, stream: str, facts: dict[str, Any]) -> "Chunk":
        known = {name: facts[name] for name in _FACTS}
        return cls(stream=stream, period=date.fromisoformat(facts["period"]), state=State.PUBLISHED, **known)


_FACTS = (
    "id",
    "revision",
    "attempt",
    "starts_at",
    "ends_at",
    "basis",
    "run_id",
    "rows",
    "child_rows",
    "size",
    "manifest_sha256",
    "published_at",
)
