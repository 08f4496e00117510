"""What a key may look like. Keys come from manifests, so a bad one is damage."""

import re

from ebbtide.errors import DamageError

_FORBIDDEN_PARTS = frozenset(("", ".", ".."))
_TOKEN = re.compile(r"\.[0-9a-f]{12,}(\.[^/]*)?$")


def check_key(key: str) -> str:
    if "\0" in key or not _FORBIDDEN_PARTS.isdisjoint(key.split("/")):
        raise DamageError(f"{key!r} is not a path inside the store; restore the manifest that names it from a backup.")
    return key


def has_one_writer(key: str) -> bool:
    """Whether the name holds a random attempt id, or the hash of its content, so that nobody else can choose it."""
    return bool(_TOKEN.search(key))


def folder_prefix(folder: str) -> str:
    """What every key below `folder` starts with. The empty folder is the whole store."""
    return check_key(folder.removesuffix("/")) + "/" if folder else ""
