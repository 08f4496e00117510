"""What being a good guest needs from a database: replica lag, table sizes, and marks for change feeds."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from importlib import import_module

from ebbtide.errors import SourceError
from ebbtide.sources.base import Session
from ebbtide.sources.tables import Table


class NotReplicatingError(SourceError):
    """The message completes a sentence that starts with the replica's name."""


@dataclass(frozen=True)
class Usage:
    """A database knows either its `free_bytes` exactly, or roughly how many `rows` share its files."""

    file_bytes: int
    rows: int = 0
    free_bytes: int | None = None


class LagMeter(ABC):
    """Follows one replica over a run."""

    needs_primary = False

    @abstractmethod
    def seconds(self, replica: Session, primary: Session | None) -> float:
        """How far behind it is, or `NotReplicatingError`. A primary with nothing to send is no lag."""


class Operations(ABC):
    @abstractmethod
    def prepare_probe(self, session: Session, seconds: int) -> None:
        """Make the connection read-only, and have the server end any statement that takes longer."""

    @abstractmethod
    def lag_meter(self) -> LagMeter: ...

    @abstractmethod
    def usage(self, session: Session, tables: list[Table]) -> Usage: ...

    @abstractmethod
    def space_advice(self, session: Session, tables: list[Table]) -> str:
        """What a person could run after a purge, and what it costs."""

    @abstractmethod
    def mark_deletes(self, session: Session) -> None:
        """Let a change feed tell this connection's changes from others. Replicas still get them."""

    def rows_written_if_spare(self, session: Session) -> int | None:
        """Everyone's inserts and updates so far. None if a second deleting connection is of no use, or may do harm."""
        return None


def operations_for(dialect: str) -> Operations:
    found: Operations = import_module(f"{__package__}.{dialect}.operations").OPERATIONS
    return found
