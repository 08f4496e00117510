"""Runs a stage of work in a thread of its own, one item ahead of whoever consumes it."""

import queue
import threading
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any, TypeVar

T = TypeVar("T")
_END = object()


@contextmanager
def ahead(items: Generator[T, None, None]) -> Iterator[Iterator[T]]:
    """A failure arrives after the items that came before it. Leaving waits until the stage has stopped."""
    handed: queue.Queue[Any] = queue.Queue(1)
    leaving = threading.Event()

    def produce() -> None:
        try:
            with closing(items):
                for item in items:
                    handed.put(item)
                    del item
                    if leaving.is_set():
                        break
            handed.put(_END)
        except BaseException as error:
            handed.put(error)

    def consume() -> Iterator[T]:
        while (item := handed.get()) is not _END:
            if isinstance(item, BaseException):
                raise item
            yield item

    thread = threading.Thread(target=produce, daemon=True)
    thread.start()
    try:
        yield consume()
    finally:
        leaving.set()
        while thread.is_alive():
            with suppress(queue.Empty):
                handed.get_nowait()
            thread.join(0.002)
