"""The contract for a form of archive, and what all forms made of files share."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import pyarrow as pa

from ebbtide.archive.blocks import checksums
from ebbtide.archive.manifest import Part, damaged
from ebbtide.archive.sealing import cipher_for
from ebbtide.errors import StoreError
from ebbtide.sources.arrays import identical
from ebbtide.stores import Store
from ebbtide.stores.base import Bytes

_SLICE_BYTES = 2 << 20


class Form(ABC):
    """Keeps one part's rows, in `part.arrow_schema` and in their order, exactly. Safe to share between threads."""

    suffix: str

    @abstractmethod
    def stage(self, part: Part, rows: pa.Table, staging: str) -> Part:
        """Write durably, read back, decode and compare; give the part with its count, size and hash filled in."""

    @abstractmethod
    def commit(self, part: Part, staging: str) -> None:
        """Put what was staged in its final place."""

    @abstractmethod
    def read(self, part: Part, fields: Sequence[str] | None = None) -> pa.Table:
        """The rows, or some of their fields, checked against the part; else `DamageError`."""

    @abstractmethod
    def discard(self, part: Part) -> None:
        """Remove whatever exists of the part. Only `child`, `key` and `table` need be filled in."""

    def check(self, children: Sequence[str]) -> None:  # noqa: B027
        """Raise if it is plain beforehand that parts cannot be written. Changes nothing."""

    def strays(self, parts: Sequence[Part]) -> list[str]:
        """What lies outside the store, beside these parts, and belongs to none of them."""
        return []

    def close(self) -> None:  # noqa: B027
        """Let go of any connection."""


class FileForm(Form):
    def __init__(self, store: Store) -> None:
        self._store = store

    @abstractmethod
    def encode(self, rows: pa.Table, part: Part) -> memoryview: ...

    @abstractmethod
    def decode(self, data: bytes, part: Part, fields: Sequence[str] | None = None) -> pa.Table: ...

    def decodes_to(self, data: bytes, part: Part, rows: pa.Table) -> bool:
        return identical(self.decode(data, part), rows)

    def stage(self, part: Part, rows: pa.Table, staging: str) -> Part:
        encoded: Bytes = self.encode(rows, part)
        if part.is_sealed:
            encoded = cipher_for(self._store, part.key).encrypt(encoded)
        stored = self._store.stage(part.key, encoded, staging)
        del encoded
        try:
            intact = self.decodes_to(self._plain(stored, part), part, rows)
        except (pa.ArrowException, OSError, ValueError, KeyError):
            intact = False
        if not intact:
            raise StoreError(f"{part.key} did not read back as it was written; check the store's disk and run again.")
        facts = {"rows": len(rows), "size": len(stored), "sha256": hashlib.sha256(stored).hexdigest()}
        return part.model_copy(update=facts | {"checksums": checksums(stored) if self.suffix == ".parquet" else None})

    def commit(self, part: Part, staging: str) -> None:
        self._store.commit(part.key, staging)

    def read(self, part: Part, fields: Sequence[str] | None = None) -> pa.Table:
        data = self._store.read(part.key)
        if len(data) != part.size:
            raise damaged(part.key, f"has {len(data):,} bytes where its manifest says {part.size:,}")
        if hashlib.sha256(data).hexdigest() != part.sha256:
            raise damaged(part.key, "does not match the SHA-256 in its manifest")
        try:
            rows = self.decode(self._plain(data, part), part, fields)
        except (pa.ArrowException, OSError, ValueError, KeyError):
            raise damaged(part.key, "cannot be decoded") from None
        if len(rows) != part.rows or (fields is None and not rows.schema.equals(part.arrow_schema)):
            raise damaged(part.key, "does not hold the rows and columns that its manifest describes")
        return rows

    def discard(self, part: Part) -> None:
        self._store.delete(part.key)

    def _plain(self, stored: bytes, part: Part) -> bytes:
        return cipher_for(self._store, part.key).decrypt(stored) if part.is_sealed else stored


def slices(rows: pa.Table, most_rows: int = 50_000) -> Iterator[pa.Table]:
    """The rows, a megabyte or two at a time."""
    step = max(1, min(most_rows, len(rows) * _SLICE_BYTES // max(rows.nbytes, 1)))
    return (rows.slice(start, step) for start in range(0, len(rows), step))
