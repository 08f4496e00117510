"""One shard of a fleet, and the names that it lends to sources, streams, groups and subjects."""

import re
from dataclasses import dataclass

from ebbtide.errors import EbbtideError, SourceError

# Stands for every shard of a fleet, those still to come included.
EVERY = "*"
PLACEHOLDER = "{shard}"
MOST_SHARDS = 10_000
NAME_RULE = "a shard's name has 1 to 64 letters, digits, '_' and '-'"
_NAME = re.compile(r"[\w-]{1,64}")


@dataclass(frozen=True)
class Shard:
    """`identity` is where it was last recorded to be. One that has `left` is only an archive.

    With a `fault`, nothing may connect to it. `serial` is what its server knows a schema by: see `sources.schemas`.
    """

    name: str
    identity: str | None = None
    left: bool = False
    fault: tuple[type[EbbtideError], str] | None = None
    serial: str | None = None

    def require_reachable(self) -> None:
        if self.left:
            raise SourceError(
                f"The shard {self.name} has left its fleet, and only its archive remains; bring it back to use it."
            )
        if self.fault:
            raise self.fault[0](self.fault[1])


def is_shard_name(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def on(name: str, shard: str) -> str:
    """No written name has an '@'."""
    return f"{name}@{shard}"


def written_name(name: str) -> str:
    return name.partition("@")[0]


def shard_in(name: str) -> str:
    """Empty if the name is not a shard's."""
    return name.partition("@")[2]
