"""What the forms made of gzipped lines share. Text is many times the size of its rows, so little is held at once."""

import zlib
from abc import abstractmethod
from collections.abc import Iterator, Sequence

import pyarrow as pa

from ebbtide.archive.forms.base import FileForm, slices
from ebbtide.archive.manifest import Part
from ebbtide.errors import RefusedError
from ebbtide.sources.arrays import joined

_BLOCK_BYTES = 4 << 20
_GZIP_LEVEL, _GZIP_FRAMING = 1, 31


class LineForm(FileForm):
    def header(self, schema: pa.Schema) -> bytes:
        return b""

    @abstractmethod
    def lines(self, rows: pa.Table, part: Part) -> pa.Array:
        """Each row's bytes, without the line feed."""

    @abstractmethod
    def parse(self, block: bytes, part: Part, wanted: pa.Schema) -> pa.Table:
        """Some fields of whole lines."""

    def whole_lines(self, block: bytes) -> int:
        """How many bytes of the block are complete rows."""
        return block.rfind(b"\n") + 1

    def encode(self, rows: pa.Table, part: Part) -> memoryview:
        packer = zlib.compressobj(_GZIP_LEVEL, wbits=_GZIP_FRAMING)
        packed = bytearray(packer.compress(self.header(rows.schema)))
        for piece in slices(rows):
            try:
                packed += packer.compress(joined(self.lines(piece, part), b"\n"))
            except (pa.ArrowCapacityError, pa.ArrowInvalid):
                raise RefusedError(
                    f"A row of {part.table.name} would take more than 2 GiB as text; use `format: parquet`."
                ) from None
            packed += packer.compress(b"\n")
        packed += packer.flush()
        return memoryview(packed)

    def decode(self, data: bytes, part: Part, fields: Sequence[str] | None = None) -> pa.Table:
        schema = part.arrow_schema
        wanted = pa.schema([schema.field(name) for name in fields]) if fields else schema
        with pa.CompressedInputStream(pa.BufferReader(data), "gzip") as stream:
            header = self.header(schema)
            if stream.read(len(header)) != header:
                raise ValueError("another header")
            pieces = [self.parse(block, part, wanted) for block in self._blocks(stream)]
        return pa.concat_tables(pieces) if pieces else wanted.empty_table()

    def _blocks(self, stream: pa.NativeFile) -> Iterator[bytes]:
        rest = b""
        # Doubling keeps the work linear when one row is longer than a block.
        while more := stream.read(max(_BLOCK_BYTES, len(rest))):
            rest += more
            if end := self.whole_lines(rest):
                block, rest = rest[:end], rest[end:]
                yield block
        if rest:
            raise ValueError("an unfinished line")
