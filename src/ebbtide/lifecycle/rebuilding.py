"""`ledger rebuild`: make the ledger again from the store alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from ebbtide.archive import Archive
from ebbtide.archive.publishing import Publisher
from ebbtide.errors import LedgerError, StoreError
from ebbtide.ledger import Journal, Ledger, State
from ebbtide.ledger.database import Database
from ebbtide.ledger.journal import store_id
from ebbtide.lifecycle.boundaries import Boundary
from ebbtide.lifecycle.results import Outcome, Result
from ebbtide.lifecycle.tenure import note_progress
from ebbtide.lifecycle.workspace import LEDGER_FILE, Workspace
from ebbtide.policy import Stream
from ebbtide.stores import open_store


@dataclass(kw_only=True)
class StreamRebuild(Outcome):
    chunks: int = 0
    unfinished: int = 0
    rows: int = 0
    archived_before: date | None = None


def rebuild(workspace: Workspace, names: Sequence[str]) -> Result[StreamRebuild]:
    result, journals = Result[StreamRebuild](), dict[str, Journal]()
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


def _rebuild(workspace: Workspace, stream: Stream, outcome: StreamRebuild, journals: dict[str, Journal]) -> None:
    policy, ledger = workspace.policy, workspace.ledger
    store = open_store(policy, stream.store)
    if not (identifier := store_id(store)):
        raise StoreError(f"There is no store at {policy.store_address(stream.store).identity}; mount its volume.")
    if identifier not in journals:
        # Nothing is forgotten until the store has shown that it has a whole chain to put in its place.
        Journal(store, identifier, Ledger(Database.in_memory())).sync()
        ledger.forget_journal(identifier)
        journals[identifier] = Journal(store, identifier, ledger)
    ledger.register(stream.name, identifier, policy.group_of(stream.name))
    lease = ledger.take_lease(stream.name, workspace.run_id)
    ledger.forget_chunks(lease)
    archive = Archive(policy, stream, journals[identifier], ledger)
    try:
        publisher = Publisher(archive, lease, None, lambda: None)
        publisher.catch_up()
        note_progress(publisher, None)
    finally:
        archive.close()
    chunks = archive.in_order()
    outcome.chunks, outcome.rows = len(chunks), sum(chunk.rows for chunk in chunks)
    outcome.unfinished = sum(chunk.state is not State.PURGED for chunk in chunks)
    outcome.archived_before = Boundary.recorded(archive.journal, stream.name).archived_before
