"""Which archived rows a restore is about."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, timedelta
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc

from ebbtide.archive import Archive, Contents
from ebbtide.archive.evolution import old_names, widest
from ebbtide.archive.manifest import Time
from ebbtide.errors import DamageError, PolicyError
from ebbtide.interrupting import interruptibly
from ebbtide.ledger import Chunk
from ebbtide.policy import Calendar
from ebbtide.sources.arrays import true_positions
from ebbtide.sources.batch import ROOT
from ebbtide.sources.clock import Clock
from ebbtide.sources.tables import RESERVED, Definition

_POSITION = f"{RESERVED}position"


@dataclass(frozen=True)
class Selection:
    """Dates are inclusive. `where` is a DuckDB condition on the archived rows."""

    first: date | None = None
    last: date | None = None
    chunks: Sequence[str] = ()
    where: str | None = None

    def __post_init__(self) -> None:
        if self.first and self.last and self.first > self.last:
            raise PolicyError("--from is later than --to; swap them.")
        if self.where is not None and not self.where.strip():
            raise PolicyError("--where is empty; give a condition, or leave it out to restore every row.")

    def instants(self, zone: ZoneInfo) -> tuple[int, int]:
        days, first, last = Calendar(zone, "day"), self.first, self.last
        start = days.start(first) if first and first.year > 1 else -(2**63)
        return start, days.start(last + timedelta(days=1)) if last and last.year < 9999 else 2**63 - 1


@dataclass(frozen=True)
class Shape:
    """The tables that a chunk was exported from, and how its time was read."""

    tables: Mapping[str, Definition]
    time: Time

    @property
    def clock(self) -> Clock:
        return Clock.of(self.tables[ROOT], self.time.column, self.time.unit, ZoneInfo(self.time.timezone))


class Selector:
    """`chunks` are the chosen ones, oldest first; `shapes` has those with a sound manifest, in order of publication."""

    def __init__(self, archive: Archive, selection: Selection) -> None:
        self._archive = archive
        self.where = selection.where
        self._start, self._end = selection.instants(archive.policy.zone)

        def is_chosen(chunk: Chunk) -> bool:
            overlaps = chunk.ends_at > self._start and chunk.starts_at < self._end
            return overlaps and (not selection.chunks or chunk.id in selection.chunks)

        self.expired = list(filter(is_chosen, archive.expired.values()))
        if gone := [c.id for c in self.expired if selection.chunks and c.id not in archive.chunks]:
            raise PolicyError(f"Chunk {gone[0]} of {archive.stream.name} has expired, and its rows are gone for good.")
        if unknown := [chunk_id for chunk_id in selection.chunks if chunk_id not in archive.chunks]:
            raise PolicyError(f"{archive.stream.name} has no chunk {unknown[0]}; `ebbtide status --chunks` lists them.")
        self.chunks = list(filter(is_chosen, archive.in_order()))
        self.shapes: dict[str, Shape] = {}
        self._generations: list[Definition] = []
        latest = None
        for chunk in sorted(self.chunks, key=lambda chunk: chunk.published_at):
            with suppress(DamageError):  # It is reported when the chunk is read.
                shape = self.shape(chunk)
                if not latest or shape != latest:
                    latest = shape
                    self._generations.append(shape.tables[ROOT])
                self.shapes[chunk.id] = latest

    def shape(self, chunk: Chunk) -> Shape:
        manifest = self._archive.remembered_manifest(chunk)
        return Shape({part.child: part.table for part in manifest.files}, manifest.time)

    def select(self, chunk: Chunk, contents: Contents, today: Definition) -> Contents:
        batch = contents.batch
        if chunk.starts_at < self._start or chunk.ends_at > self._end:
            instants = self.shape(chunk).clock.instants(batch.root)
            inside = pc.and_(pc.greater_equal(instants, self._start), pc.less(instants, self._end))
            batch = batch.take(true_positions(inside))
        if self.where:
            rows = self._as_named(today, batch.root, contents.tables[ROOT])
            batch = batch.take(_matching(rows, self.where, self._archive.policy.timezone))
        return replace(contents, batch=batch)

    def _as_named(self, today: Definition, rows: pa.Table, then: Definition) -> pa.Table:
        """One condition must serve every chunk: columns get today's names, and are NULL where a chunk lacks them."""
        renamed = self._archive.stream.renamed
        known = widest([*self._generations, today], renamed)
        names = old_names(then, known, renamed)
        return pa.table(
            {c.name: rows[names[c.name]] if c.name in names else pa.nulls(len(rows), c.type) for c in known.columns}
        )


def _matching(rows: pa.Table, condition: str, timezone: str) -> pa.Array:
    import duckdb

    with duckdb.connect(config={"autoinstall_known_extensions": False, "enable_external_access": False}) as database:
        try:
            database.execute("SET TimeZone = ?", [timezone])
            numbered = database.from_arrow(rows.append_column(_POSITION, pa.arange(0, len(rows))))
            matches = numbered.filter(condition).project(_POSITION).order(_POSITION)
            return interruptibly(matches.to_arrow_table, database.interrupt)[_POSITION]
        except (duckdb.ParserException, duckdb.BinderException, duckdb.CatalogException) as error:
            raise PolicyError(f"--where does not work on the archived rows: {str(error).splitlines()[0]}") from None
        except duckdb.Error as error:
            # This kind of message quotes the value that it failed on.
            raise PolicyError(
                f"--where failed on the archived rows ({type(error).__name__}); check its types."
            ) from None
