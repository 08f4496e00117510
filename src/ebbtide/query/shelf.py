"""What queries know about the archives, kept between calls wherever it cannot change or is cheap to confirm."""

import os
import threading
import time
import weakref
from collections.abc import Hashable
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import TYPE_CHECKING, Self

from ebbtide.archive import Archive, catching_up, index
from ebbtide.archive.archive import attempt_of
from ebbtide.archive.index import ChunkIndex
from ebbtide.archive.manifest import Part
from ebbtide.errors import MissingObjectError, StoreError, UnapprovedError
from ebbtide.guards.approvals import points_at_replica, points_elsewhere
from ebbtide.ledger import Chunk, Kind
from ebbtide.ledger.journal import store_id
from ebbtide.lifecycle.workspace import LEDGER_FILE, Workspace
from ebbtide.policy import Policy, Stream
from ebbtide.query.engine import Engine
from ebbtide.query.files import Checks, Footer
from ebbtide.query.memory import Memory
from ebbtide.query.subjects import declared
from ebbtide.sources.tables import Definition
from ebbtide.stores import open_store

if TYPE_CHECKING:
    from ebbtide.lifecycle.roster import Asking

Periods = tuple[date, date] | None

# Only a chunk that another host, with a ledger of its own, has published and not begun to purge can be this late.
_LISTING_SECONDS = 60
_INDEX_BYTES = 256 << 20
_MOST_CHUNKS = 50_000


@dataclass(frozen=True, slots=True)
class Stored:
    """What a query needs of a manifest. Equal definitions are one object."""

    form: str
    bounds: tuple[int, int] | None
    parts: dict[str, Part]


class Shelf:
    """Safe to share between threads. It holds the ledger open until it is dropped, but never a source."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.indexes = Memory[ChunkIndex](_INDEX_BYTES)
        self.manifests = Memory[Stored](_MOST_CHUNKS)
        self.footers = Memory[Footer](_MOST_CHUNKS)
        self.checks = Checks(_MOST_CHUNKS)
        self._listings = Memory[tuple[Hashable, float, list[Chunk]]](2 * _MOST_CHUNKS)
        self._definitions: dict[Definition, Definition] = {}
        self._opened: tuple[Hashable, Workspace] | None = None
        self._engines: dict[int, Engine] = {}
        self._turn = threading.Lock()
        self._spread: dict[str, tuple[object, Self]] = {}
        self._approved_at: dict[str, tuple[str, int]] = {}

    def with_shards(self, asking: "Asking") -> Self:
        """The shelf for the policy with its fleets' shards as they are now. It is kept until they change."""
        if self.policy.unspread or not self.policy.fleets:
            return self
        roster = self.workspace.muster(asking)
        if not (known := self._spread.get(asking)) or known[0] != roster.shards:
            known = self._spread[asking] = roster.shards, type(self)(roster.policy())
        return known[1]

    @cached_property
    def tables(self) -> dict[str, tuple[Stream, str]]:
        return declared(self.policy)

    @property
    def workspace(self) -> Workspace:
        """A new one if the ledger's file has come, gone or been replaced, or if this process has forked."""
        try:
            ledger = (self.policy.state_dir / LEDGER_FILE).stat().st_ino
        except OSError:
            ledger = None
        with self._turn:
            if not self._opened or self._opened[0] != (ledger, os.getpid()):
                self._opened = (ledger, os.getpid()), (workspace := Workspace(self.policy))
                weakref.finalize(workspace, workspace.ledger.database.close)
            return self._opened[1]

    def engine(self) -> Engine:
        """A connection to an engine that is kept running, and reaches no file: for parsing, and for our own SQL."""
        with self._turn:
            if os.getpid() not in self._engines:
                self._engines[os.getpid()] = kept = Engine.start(self.policy.timezone)
                weakref.finalize(self, kept.close)
            return self._engines[os.getpid()].branch()

    def archive(self, stream: Stream) -> Archive:
        """With its journal up to date. The caller closes it."""
        workspace = self.workspace
        try:
            if journal := workspace.journal(stream):
                return Archive(self.policy, stream, journal, workspace.ledger)
        except StoreError:
            if store_id(open_store(self.policy, stream.store)):
                raise
        raise MissingObjectError(
            f"There is no store at {self.policy.store_address(stream.store).identity} for the archive of "
            f"{stream.name}; mount its volume or, if nothing was ever archived, use --tier hot."
        )

    def require_own_source(self, archive: Archive) -> None:
        """Before online rows join archived ones: another database's would make a wrong answer that looks right."""
        name, head = archive.stream.name, (archive.journal.id, archive.journal.number)
        if self._approved_at.get(name) == head:
            return
        policy, stream = self.policy, archive.stream
        if not points_elsewhere(policy, stream, archive.journal) or points_at_replica(policy, stream):
            self._approved_at[name] = head
        elif self.chunks(archive, None):
            raise UnapprovedError(
                f"The URL of {name} is not the approved one, so its archive may be of another database; correct it, "
                f"read only the hot or the cold tier or, if the database has moved, run `ebbtide approve {name}`."
            )

    def chunks(self, archive: Archive, periods: Periods, fresh: bool = False) -> list[Chunk]:
        """Every purge begins with an entry in the journal, so a listing without a later entry misses no purged row."""
        name, now = archive.stream.name, time.monotonic()
        latest = (archive.journal.latest(name, kind) for kind in (Kind.PURGE_BEGUN, Kind.EXPIRY))
        state = archive.journal.id, *(entry and entry.sha256 for entry in latest), archive.ledger.last_change(name)
        known = self._listings.get((name, periods))
        if known and not fresh and known[0] == state and now < known[1] + _LISTING_SECONDS:
            return known[2]
        view = Archive(self.policy, archive.stream, archive.journal, archive.ledger)
        try:
            catching_up.survey(view, periods)
        finally:
            view.close()
        return self._listings.keep((name, periods), (state, now, view.in_order()), len(view.chunks) + 1)[2]

    def stored(self, archive: Archive, chunk: Chunk) -> Stored:
        if known := self.manifests.get(key := (chunk.attempt, chunk.manifest_sha256)):
            return known
        manifest = archive.manifest(chunk)
        parts = {
            part.child: part.model_copy(update={"table": self._definitions.setdefault(part.table, part.table)})
            for part in manifest.files
        }
        return self.manifests.keep(key, Stored(manifest.form, manifest.bounds, parts))

    def index(self, archive: Archive, chunk: Chunk) -> ChunkIndex | None:
        found = self.indexes.get(chunk.attempt) or index.read(archive.store, attempt_of(chunk))
        return found and self.indexes.keep(chunk.attempt, found, found.size + 1000)
