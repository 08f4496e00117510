"""The library. Each command is one call here."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date, datetime
from functools import cached_property, partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from ebbtide.errors import PolicyError
from ebbtide.guards.control import Control
from ebbtide.lifecycle.results import Result
from ebbtide.lifecycle.workspace import Workspace
from ebbtide.policy import Duration, Policy, load_policy

if TYPE_CHECKING:
    from ebbtide.inventory import Inventory
    from ebbtide.lifecycle.approving import StreamApproval
    from ebbtide.lifecycle.auditing import AuditEntry, AuditResult
    from ebbtide.lifecycle.checking import StreamCheck
    from ebbtide.lifecycle.drafting import Draft
    from ebbtide.lifecycle.expiring import StreamExpiry
    from ebbtide.lifecycle.explaining import StreamChanges, StreamExplanation
    from ebbtide.lifecycle.holding import StreamHolds
    from ebbtide.lifecycle.pausing import StreamPause
    from ebbtide.lifecycle.planning import StreamPlan
    from ebbtide.lifecycle.rebuilding import StreamRebuild
    from ebbtide.lifecycle.restoring import StreamRestore
    from ebbtide.lifecycle.running import Progress, RunResult
    from ebbtide.lifecycle.status import StatusResult
    from ebbtide.lifecycle.verifying import StreamVerification
    from ebbtide.operations.health import HealthResult
    from ebbtide.operations.metrics import MetricsResult
    from ebbtide.operations.report import ReportResult
    from ebbtide.query.answer import Answer, Tier
    from ebbtide.query.reindexing import StreamReindex
    from ebbtide.query.shelf import Shelf

_Method = TypeVar("_Method", bound=Callable[..., Result[Any]])


def _alerting(method: _Method) -> _Method:
    """A failure of this command calls the policy's webhook."""

    @wraps(method)
    def call(self: "Ebbtide", *arguments: Any, **options: Any) -> Result[Any]:
        work = partial(method, self, *arguments, **options)
        if not self.policy.health.webhook:
            return work()
        from ebbtide.operations.alerting import watched

        return watched(self.policy, method.__name__, work)

    return cast(_Method, call)


def _day(value: object) -> date | None:
    if value is None or (isinstance(value, date) and not isinstance(value, datetime)):
        return value
    raise PolicyError(f"A day is given as a datetime.date, not as a {type(value).__name__}.")


def _limit(before: object) -> date | None:
    if (day := _day(before)) and day.year < 1000:
        raise PolicyError("--before takes a date from the year 1000 on; check its digits.")
    return day


class Ebbtide:
    """A policy, and what can be done under it. Holds no connection to a source between calls.

    `streams` are names of streams or groups; none means all. A fault in one stream becomes a problem in its part of
    the result, and sets the result's `exit_code`. A fault that concerns the whole call raises `EbbtideError`.
    """

    def __init__(self, policy: Policy | os.PathLike[str] | str | None = None) -> None:
        self._policy = policy if isinstance(policy, Policy) else load_policy(os.fspath(policy) if policy else None)

    @property
    def policy(self) -> Policy:
        """As it applies today: an exception can end while this object lives."""
        return self._policy.as_of_today()

    @staticmethod
    def init(url: str, path: os.PathLike[str] | str | None = None) -> "Draft":
        """Look at a database, read-only, and write a new policy file with every stream commented out."""
        from ebbtide.lifecycle.drafting import init

        return init(url, os.fspath(path) if path else None)

    def check(self, *streams: str) -> "Result[StreamCheck]":
        """Validate the policy against the live sources and stores."""
        from ebbtide.lifecycle.checking import check

        with Workspace(self.policy) as workspace:
            return check(workspace, streams)

    def plan(self, *streams: str, before: date | None = None, finish_only: bool = False) -> "Result[StreamPlan]":
        """Count what `run` would do with the same arguments. Changes nothing."""
        from ebbtide.lifecycle.planning import plan

        with Workspace(self.policy) as workspace:
            return plan(workspace, streams, _limit(before), finish_only)

    def request(
        self, *streams: str, by: str, reason: str, basis: str | None = None, count: bool = True
    ) -> "Result[StreamApproval]":
        """Ask for approval of each changed rule, making the store if it is new."""
        from ebbtide.lifecycle.approving import request

        with Workspace(self.policy, writing=True) as workspace:
            return request(workspace, streams, by, reason, basis, count)

    def approve(self, *streams: str, by: str, reason: str, count: bool = True) -> "Result[StreamApproval]":
        """Record approval of each changed rule, making the store if it is new. `count` finds its impact first."""
        from ebbtide.lifecycle.approving import approve

        with Workspace(self.policy, writing=True) as workspace:
            return approve(workspace, streams, by, reason, count)

    def review(self, *streams: str, count: bool = True) -> "Result[StreamApproval]":
        """What `approve` would show. Records nothing."""
        from ebbtide.lifecycle.approving import review

        with Workspace(self.policy) as workspace:
            return review(workspace, streams, count)

    def changes(self, *streams: str) -> "Result[StreamChanges]":
        """Every request and approval, oldest first."""
        from ebbtide.lifecycle.explaining import list_changes

        with Workspace(self.policy) as workspace:
            return list_changes(workspace, streams)

    def explain(self, *streams: str, day: date | None = None) -> "Result[StreamExplanation]":
        """How long rows from `day` (today by default) are kept, why, and who decided. Asks no source."""
        from ebbtide.lifecycle.explaining import explain

        with Workspace(self.policy) as workspace:
            return explain(workspace, streams, _day(day))

    @_alerting
    def run(
        self,
        *streams: str,
        max_time: str | None = None,
        before: date | None = None,
        finish_only: bool = False,
        fail_fast: bool = False,
        stop: threading.Event | None = None,
        progress: "Progress | None" = None,
        count_first: bool = False,
    ) -> "RunResult":
        """Archive and purge what is due. Setting `stop` ends it cleanly, as `max_time` (such as "1h") does.

        `progress` is called from worker threads with a stream's name and its figures so far; `count_first` adds the
        number of due rows to those.
        """
        from ebbtide.lifecycle.running import Options, run

        control = Control(stop, Duration.parse(max_time).seconds if max_time is not None else None)
        with Workspace(self.policy, writing=True) as workspace:
            result = run(
                workspace, streams, control, Options(_limit(before), finish_only, fail_fast, progress, count_first)
            )
            workspace.note_stores()
            return result

    def expire(
        self, *streams: str, before: date | None = None, execute: bool = False, stop: threading.Event | None = None
    ) -> "Result[StreamExpiry]":
        """Destroy the archives whose `keep` has run out, as `run` does. Only previews without `execute`."""
        from ebbtide.lifecycle.expiring import expire

        with Workspace(self.policy, writing=execute) as workspace:
            return expire(workspace, streams, _limit(before), execute, Control(stop))

    @staticmethod
    def inventory(folder: os.PathLike[str] | str) -> "Inventory":
        """The files below any folder, each hashed and read as iteration reaches it. Needs no policy."""
        from ebbtide.inventory import inventory

        return inventory(folder)

    def pause(self, *streams: str, by: str | None = None, reason: str | None = None) -> "Result[StreamPause]":
        """Hold the streams back on every host. A running job stops between two transactions, within a second."""
        from ebbtide.lifecycle.pausing import set_paused

        with Workspace(self.policy) as workspace:
            return set_paused(workspace, streams, True, by, reason)

    def resume(self, *streams: str, by: str | None = None, reason: str | None = None) -> "Result[StreamPause]":
        """End a `pause`."""
        from ebbtide.lifecycle.pausing import set_paused

        with Workspace(self.policy) as workspace:
            return set_paused(workspace, streams, False, by, reason)

    def add_hold(
        self,
        name: str,
        *streams: str,
        first: date | None = None,
        last: date | None = None,
        match: Mapping[str, object] | None = None,
        by: str,
        reason: str,
        wait: str = "30s",
    ) -> "Result[StreamHolds]":
        """Hold the rows from `first` to `last` that have the values in `match`; with no streams, in all that can.

        Returns without a problem only once no destructive step that missed the hold is under way.
        """
        from ebbtide.lifecycle.holding import Request, add, as_texts

        request = Request(name, streams, _day(first), _day(last), as_texts(match or {}), by, reason)
        with Workspace(self.policy) as workspace:
            return add(workspace, request, Duration.parse(wait).seconds)

    def release_hold(self, name: str, *, by: str, reason: str) -> "Result[StreamHolds]":
        """End a hold, on every stream that has it."""
        from ebbtide.lifecycle.holding import release

        with Workspace(self.policy) as workspace:
            return release(workspace, name, by, reason)

    def holds(self, *streams: str, values: bool = False) -> "Result[StreamHolds]":
        """The holds in force; with `values`, also the values that they match."""
        from ebbtide.lifecycle.holding import list_holds

        with Workspace(self.policy) as workspace:
            return list_holds(workspace, streams, values)

    def audit(
        self, *streams: str, kinds: Sequence[str] = (), first: date | None = None, last: date | None = None
    ) -> "Iterator[AuditEntry]":
        """The journal's entries, oldest first, read as they are asked for. Damage is raised after the last one."""
        from ebbtide.lifecycle.auditing import entries

        with Workspace(self.policy) as workspace:
            yield from entries(workspace, streams, kinds, _day(first), _day(last))

    def verify_audit(self, *, heads: Sequence[str] = ()) -> "AuditResult":
        """Check each journal against itself, the ledger, the manifests and any hashes that were noted earlier."""
        from ebbtide.lifecycle.auditing import verify

        with Workspace(self.policy) as workspace:
            return verify(workspace, heads)

    def status(self, *streams: str, chunks: bool = False, offline: bool = False) -> "StatusResult":
        """Boundaries, backlog and blockers. With `offline`, only what the records say."""
        from ebbtide.lifecycle.status import status

        with Workspace(self.policy) as workspace:
            return status(workspace, streams, chunks, offline)

    @_alerting
    def verify(
        self, *streams: str, source: bool = False, sample: int | str | None = None
    ) -> "Result[StreamVerification]":
        """Read the chunks and the journal back; with `source`, compare with the rows still online.

        `sample`, such as 20 or "5%", takes only that many of each stream's chunks: those read longest ago.
        """
        from ebbtide.lifecycle.verifying import Sample, verify

        chosen = None if sample is None else Sample.parse(sample)
        # Samples take turns only if there is a ledger to remember them.
        with Workspace(self.policy, writing=chosen is not None) as workspace:
            return verify(workspace, streams, source, chosen)

    @_alerting
    def health(self, *streams: str) -> "HealthResult":
        """Hold the ledger's records against the policy's thresholds. Asks no source and no store."""
        from ebbtide.operations.health import health

        with Workspace(self.policy) as workspace:
            return health(workspace, streams)

    def metrics(self, *streams: str, output: os.PathLike[str] | str | None = None) -> "MetricsResult":
        """What `health` finds, in Prometheus's text format. `output` is replaced all at once."""
        from ebbtide.operations.metrics import metrics

        with Workspace(self.policy) as workspace:
            return metrics(workspace, streams, None if output is None else Path(output))

    def report(self, *streams: str, output: os.PathLike[str] | str, offline: bool = False) -> "ReportResult":
        """Write one HTML page for an auditor. With `offline`, no source is asked."""
        from ebbtide import __version__
        from ebbtide.operations.report import report

        with Workspace(self.policy) as workspace:
            return report(workspace, streams, Path(output), offline, __version__)

    def restore(
        self,
        stream: str,
        *,
        first: date | None = None,
        last: date | None = None,
        chunks: Sequence[str] = (),
        where: str | None = None,
        into: str | None = None,
        accept_loss: Sequence[str] = (),
        execute: bool = False,
        stop: threading.Event | None = None,
        progress: "Callable[[str, StreamRestore], None] | None" = None,
    ) -> "Result[StreamRestore]":
        """Put back the archived rows from `first` to `last`, both included. Only previews without `execute`."""
        from ebbtide.lifecycle.restoring import Options, Selection, restore

        selection, options = (
            Selection(_day(first), _day(last), chunks, where),
            Options(into, accept_loss, execute, progress),
        )
        with Workspace(self.policy, writing=execute) as workspace:
            return restore(workspace, stream, selection, options, Control(stop))

    def query(
        self,
        sql: str,
        parameters: Sequence[object] | Mapping[str, object] = (),
        *,
        tier: "Tier" = "all",
        provenance: bool = False,
        allow_partial: bool = False,
        memory: str | None = None,
    ) -> "Answer":
        """Run one SELECT of DuckDB's, in which each stream and child is a table of its online and archived rows.

        `parameters` fill `?` or `$name`. `provenance` adds the columns `_tier` and `_chunk`. An unreadable chunk
        raises `DamageError`, or with `allow_partial` is listed as absent.
        """
        from ebbtide.query import asking

        return asking.query(self._shelf, sql, parameters, asking.Options(tier, provenance, allow_partial), memory)

    def get(
        self,
        stream: str,
        match: Mapping[str, object],
        *,
        tier: "Tier" = "all",
        provenance: bool = False,
        allow_partial: bool = False,
    ) -> "Answer":
        """The rows that have these values in key or `lookup` columns, oldest first. Options are as for `query`."""
        from ebbtide.query import asking

        return asking.get(self._shelf, stream, match, asking.Options(tier, provenance, allow_partial))

    @cached_property
    def _shelf(self) -> "Shelf":
        """Manifests, indexes and the open ledger, which make later queries on this object quick."""
        from ebbtide.query.shelf import Shelf

        return Shelf(self.policy)

    def reindex(self, *streams: str) -> "Result[StreamReindex]":
        """Write each chunk's index again where it is missing, damaged or lacks a `lookup` column."""
        from ebbtide.query.reindexing import reindex

        with Workspace(self.policy) as workspace:
            return reindex(workspace, streams)

    def rebuild_ledger(self, *streams: str) -> "Result[StreamRebuild]":
        """Make the ledger's records again from the stores."""
        from ebbtide.lifecycle.rebuilding import rebuild

        with Workspace(self.policy, writing=True) as workspace:
            return rebuild(workspace, streams)
