"""SQLite has no named locks, so a file beside the database stands in for one."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path

from ebbtide.errors import SourceError


class FileLock:
    """Never the database file itself: closing a second descriptor of that would drop SQLite's own locks."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor: int | None = None

    def acquire(self) -> bool:
        if self._descriptor is not None:
            return True
        try:
            descriptor = os.open(self._path, os.O_CREAT | os.O_RDONLY, 0o644)
        except OSError as error:
            raise SourceError(f"Cannot make a lock file in {self._path.parent} ({error.strerror}).") from None
        with suppress(BlockingIOError, FileNotFoundError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The last holder removes the file, perhaps just after it was opened here.
            if os.path.samestat(os.fstat(descriptor), self._path.stat()):
                self._descriptor = descriptor
                return True
        os.close(descriptor)
        return False

    def release(self) -> None:
        if self._descriptor is not None:
            with suppress(OSError):
                self._path.unlink()
            os.close(self._descriptor)
            self._descriptor = None
