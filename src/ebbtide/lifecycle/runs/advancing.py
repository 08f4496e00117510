"""One pass over a stream, or over a group in step: oldest period first, and no holes."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

from ebbtide.errors import BlockedError, EbbtideError, Exit
from ebbtide.guards.holds import under_holds
from ebbtide.interrupting import heeding
from ebbtide.ledger import Chunk, Kind, State
from ebbtide.lifecycle.boundaries import MOST_PASSES, Boundary, overdue_online
from ebbtide.lifecycle.export import exporting
from ebbtide.lifecycle.export.exporting import Export, PeriodEnd, Work
from ebbtide.lifecycle.export.surveying import BLOCKED, LATE, Period, Survey
from ebbtide.lifecycle.pipeline import ahead
from ebbtide.lifecycle.purge import bookkeeping
from ebbtide.lifecycle.purge.purging import Purger, blocked
from ebbtide.lifecycle.results import Problem, during
from ebbtide.lifecycle.runs.job import Job
from ebbtide.lifecycle.tenure import note_progress
from ebbtide.sources import Session, listing

if TYPE_CHECKING:
    from ebbtide.lifecycle.reconciliation.mirroring import MirrorGate

_USUAL_PASSES = 3
_RECORD_EVERY_SECONDS = 5


class Lane:
    """One stream's way through the periods."""

    def __init__(self, job: Job, connect: Callable[[bool], Session], spill_folder: Path, finish_only: bool) -> None:
        self.job = job
        with during("admit", job.stream.name), job.gate.holds.step() as holds:
            job.family = under_holds(holds, job.archive, job.family, job.reader)
            if job.stream.mirror_of and not job.stream.archive:
                from ebbtide.lifecycle.reconciliation.unarchived import with_compared_columns

                job.family = with_compared_columns(job)
        self.purger = Purger(job, connect, holds)
        self.blocked: BlockedError | None = None
        self._spill_folder = spill_folder
        self._finish_only = finish_only
        self._lister = connect(False)
        self._recorded = Boundary.recorded(job.archive.journal, job.stream.name)
        self._recorded_at = time.monotonic()
        self._reached = self._recorded.archived_before
        self._online: dict[date, Counter[str]] = {}
        self._counted_before = date.min

    def start(self, stack: ExitStack, working: bool) -> Iterator[Work]:
        """Begin a pass. Without `working` it only counts."""
        job = self.job
        job.disturbed = False
        self._purging = working and job.outcome.purge
        self._unbroken = self._purging
        self._checked: date | None = None
        self._passed: date | None = None
        self._online, self._counted_before = {}, date.min
        self._mirror = _gate_of_mirror(job, stack) if job.stream.mirror_of else None
        self._purge = self.purger.purge
        if self._mirror and not job.stream.archive:
            from ebbtide.lifecycle.reconciliation.unarchived import ComparedPurger

            self._purge = ComparedPurger(job, self.purger, self._mirror).purge
        horizon = max(job.cutoff, self._reached or job.cutoff)
        self._survey = Survey(
            *(job.stream, job.calendar, job.family, job.reader, job.archive, job.cutoff, horizon),
            spill_folder=self._spill_folder,
            page_rows=max(100, listing.PAGE_ROWS // job.shrink),
            wait=job.gate.wait,
            lister=self._lister,
        )
        reading = working and not self._finish_only and (job.stream.archive or self._purging)
        borders = sorted({end for partition in self.purger.emptier.due for end in (partition.start, partition.end)})
        exported = stack.enter_context(ahead(exporting.export(job, self._survey, reading, borders), exporting.share))
        return stack.enter_context(ahead(exporting.publish(job, exported), exporting.share))

    def hold(self, error: BlockedError | None = None) -> None:
        """Purge nothing further in this pass. Archiving goes on."""
        self.blocked = self.blocked or error
        if self._purging:
            self._flush()
        self._purging = self._unbroken = False

    def clear_to_purge(self, period: Period) -> bool:
        job = self.job
        if period.day >= job.cutoff or self.blocked:
            return False
        blockers = period.stays[BLOCKED]
        # Ask again just before the first delete, where an index makes that cheap.
        if not blockers and job.family.blocked_by and self._checked != period.day and listing.time_index(job.family):
            self._checked = period.day
            bounds = job.calendar.start(period.day), job.calendar.start(job.calendar.following(period.day))
            blockers = listing.count_blockers(self.purger.reader, job.family, *bounds)
        error = blocked(job, period.day, blockers) if blockers else None
        if not error and self._mirror and self._purging and (period.new or period.archived or period.revisit):
            with heeding(job.gate.control.check):
                error = self._mirror.objection(period.day)
        if error:
            error.period, error.stage = period.day, "purge"
            self.hold(error)
        return self._purging

    def take(self, item: Work | Chunk, period: Period) -> None:
        """Do the purging thread's share of one item."""
        try:
            with during("purge", self.job.stream.name, period.day):
                if isinstance(item, PeriodEnd):
                    self._close(item)
                elif isinstance(item, Period):
                    for chunk in item.revisit:
                        self.take(chunk, period)
                elif self.clear_to_purge(period):
                    self._purge(item) if isinstance(item, Export) else self.purger.finish(item)
        except BlockedError as error:
            # It may come from an earlier period, whose rows were waiting for their partition.
            self._passed = None
            self.hold(error)

    def _close(self, end: PeriodEnd) -> None:
        period, job = end.period, self.job
        purged = (
            (not period.stays[BLOCKED] or self.clear_to_purge(period)) and self._purging and period.day < job.cutoff
        )
        left = (0 if purged else period.archived) + (0 if purged and end.complete else period.new)
        self._online[period.day] = period.stays + Counter({LATE: left})
        self._counted_before = job.calendar.following(period.day)
        self._unbroken &= end.complete
        if self._unbroken and purged:
            self._passed = self._counted_before
        gathering = self.purger.emptier.current
        if not gathering or gathering.end <= job.calendar.start(self._counted_before):
            self._flush()
            if time.monotonic() - self._recorded_at > _RECORD_EVERY_SECONDS:
                self.record()

    def _flush(self) -> None:
        """The boundary passes a period only once none of its rows waits for the rest of a partition."""
        try:
            self.purger.flush()
        except BlockedError as error:
            self.blocked, self._purging, self._unbroken, self._passed = error, False, False, None
        if self._passed:
            self._reached = max(self._passed, self._reached or date.min)

    def pass_over(self, day: date) -> None:
        """The group is through a period in which this member has no rows, so its boundary keeps up."""
        self._counted_before = self.job.calendar.following(day)
        if self._unbroken and day < self.job.cutoff:
            self._reached = max(self._counted_before, self._reached or date.min)

    def end_pass(self) -> None:
        with during("purge", self.job.stream.name):
            self._flush()
            if self._unbroken:
                self.purger.emptier.drop_empty(self.job.calendar.start(self.job.cutoff))
        self._counted_before = date.max
        self.job.outcome.unreadable_time = self._survey.unreadable
        if self._unbroken:
            self._reached = max(self.job.cutoff, self._reached or date.min)

    def stays(self, reason: str) -> int:
        return sum(counts[reason] for counts in self._online.values())

    def record(self) -> None:
        """Put the boundary in the journal, if it has moved or what is online before it has changed."""
        job, boundary = self.job, self._recorded
        if self._reached and self._counted_before >= self._reached:
            boundary = Boundary.at(self._reached, self._online)
        if boundary != self._recorded:
            job.deleter.assert_alive()
            facts = {"archived_before": str(boundary.archived_before), "online": boundary.online_before_boundary}
            job.archive.journal.append(Kind.BOUNDARY, job.stream.name, run=job.publisher.lease.run_id, **facts)
        self._recorded, self._recorded_at = boundary, time.monotonic()
        job.outcome.archived_before = boundary.archived_before
        job.outcome.online_before_boundary = boundary.online_before_boundary
        note_progress(job.publisher, job.deleter)
        left = overdue_online(self._online, job.cutoff, self._counted_before)
        job.archive.ledger.observations.note(job.stream.name, "online", job.publisher.lease.run_id, **left)

    def wants_another_pass(self, purged_any: bool) -> bool:
        """A second look finds rows that arrived meanwhile. Without an index it costs a scan, so it needs a reason."""
        job = self.job
        reason = job.disturbed or job.family.descendants or self.stays("referenced") or listing.time_index(job.family)
        return bool(reason and (purged_any or job.disturbed))


def _gate_of_mirror(job: Job, stack: ExitStack) -> "MirrorGate":
    from ebbtide.lifecycle.reconciliation.mirroring import MirrorGate

    return MirrorGate(job.archive, None if listing.time_index(job.family) else job.cutoff, job.gate.wait, stack)


def advance(lanes: list[Lane]) -> None:
    """Take the lanes as far as they can go."""
    try:
        referenced = float("inf")
        for number in range(1, MOST_PASSES + 1):
            before = sum(lane.job.outcome.rows_purged for lane in lanes)
            _one_pass(lanes, working=True)
            purged_any = sum(lane.job.outcome.rows_purged for lane in lanes) > before
            for lane in lanes:
                lane.record()
            if any(lane.blocked for lane in lanes) or not any(lane.wants_another_pass(purged_any) for lane in lanes):
                return
            referenced, earlier = sum(lane.stays("referenced") for lane in lanes), referenced
            if number >= _USUAL_PASSES and not 0 < referenced < earlier:
                break
        _one_pass(lanes, working=False)
        for lane in lanes:
            lane.record()
            if number == MOST_PASSES and lane.stays(LATE):
                message = (
                    f"Rows of {lane.job.stream.name} refer to each other more than {MOST_PASSES} deep, and go one "
                    "layer at a time; run again, or declare the reference under `children`."
                )
                lane.job.outcome.problems.append(Problem("chain", message, Exit.INCOMPLETE))
    except EbbtideError:
        for lane in lanes:
            with suppress(EbbtideError):
                lane.record()
        raise


def _one_pass(lanes: list[Lane], working: bool) -> None:
    with ExitStack() as stack:
        flows = {lane: lane.start(stack, working) for lane in lanes}
        heads = {lane: next(flow, None) for lane, flow in flows.items()}
        while waiting := {lane: head for lane, head in heads.items() if isinstance(head, Period)}:
            day = min(period.day for period in waiting.values())
            periods = {lane: period for lane, period in waiting.items() if period.day == day}
            work = {lane: _rest_of_period(flows[lane]) for lane in periods}
            if len(lanes) > 1:
                _meet(lanes, periods, work)
            for lane, period in periods.items():
                lane.take(period, period)
                for item in work[lane]:
                    lane.take(item, period)
                    del item
                _hold_together(lanes)
            for lane in flows.keys() - periods.keys():
                lane.pass_over(day)
            heads |= {lane: next(flows[lane], None) for lane in periods}
    for lane in lanes:
        lane.end_pass()


def _rest_of_period(flow: Iterator[Work]) -> Iterable[Work | Chunk]:
    for item in flow:
        last = isinstance(item, PeriodEnd)
        yield item
        del item
        if last:
            return


def _meet(lanes: list[Lane], periods: dict[Lane, Period], work: dict[Lane, Iterable[Work | Chunk]]) -> None:
    """Before any member's purge, have every member's period published and verified, and see that none is blocked."""
    for lane in periods:
        if lane.job.stream.archive:
            # Only the chunks' records are kept, not their rows: a period can be any size.
            work[lane] = [item.chunk if isinstance(item, Export) and item.chunk else item for item in work[lane]]
    for lane, period in periods.items():
        with during("verify", lane.job.stream.name, period.day):
            if any(other.job.outcome.purge for other in lanes) and not any(other.blocked for other in lanes):
                period.revisit = [
                    c if c.state is State.PURGED else bookkeeping.verify(lane.job, c)[0] for c in period.revisit
                ]
            lane.clear_to_purge(period)
        if lane.job.stream.archive and not all(item.complete for item in work[lane] if isinstance(item, PeriodEnd)):
            for other in lanes:
                other.hold()
    _hold_together(lanes)


def _hold_together(lanes: list[Lane]) -> None:
    if error := next((lane.blocked for lane in lanes if lane.blocked), None):
        for lane in lanes:
            lane.hold(error)
