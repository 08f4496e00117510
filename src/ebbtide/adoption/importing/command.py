"""One import. Every file is read to its end before anything is written, so a refusal changes nothing."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime

import pyarrow as pa
import pyarrow.compute as pc

from ebbtide.adoption.importing import files, reading
from ebbtide.adoption.importing.options import Options
from ebbtide.adoption.importing.piles import Piles
from ebbtide.adoption.importing.reading import FILE, FileRead
from ebbtide.adoption.importing.shapes import Shape
from ebbtide.adoption.importing.sifting import Sieve, StreamImport
from ebbtide.archive import Archive, Contents, catching_up
from ebbtide.archive.archive import attempt_of
from ebbtide.archive.manifest import Original
from ebbtide.archive.publishing import Publisher
from ebbtide.errors import EbbtideError, Exit, PolicyError, StoppedError
from ebbtide.guards.admission import bind
from ebbtide.guards.approvals import require_approval
from ebbtide.guards.control import Control
from ebbtide.guards.holds import HoldWatch
from ebbtide.guards.veil import Veil
from ebbtide.interrupting import heeding
from ebbtide.ledger import Chunk, Kind, State, timestamp
from ebbtide.lifecycle.pipeline import ahead
from ebbtide.lifecycle.results import Problem, Result, during
from ebbtide.lifecycle.tenure import exclusive
from ebbtide.lifecycle.workspace import Workspace
from ebbtide.policy import Stream
from ebbtide.policy.expiry import expiry_of
from ebbtide.policy.locations.stream import places_of
from ebbtide.sources.arrays import in_order
from ebbtide.sources.batch import ROOT, Batch
from ebbtide.sources.listing import INSTANT
from ebbtide.wording import counted

Progress = Callable[[str, StreamImport], None]
_COUNTS = ("rows", "imported", "repeated", "archived", "online", "conflicts", "erased", "expired", "chunks")


def import_files(
    workspace: Workspace, name: str, paths: Sequence[str], options: Options, control: Control, progress: Progress | None
) -> Result[StreamImport]:
    """Only previews, unless the workspace is for writing."""
    stream, outcome = workspace.stream(name), StreamImport(executed=workspace.writing)
    if not stream.archive:
        raise PolicyError(f"{name} has `archive: false`, and so no archive to import into.")
    with outcome.recording(), heeding(control.check), ExitStack() as stack:
        try:
            _Import(workspace, stream, options, control, progress, outcome, stack).run(paths)
        except StoppedError:
            raise StoppedError("Stopped on request; give the same command again for the rest.") from None
    if outcome.conflicts:
        message = (
            f"{counted(outcome.conflicts, 'row')} in the files had the key and time of another row but other values, "
            "and stayed out; keep those files until you have compared the two."
        )
        outcome.problems.append(Problem("conflict", message, Exit.INCOMPLETE))
    return Result(streams={name: outcome})


@dataclass
class _Import:
    workspace: Workspace
    stream: Stream
    options: Options
    control: Control
    progress: Progress | None
    outcome: StreamImport
    stack: ExitStack

    def run(self, paths: Sequence[str]) -> None:
        workspace, stream, policy = self.workspace, self.stream, self.workspace.policy
        found, archive = files.find(policy, paths, self.options.endpoint), workspace.archive(stream)
        if workspace.writing:
            require_approval(policy, stream, archive.journal if archive else None)
        self.reader = self.stack.enter_context(workspace.connect(stream))
        self.family, self.calendar = bind(policy, stream, self.reader), policy.calendar(stream)
        table, folder = self.family.table, policy.state_dir if policy.state_dir.is_dir() else None
        piles = self.stack.enter_context(closing(Piles(folder, self.calendar, table.fields(table.key), stream.sealed)))
        self._read(found, piles)
        self.reader.assert_defined_as(table)
        if archive and workspace.writing:
            self._execute(archive, piles)
            return
        if archive:
            catching_up.survey(archive)
        self._adopt(archive, None, piles)

    def _read(self, found: list[files.File], piles: Piles) -> None:
        outcome, shape = self.outcome, Shape(self.family, self.options)
        for number, file in enumerate(found):
            outcome.files.append(facts := FileRead(name=file.name))
            with closing(reading.read(file, number, shape, self.reader, facts)) as blocks:
                for rows in blocks:
                    piles.add(rows)
                    outcome.rows += len(rows)
                    self._step()
        if lacking := {name for file in outcome.files for name in file.lacks} & set(self.family.table.stored):
            outcome.notes.append(f"Some files lack {', '.join(sorted(lacking))}, which count as added since.")
        for _, place in places_of(self.workspace.policy, self.stream):
            if unseen := lacking & place.match.keys():
                raise PolicyError(
                    f"Some files lack {min(unseen)}, by which erasure finds a person's rows, so those could neither be "
                    "kept out nor erased later; leave those files out."
                )
        if self.stream.children:
            outcome.notes.append("Only the stream's own table is imported: these rows come without children.")

    def _execute(self, archive: Archive, piles: Piles) -> None:
        workspace, name = self.workspace, self.stream.name
        holder = self.stack.enter_context(workspace.connect(self.stream, writable=True))
        publisher = self.stack.enter_context(exclusive(archive, self.family, holder, workspace.run_id))
        self.stack.enter_context(HoldWatch(archive.journal, name).answering(holder.assert_alive, workspace.run_id))
        require_approval(workspace.policy, self.stream, archive.journal)
        announced = {entry.body["chunk"]["id"] for entry in archive.journal.entries(name, Kind.PURGE_FINISHED)}
        for chunk in archive.in_order():
            # An import that was killed may have published it, and not yet synced its folder.
            if chunk.state is State.PURGED and chunk.revision == 1 and chunk.id not in announced:
                archive.store.sync(attempt_of(chunk).manifest)
                self._announce(archive, chunk)
        try:
            self._adopt(archive, publisher, piles)
        except EbbtideError as error:
            with suppress(EbbtideError):
                self._record(archive, error.cause)
            raise
        self._record(archive, None)

    def _adopt(self, archive: Archive | None, publisher: Publisher | None, piles: Piles) -> None:
        outcome, sieve = self.outcome, Sieve(self.family, self.reader, archive, self.outcome)
        # Rows of a ticket that can still be cancelled come in, and go with the others if it is not.
        veil = Veil(self.workspace.policy, self.stream, self.workspace.erasures, begun_only=True)
        expired = {chunk.period for chunk in archive.expired.values()} if archive else set()
        for period, rows in self.stack.enter_context(ahead(piles.loads(), lambda _: 1)):
            with during("import", self.stream.name, period):
                self._step()
                veil.refresh()
                rows = sieve.distinct(self._without_erased(rows, veil))
                rows = sieve.not_online(sieve.not_archived(rows, list(archive.chunks.values()) if archive else ()))
                if period in expired:
                    outcome.expired += len(rows)
                    continue
                for whole in self._by_shape(rows):
                    for contents, originals in self._chunks(whole):
                        self._step()
                        if publisher:
                            self._announce(publisher.archive, publisher.publish(period, contents, originals))
                        self._count(period, len(contents.batch))

    def _without_erased(self, rows: pa.Table, veil: Veil) -> pa.Table:
        if not veil:
            return rows
        kept = rows.take(veil.find(Contents(Batch({ROOT: rows}), {ROOT: self.family.table.definition})).others())
        self.outcome.erased += len(rows) - len(kept)
        return kept

    def _by_shape(self, rows: pa.Table) -> Iterator[pa.Table]:
        """One chunk has one set of columns."""
        shapes: dict[tuple[str, ...], list[int]] = {}
        for number in pc.unique(rows[FILE]).to_pylist():
            shapes.setdefault(tuple(self.outcome.files[number].lacks), []).append(number)
        for numbers in shapes.values():
            part = rows if len(shapes) == 1 else rows.filter(pc.is_in(rows[FILE], pa.array(numbers, pa.int32())))
            yield in_order(part, [INSTANT])

    def _chunks(self, rows: pa.Table) -> Iterator[tuple[Contents, tuple[Original, ...]]]:
        stream, read, table = self.stream, self.outcome.files, self.family.table.definition
        lacks = read[rows[FILE][0].as_py()].lacks
        table = replace(table, columns=tuple(column for column in table.columns if column.name not in lacks))
        count = max(-(-len(rows) // stream.chunk_rows), -(-rows.nbytes // stream.chunk_bytes))
        step = -(-len(rows) // count)
        for start in range(0, len(rows), step):
            part = rows.slice(start, step)
            numbers = sorted(pc.unique(part[FILE]).to_pylist())
            originals = tuple(Original(name=read[n].name, sha256=read[n].sha256) for n in numbers)
            yield Contents(Batch({ROOT: part.select(table.fields(table.names))}), {ROOT: table}), originals

    def _count(self, period: date, rows: int) -> None:
        outcome, stream, calendar = self.outcome, self.stream, self.calendar
        outcome.chunks, outcome.imported = outcome.chunks + 1, outcome.imported + rows
        outcome.first, outcome.last = outcome.first or period, period
        expiry = expiry_of(stream.keep, None, calendar.zone, calendar.start(calendar.following(period)), timestamp())
        outcome.past_keep += rows if expiry and expiry.kept_until <= datetime.now(UTC) else 0

    def _announce(self, archive: Archive, chunk: Chunk) -> None:
        """With this entry, a rebuilt ledger misses the chunk if its manifest is lost."""
        facts = {"run": self.workspace.run_id, "chunk": chunk.facts(), "imported": True}
        archive.journal.append(Kind.PURGE_FINISHED, chunk.stream, **facts)

    def _record(self, archive: Archive, failure: str | None) -> None:
        outcome = self.outcome
        if outcome.chunks:
            facts = {name: getattr(outcome, name) for name in _COUNTS} | {
                "files": [{"name": file.name, "sha256": file.sha256, "rows": file.rows} for file in outcome.files],
                "accepted_loss": list(self.options.accept_loss),
                "failure": failure,
            }
            archive.journal.append(Kind.IMPORT, self.stream.name, run=self.workspace.run_id, **facts)

    def _step(self) -> None:
        self.control.check()
        if self.progress:
            self.progress(self.stream.name, self.outcome)
