"""Runs a stage of work in a thread of its own, a little ahead of whoever consumes it."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from typing import Generic, TypeVar

from ebbtide.interrupting import LOOK_EVERY_SECONDS, for_another_thread

T = TypeVar("T")


class _Channel(Generic[T]):
    def __init__(self, share: Callable[[T], float]) -> None:
        self._share = share
        self._waiting: deque[tuple[T, float]] = deque()
        self._changed = threading.Condition()
        self._ended = False
        self.abandoned = threading.Event()
        self._failure: BaseException | None = None

    def fill(self, items: Generator[T, None, None]) -> None:
        try:
            with closing(items):
                for item in items:
                    with self._changed:
                        self._waiting.append((item, self._share(item)))
                        del item
                        self._changed.notify_all()
                        self._changed.wait_for(lambda: self.abandoned.is_set() or sum(s for _, s in self._waiting) < 1)
                        if self.abandoned.is_set():
                            return
        except BaseException as error:
            self._failure = error
        finally:
            with self._changed:
                self._ended = True
                self._changed.notify_all()

    def __iter__(self) -> Iterator[T]:
        return self

    def __next__(self) -> T:
        with self._changed:
            while not (self._waiting or self._ended):
                self._changed.wait(LOOK_EVERY_SECONDS)
            if not self._waiting:
                raise self._failure or StopIteration
            self._changed.notify_all()
            return self._waiting.popleft()[0]

    def abandon(self) -> None:
        with self._changed:
            self.abandoned.set()
            self._waiting.clear()
            self._changed.notify_all()


@contextmanager
def ahead(items: Generator[T, None, None], share: Callable[[T], float] = lambda _: 0.5) -> Iterator[Iterator[T]]:
    """The stage waits while the shares of the items that it has ready add up to one.

    A failure arrives after the items that came before it. Leaving waits until the stage has stopped.
    """
    channel = _Channel(share)
    thread = threading.Thread(target=for_another_thread(lambda: channel.fill(items), channel.abandoned), daemon=True)
    thread.start()
    try:
        yield channel
    finally:
        channel.abandon()
        thread.join()
