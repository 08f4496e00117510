"""Works out each chunk's current revision and state from the ledger, the journal and the manifests.

The ledger may be current, a moment behind after a crash, a week old, or empty: one procedure serves them all.
"""

import hashlib
from collections import defaultdict
from dataclasses import replace
from datetime import UTC, date, datetime

from ebbtide.archive.archive import Archive, attempt_of
from ebbtide.archive.layout import Attempt
from ebbtide.archive.manifest import Manifest
from ebbtide.errors import DamageError
from ebbtide.ledger import Chunk, Entry, Kind, State
from ebbtide.ledger.chunks import LIVE
from ebbtide.ledger.marks import Mark, Marks
from ebbtide.sources.clock import MICROSECOND

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MOST_LISTINGS = 40


def survey(archive: Archive, periods: tuple[date, date] | None = None) -> list[Chunk]:
    """Fill `archive.chunks`, changing no record. Gives the ledger's own records.

    With a first and a last period, only those are looked at, at a cost that does not grow with the archive.
    """
    name, journal = archive.stream.name, archive.journal
    record = archive.ledger.stream(name)
    recorded = archive.ledger.chunks(name, periods)
    journal.sync()
    purges: dict[str, Entry] = {}
    for entry in journal.entries(
        name, Kind.PURGE_BEGUN, Kind.PURGE_FINISHED, after=record.journal_number if record else 0
    ):
        chunk_id = entry.body["chunk"]["id"]
        if periods and not periods[0] <= date.fromisoformat(entry.body["chunk"]["period"]) <= periods[1]:
            continue
        if chunk_id not in purges or _weight(entry) >= _weight(purges[chunk_id]):
            purges[chunk_id] = entry
    stored: dict[str, list[Attempt]] = defaultdict(list)
    for attempt in _stored(archive, periods):
        stored[attempt.id].append(attempt)
    live = {chunk.id: chunk for chunk in recorded if chunk.state in LIVE}
    pending = {chunk.attempt: chunk for chunk in recorded if chunk.state is State.VERIFIED}
    archive.chunks = {}
    for chunk_id in sorted(live.keys() | purges.keys() | stored.keys()):
        chunk = live.get(chunk_id)
        if chunk_id in purges:
            chunk = _as_journal_says(archive, chunk, purges[chunk_id])
        if chunk is None or chunk.state is not State.PURGED:
            chunk = _as_store_says(archive, chunk, stored[chunk_id], pending)
        if chunk:
            archive.chunks[chunk_id] = chunk
    return recorded


def _stored(archive: Archive, periods: tuple[date, date] | None) -> list[Attempt]:
    folder, (first, last) = f"{archive.stream.name}/manifests", periods or (date.min, date.max)
    days = range(first.toordinal(), last.toordinal() + 1)
    folders = [folder] if len(days) > _MOST_LISTINGS else [f"{folder}/{date.fromordinal(day)}" for day in days]
    named = ((key, Attempt.named_by(key)) for listed in folders for key in archive.store.keys(listed))
    return [
        found for key, found in named if found and found.manifest == key and str(first) <= found.period <= str(last)
    ]


def _weight(entry: Entry) -> tuple[int, bool]:
    return entry.body["chunk"]["revision"], entry.kind == Kind.PURGE_FINISHED


def _as_journal_says(archive: Archive, chunk: Chunk | None, entry: Entry) -> Chunk:
    named = Chunk.from_facts(archive.stream.name, entry.body["chunk"])
    same = chunk is not None and chunk.attempt == named.attempt
    if chunk and chunk.state is State.PURGED and chunk.revision >= named.revision:
        return chunk
    if entry.kind == Kind.PURGE_FINISHED:
        return replace(named, state=State.PURGED, deleted=named.rows)
    own = archive.ledger.knows_run(named.stream, entry.body["run"])
    if chunk and own and chunk.purge_begun and (same or chunk.revision > named.revision):
        return chunk
    return _unchecked(named)


def _unchecked(chunk: Chunk) -> Chunk:
    """A purge began whose checkpoints this ledger never saw, so any row may have been deleted."""
    return replace(chunk, state=State.PURGING, marks=Marks.all(Mark.PURGED, chunk.rows).pack())


def _as_store_says(
    archive: Archive, chunk: Chunk | None, stored: list[Attempt], pending: dict[str, Chunk]
) -> Chunk | None:
    """Adopt a manifest that was published but never recorded."""
    candidates = [attempt for attempt in stored if chunk is None or attempt.revision > chunk.revision]
    if not candidates:
        return chunk
    found, unreadable = [], []
    for attempt in candidates:
        try:
            data = archive.store.read(attempt.manifest)
            found.append((Manifest.decode(data, attempt, None), hashlib.sha256(data).hexdigest()))
        except DamageError:
            unreadable.append(attempt)
    # Of two attempts at one revision, the earlier run's is from a process that was frozen and taken over.
    found.sort(key=lambda item: (item[0].revision, item[0].run), reverse=True)
    for manifest, sha256 in found:
        adopted = record_of(manifest, sha256)
        if (chunk is None and len(candidates) == 1) or _may_replace(archive, manifest, adopted):
            if chunk is None or not chunk.purge_begun:
                return adopted
            if (own := pending.get(adopted.attempt)) and own.marks is not None:
                return replace(adopted, state=State.PURGING, marks=own.marks, deleted=own.deleted)
            return _unchecked(adopted)
    return chunk or (record_of(*found[0]) if found else _placeholder(archive, unreadable[0]))


def _may_replace(archive: Archive, manifest: Manifest, adopted: Chunk) -> bool:
    """Only if it is whole, and no other run has purged under an earlier revision since it was made."""
    later = archive.journal.entries(adopted.stream, Kind.PURGE_BEGUN, after=manifest.journal_number)
    if any(entry.body["chunk"]["id"] == adopted.id and entry.body["run"] != manifest.run for entry in later):
        return False
    try:
        archive.read(adopted)
    except DamageError:
        return False
    return True


def _placeholder(archive: Archive, attempt: Attempt) -> Chunk:
    calendar, period = archive.policy.calendar(archive.stream), date.fromisoformat(attempt.period)
    bounds = calendar.start(period), calendar.start(calendar.following(period))
    facts = (attempt.stream, attempt.id, attempt.revision, attempt.attempt, period, *bounds, archive.basis, "")
    return Chunk(*facts, state=State.NEEDS_RECOVERY, cause=DamageError.cause)


def record_of(manifest: Manifest, sha256: str) -> Chunk:
    return Chunk(
        manifest.stream,
        manifest.chunk,
        manifest.revision,
        manifest.attempt,
        manifest.period,
        (manifest.starts_at - _EPOCH) // MICROSECOND,
        (manifest.ends_at - _EPOCH) // MICROSECOND,
        manifest.basis,
        manifest.run,
        State.PUBLISHED,
        rows=manifest.files[0].rows,
        child_rows=sum(part.rows for part in manifest.files[1:]),
        size=sum(part.size for part in manifest.files),
        manifest_sha256=sha256,
        published_at=manifest.published_at,
    )


def is_current(archive: Archive, attempt: Attempt) -> bool:
    return attempt.id in archive.chunks and attempt_of(archive.chunks[attempt.id]) == attempt
