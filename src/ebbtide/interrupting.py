"""Lets Ctrl-C through a native call that does not look for signals."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from typing import TypeVar

T = TypeVar("T")

_LOOK_EVERY_SECONDS = 0.05


def interruptibly(call: Callable[[], T], cancel: Callable[[], None]) -> T:
    """Python handles signals only in its main thread, so that one waits while another makes the call.

    What a handler raises comes out once `cancel` has ended the call.
    """
    if threading.current_thread() is not threading.main_thread():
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
        # A signal that another thread receives does not end a wait.
        while not made.done():
            wait([made], _LOOK_EVERY_SECONDS)
    finally:
        # Again and again, since a statement that is only about to begin would forget it.
        while not (made.cancel() or made.done()):
            cancel()
            wait([made], _LOOK_EVERY_SECONDS)
    return made.result()


def each_interruptibly(start: Callable[[], Iterator[T]], cancel: Callable[[], None]) -> Iterator[T]:
    items = interruptibly(start, cancel)
    while (item := interruptibly(lambda: next(items, None), cancel)) is not None:
        yield item
