"""One restore, from choosing its chunks to its entry in the journal."""

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from ebbtide.archive import Archive, Contents, catching_up
from ebbtide.archive.publishing import Publisher
from ebbtide.errors import DamageError, EbbtideError, Exit, PolicyError, StoppedError
from ebbtide.guards.admission import bind
from ebbtide.guards.approvals import require_approved_address
from ebbtide.guards.control import Control
from ebbtide.guards.holds import HoldWatch
from ebbtide.guards.pins import pin
from ebbtide.interrupting import heeding
from ebbtide.ledger import Chunk, Kind
from ebbtide.lifecycle.pipeline import ahead
from ebbtide.lifecycle.restoring import side_tables
from ebbtide.lifecycle.restoring.fitting import PLACE, Fitter, Load
from ebbtide.lifecycle.restoring.lookups import Claims, Lookup
from ebbtide.lifecycle.restoring.parents import Orphans, refers_to_itself
from ebbtide.lifecycle.restoring.reinserting import Reinserter, transactions
from ebbtide.lifecycle.restoring.screening import Screen
from ebbtide.lifecycle.restoring.selection import Selection, Selector
from ebbtide.lifecycle.restoring.tally import COUNTS, StreamRestore, Tally
from ebbtide.lifecycle.results import Problem, Result, during, plain
from ebbtide.lifecycle.tenure import exclusive
from ebbtide.lifecycle.verifying import read_current
from ebbtide.lifecycle.workspace import Workspace
from ebbtide.sources import Session
from ebbtide.sources.arrays import true_positions
from ebbtide.sources.batch import Batch
from ebbtide.sources.family import Family

if TYPE_CHECKING:
    from ebbtide.guards.veil import Veil

# A side table is filled under no lock.
_OVERTAKEN = "An erasure went on during this restore; run `ebbtide erasures verify` for its subject."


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
    with outcome.recording(), heeding(control.check), ExitStack() as stack:
        if not (archive := workspace.archive(stream)):
            raise PolicyError(f"There is no store for {name} to restore from; check its URL, and that it is mounted.")
        if options.execute:
            require_approved_address(workspace.policy, stream, archive.journal)
        try:
            _Restoration(workspace, archive, selection, options, control, outcome, stack).run()
        except StoppedError:
            raise StoppedError("Stopped on request; give the same command again for the rest.") from None
    return Result(streams={name: outcome})


@dataclass
class _Restoration:
    workspace: Workspace
    archive: Archive
    selection: Selection
    options: Options
    control: Control
    outcome: StreamRestore
    stack: ExitStack
    # Only a restore into the stream's own tables takes the stream's lock, and pins.
    publisher: Publisher | None = None
    pinned: set[str] = field(default_factory=set)
    overtaken: bool = False

    @cached_property
    def veil(self) -> "Veil | None":
        if not self.archive.policy.subjects:
            return None
        from ebbtide.guards.veil import Veil

        return Veil(self.archive.policy, self.archive.stream, self.workspace.erasures)

    def run(self) -> None:
        # One connection looks at the next rows while the other inserts these.
        reader, session = self._connect(writable=False), self._connect(writable=self.options.execute)
        if not (family := self._choose(session)):
            return
        outcome, aside = self.outcome, self.options.into is not None
        outcome.table, outcome.rows = family.table.name, sum(chunk.rows for chunk in self.selector.chunks)
        outcome.insert_triggers = any(member.table.has_insert_triggers for member in family.members.values())
        self.family, self.fitter = family, Fitter(family, reader, self.options.accept_loss)
        if self.options.execute:
            self._rehearse()
            if aside:
                self.family = side_tables.create(self.archive, family, session)
            self._execute(reader, session)
            if aside and self._is_overtaken():
                outcome.problems.append(Problem("erasure", _OVERTAKEN, Exit.INCOMPLETE))
        else:
            self._put_back(reader, session, self.stack.enter_context(closing(Claims())))
            self._require_accepted()

    def _is_overtaken(self) -> bool:
        """Whether a ticket has moved on since the restore began. Takes that in."""
        self.overtaken |= self.veil is not None and self.veil.refresh()
        return self.overtaken

    def _connect(self, writable: bool) -> Session:
        return self.stack.enter_context(self.workspace.connect(self.archive.stream, writable))

    def _choose(self, session: Session) -> Family | None:
        """Choose the chunks, and give the tables that they go into; none if there is no chunk to model one on."""
        archive, into = self.archive, self.options.into
        family = bind(archive.policy, archive.stream, session) if into is None else None
        if family and self.options.execute:
            self.publisher = self.stack.enter_context(exclusive(archive, family, session, self.workspace.run_id))
            watch = HoldWatch(archive.journal, archive.stream.name)
            self.stack.enter_context(watch.answering(session.assert_alive, self.workspace.run_id))
        else:
            catching_up.survey(archive)
        self.selector = Selector(archive, self.selection)
        self.outcome.expired_rows = sum(chunk.rows for chunk in self.selector.expired)
        if into is None:
            return family
        if not self.selector.chunks:
            return None
        # If no manifest is sound, reading one says what is wrong with it.
        shapes = list(self.selector.shapes.values()) or [self.selector.shape(self.selector.chunks[0])]
        return side_tables.plan(archive, shapes, session, into)

    def _rehearse(self) -> None:
        """Meet every refusal before the first write."""
        for chunk in self.selector.chunks:
            shape = self.selector.shapes.get(chunk.id)
            if shape and (self.selector.where or self.fitter.may_lose(shape.tables)):
                self.control.check()
                with suppress(DamageError):
                    self._load(*read_current(self.archive, chunk))
        self._require_accepted()

    def _require_accepted(self) -> None:
        self.fitter.require_accepted(self.outcome.losses, in_side_table=self.options.into is not None)

    def _execute(self, reader: Session, writer: Session) -> None:
        writer.prepare_inserts()
        try:
            self._put_back(reader, writer, None)
            self._advance_sequences(writer)
        except EbbtideError as error:
            with suppress(EbbtideError):
                self._advance_sequences(writer)
            with suppress(EbbtideError):
                self._record(error.cause)
            raise
        self._record(next((problem.cause for problem in self.outcome.problems), None))

    def _advance_sequences(self, writer: Session) -> None:
        for member in self.family.members.values():
            writer.advance_sequences(member.table)

    def _put_back(self, reader: Session, session: Session, claims: Claims | None) -> None:
        outcome, name = self.outcome, self.archive.stream.name
        screen = Screen(self.family, Lookup(self.family, reader))
        reinserter = Reinserter(self.family, session, self.control, outcome, claims)
        chunks, waiting = self.selector.chunks, Orphans()
        while chunks:
            before, orphans = outcome.inserted, Orphans()
            with ahead(self._screened(chunks, waiting.places, screen)) as work:
                for chunk, load, rows, tally in work:
                    with during("restore", name, chunk.period):
                        self.control.check()
                        outcome.add(tally)
                        if len(rows):
                            reinserter.put_back(load, rows, orphans)
                    if self.options.progress:
                        self.options.progress(name, outcome)
            # A row may have come before its parent; those that did are tried again, from the other end.
            again = outcome.inserted > before and refers_to_itself(self.family)
            chunks, waiting = [chunk for chunk in reversed(chunks) if again and chunk.id in orphans.places], orphans
        outcome.add(waiting.tally)
        outcome.explain_obstacles(in_side_table=self.options.into is not None)

    def _screened(
        self, chunks: list[Chunk], only: Mapping[str, list[pa.Array]], screen: Screen
    ) -> Generator[tuple[Chunk, Load, Batch, Tally], None, None]:
        """A transaction's worth of missing rows at a time, pinned, with the count of those that were not missing."""
        for chunk in chunks:
            with during("restore", chunk.stream, chunk.period):
                self.control.check()
                try:
                    chunk, contents = read_current(self.archive, chunk)
                except DamageError as error:
                    self.outcome.problems.append(replace(Problem.of(error), period=chunk.period, stage="verify"))
                    continue
                self.outcome.chunks += not only
                if not (load := self._load(chunk, contents, counting=not only)):
                    continue
                if self.options.execute:
                    self._require_accepted()  # Where no lock is held, a run may have revised the chunk since.
                batch = load.batch
                if only:
                    batch = batch.take(true_positions(pc.is_in(batch.root[PLACE], pa.concat_arrays(only[chunk.id]))))
                for rows in transactions(batch):
                    tally = Tally()
                    rows = screen.by_key(load, rows, tally)
                    if len(rows) or tally.identical:
                        self._pin(chunk)
                    yield chunk, load, rows, tally

    def _load(self, chunk: Chunk, contents: Contents, counting: bool = False) -> Load | None:
        contents = self.selector.select(chunk, contents, self.family.table)
        self._is_overtaken()
        if self.veil and (owned := self.veil.find(contents)):
            self.outcome.erased_rows += owned.counts().total() * counting
            contents = replace(contents, batch=owned.rest())
        if not len(contents.batch):
            return None
        if self.options.into is not None:
            contents = side_tables.with_parent_times(contents, self.selector.shape(chunk).time.column)
        load = self.fitter.load(chunk.id, contents)
        self.outcome.losses |= load.losses
        return load

    def _pin(self, chunk: Chunk) -> None:
        if self.publisher and chunk.id not in self.pinned:
            self.pinned.add(chunk.id)
            now = datetime.now(self.archive.policy.zone).replace(microsecond=0)
            until = self.outcome.pinned_until or self.archive.stream.pin_for.after(now)
            pin(self.publisher, chunk, until)
            self.outcome.pinned_until = until

    def _record(self, failure: str | None) -> None:
        """Counts only: keys and conditions can identify a person."""
        outcome, selection = self.outcome, self.selection
        facts = {name: getattr(outcome, name) for name in ("table", "chunks", *COUNTS)} | {
            "from": selection.first,
            "to": selection.last,
            "chunk_ids": selection.chunks,
            "filtered": bool(selection.where),
            "accepted_loss": self.options.accept_loss,
            "failure": failure,
        }
        self.archive.journal.append(Kind.RESTORE, self.archive.stream.name, run=self.workspace.run_id, **plain(facts))
