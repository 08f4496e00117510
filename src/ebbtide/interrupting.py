"""Lets Ctrl-C, or a request to stop, through a native call that does not look for signals."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

# A signal that another thread receives does not end the main thread's wait, and its handler runs only after that.
LOOK_EVERY_SECONDS = 0.05
_checks: ContextVar[tuple[Callable[[], None], ...]] = ContextVar("checks", default=())


class _AbandonedError(Exception):
    """Nobody waits for the outcome any longer, so nobody sees this."""


@contextmanager
def heeding(*checks: Callable[[], None]) -> Iterator[None]:
    """Meanwhile, what a check raises ends this thread's long calls. A clean stop's signal handler raises nothing."""
    token = _checks.set((*_checks.get(), *checks))
    try:
        yield
    finally:
        _checks.reset(token)


def for_another_thread(work: Callable[[], T], abandoned: threading.Event) -> Callable[[], T]:
    """There, its long calls heed what this thread's do, and end once it is `abandoned`."""
    checks = _checks.get()

    def check() -> None:
        if abandoned.is_set():
            raise _AbandonedError

    def heedful() -> T:
        with heeding(*checks, check):
            return work()

    return heedful


def result_of(future: Future[T], checks: Iterable[Callable[[], None]] = ()) -> T:
    """Unlike `future.result()`, it lets signal handlers run meanwhile."""
    # A bare lock: Ctrl-C in the midst of `wait` could leave the future locked, and so never done.
    pending = threading.Lock()
    pending.acquire()
    future.add_done_callback(lambda _: pending.release())
    while not pending.acquire(timeout=LOOK_EVERY_SECONDS):
        for check in checks:
            check()
    return future.result()


def interruptibly(call: Callable[[], T], cancel: Callable[[], None]) -> T:
    """Python handles signals only in its main thread, so that one waits while another makes the call.

    What a handler or a heeded check raises comes out once `cancel` has ended the call.
    """
    checks = _checks.get()
    if not checks and threading.current_thread() is not threading.main_thread():
        return call()
    made: Future[T] = Future()

    def make() -> None:
        if made.set_running_or_notify_cancel():
            try:
                made.set_result(call())
            except BaseException as error:
                made.set_exception(error)

    try:
        threading.Thread(target=make, daemon=True).start()
        return result_of(made, checks)
    finally:
        # Again and again, since a statement that is only about to begin would forget it.
        while not (made.cancel() or made.done()):
            cancel()
            wait([made], LOOK_EVERY_SECONDS)


def each_interruptibly(start: Callable[[], Iterator[T]], cancel: Callable[[], None]) -> Iterator[T]:
    items = interruptibly(start, cancel)
    while (item := interruptibly(lambda: next(items, None), cancel)) is not None:
        yield item
