"""Every name in a store. No path comes from anywhere else."""

import re
from dataclasses import dataclass
from datetime import date

from ebbtide.sources.batch import ROOT

_NAME = re.compile(r"(\d{8}-\d{4,})\.r(\d+)\.([0-9a-f]{12})(?:\.|$)")


def chunk_id(period: date, number: int) -> str:
    return f"{period.isoformat().replace('-', '')}-{number:04d}"


def number_of(chunk_id: str) -> int:
    return int(chunk_id[9:])


def _is_day(chunk_id: str) -> bool:
    try:
        date.fromisoformat(chunk_id[:8])
    except ValueError:
        return False
    return True


@dataclass(frozen=True)
class Attempt:
    """Names the objects of one attempt at one revision of a chunk."""

    stream: str
    id: str
    revision: int
    attempt: str

    @classmethod
    def named_by(cls, key: str) -> "Attempt | None":
        match = _NAME.match(key.rpartition("/")[2])
        return cls(key.partition("/")[0], match[1], int(match[2]), match[3]) if match and _is_day(match[1]) else None

    @property
    def name(self) -> str:
        return f"{self.id}.r{self.revision}.{self.attempt}"

    @property
    def period(self) -> str:
        return f"{self.id[:4]}-{self.id[4:6]}-{self.id[6:8]}"

    @property
    def manifest(self) -> str:
        return f"{self.stream}/manifests/{self.period}/{self.name}.json"

    @property
    def marker(self) -> str:
        """While this exists, the attempt's objects may be removed unless it is the chunk's current one."""
        return f"{self.stream}/staging/{self.name}"

    def staged(self, number: int) -> str:
        return f"{self.marker}.{number}.tmp"

    def part(self, member: str, suffix: str) -> str:
        folder = "data" if member == ROOT else f"children/{member}"
        return f"{self.stream}/{folder}/archive_period={self.period}/{self.name}{suffix}"
