"""`restore`: put archived rows back online. It never overwrites."""

from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc

from ebbtide.archive import Archive, Contents, catching_up
from ebbtide.errors import DamageError, EbbtideError, Exit, PolicyError
from ebbtide.guards.admission import bind
from ebbtide.guards.control import Control
from ebbtide.guards.pins import pin
from ebbtide.ledger import Chunk, Kind, State
from ebbtide.ledger.marks import Mark, Marks
from ebbtide.lifecycle.pipeline import ahead
from ebbtide.lifecycle.reinserting import Load, Reinserter, Tally, prepare
from ebbtide.lifecycle.results import Outcome, Problem, Result, during, plain
from ebbtide.lifecycle.side_tables import side_family
from ebbtide.lifecycle.tenure import exclusive
from ebbtide.lifecycle.verifying import read_current
from ebbtide.lifecycle.workspace import Workspace
from ebbtide.policy import Calendar
from ebbtide.sources.arrays import true_positions
from ebbtide.sources.batch import ROOT, Batch
from ebbtide.sources.clock import Clock
from ebbtide.sources.family import Family
from ebbtide.sources.tables import RESERVED


@dataclass(frozen=True)
class Selection:
    """Dates are inclusive. `where` is a DuckDB condition on the archived rows."""

    first: date | None = None
    last: date | None = None
    chunks: Sequence[str] = ()
    where: str | None = None


@dataclass(kw_only=True)
class StreamRestore(Outcome, Tally):
    """In a preview, `inserted` is what would be."""

    executed: bool = False
    table: str = ""
    chunks: int = 0
    rows: int = 0
    pinned_until: datetime | None = None


@dataclass(frozen=True)
class Options:
    into: str | None = None
    accept_loss: Sequence[str] = ()
    execute: bool = False
    progress: Callable[[str, StreamRestore], None] | None = None


def restore(
    workspace: Workspace, name: str, selection: Selection, options: Options, control: Control
) -> Result[StreamRestore]:
    stream, outcome = workspace.stream(name), StreamRestore(executed=options.execute)
    if selection.first and selection.last and selection.first > selection.last:
        raise PolicyError("--from is later than --to.")
    with outcome.recording(), ExitStack() as stack:
        if not (archive := workspace.archive(stream)):
            raise PolicyError(
                f"There is no store for {name} yet, or it is not mounted, so there is nothing to restore."
            )
        _Restoration(workspace, archive, selection, options, control, outcome).run(stack)
    return Result(streams={name: outcome})


@dataclass
class _Restoration:
    workspace: Workspace
    archive: Archive
    selection: Selection
    options: Options
    control: Control
    outcome: StreamRestore

    def run(self, stack: ExitStack) -> None:
        workspace, archive, options, outcome = self.workspace, self.archive, self.options, self.outcome
        reader = stack.enter_context(workspace.connect(archive.stream))
        writer = stack.enter_context(workspace.connect(archive.stream, writable=True)) if options.execute else None
        self._publisher, exists = None, True
        if options.into is None:
            family = bind(workspace.policy, archive.stream, reader)
            if writer:
                self._publisher = stack.enter_context(exclusive(archive, family, writer, workspace.run_id))
        if not self._publisher:
            catching_up.survey(archive)
        chunks = self._chosen()
        if options.into is not None:
            if not chunks:
                return
            manifests = sorted(map(archive.manifest, chunks), key=lambda manifest: manifest.published_at)
            family, exists = side_family(archive, manifests, writer or reader, options.into, create=options.execute)
        outcome.table, outcome.rows = family.table.name, sum(chunk.rows for chunk in chunks)
        if writer:
            writer.prepare_inserts()
        try:
            self._restore(chunks, family, Reinserter(family, reader if exists else None, writer))
            if writer:
                for member in family.members.values():
                    writer.advance_sequences(member.table)
        except EbbtideError as error:
            if writer:
                with suppress(EbbtideError):
                    self._record(error.cause)
            raise
        self._explain_obstacles()
        if writer:
            self._record(None)

    def _chosen(self) -> list[Chunk]:
        selection, archive = self.selection, self.archive
        if unknown := [chunk_id for chunk_id in selection.chunks if chunk_id not in archive.chunks]:
            raise PolicyError(f"{archive.stream.name} has no chunk {unknown[0]}; `ebbtide status --chunks` lists them.")
        start, end = self._instants()
        return [
            chunk
            for chunk in archive.in_order()
            if chunk.ends_at > start
            and chunk.starts_at < end
            and (not selection.chunks or chunk.id in selection.chunks)
        ]

    def _instants(self) -> tuple[int, int]:
        days, first, last = Calendar(self.workspace.policy.zone, "day"), self.selection.first, self.selection.last
        start = days.start(first) if first and first.year > 1 else -(2**63)
        return start, days.start(last + timedelta(days=1)) if last and last.year < 9999 else 2**63 - 1

    def _restore(self, chunks: list[Chunk], family: Family, reinserter: Reinserter) -> None:
        outcome, name = self.outcome, self.archive.stream.name
        # Rows of a table that refers to itself may have to wait for parents from a later chunk.
        may_wait = self.options.execute and any(key.parent == family.table.place for key in family.table.parents)
        while True:
            before, pinned = outcome.inserted, None
            with ahead(self._sorted(chunks, family, reinserter)) as work:
                for chunk, load, rows in work:
                    with during("restore", name, chunk.period):
                        self.control.check()
                        if pinned != chunk.id and (rows or chunk.purge_begun):
                            self._pin(chunk)
                            pinned = chunk.id
                        if rows:
                            reinserter.put_back(load, rows, outcome)
                    if self.options.progress:
                        self.options.progress(name, outcome)
            if not (may_wait and outcome.missing_parents and outcome.inserted > before):
                return
            # What went back is counted again, as identical, by the next round.
            outcome.identical, outcome.conflicts, outcome.missing_parents = -outcome.inserted, 0, 0
            outcome.chunks, outcome.obstacles, outcome.problems, chunks = 0, [], [], chunks[::-1]

    def _sorted(
        self, chunks: list[Chunk], family: Family, reinserter: Reinserter
    ) -> Generator[tuple[Chunk, Load, Batch | None], None, None]:
        for chunk in chunks:
            with during("restore", chunk.stream, chunk.period):
                try:
                    chunk, contents = read_current(self.archive, chunk)
                except DamageError as error:
                    self.outcome.problems.append(replace(Problem.of(error), period=chunk.period, stage="verify"))
                    continue
                self.outcome.chunks += 1
                contents = self._selected(chunk, contents)
                if len(contents.batch):
                    load = prepare(contents, family, self.options.accept_loss)
                    yield chunk, load, None
                    for rows in reinserter.sort(load, self.outcome):
                        yield chunk, load, rows

    def _selected(self, chunk: Chunk, contents: Contents) -> Contents:
        batch, (start, end) = contents.batch, self._instants()
        if chunk.starts_at < start or chunk.ends_at > end:
            time = self.archive.manifest(chunk).time
            instants = Clock.of(contents.tables[ROOT], time.column, time.unit, ZoneInfo(time.timezone)).instants(
                batch.root
            )
            batch = batch.take(true_positions(pc.and_(pc.greater_equal(instants, start), pc.less(instants, end))))
        if self.selection.where:
            batch = batch.take(_matching(batch.root, self.selection.where, self.workspace.policy.timezone))
        return replace(contents, batch=batch)

    def _pin(self, chunk: Chunk) -> None:
        if not self._publisher:
            return
        policy, stream = self.workspace.policy, self.archive.stream
        self.outcome.pinned_until = self.outcome.pinned_until or stream.pin_for.after(
            datetime.now(policy.zone).replace(microsecond=0)
        )
        pin(self.archive.journal, stream.name, chunk.id, self.outcome.pinned_until, self.workspace.run_id)
        if chunk.marks and chunk.state is State.PURGING and (marks := Marks.unpack(chunk.marks)).count(Mark.IN_DOUBT):
            # Once they are restored, finding these rows online no longer shows that their delete was rolled back.
            marks.settle(committed=True)
            self._publisher.save(chunk.become(State.PURGING, marks=marks.pack()), durable=True)

    def _explain_obstacles(self) -> None:
        outcome = self.outcome
        verb = "were" if outcome.executed else "would be"
        if outcome.conflicts:
            message = (
                f"Archived rows ({outcome.conflicts:,}) {verb} left out because they clash with rows that are online; "
                "restore with --into to see both."
            )
            outcome.problems.append(Problem("conflict", message, Exit.INCOMPLETE))
        if outcome.missing_parents:
            message = (
                f"Archived rows ({outcome.missing_parents:,}) {verb} left out because rows that they refer to are "
                "missing; restore those first, or use --into."
            )
            outcome.problems.append(Problem("missing_parent", message, Exit.INCOMPLETE))

    def _record(self, failure: str | None) -> None:
        """Counts only: keys and conditions can identify a person."""
        outcome, selection = self.outcome, self.selection
        names = ("table", "chunks", "inserted", "child_rows_inserted", "identical", "conflicts", "missing_parents")
        scope = {
            "from": selection.first,
            "to": selection.last,
            "chunk_ids": selection.chunks,
            "filtered": bool(selection.where),
        }
        facts = (
            {name: getattr(outcome, name) for name in names}
            | plain(scope)
            | {"accepted_loss": list(self.options.accept_loss)}
        )
        failure = failure or next((problem.cause for problem in outcome.problems), None)
        self.archive.journal.append(
            Kind.RESTORE, self.archive.stream.name, run=self.workspace.run_id, failure=failure, **facts
        )


def _matching(rows: pa.Table, condition: str, timezone: str) -> pa.Array:
    import duckdb

    position = f"{RESERVED}position"
    with duckdb.connect(config={"autoinstall_known_extensions": False, "enable_external_access": False}) as database:
        try:
            database.execute("SET TimeZone = ?", [timezone])
            numbered = database.from_arrow(rows.append_column(position, pa.arange(0, len(rows))))
            return pa.table(numbered.filter(condition).project(position).order(position))[position]
        except (duckdb.ParserException, duckdb.BinderException, duckdb.CatalogException) as error:
            raise PolicyError(f"--where does not work on the archived rows: {str(error).splitlines()[0]}") from None
        except duckdb.Error as error:
            raise PolicyError(
                f"--where failed on the archived rows ({type(error).__name__}); check its types."
            ) from None
