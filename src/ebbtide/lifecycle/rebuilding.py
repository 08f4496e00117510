"""`ledger rebuild`: make the ledger again from the store alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from ebbtide.archive.publishing import Publisher
from ebbtide.errors import LedgerError, StoreError
from ebbtide.ledger import State
from ebbtide.ledger.database import Database
from ebbtide.lifecycle.boundaries import Boundary
from ebbtide.lifecycle.results import Outcome, Result
from ebbtide.lifecycle.tenure import note_progress, register
from ebbtide.lifecycle.workspace import LEDGER_FILE, Workspace
from ebbtide.policy import Stream


@dataclass(kw_only=True)
class StreamRebuild(Outcome):
    chunks: int = 0
    unfinished: int = 0
    rows: int = 0
    archived_before: date | None = None


def rebuild(workspace: Workspace, names: Sequence[str]) -> Result[StreamRebuild]:
    result, journals = Result[StreamRebuild](), set[str]()
    _set_aside_if_unreadable(workspace)
    for stream in workspace.streams(names):
        outcome = result.streams[stream.name] = StreamRebuild()
        with outcome.recording():
            _rebuild(workspace, stream, outcome, journals)
    return result


def _set_aside_if_unreadable(workspace: Workspace) -> None:
    file = workspace.policy.state_dir / LEDGER_FILE
    if workspace.policy.ledger_address() or not file.exists() or Database.is_sound(file):
        return
    try:
        for part in file.parent.glob(f"{LEDGER_FILE}*"):
            part.rename(part.with_name(f"damaged-{workspace.run_id}-{part.name}"))
    except OSError as error:
        raise LedgerError(f"Cannot move the damaged ledger aside ({error.strerror}).") from None


def _rebuild(workspace: Workspace, stream: Stream, outcome: StreamRebuild, journals: set[str]) -> None:
    ledger = workspace.ledger
    if not (archive := workspace.archive(stream)):
        place = workspace.policy.store_address(stream.store).identity
        raise StoreError(f"There is no store at {place}; mount its volume.")
    if archive.journal.id not in journals:
        # A ledger that knows more than the store is the only evidence of that loss, so it is not overwritten.
        ledger.index(archive.journal.id, archive.journal.verify())
        journals.add(archive.journal.id)
    register(archive)
    lease = ledger.take_lease(stream.name, workspace.run_id)
    ledger.forget_chunks(lease)
    publisher = Publisher(archive, lease, None, lambda: None)
    publisher.catch_up()
    note_progress(publisher, None)
    chunks = archive.in_order()
    outcome.chunks, outcome.rows = len(chunks), sum(chunk.rows for chunk in chunks)
    outcome.unfinished = sum(chunk.state is not State.PURGED for chunk in chunks)
    outcome.archived_before = Boundary.recorded(archive.journal, stream.name).archived_before
