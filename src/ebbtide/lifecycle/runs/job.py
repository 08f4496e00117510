"""One stream's part in a run: what it works with, and what it has done."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date
from typing import TYPE_CHECKING

from ebbtide.archive import Archive
from ebbtide.archive.archive import attempt_of
from ebbtide.archive.publishing import Publisher
from ebbtide.guards.gate import Gate
from ebbtide.ledger import Chunk
from ebbtide.lifecycle.results import Outcome, log
from ebbtide.lifecycle.runs.space import Space
from ebbtide.policy import Calendar, Stream
from ebbtide.sources import Session
from ebbtide.sources.family import Family
from ebbtide.sources.fetching import PIECE_BYTES, Fetcher

if TYPE_CHECKING:
    from ebbtide.lifecycle.export.sieving import Sieve


@dataclass(slots=True)
class ChunkRun:
    period: date
    revision: int
    state: str
    rows: int
    manifest: str
    manifest_sha256: str


@dataclass(kw_only=True)
class Expired:
    """What an expiry destroyed, or would. `rewritten` chunks kept their held rows, and are not among `chunks`.

    `waiting` counts, by reason, the chunks that are past `keep` and stay.
    """

    chunks: int = 0
    rewritten: int = 0
    rows: int = 0
    child_rows: int = 0
    bytes: int = 0
    first: date | None = None
    last: date | None = None
    waiting: dict[str, int] = field(default_factory=dict)


@dataclass(kw_only=True)
class StreamRun(Outcome):
    """Counts are of this run alone. `rows_due` is a figure for progress bars, found only when one is watching."""

    cutoff: date | None = None
    purge: bool = False
    archived_before: date | None = None
    online_before_boundary: dict[str, int] = field(default_factory=dict)
    unreadable_time: int = 0
    rows_due: int | None = None
    rows_archived: int = 0
    rows_purged: int = 0
    child_rows_archived: int = 0
    child_rows_purged: int = 0
    bytes_written: int = 0
    revisions: int = 0
    retries: int = 0
    paused: str | None = None
    paused_seconds: float = 0.0
    seconds: float = 0.0
    space: Space | None = None
    expired: Expired = field(default_factory=Expired)
    partitions_emptied: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    chunks: dict[str, ChunkRun] = field(default_factory=dict)


@dataclass
class Job:
    """`reader` belongs to the exporting thread, and `deleter` to the purging one."""

    stream: Stream
    calendar: Calendar
    cutoff: date
    family: Family
    publisher: Publisher
    reader: Session
    deleter: Session
    gate: Gate
    outcome: StreamRun
    notify: Callable[[], None]
    # Statements shrink by this factor after the server has cancelled one for taking too long.
    shrink: int = 1
    # Whether rows changed under this pass, so that another may find more to do.
    disturbed: bool = False
    # Only where a subject has the stream as a location.
    sieve: "Sieve | None" = None

    @property
    def archive(self) -> Archive:
        return self.publisher.archive

    def fetcher(self, session: Session) -> Fetcher:
        piece_bytes = min(PIECE_BYTES // self.shrink, self.stream.chunk_bytes)
        return Fetcher(
            self.family, session, self.calendar.start(self.cutoff), self.deleter, piece_bytes, self.gate.wait
        )

    def remark(self, text: str) -> None:
        """Tell of something that is no fault, but that the user may not expect."""
        if text not in self.outcome.notes:
            self.outcome.notes.append(text)
            log.info(
                "note", extra={"facts": {"run": self.publisher.lease.run_id, "stream": self.stream.name, "note": text}}
            )

    def note(self, event: str, chunk: Chunk) -> None:
        manifest = attempt_of(chunk).manifest
        entry = ChunkRun(chunk.period, chunk.revision, str(chunk.state), chunk.rows, manifest, chunk.manifest_sha256)
        self.outcome.chunks[chunk.id] = entry
        facts = {
            "run": self.publisher.lease.run_id,
            "stream": chunk.stream,
            "period": chunk.period,
            "chunk": chunk.name,
        }
        log.info(event, extra={"facts": facts | {"rows": chunk.rows}})
        self.notify()
        if not self.outcome.purge:
            # With no deletes to pace, `rows_per_second` paces the chunks.
            self.gate.wait(chunk.rows + chunk.child_rows)
