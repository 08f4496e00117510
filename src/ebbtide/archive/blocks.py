"""A checksum for each block of a file, so that a reader can check the part that it needs without the rest."""

import base64
import struct
import zlib

BLOCK_BYTES = 16 << 10


def packed_checksums(data: bytes | memoryview) -> bytes:
    """The CRC-32 of each block, big-endian."""
    view = memoryview(data)
    found = [zlib.crc32(view[start : start + BLOCK_BYTES]) for start in range(0, len(view), BLOCK_BYTES)]
    return struct.pack(f">{len(found)}I", *found)


def checksums(data: bytes | memoryview) -> str:
    """As a manifest holds them."""
    return base64.b64encode(packed_checksums(data)).decode()
