"""Takes published chunks to `purged`."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from ebbtide.archive import Contents
from ebbtide.errors import BlockedError, DamageError, EbbtideError, IncompleteError
from ebbtide.guards.approvals import require_approval
from ebbtide.ledger import Chunk, Kind, State
from ebbtide.ledger.marks import Mark, Marks
from ebbtide.lifecycle import revising
from ebbtide.lifecycle.comparing import look_up
from ebbtide.lifecycle.deleting import Deleter
from ebbtide.lifecycle.exporting import Export
from ebbtide.lifecycle.job import Job
from ebbtide.sources import Session
from ebbtide.sources.arrays import count
from ebbtide.sources.batch import Batch, Reason
from ebbtide.sources.deleting import assert_definitions
from ebbtide.sources.fetching import Fetcher

_MOST_ROUNDS = 8
# After a pause this long, what was read back before it says too little about the store.
_TRUSTED_SECONDS = 60


class Purger:
    """`connect` opens a reading connection for this thread; most runs never need one."""

    def __init__(self, job: Job, connect: Callable[[], Session]) -> None:
        self._job = job
        self._connect = connect
        self._deleter = Deleter(job, lambda: self._fetcher)
        self._verified_at = 0.0

    @cached_property
    def reader(self) -> Session:
        return self._connect()

    @cached_property
    def _fetcher(self) -> Fetcher:
        return self._job.fetcher(self.reader)

    def purge(self, export: Export) -> None:
        """Purge what this run has just exported, by the fingerprints of that export."""
        batch, everything = export.batch, pa.arange(0, len(export.batch))
        if export.chunk is None:
            self._delete_unrecorded(batch, period=export.period.day.isoformat())
            return
        self._verified_at = export.verified_at
        chunk, done = self._delete(export.chunk, batch, everything, Marks.all(Mark.UNTOUCHED, len(batch)))
        if not done:
            self.finish(chunk)

    def finish(self, chunk: Chunk) -> None:
        """Purge a chunk from whatever state it is in: verify it, export its rows again, revise it if they differ."""
        job = self._job
        for _ in range(_MOST_ROUNDS):
            chunk, archived = self.verify(chunk)
            comparison = look_up(archived, self._fetcher)
            assert_definitions(self.reader, job.family)
            if blockers := count(pc.equal(comparison.reasons, int(Reason.BLOCKED))):
                raise blocked(job, chunk.period, blockers)
            if chunk.state is State.PURGED:
                verdict = revising.judge(archived, Marks.all(Mark.PURGED, chunk.rows), comparison, job.family)
                self._delete_unrecorded(verdict.deletable, chunk=chunk.facts())
                return
            marks = Marks.unpack(chunk.marks) if chunk.marks else Marks.all(Mark.UNTOUCHED, chunk.rows)
            revising.settle_doubt(marks, comparison)
            verdict = revising.judge(archived, marks, comparison, job.family)
            job.disturbed |= len(verdict.deletable) < count(comparison.key_is_online)
            if verdict.revision:
                chunk = job.publisher.revise(chunk, verdict.revision, verdict.marks if chunk.purge_begun else None)
                job.outcome.revisions += 1
                job.outcome.bytes_written += chunk.size
                job.note("revised", chunk)
            del archived, comparison
            chunk, done = self._delete(chunk, verdict.deletable, verdict.positions, verdict.marks)
            if done:
                return
        raise IncompleteError(
            f"Some rows of {job.stream.name} from {chunk.period} change again each time they are exported; "
            "run again when they are quiet, or leave them out with `where`."
        )

    def verify(self, chunk: Chunk) -> tuple[Chunk, Contents]:
        publisher = self._job.publisher
        try:
            archived = self._job.archive.read(chunk)
        except DamageError as error:
            if chunk.state is not State.PURGED:
                with suppress(EbbtideError):
                    publisher.save(chunk.become(State.NEEDS_RECOVERY, cause=error.cause))
            raise
        self._verified_at = time.monotonic()
        if chunk.state is State.NEEDS_RECOVERY:
            chunk = publisher.save(chunk.become(State.PURGING if chunk.purge_begun else State.PUBLISHED, cause=None))
        return chunk, archived

    def begin(self, chunk: Chunk, marks: Marks) -> Chunk:
        """The ledger first: an entry in the journal with no checkpoint beside it puts every row in doubt."""
        chunk = self._job.publisher.save(chunk.become(State.PURGING, marks=marks.pack()))
        self._announce(Kind.PURGE_BEGUN, chunk=chunk.facts())
        return chunk

    def end(self, chunk: Chunk) -> Chunk:
        job = self._job
        job.archive.journal.append(
            Kind.PURGE_FINISHED, chunk.stream, run=job.publisher.lease.run_id, chunk=chunk.facts()
        )
        chunk = job.publisher.save(chunk.become(State.PURGED, deleted=chunk.rows, marks=None))
        job.note("purged", chunk)
        return chunk

    def _delete(self, chunk: Chunk, batch: Batch, positions: pa.Array, marks: Marks) -> tuple[Chunk, bool]:
        """Gives the chunk's record, and whether all of the rows went."""
        self._job.gate.wait()
        chunk, before = self.begin(chunk, marks), chunk.deleted

        def checkpoint(deleted: int) -> None:
            nonlocal chunk
            progress = chunk.become(State.PURGING, marks=marks.pack(), deleted=min(before + deleted, chunk.rows))
            chunk = self._job.publisher.save(progress, durable=True)
            if time.monotonic() - self._verified_at > _TRUSTED_SECONDS:
                self.verify(chunk)
                self._check_journal()

        deleted = self._deleter.delete(batch, positions, marks, checkpoint)
        if deleted == len(batch):
            return self.end(chunk), True
        checkpoint(deleted)
        return chunk, False

    def _delete_unrecorded(self, batch: Batch, **subject: object) -> None:
        """For rows that need no checkpoints: those back after their chunk's purge, and those of no archive."""
        if not len(batch):
            return
        job = self._job
        job.gate.wait()
        self._announce(Kind.DELETION_BEGUN, rows=len(batch), **subject)
        marks = Marks.all(Mark.PURGED, len(batch))
        deleted = self._deleter.delete(
            batch, pa.arange(0, len(batch)), marks, lambda _: job.archive.ledger.renew(job.publisher.lease)
        )
        job.archive.journal.append(
            Kind.DELETION_FINISHED, job.stream.name, run=job.publisher.lease.run_id, rows=deleted, **subject
        )

    def _announce(self, kind: Kind, **body: object) -> None:
        job = self._job
        job.deleter.assert_alive()
        job.archive.journal.append(kind, job.stream.name, run=job.publisher.lease.run_id, **body)
        require_approval(job.archive.policy, job.stream, job.archive.journal)

    def _check_journal(self) -> None:
        archive = self._job.archive
        archive.journal.sync()
        require_approval(archive.policy, archive.stream, archive.journal)


def blocked(job: Job, period: object, rows: int) -> BlockedError:
    return BlockedError(
        f"{rows:,} {'row' if rows == 1 else 'rows'} of {job.stream.name} from {period} "
        f"{'matches' if rows == 1 else 'match'} `blocked_by`, so that period and later ones stay online; "
        "settle them and run again."
    )
