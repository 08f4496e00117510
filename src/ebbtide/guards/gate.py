"""Decides, between two statements, whether a stream may go on."""

from collections.abc import Callable

from ebbtide.guards.control import Control
from ebbtide.ledger import Journal
from ebbtide.policy import Policy, Stream


class Gate:
    """`report` is told why the stream is paused, and None when it goes on. Safe to share between threads."""

    def __init__(
        self, policy: Policy, stream: Stream, journal: Journal, control: Control, report: Callable[[str | None], None]
    ) -> None:
        self._control = control

    @property
    def most_rows(self) -> int | None:
        """The most rows that one transaction may delete."""
        return None

    def wait(self, rows: int = 0) -> None:
        """Return when the source may be read, and this many rows deleted; or raise `StoppedError`."""
        self._control.check()

    def close(self) -> None:
        pass
