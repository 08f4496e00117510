"""What a query gives: its rows, and how far they reach."""

import os
from dataclasses import InitVar, dataclass, field
from datetime import date
from typing import TYPE_CHECKING, Literal

import pyarrow as pa

from ebbtide.errors import Exit
from ebbtide.lifecycle.results import Outcome, Problem, Result
from ebbtide.query.shelf import Shelf
from ebbtide.query.spill import Spill

if TYPE_CHECKING:
    from ebbtide.query.exporting import Export

Tier = Literal["hot", "cold", "all"]


@dataclass(frozen=True)
class Absence:
    """A chunk whose rows are left out. Without a period, it is not even known which chunks there are."""

    period: date | None
    chunk: str | None
    cause: str
    message: str


@dataclass(kw_only=True)
class StreamReach(Outcome):
    """Rows from before `since` were removed and cannot be had. `as_text` columns are not in today's type."""

    archived_before: date | None = None
    online_before_boundary: dict[str, int] = field(default_factory=dict)
    since: date | None = None
    absent: list[Absence] = field(default_factory=list)
    as_text: list[str] = field(default_factory=list)
    online_rows_read: int = 0
    chunks_read: int = 0

    def __post_init__(self) -> None:
        self.opened: set[str] = set()

    def note(self, absence: Absence) -> None:
        self.absent.append(absence)

    def conclude(self) -> None:
        once = {absence.chunk: absence for absence in self.absent}
        self.absent = sorted(once.values(), key=lambda absence: absence.chunk or "")
        self.chunks_read = len(self.opened)
        for absence in self.absent:
            what = f"Rows from {absence.period} (chunk {absence.chunk})" if absence.period else "Archived rows"
            message = f"{what} are absent: {absence.message}"
            self.problems.append(Problem("partial", message, Exit.INCOMPLETE, absence.period))


@dataclass(kw_only=True)
class Answer(Result[StreamReach]):
    """The rows are complete before this is made, and wait in memory or in a temporary file.

    `archived_before` is the boundary that all of its streams have reached, and `since` the date from which all of
    them are whole.
    """

    spill: InitVar[Spill]
    shelf: InitVar[Shelf]
    question: InitVar[str]
    tier: Tier
    archived_before: date | None = None
    since: date | None = None
    columns: list[str] = field(default_factory=list)
    row_count: int = 0

    def __post_init__(self, spill: Spill, shelf: Shelf, question: str) -> None:
        self._spill, self._shelf, self._question = spill, shelf, question
        self.columns, self.row_count = spill.schema.names, spill.rows
        boundaries = [reach.archived_before for reach in self.streams.values() if reach.archived_before]
        self.archived_before = min(boundaries) if boundaries and len(boundaries) == len(self.streams) else None
        self.since = max((reach.since for reach in self.streams.values() if reach.since), default=None)

    @property
    def schema(self) -> pa.Schema:
        return self._spill.schema

    def table(self) -> pa.Table:
        """All rows, in memory."""
        return pa.Table.from_batches(self._spill, self.schema)

    def reader(self) -> pa.RecordBatchReader:
        """The rows a batch at a time, from the first."""
        return pa.RecordBatchReader.from_batches(self.schema, iter(self._spill))

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.reader().__arrow_c_stream__(requested_schema)

    def export(self, path: os.PathLike[str] | str, format: str | None = None, by: str | None = None) -> "Export":
        """Write a new file with a manifest beside it, and record in the journal who did so, and where it is.

        `format` is csv, jsonl or parquet, by default after the file's name; `by` is by default this account.
        """
        from ebbtide.query.exporting import Destination, export

        return export(self._shelf, self, self._question, Destination.of(self._shelf.policy, path, format, by))
