"""Takes published chunks to `purged`."""

import time
from collections.abc import Callable, Sequence
from functools import cache, cached_property

import pyarrow as pa
import pyarrow.compute as pc

from ebbtide.errors import BlockedError, DamageError, IncompleteError
from ebbtide.guards.holds import Hold, HoldsChangedError
from ebbtide.ledger import Chunk, Kind, State
from ebbtide.ledger.marks import Mark, Marks
from ebbtide.lifecycle.comparing import look_up, revised_since
from ebbtide.lifecycle.export.exporting import Export
from ebbtide.lifecycle.purge import bookkeeping, revising
from ebbtide.lifecycle.purge.deleting import Deleter, Stored
from ebbtide.lifecycle.purge.emptying import Emptier
from ebbtide.lifecycle.purge.following import Follower
from ebbtide.lifecycle.purge.overruns import mark_overrun
from ebbtide.lifecycle.runs.job import Job
from ebbtide.sources import Session
from ebbtide.sources.arrays import count
from ebbtide.sources.batch import Batch, Reason
from ebbtide.sources.deleting import assert_definitions
from ebbtide.sources.fetching import Fetcher

_MOST_ROUNDS = 8


class Purger:
    """`connect` opens a further connection, and is told whether that will delete."""

    def __init__(self, job: Job, connect: Callable[[bool], Session], holds: Sequence[Hold]) -> None:
        self._job = job
        self._connect = connect
        self._deleter = Deleter(job, lambda: self._fetcher, Follower(job, lambda: connect(True)), holds)
        self.emptier = Emptier(job, holds)

    @cached_property
    def reader(self) -> Session:
        return self._connect(False)

    @cached_property
    def _fetcher(self) -> Fetcher:
        return self._job.fetcher(self.reader)

    def purge(self, export: Export) -> None:
        """Purge what this run has just exported, by the fingerprints of that export."""
        chunk, batch = export.chunk, export.batch
        if self._gather(chunk, batch, export.verified_at):
            return
        if chunk is None:
            self._delete_unrecorded(None, batch, period=export.period.day.isoformat())
            return
        archive, marks = self._job.archive, Marks.all(Mark.UNTOUCHED, len(batch))
        stored = Stored(export.shed_bytes, cache(lambda: archive.read(chunk).batch)) if export.shed_bytes else None
        try:
            latest, done = self._delete(chunk, batch, pa.arange(0, len(batch)), marks, export.verified_at, stored)
        except DamageError:
            # Records it, if it is this chunk that is damaged.
            bookkeeping.verify(self._job, archive.chunks[chunk.id])
            raise
        if not done:
            del stored
            self.finish(latest)

    def _gather(self, chunk: Chunk | None, batch: Batch, verified_at: float) -> bool:
        """Whether the rows now wait for the rest of their partition. If not, whatever waited before them has gone."""
        partition = self.emptier.partition_of(batch)
        if partition != self.emptier.current:
            self.flush()
        return partition is not None and self.emptier.gather(partition, chunk, batch, verified_at)

    def flush(self) -> None:
        """Purge whatever waits for its partition."""
        for item in self.emptier.flush():
            if item.chunk:
                self.finish(item.chunk)
            elif item.rows:
                self._delete_unrecorded(None, item.rows)

    def finish(self, chunk: Chunk) -> None:
        """Purge a chunk from whatever state it is in: verify it, export its rows again, revise it if they differ."""
        job = self._job
        for _ in range(_MOST_ROUNDS):
            chunk, archived = bookkeeping.verify(job, chunk)
            verified_at = time.monotonic()
            comparison = look_up(archived, self._fetcher, revised_since(job.archive, chunk))
            assert_definitions(self.reader, job.family)
            if blockers := count(pc.equal(comparison.reasons, int(Reason.BLOCKED))):
                raise blocked(job, chunk.period, blockers)
            if chunk.state is State.PURGED:
                verdict = revising.judge(archived, Marks.all(Mark.PURGED, chunk.rows), comparison, job.family)
                self._delete_unrecorded(chunk, verdict.deletable)
                return
            marks = Marks.unpack(chunk.marks) if chunk.marks else Marks.all(Mark.UNTOUCHED, chunk.rows)
            revising.settle_doubt(marks, comparison)
            mark_overrun(job.archive, chunk, job.publisher.lease.run_id, marks, comparison)
            verdict = revising.judge(archived, marks, comparison, job.family)
            job.disturbed |= len(verdict.deletable) < count(comparison.key_is_online)
            if verdict.revision:
                chunk = job.publisher.revise(chunk, verdict.revision, verdict.marks if chunk.purge_begun else None)
                job.outcome.revisions += 1
                job.outcome.bytes_written += chunk.size
                job.note("revised", chunk)
            del archived, comparison
            if not verdict.marks.count(Mark.PURGED) and self._gather(chunk, verdict.deletable, verified_at):
                return
            chunk, done = self._delete(chunk, verdict.deletable, verdict.positions, verdict.marks, verified_at)
            if done:
                return
        raise IncompleteError(
            f"Some rows of {job.stream.name} from {chunk.period} change again each time they are exported; "
            "run again when they are quiet, or leave them out with `where`."
        )

    def _delete(
        self,
        chunk: Chunk,
        batch: Batch,
        positions: pa.Array,
        marks: Marks,
        verified_at: float,
        stored: Stored | None = None,
    ) -> tuple[Chunk, bool]:
        """Gives the chunk's record, and whether all of the rows went."""
        job = self._job
        job.gate.wait()
        chunk, before = bookkeeping.begin(job, chunk, marks), chunk.deleted

        def checkpoint(deleted: int) -> None:
            nonlocal chunk, verified_at
            progress = chunk.become(State.PURGING, marks=marks.pack(), deleted=min(before + deleted, chunk.rows))
            chunk = job.publisher.save(progress, durable=True)
            verified_at = bookkeeping.keep_verified(job, chunk, verified_at)

        deleted = self._deleter.delete(batch, positions, marks, checkpoint, stored)
        if deleted == len(batch):
            return bookkeeping.end(job, chunk), True
        checkpoint(deleted)
        return chunk, False

    def _delete_unrecorded(self, purged: Chunk | None, batch: Batch, **subject: object) -> None:
        """For rows that need no checkpoints: those back after their chunk's purge, and those of no archive."""
        if not len(batch):
            return
        job, verified_at, deleted = self._job, time.monotonic(), 0

        def checkpoint(so_far: int) -> None:
            nonlocal verified_at, deleted
            deleted = so_far
            job.archive.ledger.renew(job.publisher.lease)
            verified_at = bookkeeping.keep_verified(job, purged, verified_at)

        job.gate.wait()
        subject |= {"chunk": purged.facts()} if purged else {}
        bookkeeping.announce(job, Kind.DELETION_BEGUN, rows=len(batch), **subject)
        positions, marks = pa.arange(0, len(batch)), Marks.all(Mark.PURGED, len(batch))
        try:
            deleted = self._deleter.delete(batch, positions, marks, checkpoint)
        except HoldsChangedError:
            bookkeeping.record(job, Kind.DELETION_FINISHED, rows=deleted, **subject)
            raise
        bookkeeping.record(job, Kind.DELETION_FINISHED, rows=deleted, **subject)


def blocked(job: Job, period: object, rows: int) -> BlockedError:
    return BlockedError(
        f"{rows:,} {'row' if rows == 1 else 'rows'} of {job.stream.name} from {period} "
        f"{'matches' if rows == 1 else 'match'} `blocked_by`, so that period and later ones stay online; "
        "settle them and run again."
    )
