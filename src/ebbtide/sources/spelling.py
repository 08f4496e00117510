"""Gets rows ready for a database while it is busy with those before them."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import pyarrow as pa

T = TypeVar("T")
_SLICE_BYTES = 1 << 20


def spelled(rows: pa.Table, spell: Callable[[pa.Table], T], multiple_of: int = 1) -> Iterator[T]:
    """`spell` of each slice of about a megabyte, worked out in another thread, one slice ahead."""
    step = max(1, len(rows) * _SLICE_BYTES // max(rows.nbytes, 1) // multiple_of) * multiple_of
    ready = spell(rows.slice(0, step))
    with ThreadPoolExecutor(1) as thread:
        for start in range(step, len(rows), step):
            following = thread.submit(spell, rows.slice(start, step))
            yield ready
            ready = following.result()
    yield ready
