"""A store in a folder."""

# ruff: noqa: PTH100, PTH102, PTH103, PTH104, PTH108, PTH112, PTH120, PTH123
# Strings and `os` rather than pathlib: a run makes these calls for each of thousands of chunks.

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ebbtide.errors import MissingObjectError, StoreError
from ebbtide.stores.base import Bytes, Store, wrong_size
from ebbtide.stores.keys import check_key, folder_prefix

# The group may read, so that a query engine can run under an account of its own.
_FILE_MODE = 0o640
_FOLDER_MODE = 0o750
# Each period has folders of its own. Forgetting that one is durable costs only another sync.
_REMEMBERED_FOLDERS = 256

_NOT_THERE = (FileNotFoundError, NotADirectoryError)
_NO_ROOT = "the store's folder is not there; mount its volume or, for a new store, run `ebbtide approve`"
_NEXT_STEP = {
    errno.ENOSPC: "free some space on its volume and run again",
    errno.EDQUOT: "raise the quota or free some space, and run again",
    errno.EACCES: "give this user read and write permission on the store's folders and files",
    errno.EPERM: "check the owner and the attributes of the store's folders and files",
    errno.EROFS: "mount its volume read-write",
    errno.EIO: "check the disk and the kernel log before running again",
    errno.ESTALE: "mount its volume again",
    errno.EFBIG: "raise the limit on file size, or make chunks smaller",
    errno.EMFILE: "raise the limit on open files",
    errno.EXDEV: "keep the whole store on one file system",
    errno.EEXIST: "nothing in a store is ever replaced, so find out what else writes there",
    errno.ENOTDIR: "move away the file that stands where a folder belongs",
    errno.ELOOP: "replace the symbolic link with what it points to",
}


class LocalStore(Store):
    def __init__(self, root: Path) -> None:
        self._root = os.path.abspath(root)
        # Folders that this process has synced into their parents. That one exists proves nothing: its maker may
        # have been killed before the sync.
        self._durable: set[str] = set()

    def create(self) -> None:
        with self._explained("make", "the root"):
            root = Path(self._root)
            new = [folder for folder in (root, *root.parents) if not folder.exists()]
            os.makedirs(root, _FOLDER_MODE, exist_ok=True)
            for folder in (root, *root.parents[:-1]):
                try:
                    sync_folder(folder.parent)
                except OSError:
                    # Older ancestors may be unreadable or read-only, and then no earlier run made them.
                    if folder in new:
                        raise

    def stage(self, key: str, data: Bytes, staging: str) -> bytes:
        check_key(key)
        path = self._path(staging)
        with self._explained("write", staging):
            self._make_folders(staging)
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, _FILE_MODE)
            try:
                try:
                    return _write_and_read_back(descriptor, memoryview(data))
                finally:
                    os.close(descriptor)
            except BaseException:
                with suppress(OSError):
                    os.unlink(path)
                raise

    def commit(self, key: str, staging: str) -> None:
        path, staged = self._path(key), self._path(staging)
        with self._explained("publish", key):
            self._check_folders(staging)
            self._make_folders(key)
            # Looking first is enough, because no two writers choose the same name; hard links would close the gap,
            # but many network file systems have none.
            if os.path.lexists(path):
                raise FileExistsError(errno.EEXIST, "it already exists")
            os.rename(staged, path)
            sync_folder(os.path.dirname(path))

    def sync(self, key: str) -> None:
        with self._explained("sync", key):
            sync_folder(os.path.dirname(self._path(key)))

    def touch(self, key: str) -> None:
        path = self._path(key)
        with self._explained("write", key):
            self._make_folders(key, durably=False)
            os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, _FILE_MODE))

    def read(self, key: str) -> bytes:
        with self._explained("read", key), self._open(key) as file:
            return file.read()

    def open(self, key: str, size: int) -> BinaryIO:
        with self._explained("read", key):
            file = self._open(key)
            if os.fstat(file.fileno()).st_size != size:
                file.close()
                raise wrong_size(key, size)
            return file

    def local_path(self, key: str) -> str:
        return self._path(key)

    def keys(self, folder: str) -> list[str]:
        found: list[str] = []
        pending = [folder_prefix(folder)]
        with self._explained("list", folder or "the root"):
            while pending:
                prefix = pending.pop()
                try:
                    entries = os.scandir(f"{self._root}/{prefix}")
                except _NOT_THERE:
                    continue
                with entries:
                    for entry in entries:
                        if entry.is_dir():
                            pending.append(f"{prefix}{entry.name}/")
                        else:
                            found.append(prefix + entry.name)
        return sorted(found)

    def delete(self, key: str) -> None:
        path = self._path(key)
        with self._explained("delete", key):
            try:
                self._check_folders(key)
                found = os.lstat(path)
                if stat.S_ISLNK(found.st_mode):
                    # Removing the link would report as destroyed what still lies elsewhere.
                    raise _link_refused(path)
                os.unlink(path)
            except _NOT_THERE:
                # On a volume that is not mounted, the object is out of sight, not gone.
                if not os.path.isdir(self._root):
                    raise
                return
            # Expired or erased rows must not come back after a power cut. An empty object holds none.
            if found.st_size:
                sync_folder(os.path.dirname(path))

    def _path(self, key: str) -> str:
        return f"{self._root}/{check_key(key)}"

    def _open(self, key: str) -> BinaryIO:
        try:
            return open(self._path(key), "rb", buffering=0)
        except (*_NOT_THERE, IsADirectoryError):
            advice = "restore it from a backup of the store" if os.path.isdir(self._root) else _NO_ROOT
            raise MissingObjectError(f"{key} is missing from {self._root}: {advice}.") from None

    def _folders(self, key: str) -> Iterator[str]:
        """The folders between the root and `key`, outermost first."""
        folder = self._root
        for part in key.split("/")[:-1]:
            folder = f"{folder}/{part}"
            yield folder

    def _check_folders(self, key: str) -> None:
        for folder in self._folders(key):
            _check_not_link(folder)

    def _make_folders(self, key: str, *, durably: bool = True) -> None:
        for folder in self._folders(key):
            try:
                _check_not_link(folder)
            except FileNotFoundError:
                self._durable.discard(folder)
                with suppress(FileExistsError):
                    os.mkdir(folder, _FOLDER_MODE)
            if durably and folder not in self._durable:
                sync_folder(os.path.dirname(folder))
                if len(self._durable) >= _REMEMBERED_FOLDERS:
                    self._durable.clear()
                self._durable.add(folder)

    @contextmanager
    def _explained(self, action: str, what: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno == errno.ENOENT and not os.path.isdir(self._root):
                reason = _NO_ROOT
            else:
                advice = _NEXT_STEP.get(error.errno or 0, "check the store's folder and run again")
                reason = f"{error.strerror or error}; {advice}"
            raise StoreError(f"Cannot {action} {what} in {self._root}: {reason}.") from error


def _write_and_read_back(descriptor: int, data: memoryview) -> bytes:
    size = data.nbytes
    rest = data.cast("B") if size else data[:0]
    while rest:
        rest = rest[os.write(descriptor, rest) :]
    os.fsync(descriptor)
    if hasattr(os, "posix_fadvise"):
        # Otherwise the read would only show what is in memory.
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
    pieces: list[bytes] = []
    offset = 0
    # Asking for one byte too many shows a file that is longer than it should be.
    while offset < size and (piece := os.pread(descriptor, size + 1 - offset, offset)):
        pieces.append(piece)
        offset += len(piece)
    return b"".join(pieces)


def sync_folder(folder: str | Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _check_not_link(folder: str) -> None:
    if stat.S_ISLNK(os.lstat(folder).st_mode):
        raise _link_refused(folder)


def _link_refused(path: str) -> OSError:
    return OSError(errno.ELOOP, f"{path} is a symbolic link, which could lead out of the store")
