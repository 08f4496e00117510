"""Questions put to a server about its health. One that fails, or hangs, is itself a reason to pause."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal

from ebbtide.errors import EbbtideError
from ebbtide.guards.control import Control
from ebbtide.policy import Address, Duration, SourceSettings
from ebbtide.sources import Session, connect
from ebbtide.sources.operations import NotReplicatingError, operations_for

ANSWER_SECONDS = 5
# A connection that has been silent this long is left to its fate, and a new one is tried.
_ABANDON_SECONDS = 60

Question = Callable[[list[Session]], str | None]


class Probe:
    """Asks on a thread and connections of its own, so that a silent server cannot hold up a signal or a deadline."""

    def __init__(self, subject: str, addresses: list[Address], settings: SourceSettings, question: Question) -> None:
        self._subject = subject
        self._addresses = addresses
        self._settings = settings
        self._question = question
        self._sessions: list[Session] = []
        self._asking: threading.Thread | None = None
        self._asked_at = 0.0
        self._answer: str | None = None
        self._turn = threading.Lock()

    def ask(self) -> None:
        with self._turn:
            if self._asking and time.monotonic() - self._asked_at < _ABANDON_SECONDS:
                return
            sessions, self._sessions = self._sessions, []
            self._asking = threading.Thread(target=self._work, args=(sessions,), daemon=True)
            self._asked_at = time.monotonic()
            self._asking.start()

    def answer(self, control: Control) -> str | None:
        """The reason to pause, if any."""
        while asking := self._asking:
            if time.monotonic() - self._asked_at > ANSWER_SECONDS:
                return f"{self._subject} has not answered in {ANSWER_SECONDS} s"
            control.check(f"waiting for {self._subject}")
            asking.join(0.05)
        return self._answer and f"{self._subject} {self._answer}"

    def close(self) -> None:
        with self._turn:
            self._asking = None
            _close(self._sessions)

    def _work(self, sessions: list[Session]) -> None:
        try:
            for address in self._addresses[len(sessions) :]:
                sessions.append(connect(address, self._settings))
                operations_for(address.kind).prepare_probe(sessions[-1], 2 * ANSWER_SECONDS)
            answer = self._question(sessions)
        except NotReplicatingError as error:
            answer = str(error)
        except Exception as error:
            # Another library's message may quote a value. Of our own, the advice after the last ';' does not apply.
            cause = str(error).rsplit("; ", 1)[0] if isinstance(error, EbbtideError) else type(error).__name__
            answer = f"could not be checked: {cause.rstrip('.')}"
            _close(sessions)
        with self._turn:
            if self._asking is threading.current_thread():
                self._answer, self._sessions, self._asking = answer, sessions, None
            else:
                _close(sessions)


def _close(sessions: list[Session]) -> None:
    while sessions:
        sessions.pop().close()


def sql_probe(source: Address, settings: SourceSettings, sql: str) -> Probe:
    def question(sessions: list[Session]) -> str | None:
        # The value is never shown: it may be a row's content.
        value = sessions[0].value(sql)
        if value is None:
            return None
        if isinstance(value, int | float | Decimal | str):
            with suppress(ValueError):
                return "asks for a pause" if float(value) else None
        return "gave neither a boolean nor a number"

    return Probe("the probe", [source], settings, question)


def lag_probe(source: Address, replica: Address, settings: SourceSettings, max_lag: Duration) -> Probe:
    meter = operations_for(source.kind).lag_meter()

    def question(sessions: list[Session]) -> str | None:
        lag = meter.seconds(sessions[0], sessions[1] if meter.needs_primary else None)
        return f"is {lag:,.0f} s behind (max_lag is {max_lag})" if lag > max_lag.seconds else None

    addresses = [replica, source] if meter.needs_primary else [replica]
    return Probe(f"replica {replica.identity.partition('://')[2]}", addresses, settings, question)
