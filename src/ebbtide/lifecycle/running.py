"""`run`: archive and purge every stream as far as its approved rule allows."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from ebbtide.errors import (
    DefinitionChangedError,
    EbbtideError,
    Exit,
    IncompleteError,
    StatementTimeoutError,
    StoppedError,
    TransientError,
)
from ebbtide.guards.admission import admit, table_names
from ebbtide.guards.approvals import require_approval
from ebbtide.guards.control import Control
from ebbtide.guards.gate import Gate
from ebbtide.ledger import Lease, timestamp
from ebbtide.lifecycle import logbook
from ebbtide.lifecycle.advancing import Lane, advance
from ebbtide.lifecycle.boundaries import Boundary, cutoff_of, may_purge, of_groups
from ebbtide.lifecycle.job import Job, StreamRun
from ebbtide.lifecycle.results import Problem, Result, during, expected, log, plain
from ebbtide.lifecycle.staying import problems_of
from ebbtide.lifecycle.tenure import exclusive
from ebbtide.lifecycle.workspace import Workspace
from ebbtide.policy import Stream
from ebbtide.sources import Session, listing
from ebbtide.sources.deleting import assert_definitions

Progress = Callable[[str, StreamRun], None]
# Seconds to wait before each further try, when the last one deleted and published nothing.
BACKOFF = (0.1, 0.5, 1.0, 2.0)
_MOST_RETRIES = 100


@dataclass(kw_only=True)
class RunResult(Result[StreamRun]):
    run_id: str
    started_at: str
    finished_at: str = ""
    report: Path | None = None
    groups: dict[str, Boundary] = field(default_factory=dict)


@dataclass(frozen=True)
class Options:
    before: date | None = None
    finish_only: bool = False
    fail_fast: bool = False
    progress: Progress | None = None
    count_first: bool = False


def run(workspace: Workspace, names: Sequence[str], control: Control, options: Options) -> RunResult:
    policy, chosen = workspace.policy, workspace.streams(names)
    result = RunResult(run_id=workspace.run_id, started_at=workspace.started_at)
    # A member of a group brings the others along, to be archived but not purged.
    units = [policy.select([name]) for name in dict.fromkeys(policy.group_of(s.name) or s.name for s in chosen)]
    result.streams = {s.name: StreamRun(purge=may_purge(policy, s, chosen)) for unit in units for s in unit}
    ledger = workspace.ledger
    with logbook.logging_to(workspace.state_folder(), result.run_id):
        log.info("run started", extra={"facts": {"run": result.run_id, "streams": list(result.streams)}})
        _each(workspace, units, control, lambda unit: _Unit(workspace, unit, result, control, options).run())
        result.groups = of_groups(policy, result.streams)
        result.finished_at = timestamp()
        for name, outcome in result.streams.items():
            for problem in outcome.problems:
                logbook.log_problem(result.run_id, name, problem)
            if outcome.exit_code is not Exit.LOCKED:
                with outcome.recording():
                    summary = {key: value for key, value in plain(outcome).items() if key != "chunks"}
                    ledger.finish_run(result.run_id, name, result.started_at, outcome.exit_code, summary)
        result.report = workspace.state_folder("runs") / f"{result.run_id}.json"
        log.info("run finished", extra={"facts": {"run": result.run_id, "exit_code": result.exit_code}})
        logbook.write_report(result.report, result.as_json())
    return result


def _each(
    workspace: Workspace, units: list[list[Stream]], control: Control, work: Callable[[list[Stream]], None]
) -> None:
    """Sources side by side, each with up to `parallel` streams; streams that share a table take turns."""
    waiting, busy, changed = list(units), list[list[Stream]](), threading.Condition()

    def tables(unit: list[Stream]) -> set[str]:
        return {name for stream in unit for name in table_names(stream)}

    def may_start(unit: list[Stream]) -> bool:
        load: dict[str, int] = defaultdict(int)
        for source in (source for other in busy for source in {stream.source for stream in other}):
            load[source] += 1
        has_room = all(load[s.source] < workspace.policy.sources[s.source].parallel for s in unit)
        return has_room and not any(tables(unit) & tables(other) for other in busy)

    def worker() -> None:
        while True:
            with changed:
                changed.wait_for(lambda: not waiting or any(map(may_start, waiting)))
                if not waiting:
                    return
                busy.append(unit := next(filter(may_start, waiting)))
                waiting.remove(unit)
            try:
                work(unit)
            finally:
                with changed:
                    busy.remove(unit)
                    changed.notify_all()

    sources = {stream.source for unit in units for stream in unit}
    workers = min(len(units), sum(workspace.policy.sources[source].parallel for source in sources))
    with ThreadPoolExecutor(max(workers, 1)) as pool:
        try:
            for future in [pool.submit(worker) for _ in range(workers)]:
                future.result()
        except BaseException:
            control.halt("Interrupted")
            raise


class _Unit:
    """A stream, or a group, through one run. After a passing fault it starts again from what is recorded."""

    def __init__(
        self, workspace: Workspace, streams: list[Stream], result: RunResult, control: Control, options: Options
    ) -> None:
        self._workspace = workspace
        self._streams = streams
        self._outcomes = {stream.name: result.streams[stream.name] for stream in streams}
        self._control = control
        self._options = options
        self._leases: dict[str, Lease] = {}
        self._shrink = 1

    def run(self) -> None:
        began = time.monotonic()
        try:
            self._with_retries()
        except Exception as error:
            self._fail(expected(error))
        for outcome in self._outcomes.values():
            outcome.seconds, outcome.paused = round(time.monotonic() - began, 3), None
            if outcome.problems and self._options.fail_fast:
                self._control.halt("Stopped by --fail-fast")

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

        # Two members on one table would wait for each other's lock.
        table = (stream.source, stream.table)
        deleter = deleters[table] = deleters.get(table) or connect(writable=True)
        family = admit(policy, stream, deleter, outcome.purge)
        publisher = stack.enter_context(
            exclusive(archive, family, deleter, workspace.run_id, self._leases.get(stream.name))
        )
        self._leases[stream.name] = publisher.lease
        workspace.ledger.start_run(workspace.run_id, stream.name, workspace.started_at)
        gate = stack.enter_context(closing(Gate(policy, stream, archive.journal, self._control, report_pause)))
        calendar, reader = policy.calendar(stream), connect()
        if self._options.count_first and outcome.rows_due is None and listing.time_index(family):
            with suppress(StatementTimeoutError):
                outcome.rows_due = listing.count_before(reader, family, calendar.start(cutoff))
        notify()
        rows = family if stream.archive else family.narrowed()
        job = Job(stream, calendar, cutoff, rows, publisher, reader, deleter, gate, outcome, notify, self._shrink)
        return Lane(job, connect, workspace.state_folder(), self._options.finish_only)


def _blame_changed_definition(lanes: list[Lane]) -> None:
    """A statement written for columns that have since changed fails in many ways; all of them mean 'start again'."""
    for lane in lanes:
        try:
            assert_definitions(lane.job.deleter, lane.job.family)
        except DefinitionChangedError:
            raise
        except EbbtideError:
            continue
