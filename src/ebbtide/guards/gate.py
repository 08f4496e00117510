"""Decides, between two statements, whether a stream may go on."""

import re
import threading
import time
from collections.abc import Callable
from copy import copy
from typing import NamedTuple

from ebbtide.errors import StoppedError
from ebbtide.guards import throttle as throttling
from ebbtide.guards.control import Control
from ebbtide.guards.holds import HoldWatch
from ebbtide.guards.pauses import Pause, current_pause
from ebbtide.guards.throttle import SourceThrottle
from ebbtide.ledger import Journal
from ebbtide.policy import Policy, Stream

_REMIND_SECONDS = 30
_TRANSACTIONS_A_SECOND = 10


class PausedError(StoppedError):
    """The run will not wait for this pause to end."""

    cause = "paused"


class GaveWayError(PausedError):
    """A person paused this stream, and another is waiting for its place."""


class Work(NamedTuple):
    """What deletes from a source and is no stream. Its pauses are filed under `name`."""

    name: str
    source: str


class Gate:
    """`report` is told why the stream is paused, and None when it goes on. Safe to share between threads.

    Without a `throttle` that other streams share, the gate has one of its own.
    """

    def __init__(
        self,
        policy: Policy,
        stream: Stream | Work,
        journal: Journal,
        control: Control,
        report: Callable[[str | None], None],
        throttle: SourceThrottle | None = None,
        in_the_way: Callable[[], bool] = lambda: False,
    ) -> None:
        self._stream = stream.name
        self._journal = journal
        self.control = control
        self._report = report
        self._shared = throttle is not None
        self._throttle = throttle or SourceThrottle(policy, stream.source)
        self._in_the_way = in_the_way
        self._pause = current_pause(journal, stream.name)
        self._synced_at, self._journal_number = time.monotonic(), journal.number
        self._ended: StoppedError | None = None
        self._turn = threading.Lock()
        self.paused_seconds = 0.0
        self.holds = HoldWatch(journal, stream.name)

    @property
    def most_rows(self) -> int | None:
        """The most rows that one transaction may delete."""
        rate = self._throttle.settings.rows_per_second
        return rate and max(1, rate // _TRANSACTIONS_A_SECOND)

    def refuse_idle_start(self) -> None:
        """Before connecting: a run with no deadline does not begin by waiting for a person, or for the window."""
        if self._pause and self.control.seconds_left is None:
            raise PausedError(f"Paused: {self._pause}; run `ebbtide resume {self._stream}` to let runs go on.")
        self._window()

    def wait(self, rows: int = 0) -> None:
        """Return when the source may be read, and this many rows deleted; or raise `StoppedError`."""
        if seconds := self._throttle.reserve(rows):
            self.control.sleep(seconds, "keeping to rows_per_second")
        # One thread sits a pause out and the others queue behind it, so they all end the same way.
        with self._turn:
            if self._ended:
                raise copy(self._ended)
            try:
                self.control.check()
                self._sit_out()
            except StoppedError as error:
                self._ended = copy(error)
                raise

    def close(self) -> None:
        if not self._shared:
            self._throttle.close()

    def _sit_out(self) -> None:
        began, told, told_at = time.monotonic(), None, 0.0
        try:
            while reason := self._reason(began):
                # A lag that only changes its figure is no news.
                gist = re.sub(r"[\d,]+ s\b", "", reason)
                if gist != told or time.monotonic() - told_at > _REMIND_SECONDS:
                    told, told_at = gist, time.monotonic()
                    self._report(reason)
                self.control.sleep(throttling.POLL_SECONDS, f"paused: {reason}")
                if self._by_hand() and self._in_the_way():
                    raise GaveWayError(f"Paused: {reason}.")
        finally:
            self.paused_seconds += time.monotonic() - began if told else 0
        if told:
            self._report(None)

    def _reason(self, began: float) -> str | None:
        if pause := self._by_hand():
            return self._bearable(str(pause), began)
        if closed := self._window():
            return closed
        strain = self._throttle.strain(self.control)
        # Counted for the source, or each of its streams in turn would wait as long again.
        return strain and self._bearable(strain, self._throttle.strained_since)

    def _bearable(self, reason: str, since: float) -> str:
        longest = self._throttle.settings.max_pause
        if self.control.seconds_left is None and time.monotonic() - since >= longest.seconds:
            raise PausedError(f"Paused for {longest} (max_pause): {reason}; the next run goes on from here.")
        return reason

    def _window(self) -> str | None:
        if not (closed := self._throttle.closed_window()):
            return None
        reason, opens_in = closed
        if opens_in >= (self.control.seconds_left or 0):
            raise PausedError(f"Paused: {reason}; run inside it, or with a --max-time that reaches it.")
        return reason

    def _by_hand(self) -> Pause | None:
        journal = self._journal
        if time.monotonic() - self._synced_at >= throttling.POLL_SECONDS:
            journal.sync()
            self._synced_at = time.monotonic()
        if (number := journal.number) != self._journal_number:
            self._pause, self._journal_number = current_pause(journal, self._stream), number
        return self._pause
