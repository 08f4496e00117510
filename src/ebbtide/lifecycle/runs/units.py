"""One stream or group through a run: admitted, advanced, tried again after a passing fault, and expired."""

import time
from contextlib import ExitStack, suppress
from functools import partial

from ebbtide.archive import Archive, catching_up
from ebbtide.errors import (
    DefinitionChangedError,
    EbbtideError,
    Exit,
    IncompleteError,
    StatementTimeoutError,
    StoppedError,
    TransientError,
)
from ebbtide.guards.admission import admit
from ebbtide.guards.approvals import require_approval
from ebbtide.guards.gate import Gate, GaveWayError
from ebbtide.ledger import Lease, State
from ebbtide.lifecycle.boundaries import Boundary, cutoff_of
from ebbtide.lifecycle.results import Outcome, Problem, during, expected, log
from ebbtide.lifecycle.runs import logbook
from ebbtide.lifecycle.runs.advancing import Lane, advance
from ebbtide.lifecycle.runs.job import Job
from ebbtide.lifecycle.runs.scheduling import Unit
from ebbtide.lifecycle.runs.shared import Run, RunResult
from ebbtide.lifecycle.runs.space import SpaceMeter
from ebbtide.lifecycle.runs.staying import problems_of
from ebbtide.lifecycle.tenure import exclusive
from ebbtide.policy import Stream
from ebbtide.sources import Session, listing
from ebbtide.sources.deleting import assert_definitions
from ebbtide.sources.operations import operations_for

# Seconds to wait before each further try, when the last one deleted and published nothing.
BACKOFF = (0.1, 0.5, 1.0, 2.0)
_MOST_RETRIES = 100
_NO_EXPIRY_AFTER = ("stopped", "paused", "locked", "unapproved")


class UnitRun:
    """A stream, or a group, through one run. After a passing fault it starts again from what is recorded."""

    def __init__(self, shared: Run, streams: Unit, result: RunResult) -> None:
        self._shared = shared
        self._workspace, self._control, self._options = shared.workspace, shared.control, shared.options
        self._streams = streams
        self._outcomes = {stream.name: result.streams[stream.name] for stream in streams}
        self._leases: dict[str, Lease] = {}
        self._archives: dict[str, Archive] = {}
        self._meters: dict[str, SpaceMeter] = {}
        self._marked: list[Session] = []
        self._shrink = 1

    def run(self) -> bool:
        """False if it gave way to other units, and is to come back."""
        began, finished = time.monotonic(), True
        try:
            if self._workspace.policy.has_left(self._streams[0]):
                self._note_left()
            else:
                self._with_retries()
        except GaveWayError:
            finished = False
        except Exception as error:
            self._fail(expected(error))
        for stream in self._streams:
            if finished and (stream.keep or self._has_half_done_expiry(stream)):
                self._expire(stream)
        for name, outcome in self._outcomes.items():
            outcome.seconds, outcome.paused = round(outcome.seconds + time.monotonic() - began, 3), None
            for problem in outcome.problems:
                logbook.log_problem(self._workspace.run_id, name, problem)
            if outcome.problems and self._options.fail_fast:
                self._control.halt("Stopped by --fail-fast")
        return finished

    def _note_left(self) -> None:
        for stream, outcome in zip(self._streams, self._outcomes.values(), strict=True):
            outcome.archived_before = Boundary.recorded(self._workspace.journal(stream), stream.name).archived_before
            outcome.notes = ["the shard has left its fleet, and only its archive remains"]

    def _has_half_done_expiry(self, stream: Stream) -> bool:
        expired = self._archives[stream.name].expired.values() if stream.name in self._archives else ()
        return any(chunk.state is State.EXPIRING for chunk in expired)

    def _expire(self, stream: Stream) -> None:
        """Also after a fault in the source: an archive outlives its table."""
        from ebbtide.lifecycle.expiring import Scope, expire_stream, report_starved

        outcome, options, own = self._outcomes[stream.name], self._options, Outcome()
        causes, left = {problem.cause for problem in outcome.problems}, self._control.seconds_left
        starved = causes == {"stopped"} and left is not None and left <= 0
        if not starved and any(cause in _NO_EXPIRY_AFTER or options.fail_fast for cause in causes):
            return
        with own.recording(), during("expire", stream.name):
            if not (archive := self._archives.get(stream.name)) and (archive := self._workspace.archive(stream)):
                catching_up.survey(archive)
            scope = Scope(outcome.purge, options.before, options.finish_only)
            if archive and starved:
                report_starved(archive, scope, outcome.expired, own)
            elif archive:
                expire_stream(self._workspace, archive, scope, self._control, outcome.expired, own)
        told = {problem.message for problem in outcome.problems}
        outcome.problems += [problem for problem in own.problems if problem.message not in told]

    def _fail(self, error: EbbtideError) -> None:
        for name, outcome in self._outcomes.items():
            if error.stream in (name, None) or isinstance(error, StoppedError):
                outcome.problems.append(Problem.of(error))
            else:
                message = f"{name} waits for {error.stream}, which is in its group and could not go on."
                outcome.problems.append(Problem("group", message, IncompleteError.exit_code, error.period))

    def _with_retries(self) -> None:
        waits = list(BACKOFF)
        for retries_left in reversed(range(_MOST_RETRIES)):
            done = self._rows_done()
            try:
                return self._attempt()
            except TransientError as error:
                waits = waits if self._rows_done() == done else list(BACKOFF)
                if not (waits and retries_left):
                    raise
                self._shrink *= 8 if isinstance(error, StatementTimeoutError) and self._shrink < 512 else 1
                name = error.stream or self._streams[0].name
                self._outcomes[name].retries += 1
                logbook.log_problem(self._workspace.run_id, name, Problem.of(error), "retrying")
                self._control.sleep(waits.pop(0), "waiting to retry")
        return None

    def _rows_done(self) -> int:
        return sum(outcome.rows_archived + outcome.rows_purged for outcome in self._outcomes.values())

    def _attempt(self) -> None:
        with ExitStack() as stack:
            deleters: dict[object, Session] = {}
            lanes = []
            for stream in self._streams:
                with during("admit", stream.name):
                    lanes.append(self._open(stream, stack, deleters))
            try:
                advance(lanes)
            except EbbtideError as error:
                if error.exit_code is Exit.FAILED and not isinstance(error, TransientError):
                    _blame_changed_definition(lanes)
                raise
            for lane in lanes:
                problems = problems_of(lane.job.stream, lane.stays)
                lane.job.outcome.problems += ([Problem.of(lane.blocked)] if lane.blocked else []) + problems

    def _mark(self, deleter: Session) -> Session:
        if deleter.settings.skip_cdc and deleter not in self._marked:
            operations_for(deleter.dialect).mark_deletes(deleter)
            self._marked.append(deleter)
        return deleter

    def _open(self, stream: Stream, stack: ExitStack, deleters: dict[object, Session]) -> Lane:
        workspace, policy, outcome = self._workspace, self._workspace.policy, self._outcomes[stream.name]
        cutoff = outcome.cutoff = outcome.cutoff or cutoff_of(policy, stream, self._options.before)
        archive = workspace.archive(stream)
        recorded = Boundary.recorded(archive.journal if archive else None, stream.name)
        outcome.archived_before, outcome.online_before_boundary = (
            recorded.archived_before,
            recorded.online_before_boundary,
        )
        self._control.check()
        require_approval(policy, stream, archive.journal if archive else None)
        assert archive

        def notify() -> None:
            if self._options.progress:
                self._options.progress(stream.name, outcome)

        def report_pause(reason: str | None) -> None:
            outcome.paused = reason
            facts = {"run": workspace.run_id, "stream": stream.name, "reason": reason}
            log.info("paused" if reason else "resumed", extra={"facts": facts})
            notify()

        def connect(writable: bool = False) -> Session:
            return stack.enter_context(workspace.connect(stream, writable))

        def connect_further(deleting: bool) -> Session:
            return self._mark(connect(writable=True)) if deleting else connect()

        def account() -> None:
            outcome.paused_seconds = round(outcome.paused_seconds + gate.paused_seconds, 3)

        def measure_space() -> None:
            rows = outcome.rows_purged + outcome.child_rows_purged
            outcome.space = self._meters[stream.name].after(reader, rows) or outcome.space

        throttle, in_the_way = self._shared.throttle(stream.source), partial(self._shared.is_in_the_way, self._streams)
        if policy.shard_of(stream):
            stack.callback(throttle.close)
        gate = Gate(policy, stream, archive.journal, self._control, report_pause, throttle, in_the_way)
        stack.callback(account)
        gate.refuse_idle_start()
        # Two members on one table would wait for each other's lock.
        table = (stream.source, stream.table)
        deleter = deleters[table] = deleters.get(table) or connect(writable=True)
        family = admit(policy, stream, deleter, outcome.purge)
        publisher = stack.enter_context(
            exclusive(archive, family, deleter, workspace.run_id, self._leases.get(stream.name))
        )
        stack.enter_context(gate.holds.answering(deleter.assert_alive, workspace.run_id))
        self._leases[stream.name], self._archives[stream.name] = publisher.lease, archive
        workspace.ledger.start_run(workspace.run_id, stream.name, workspace.started_at)
        calendar, reader = policy.calendar(stream), connect()
        if outcome.purge:
            self._mark(deleter)
            self._meters[stream.name] = self._meters.get(stream.name) or SpaceMeter(reader, family)
            stack.callback(measure_space)
        gate.wait()
        if self._options.count_first and outcome.rows_due is None and listing.time_index(family):
            with suppress(StatementTimeoutError):
                outcome.rows_due = listing.count_before(reader, family, calendar.start(cutoff))
        notify()
        rows = family if stream.archive else family.narrowed()
        job = Job(stream, calendar, cutoff, rows, publisher, reader, deleter, gate, outcome, notify, self._shrink)
        if policy.subjects and stream.archive:
            from ebbtide.lifecycle.export.sieving import Sieve

            job.sieve = Sieve.of(workspace, job)
        return Lane(job, connect_further, workspace.state_folder(), self._options.finish_only)


def _blame_changed_definition(lanes: list[Lane]) -> None:
    """A statement written for columns that have since changed fails in many ways; all of them mean 'start again'."""
    for lane in lanes:
        try:
            assert_definitions(lane.job.deleter, lane.job.family)
        except DefinitionChangedError:
            raise
        except EbbtideError:
            continue
