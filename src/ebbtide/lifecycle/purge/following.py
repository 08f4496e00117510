"""A second deleting connection. Its transaction runs beside the first one's, and commits only after that has.

So a chunk's rows still go in order, and whatever a crash leaves is what one connection could have left.
"""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from ebbtide.errors import EbbtideError, SourceError
from ebbtide.lifecycle.runs.job import Job
from ebbtide.sources import Session
from ebbtide.sources.deleting import Transaction
from ebbtide.sources.operations import operations_for

# The first transaction may be waiting for one of the second's locks, which the server cannot know for a deadlock.
_PATIENCE_SECONDS = 1.0
_FIRST_LOOK_SECONDS = 0.1
_LOOK_EVERY_SECONDS = 1.0
_QUIET_ROWS_A_SECOND = 20
_REST_SECONDS = 10.0


class Follower:
    """Only ever a short cut: rows that it fails to delete are left to the first connection, which finds out why."""

    def __init__(self, job: Job, connect: Callable[[], Session]) -> None:
        self._job = job
        self._connect = connect
        self._session: Session | None = None
        self._look_again_at = 0.0
        self._rest_seconds = _REST_SECONDS
        # When the server last told how many rows had been written, and that number.
        self._written: tuple[float, int] | None = None

    def is_ready(self) -> bool:
        job, throttle = self._job, self._job.deleter.settings.throttle
        if throttle.delete_connections < 2 or throttle.rows_per_second or not job.family.is_plain:
            return False
        if time.monotonic() >= self._look_again_at:
            self._look()
        return self._session is not None

    def _look(self) -> None:
        """A writer would feel a second purge, so the connection is used only while there is next to none."""
        deleter, now, earlier = self._job.deleter, time.monotonic(), self._written
        try:
            written = operations_for(deleter.dialect).rows_written_if_spare(deleter)
        except SourceError:
            written = None
        self._written = None if written is None else (now, written)
        self._look_again_at = now + (_LOOK_EVERY_SECONDS if earlier else _FIRST_LOOK_SECONDS)
        if written is None:
            self._rest()
        elif earlier:
            is_quiet = written - earlier[1] <= (now - earlier[0]) * _QUIET_ROWS_A_SECOND
            if not (is_quiet and (self._session or self._join())):
                self._rest()

    def _join(self) -> bool:
        try:
            self._session = self._connect()
            return self._session.follow(self._job.deleter, self._job.family.table)
        except EbbtideError:
            return False

    def _rest(self) -> None:
        if self._session:
            self._session.close()
        self._session, self._look_again_at = None, time.monotonic() + self._rest_seconds

    def delete_behind(self, first: Callable[[], bool], second: Transaction) -> None:
        """`first` runs the first transaction, and tells whether it committed. Neither is under way on return."""
        ended, committed = threading.Event(), False
        try:
            with ThreadPoolExecutor(1) as pool:
                running = pool.submit(self._run, second, lambda: ended.wait(_PATIENCE_SECONDS) and committed)
                try:
                    committed = first()
                finally:
                    ended.set()
            running.result()
        finally:
            if second.is_in_doubt:
                # Or it would go on vouching, as to `hold add`, that nothing is under way.
                self._job.deleter.abandon()
            if not second.committed:
                self._rest()
                # On some tables the two always get in each other's way.
                self._rest_seconds *= 2

    def _run(self, transaction: Transaction, may_commit: Callable[[], bool]) -> None:
        assert self._session
        try:
            transaction.run(self._session, self._job.family, may_commit)
        except EbbtideError:
            if transaction.is_in_doubt:
                raise
