"""Settings of the whole process, which a command may choose and a library must not."""

import gc
import os
import sys
from contextlib import suppress

# glibc's numbers for the options of `mallopt`.
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8
# Just under the most that glibc will take from its heap at once.
_BLOCK_BYTES = 31 << 20
# Room for one stream's chunks at the default size.
_HEAP_BLOCKS = 3


def tune(command: str | None) -> None:
    # Imports make many objects and no garbage, and a thread back from the database should not wait long for its turn.
    gc.set_threshold(1_000_000 if command == "erase" else 100_000)
    sys.setswitchinterval(0.001)
    # Looking for them opens a file of every installed package.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    # Freeing one large block teaches glibc to keep such blocks for reuse, instead of mapping each anew.
    bytes(_BLOCK_BYTES)
    if command == "run":
        _fix_heap()


def _fix_heap() -> None:
    """A heap that may grow does so whenever its gaps happen not to fit a block, and so creeps up chunk by chunk.

    This makes one for all threads, of a set size. A large block that does not fit is mapped, and given back when freed.
    """
    import ctypes

    with suppress(AttributeError, OSError):
        mallopt = ctypes.CDLL(None).mallopt
        if mallopt(_ARENA_MAX, 1) and mallopt(_TRIM_THRESHOLD, 256 << 20) and mallopt(_MMAP_THRESHOLD, 32 << 20):
            # Never written to, so it takes no memory until it is used.
            room = [bytes(_BLOCK_BYTES) for _ in range(_HEAP_BLOCKS)]
            del room
            mallopt(_MMAP_THRESHOLD, 256 << 10)
            os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
