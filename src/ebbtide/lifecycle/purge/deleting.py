"""Deletes exported rows in short transactions, working around any that have changed."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from ebbtide.errors import ContentionError, EbbtideError
from ebbtide.guards.holds import Hold
from ebbtide.ledger.marks import DOUBTS, Marks
from ebbtide.lifecycle.comparing import still_deletable
from ebbtide.lifecycle.purge.following import Follower
from ebbtide.lifecycle.runs.job import Job
from ebbtide.sources.batch import Batch
from ebbtide.sources.deleting import Transaction
from ebbtide.sources.fetching import Fetcher

TRANSACTION_SECONDS = 0.1
_FIRST_ROWS = 1000
_FIRST_BYTES = 4 << 20
_LOCK_TRIES = 3
# A transaction may be this much longer, since a sliver left for one of its own would cost a whole commit.
_STRETCH = 1.2

# Some rows, and their positions in the marks.
Part = tuple[Batch, pa.Array]


class Stored(NamedTuple):
    """Content that a batch has shed. `read` gives the same rows whole, which only a changed row calls for."""

    nbytes: int
    read: Callable[[], Batch]


class Deleter:
    """`fetcher` gives one that the purging thread may use. `checkpoint` is told how many rows were deleted so far."""

    def __init__(self, job: Job, fetcher: Callable[[], Fetcher], follower: Follower, holds: Sequence[Hold]) -> None:
        self._job = job
        self._fetcher = fetcher
        self._follower = follower
        self._holds = holds
        self._rows = 0

    def delete(
        self,
        batch: Batch,
        positions: pa.Array,
        marks: Marks,
        checkpoint: Callable[[int], None],
        stored: Stored | None = None,
    ) -> int:
        """Delete the rows that are still as exported, and count them. `positions` are theirs in `marks`, ascending."""
        job, start = self._job, 0
        self._marks, self._checkpoint, self._deleted = marks, checkpoint, 0

        def part(start: int, length: int) -> Part:
            return batch.slice(start, length), positions[start : start + length]

        size = batch.nbytes + (stored.nbytes if stored else 0)
        self._rows = self._rows or max(1, min(_FIRST_ROWS, len(batch) * _FIRST_BYTES // max(size, 1)) // job.shrink)
        try:
            while left := len(batch) - start:
                length = min(self._rows, job.gate.most_rows or self._rows)
                if left > length * _STRETCH and self._follower.is_ready():
                    length = math.ceil(left / 2 / round(left / 2 / length))
                    start += self._two_at_once(part(start, length), part(start + length, length))
                    continue
                length = left if left < length * _STRETCH else length
                rows, places = part(start, length)
                if not self._transact((rows, places)):
                    self._around_changes((stored.read().slice(start, length) if stored else rows, places), tries=0)
                start += length
        except EbbtideError:
            with suppress(EbbtideError):
                checkpoint(self._deleted)
            raise
        return self._deleted

    def _two_at_once(self, first: Part, second: Part) -> int:
        """How many of the rows went: none, the first's, or all."""
        self._job.gate.wait()
        before = self._deleted
        self._step([first, second], may_retry=True)
        return self._deleted - before

    def _transact(self, part: Part) -> bool:
        rows, before = part[0], self._deleted
        for tried in range(_LOCK_TRIES):
            self._job.gate.wait(0 if tried else len(rows) + rows.child_rows)
            if self._step([part], may_retry=tried + 1 < _LOCK_TRIES):
                break
        return self._deleted > before

    def _around_changes(self, part: Part, tries: int) -> None:
        """Export again and delete what is unchanged; in ever smaller parts, so a busy writer cannot starve the rest."""
        self._job.disturbed = True
        kept, fresh = still_deletable(part[0], self._fetcher())
        places = part[1].take(kept)
        step = max(1, -(-len(fresh) // (4 if tries else 1)))
        for start in range(0, len(fresh), step):
            smaller = fresh.slice(start, step), places[start : start + step]
            if not self._transact(smaller) and (len(smaller[0]) > 1 or tries < 2):
                self._around_changes(smaller, tries + 1)

    def _step(self, parts: Sequence[Part], may_retry: bool) -> bool:
        """One checkpoint, then a transaction for each part. False if a lock was in the first one's way."""
        job, transactions = self._job, [Transaction(rows) for rows, _ in parts]
        for (_, places), doubt in zip(parts, DOUBTS, strict=False):
            self._marks.doubt(places, doubt)
        try:
            self._checkpoint(self._deleted)
            with job.gate.holds.step_under(self._holds):
                unhindered = self._run(transactions, may_retry)
        finally:
            self._account_for(transactions)
        if (first := transactions[0]).committed:
            # Two at once means that nobody is writing, so each may take twice as long.
            self._adapt(len(first.rows), first.seconds / len(parts))
            job.notify()
        return unhindered

    def _run(self, transactions: Sequence[Transaction], may_retry: bool) -> bool:
        job = self._job
        run_first = partial(transactions[0].run, job.deleter, job.family)
        try:
            self._follower.delete_behind(run_first, transactions[1]) if len(transactions) > 1 else run_first()
        except ContentionError:
            if not may_retry or any(transaction.is_in_doubt for transaction in transactions):
                raise
            job.outcome.retries += 1
            self._rows = max(1, self._rows // 2)
            return False
        return True

    def _account_for(self, transactions: Sequence[Transaction]) -> None:
        for transaction, doubt in zip(transactions, DOUBTS, strict=False):
            if not transaction.is_in_doubt:
                self._marks.settle(transaction.committed, only=doubt)
            if transaction.committed:
                self._deleted += len(transaction.rows)
                self._job.outcome.rows_purged += len(transaction.rows)
                self._job.outcome.child_rows_purged += transaction.rows.child_rows

    def _adapt(self, rows: int, seconds: float) -> None:
        job = self._job
        fitting = int(rows * TRANSACTION_SECONDS / job.shrink / max(seconds, 1e-6))
        # A transaction that is mostly round trips and commit says little about how many rows would fit.
        floor = min(self._rows, 50) if seconds < 10 * TRANSACTION_SECONDS else 1
        if rows * 2 >= self._rows or fitting < rows:
            self._rows = max(floor, 1, min(fitting, self._rows * 4, job.deleter.key_limit(job.family.table)))
