"""Keeps listed keys by period, in memory up to a limit and then in a file that has no name."""

import os
import secrets
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING

import pyarrow as pa

if TYPE_CHECKING:
    from ebbtide.keys.cipher import Cipher

MEMORY_BYTES = 2 << 20
_SEALED_BLOCK = 1 << 20


class Spool:
    """Two threads may share it, each with labels of its own. If `sealed`, the file's key ends with the process."""

    def __init__(self, folder: Path | None, sealed: bool = False) -> None:
        self._folder = folder
        self._cipher = _passing_cipher() if sealed else None
        self._file: IO[bytes] | None = None
        self._held: dict[object, list[pa.Table | tuple[int, int]]] = defaultdict(list)
        self._in_memory = 0
        self._turn = threading.Lock()

    def close(self) -> None:
        if self._file:
            self._file.close()

    def add(self, label: object, rows: pa.Table) -> None:
        if len(rows):
            with self._turn:
                self._add(label, rows)

    def _add(self, label: object, rows: pa.Table) -> None:
        if self._in_memory + rows.nbytes <= MEMORY_BYTES:
            self._in_memory += rows.nbytes
            self._held[label].append(rows)
            return
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, rows.schema) as writer:
            writer.write_table(rows)
        self._file = self._file or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        data = self._cipher.encrypt(memoryview(sink.getvalue())) if self._cipher else sink.getvalue()
        self._held[label].append((self._file.tell(), self._file.write(data)))
        self._file.flush()

    def drain(self, label: object, page_rows: int) -> Iterator[pa.Table]:
        """The label's rows in the order they were added, in pages of the size asked for."""
        pending: list[pa.Table] = []
        for item in self._held.pop(label, []):
            if isinstance(item, tuple):
                assert self._file
                data = os.pread(self._file.fileno(), item[1], item[0])
                pending.append(pa.ipc.open_stream(self._cipher.decrypt(data) if self._cipher else data).read_all())
            else:
                with self._turn:
                    self._in_memory -= item.nbytes
                pending.append(item)
            while sum(map(len, pending)) >= page_rows:
                rows = pa.concat_tables(pending)
                pending = [rows.slice(page_rows)]
                yield rows.slice(0, page_rows)
        if sum(map(len, pending)):
            yield pa.concat_tables(pending)


def _passing_cipher() -> "Cipher":
    from ebbtide.keys.cipher import Cipher

    return Cipher(secrets.token_bytes(32), "spool", _SEALED_BLOCK)
