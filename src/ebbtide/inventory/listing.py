"""Walks a folder. Links are listed and never followed, and only regular files are opened."""

import hashlib
import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from pathlib import Path

from ebbtide.errors import Exit, PolicyError
from ebbtide.inventory.reading import examine

_DAY = re.compile(r"(?<![0-9a-z])((?:19|20)\d\d)([-_/.]?)(\d\d)\2(\d\d)(?!\d)")
_SPECIAL = {stat.S_IFLNK: "symlink", stat.S_IFIFO: "fifo", stat.S_IFSOCK: "socket"}


@dataclass(frozen=True)
class Item:
    """`day` is the date in its path, else that of `modified`. `readable` is None for a kind that cannot be judged.

    Bytes of a name that are not UTF-8 are spelled like `\\xff`. `store` is the Ebbtide store that it lies in.
    """

    path: str
    kind: str
    day: date | None = None
    modified: datetime | None = None
    bytes: int | None = None
    sha256: str | None = None
    readable: bool | None = None
    rows: int | None = None
    fault: str | None = None
    store: str | None = None


class Inventory:
    """Each file is read when iteration reaches it; the totals are of those reached so far."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.files = self.bytes = self.unreadable = 0

    @property
    def exit_code(self) -> Exit:
        return Exit.DAMAGED if self.unreadable else Exit.DONE

    def __iter__(self) -> Iterator[Item]:
        self.files = self.bytes = self.unreadable = 0
        for item in _walk(self._folder):
            self.files += 1
            self.bytes += item.bytes or 0
            self.unreadable += item.readable is False
            yield item


def inventory(folder: os.PathLike[str] | str) -> Inventory:
    try:
        os.scandir(folder).close()
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", "not a valid name")
        raise PolicyError(f"Cannot list {_spelled(folder)!r} ({why}); name a folder that you can read.") from None
    return Inventory(Path(folder))


def _spelled(path: os.PathLike[str] | str) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")


def _walk(root: Path) -> Iterator[Item]:
    folders: list[tuple[Path, Path | None]] = [(root, None)]
    while folders:
        folder, store = folders.pop()
        try:
            with os.scandir(folder) as entries:
                names = sorted((entry.is_dir(follow_symlinks=False), entry.name) for entry in entries)
        except OSError as error:
            yield Item(_spelled(folder.relative_to(root)), "folder", readable=False, fault=error.strerror)
            continue
        if (True, "_journal") in names and os.path.lexists(folder / "_journal/store.json"):
            store = folder
        yield from (_describe(root, folder / name, store) for is_folder, name in names if not is_folder)
        folders += [(folder / name, store) for is_folder, name in reversed(names) if is_folder]


def _describe(root: Path, path: Path, store: Path | None) -> Item:
    item = Item(_spelled(path.relative_to(root)), "unknown", store=_spelled(store.relative_to(root)) if store else None)
    try:
        found = path.lstat()
        with suppress(OverflowError, ValueError, OSError):
            item = replace(item, modified=datetime.fromtimestamp(found.st_mtime, UTC))
        item = replace(item, day=_day_in(item.path) or (item.modified and item.modified.date()))
        if not stat.S_ISREG(found.st_mode):
            return replace(item, kind=_SPECIAL.get(stat.S_IFMT(found.st_mode), "device"))
        item = replace(item, bytes=found.st_size)
        # It may have been swapped for a link or a FIFO since.
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            if not os.path.samestat(found, os.fstat(file.fileno())):
                return replace(item, readable=False, fault="was replaced while it was being listed")
            item = replace(item, sha256=hashlib.file_digest(file, "sha256").hexdigest())
            file.seek(0)
            return replace(item, **vars(examine(file, path, store, item.sha256 or "")))
    except OSError as error:
        return replace(item, readable=False, fault=error.strerror)


def _day_in(path: str) -> date | None:
    for year, _, month, day in reversed(_DAY.findall(path)):
        with suppress(ValueError):
            return date(int(year), int(month), int(day))
    return None
