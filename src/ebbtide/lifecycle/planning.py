"""`plan`: what `run` would do, and why any rows would stay. Changes nothing."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc

from ebbtide.archive import Archive, catching_up
from ebbtide.guards import approvals
from ebbtide.guards.admission import admit, bind
from ebbtide.lifecycle.advice import IndexVerdict, index_verdict, missing_indexes
from ebbtide.lifecycle.boundaries import Boundary, cutoff_of, may_purge
from ebbtide.lifecycle.results import Outcome, Result
from ebbtide.lifecycle.surveying import BLOCKED, LATE, Period, Survey
from ebbtide.lifecycle.workspace import Workspace
from ebbtide.policy import Policy, Stream
from ebbtide.sources import Session
from ebbtide.sources.arrays import true_positions
from ebbtide.sources.batch import REASON
from ebbtide.sources.family import Family
from ebbtide.sources.fetching import Fetcher


@dataclass
class PeriodPlan:
    period: date
    new: int
    archived: int
    children: int
    stays: dict[str, int]


@dataclass(kw_only=True)
class StreamPlan(Outcome):
    approved: bool = False
    purge: bool = False
    cutoff: date | None = None
    rows_to_archive: int = 0
    rows_to_purge: int = 0
    child_rows_to_archive: int = 0
    stays: dict[str, int] = field(default_factory=dict)
    unreadable_time: int = 0
    blocked_period: date | None = None
    index: IndexVerdict | None = None
    missing_indexes: list[str] = field(default_factory=list)
    delete_triggers: list[str] = field(default_factory=list)
    periods: list[PeriodPlan] = field(default_factory=list)


@dataclass(frozen=True)
class Census:
    periods: list[PeriodPlan]
    unreadable_time: int

    def online(self) -> dict[date, Counter[str]]:
        return {p.period: Counter(p.stays) + Counter({LATE: p.new + p.archived}) for p in self.periods}


def plan(workspace: Workspace, names: Sequence[str], before: date | None, finish_only: bool) -> Result[StreamPlan]:
    policy, chosen = workspace.policy, workspace.streams(names)
    result = Result[StreamPlan]()
    for stream in (
        workspace.streams([policy.group_of(stream.name) or stream.name for stream in chosen]) if chosen else ()
    ):
        outcome = result.streams[stream.name] = StreamPlan(purge=may_purge(policy, stream, chosen))
        with outcome.recording():
            _plan(workspace, stream, outcome, before)
    for name, outcome in result.streams.items():
        members = policy.groups.get(policy.group_of(name) or "", (name,))
        blocks = [p.period for member in members for p in result.streams[member].periods if BLOCKED in p.stays]
        outcome.blocked_period = min(blocks, default=None)
        purging = outcome.purge and not any(result.streams[member].problems for member in members)
        for period in outcome.periods:
            new = 0 if finish_only else period.new
            if policy.streams[name].archive:
                outcome.rows_to_archive += new
                outcome.child_rows_to_archive += 0 if finish_only else period.children
            if purging and period.period < (outcome.blocked_period or date.max):
                outcome.rows_to_purge += new + period.archived
    return result


def _plan(workspace: Workspace, stream: Stream, outcome: StreamPlan, before: date | None) -> None:
    policy = workspace.policy
    cutoff = outcome.cutoff = cutoff_of(policy, stream, before)
    if archive := workspace.archive(stream):
        catching_up.survey(archive)
    outcome.approved = not approvals.changes(policy, stream, archive.journal if archive else None)
    with workspace.connect(stream) as session:
        tables = [member.table for member in bind(policy, stream, session).deletion_order]
        outcome.delete_triggers = [name for table in tables for name in table.delete_triggers]
        family = admit(policy, stream, session, outcome.purge)
        outcome.index = index_verdict(session, family, policy.calendar(stream).start(cutoff))
        outcome.missing_indexes = missing_indexes(session, family)
        census = take_census(policy, stream, family, session, archive, cutoff)
    outcome.periods = [period for period in census.periods if period.period < cutoff]
    outcome.unreadable_time = census.unreadable_time
    outcome.stays = dict(sum((Counter(period.stays) for period in outcome.periods), Counter[str]()))


def take_census(
    policy: Policy, stream: Stream, family: Family, session: Session, archive: Archive | None, cutoff: date
) -> Census:
    """Count the rows from before the cutoff or the boundary, whichever is later."""
    boundary = Boundary.recorded(archive.journal if archive else None, stream.name).archived_before
    calendar = policy.calendar(stream)
    survey = Survey(stream, calendar, family, session, archive, cutoff, max(cutoff, boundary or cutoff))
    fetcher, periods = Fetcher(family.narrowed(), session, calendar.start(cutoff)), []
    descendants: list[pa.Array] = []
    for period in survey.periods():
        children = 0
        for keys in survey.new_keys(period) if len(family.members) > 1 else ():
            children += _count_children(fetcher, period, keys, descendants)
        periods.append(PeriodPlan(period.day, period.new, period.archived, children, dict(+period.stays)))
    # Rows with a parent were listed as staying, but these go with their thread.
    going = Counter(calendar.period_of(instant) for instants in descendants for instant in instants.to_pylist())
    for each in periods:
        each.stays = dict(Counter(each.stays) - Counter(parent=going[each.period]))
    return Census(periods, survey.unreadable)


def _count_children(fetcher: Fetcher, period: Period, keys: pa.Table, descendants: list[pa.Array]) -> int:
    """Whether a family may go can hang on its children, which the listing does not see."""
    children, family = 0, fetcher.family
    for wanted, piece in fetcher.pieces(keys):
        period.count_stays(piece.root[REASON])
        free = piece.take(true_positions(pc.equal(piece.root[REASON], 0)))
        period.new -= len(wanted) - len(free)
        children += free.child_rows
        if family.descendants:
            descendants.append(family.clock.instants(free.parts[family.descendants.name]))
    return children
