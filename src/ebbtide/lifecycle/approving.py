"""`approve`: record, in the store's journal, who accepted a stream's rule and why."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date

from ebbtide.archive import catching_up
from ebbtide.errors import PolicyError
from ebbtide.guards import approvals
from ebbtide.ledger import Kind, State
from ebbtide.ledger.journal import mark_store
from ebbtide.lifecycle.boundaries import cutoff_of
from ebbtide.lifecycle.results import Outcome, Result
from ebbtide.lifecycle.tenure import register
from ebbtide.lifecycle.workspace import Workspace
from ebbtide.policy import Stream
from ebbtide.stores import open_store


@dataclass(kw_only=True)
class StreamApproval(Outcome):
    """With no `changes`, the rule was approved already and nothing was recorded."""

    changes: list[approvals.Change] = field(default_factory=list)
    cutoff: date | None = None
    journal_entry: int | None = None


def approve(workspace: Workspace, names: Sequence[str], by: str, reason: str) -> Result[StreamApproval]:
    if not (by.strip() and reason.strip()):
        raise PolicyError("An approval needs a name (--by) and a reason (--reason).")
    result = Result[StreamApproval]()
    for stream in workspace.streams(names):
        outcome = result.streams[stream.name] = StreamApproval()
        with outcome.recording():
            _approve(workspace, stream, outcome, by, reason)
    return result


def _approve(workspace: Workspace, stream: Stream, outcome: StreamApproval, by: str, reason: str) -> None:
    policy = workspace.policy
    rule, outcome.cutoff = policy.rule(stream), cutoff_of(policy, stream)
    if not workspace.journal(stream):
        mark_store(open_store(policy, stream.store))
    archive = workspace.archive(stream)
    assert archive
    catching_up.survey(archive)
    if any(chunk.state is not State.PURGED and chunk.basis != archive.basis for chunk in archive.chunks.values()):
        raise PolicyError(
            f"{stream.name} has chunks that are archived but not purged, cut by another table, time column, zone or "
            "period; finish them under the old rule first, or give the stream a new name."
        )
    if changes := approvals.changes(policy, stream, archive.journal):
        entry = archive.journal.append(Kind.APPROVAL, stream.name, rule=rule, by=by, reason=reason)
        outcome.changes, outcome.journal_entry = changes, entry.number
    register(archive)
