"""For each row of a chunk, whether a purge may have deleted it. A purged row's archived content is never replaced."""

import zlib
from enum import IntEnum

import pyarrow as pa


class Mark(IntEnum):
    UNTOUCHED = 0
    PURGED = 1
    # In the transaction that was under way when the record was last written, or in the one beside it.
    IN_DOUBT = 2
    ALSO_IN_DOUBT = 3


DOUBTS = (Mark.IN_DOUBT, Mark.ALSO_IN_DOUBT)


class Marks:
    def __init__(self, values: bytes) -> None:
        self._values = bytearray(values)

    @classmethod
    def all(cls, mark: Mark, rows: int) -> "Marks":
        return cls(bytes([mark]) * rows)

    @classmethod
    def unpack(cls, packed: bytes) -> "Marks":
        return cls(zlib.decompress(packed))

    def pack(self) -> bytes:
        return zlib.compress(self._values, 1)

    def array(self) -> pa.Array:
        return pa.Array.from_buffers(pa.uint8(), len(self._values), [None, pa.py_buffer(bytes(self._values))])

    def take(self, positions: pa.Array) -> "Marks":
        return Marks(bytes(self.array().take(positions).to_pylist()))

    def count(self, mark: Mark) -> int:
        return self._values.count(mark)

    def doubt(self, positions: pa.Array, doubt: Mark = Mark.IN_DOUBT) -> None:
        """Mark the untouched rows at these ascending positions as about to be deleted."""
        first, end = positions[0].as_py(), positions[-1].as_py() + 1
        if end - first == len(positions):
            self._values[first:end] = self._values[first:end].replace(bytes([Mark.UNTOUCHED]), bytes([doubt]))
            return
        for position in positions.to_pylist():
            self._values[position] = self._values[position] or doubt

    def settle(self, committed: bool, only: Mark | None = None) -> None:
        outcome = Mark.PURGED if committed else Mark.UNTOUCHED
        for doubt in (only,) if only else DOUBTS:
            self._values = self._values.replace(bytes([doubt]), bytes([outcome]))
