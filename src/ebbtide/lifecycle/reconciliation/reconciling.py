"""`reconcile`: what two streams that were written in parallel disagree on, and copying what the new one lacks."""

from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from typing import Any

from ebbtide.archive.tombstones import expired_before
from ebbtide.errors import EbbtideError, Exit, PolicyError, StoppedError
from ebbtide.guards.approvals import require_approved_address
from ebbtide.guards.control import Control
from ebbtide.interrupting import heeding
from ebbtide.ledger import Kind
from ebbtide.lifecycle.boundaries import Boundary
from ebbtide.lifecycle.reconciliation import mirroring
from ebbtide.lifecycle.reconciliation.backfilling import COPIED, Backfill, Backfiller
from ebbtide.lifecycle.results import Outcome, Problem, Result, plain
from ebbtide.lifecycle.workspace import Workspace
from ebbtide.mirrors.comparing import Comparison
from ebbtide.mirrors.findings import Finding, findings
from ebbtide.mirrors.pairing import KINDS
from ebbtide.mirrors.sides import Side, Span
from ebbtide.policy import Calendar
from ebbtide.policy.mirrors import mapping_between
from ebbtide.policy.periods import instant_of
from ebbtide.policy.rules import mapping_rule

MOST_KEYS = 10_000
_UNTOLD = ("where", "their_where", "fill")


@dataclass(frozen=True)
class Options:
    """`mapping` has keys of `mirror_of`, which take the place of the declared ones."""

    first: date | None = None
    last: date | None = None
    mapping: Mapping[str, Any] = field(default_factory=dict)
    keys: int = 10
    backfill: bool = False
    execute: bool = False

    def __post_init__(self) -> None:
        if any(day and not 1000 <= day.year < 9000 for day in (self.first, self.last)):
            raise PolicyError("--from and --to take dates from the years 1000 to 8999; check their digits.")
        if self.first and self.last and self.first > self.last:
            raise PolicyError("--from is after --to; swap them.")
        if self.execute and not self.backfill:
            raise PolicyError("--execute only goes with --backfill; add that, or leave it out.")
        if not 0 <= self.keys <= MOST_KEYS:
            raise PolicyError(f"--keys takes a number from 0 to {MOST_KEYS:,}; narrow the days to see others.")


@dataclass(kw_only=True)
class Counts:
    """`erased` events are missing or different because their subject was erased, which is no fault."""

    old_rows: int = 0
    new_rows: int = 0
    missing: int = 0
    extra: int = 0
    different: int = 0
    duplicate: int = 0
    erased: int = 0

    def add(self, counts: Counter[str]) -> None:
        for name, count in counts.items():
            name = "new_rows" if name == COPIED else name
            setattr(self, name, getattr(self, name) + count)

    @property
    def faults(self) -> dict[str, int]:
        return {kind: count for kind in KINDS if (count := getattr(self, kind))}


@dataclass(kw_only=True)
class Window(Counts):
    """One period of the old stream, or with no `period`, the rows whose time is NULL or unreadable."""

    period: date | None


@dataclass(kw_only=True)
class Reconciliation(Counts, Outcome):
    """Counts are as a backfill has left them. Rows from `until` on are not judged, and `newer` counts those seen."""

    new: str
    columns: dict[str, str] = field(default_factory=dict)
    since: date | None = None
    until: datetime | None = None
    newer: int = 0
    windows: list[Window] = field(default_factory=list)
    keys: list[Finding] = field(default_factory=list)
    backfill: Backfill | None = None


def reconcile(workspace: Workspace, old: str, new: str, options: Options, control: Control) -> Result[Reconciliation]:
    stream = workspace.stream(old)
    mirror, outcome = mapping_between(stream, workspace.stream(new), options.mapping), Reconciliation(new=new)
    with outcome.recording(), heeding(control.check), ExitStack() as stack:
        try:
            comparison = stack.enter_context(mirroring.opened(workspace, stream, mirror, control.check))
            backfiller = _prepare(workspace, comparison, options, control, stack) if options.backfill else None
            read, judged = _spans(workspace, comparison, options, outcome)
            mirroring.compare(workspace, comparison, read)
            if backfiller:
                outcome.backfill = backfiller.outcome
                _backfill(workspace, comparison, backfiller, judged, options)
            _report(comparison, judged, workspace.policy.calendar(stream), options, outcome)
        except StoppedError:
            raise StoppedError("Stopped on request; give the same command again for the rest.") from None
    return Result(streams={old: outcome})


def _kept_since(side: Side) -> date | None:
    """The day from which the stream has destroyed nothing."""
    journal, stream = side.archive.journal if side.archive else None, side.stream
    deleted_before = None if stream.archive else Boundary.recorded(journal, stream.name).archived_before
    return max(filter(None, (expired_before(journal, stream.name), deleted_before)), default=None)


def _spans(
    workspace: Workspace, comparison: Comparison, options: Options, outcome: Reconciliation
) -> tuple[Span, Span]:
    """What to read, and what to judge. Newer rows are read too, since they may be the copies of older ones."""
    zone, settle = workspace.policy.zone, comparison.mapping.declared.settle
    days, within = Calendar(zone, "day"), comparison.mapping.within
    outcome.since = options.first or max(filter(None, map(_kept_since, comparison.sides)), default=None)
    # The copy of an event from just after that midnight may have gone with the day before.
    start = days.start(outcome.since) + (0 if options.first else within) if outcome.since else None
    end = days.start(options.last + timedelta(days=1)) if options.last else None
    now = datetime.now(UTC)
    settled = instant_of(settle.before(now)) - within if settle else instant_of(now)
    until = min(settled, end or settled)
    outcome.until = (now - timedelta(microseconds=instant_of(now) - until)).astimezone(zone)
    return Span(start, end), Span(start, until)


def _prepare(
    workspace: Workspace, comparison: Comparison, options: Options, control: Control, stack: ExitStack
) -> Backfiller:
    """The new stream's lock comes before the comparison, so that no other backfill can make it untrue."""
    policy, target, writer, erased = workspace.policy, comparison.sides[1], None, None
    if options.execute:
        from ebbtide.guards.holds import HoldWatch
        from ebbtide.lifecycle.tenure import exclusive

        if not (archive := workspace.archive(target.stream)):
            raise PolicyError(
                f"A backfill is recorded in the store of {target.stream.name}, which does not exist yet (or is not "
                f"mounted); run `ebbtide approve {target.stream.name} --by NAME --reason TEXT`."
            )
        require_approved_address(policy, target.stream, archive.journal)
        if origin := comparison.sides[0].archive:
            require_approved_address(policy, origin.stream, origin.journal, writing=False)
        writer = stack.enter_context(workspace.connect(target.stream, writable=True))
        stack.enter_context(exclusive(archive, target.family, writer, workspace.run_id))
        watch = HoldWatch(archive.journal, target.stream.name)
        stack.enter_context(watch.answering(writer.assert_alive, workspace.run_id))
        writer.prepare_inserts()
    if policy.subjects:
        from ebbtide.mirrors.erased import Erased

        erased = Erased(policy, comparison.sides[0].stream, comparison.mapping, workspace.erasures)
    since = _kept_since(target)
    return Backfiller(comparison, writer, Calendar(policy.zone, "day").start(since) if since else None, erased, control)


def _backfill(
    workspace: Workspace, comparison: Comparison, backfiller: Backfiller, span: Span, options: Options
) -> None:
    old, new = comparison.sides
    missing = comparison.scratch.run(f"SELECT count(*) FROM verdicts WHERE kind = 'missing' AND {span.sql}")[0][0]
    if not (options.execute and missing and new.archive):
        backfiller.run(span)
        return
    journal, mirror = new.archive.journal, comparison.mapping.declared
    # Filters and constants can name a person.
    mapping = {key: key in _UNTOLD or value for key, value in mapping_rule(mirror).items()}
    facts = {"run": workspace.run_id, "old": old.stream.name, "from": options.first, "to": options.last}
    journal.append(Kind.BACKFILL_BEGUN, new.stream.name, **plain(facts), mapping=mapping, missing=missing)

    def record(failure: str | None) -> None:
        counts = {"copied": backfiller.outcome.copied, "left": backfiller.outcome.left, "failure": failure}
        journal.append(Kind.BACKFILL_FINISHED, new.stream.name, **plain(facts | counts))

    try:
        backfiller.run(span)
    except EbbtideError as error:
        with suppress(EbbtideError):
            record(error.cause)
        raise
    record(None)


def _report(comparison: Comparison, span: Span, calendar: Calendar, options: Options, outcome: Reconciliation) -> None:
    old, new = comparison.sides
    outcome.columns = {b.column.name: a.column.name for a, b in zip(old.shape.fields, new.shape.fields, strict=True)}
    for period, counts in comparison.windows(span, calendar).items():
        outcome.windows.append(window := Window(period=period))
        window.add(counts)
        outcome.add(counts)
    if not options.last or span.end != Calendar(calendar.zone, "day").start(options.last + timedelta(days=1)):
        outcome.newer = comparison.count(Span(span.end))
    if not outcome.faults:
        return
    outcome.keys = findings(comparison, span, options.keys)
    counted = ", ".join(f"{count:,} {kind}" for kind, count in outcome.faults.items())
    can_copy = outcome.missing and not options.backfill
    advice = "add --backfill to copy the missing ones" if can_copy else "look at the rows by their keys"
    outcome.problems.append(Problem("differs", f"It differs from {outcome.new}: {counted}; {advice}.", Exit.INCOMPLETE))
