"""Threads that read from the store, no further ahead of their consumer than memory allows."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

THREADS = 8


class Pool:
    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(THREADS, "ebbtide-query")

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)

    def map(self, work: Callable[[T], R], items: Sequence[T], ahead: int = 2 * THREADS) -> Iterator[R]:
        if len(items) < 2 or ahead < 2:
            yield from map(work, items)
            return
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(self._threads.submit(work, item))
            if len(pending) >= ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
