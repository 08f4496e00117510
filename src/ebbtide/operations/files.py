"""Writes a file that another program may read at any moment."""

import os
import secrets
from contextlib import suppress
from pathlib import Path

from ebbtide.errors import EbbtideError, PolicyError


def replace_text(path: Path, text: str, *suffixes: str) -> None:
    """A reader sees the old text or the new, whole. The partial file's name matches no collector's pattern.

    Only an earlier output is replaced, or a file with one of the suffixes: a slip must not cost a database.
    """
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir() or (target.exists() and not target.is_file()):
        raise PolicyError(f"{path} is not a file in a folder that exists; give --output another path.")
    partial = target.with_name(f".ebbtide-{secrets.token_hex(6)}.tmp")
    try:
        if target.suffix.lower() not in suffixes and not _begins_like(target, text):
            raise PolicyError(
                f"{path} exists and is not an earlier output of this command; give --output another path."
            )
        with partial.open("x", encoding="utf-8", errors="backslashreplace") as file:
            with suppress(FileNotFoundError):
                os.fchmod(file.fileno(), target.stat().st_mode & 0o777)
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise EbbtideError(f"Cannot write {path} ({error.strerror}); check its folder's rights and disk.") from None
    finally:
        with suppress(OSError):
            partial.unlink()


def _begins_like(path: Path, text: str) -> bool:
    """True too if there is nothing in the file to lose."""
    first_line = text.partition("\n")[0].encode()
    with suppress(FileNotFoundError), path.open("rb") as file:
        return file.read(len(first_line)) in (b"", first_line)
    return True
