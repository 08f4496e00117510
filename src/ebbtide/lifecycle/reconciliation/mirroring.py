"""Opens two streams for comparing, and keeps a mirror's period online until it reconciles."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property

import pyarrow as pa

from ebbtide.archive import Archive
from ebbtide.errors import BlockedError, DefinitionChangedError, RefusedError
from ebbtide.guards.admission import bind
from ebbtide.lifecycle.workspace import Workspace
from ebbtide.mirrors.comparing import Comparison
from ebbtide.mirrors.converting import converted
from ebbtide.mirrors.mapping import OLD, Mapping
from ebbtide.mirrors.pairing import DIFFERENT, DUPLICATE, MISSING
from ebbtide.mirrors.scratch import Scratch
from ebbtide.mirrors.sides import Side, Span
from ebbtide.policy import Stream
from ebbtide.policy.streams import Mirror
from ebbtide.sources.tables import Table


@contextmanager
def opened(
    workspace: Workspace,
    old: Stream,
    mirror: Mirror,
    wait: Callable[[], None] = lambda: None,
    scratch: Scratch | None = None,
) -> Iterator[Comparison]:
    policy = workspace.policy
    streams = old, policy.streams[mirror.stream]
    with ExitStack() as stack:
        sessions = [stack.enter_context(workspace.connect(stream)) for stream in streams]
        ours, theirs = families = [bind(policy, *both) for both in zip(streams, sessions, strict=True)]
        if (sessions[0].address.identity, ours.table.place) == (sessions[1].address.identity, theirs.table.place):
            raise RefusedError(f"{old.name} and {mirror.stream} are one table; name two that were written in parallel.")
        if threaded := next((family.table.name for family in families if family.descendants), None):
            raise RefusedError(f"{threaded} is its own child, so its rows cannot be compared by their times.")
        mapping = Mapping.of(mirror, (ours.table, ours.clock), (theirs.table, theirs.clock))
        scratch, sides = scratch or stack.enter_context(Scratch(policy.timezone)), []
        for stream, shape, family, session in zip(streams, (mapping.old, mapping.new), families, sessions, strict=True):
            shape.passes(shape.empty(), scratch)
            # An archive of its own, since a run may be filling the usual one's list of chunks.
            journal = workspace.journal(stream)
            archive = (
                stack.enter_context(closing(Archive(policy, stream, journal, workspace.ledger))) if journal else None
            )
            sides.append(Side(stream, shape, family, session, archive, wait))
        yield Comparison(mapping, sides, scratch)


def check_mapping(workspace: Workspace, stream: Stream, mirror: Mirror) -> None:
    with opened(workspace, stream, mirror) as comparison:
        converted(comparison.mapping, comparison.mapping.old.empty())


def compare(workspace: Workspace, comparison: Comparison, span: Span, sifting: bool = True) -> None:
    comparison.run(span, sifting)
    if workspace.policy.subjects and comparison.scratch.run("FROM verdicts LIMIT 1"):
        from ebbtide.mirrors.erased import Erased

        old = comparison.sides[0].stream
        Erased(workspace.policy, old, comparison.mapping, workspace.erasures, begun_only=True).excuse(comparison)


def unreconciled(workspace: Workspace, stream: Stream, first: date, end: date) -> dict[date, dict[str, int]]:
    """The mirror's periods from `first` to before `end` that a run would not purge, each with its reasons."""
    assert stream.mirror_of
    with opened(workspace, stream, stream.mirror_of) as comparison:
        return _reasons(workspace, comparison, first, end, sifting=True)


def _reasons(
    workspace: Workspace, comparison: Comparison, first: date, end: date, sifting: bool
) -> dict[date, dict[str, int]]:
    """Events that only the true stream has are none: the mirror stops being written one day, and may be half purged."""
    stream = comparison.sides[OLD].stream
    calendar = workspace.policy.calendar(stream)
    span = Span(calendar.start(first), calendar.start(end))
    compare(workspace, comparison, span, sifting)
    windows = comparison.windows(span, calendar)
    # With no id and no archive, what a purge has already deleted would look like duplicates in the true stream.
    kinds = [MISSING, DIFFERENT, *[DUPLICATE] * bool(comparison.mapping.by_id or stream.archive)]
    reasons = {day: {kind: counts[kind] for kind in kinds if counts[kind]} for day, counts in windows.items() if day}
    return {day: found for day, found in reasons.items() if found}


@dataclass
class MirrorGate:
    """For one pass of a run. Ask once a period's rows have been listed, so that the answer covers all that go.

    Without an index on its time a stream is listed all at once, and so it is compared all at once, up to `end`.
    """

    archive: Archive
    end: date | None
    wait: Callable[[], None]
    stack: ExitStack

    def __post_init__(self) -> None:
        self._compared_before = date.min
        self._unreconciled: dict[date, dict[str, int]] = {}

    @cached_property
    def _kept(self) -> tuple[Workspace, Scratch]:
        """For the whole pass, since making these costs more than comparing a small period. Connections are not kept."""
        policy = self.archive.policy
        return self.stack.enter_context(Workspace(policy)), self.stack.enter_context(Scratch(policy.timezone))

    def objection(self, period: date) -> BlockedError | None:
        policy, stream = self.archive.policy, self.archive.stream
        assert stream.mirror_of
        following = policy.calendar(stream).following(period)
        if period >= self._compared_before:
            workspace, scratch = self._kept
            with opened(workspace, stream, stream.mirror_of, self.wait, scratch) as comparison:
                # Rows are deleted on this answer, so no server's short digest stands in for them.
                self._unreconciled = _reasons(workspace, comparison, period, self.end or following, sifting=False)
            self._compared_before, self._latest = self.end or following, comparison
        if not (reasons := self._unreconciled.get(period)):
            return None
        true, counts = stream.mirror_of.stream, ", ".join(f"{count:,} {kind}" for kind, count in reasons.items())
        last = following - timedelta(days=1)
        return BlockedError(
            f"{period} does not reconcile with {true} ({counts}), so that period of {stream.name} and later ones stay "
            f"online; see `ebbtide reconcile {stream.name} {true} --from {period} --to {last}`."
        )

    def as_compared(self, table: Table, rows: pa.Table) -> pa.Array:
        """The positions of those rows, of the period last asked about, that are just as they were compared."""
        if table.signature != self._latest.sides[OLD].table.signature:
            raise DefinitionChangedError(f"The definition of {table.name} changed while it was in use; run again.")
        return self._latest.as_compared(rows)
