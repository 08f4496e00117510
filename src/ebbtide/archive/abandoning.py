"""Keeps an attempt that is being cleared away from being adopted, on a store with no rename to fail its writer.

There a frozen writer's manifest can land at any time. The sweeper journals first and looks for the manifest second;
an adopter looks in the other order. So either the sweeper spares the attempt, or the adopter passes it over.
"""

from collections import Counter

from ebbtide.archive.archive import Archive
from ebbtide.archive.layout import Attempt
from ebbtide.ledger import Kind


def give_up(archive: Archive, attempt: Attempt) -> bool:
    """True if the attempt has no manifest, and no run will ever adopt it."""
    if _has_manifest(archive, attempt):
        return False
    if _renames(archive, attempt):
        return True
    archive.journal.append(Kind.ABANDONMENT, attempt.stream, attempt=attempt.name, withdrawn=False)
    if landed := _has_manifest(archive, attempt):
        archive.journal.append(Kind.ABANDONMENT, attempt.stream, attempt=attempt.name, withdrawn=True)
    return not landed


def given_up(archive: Archive, listed: list[Attempt]) -> set[Attempt]:
    """Which of these attempts, whose manifests have been seen, must not be adopted."""
    if not listed or _renames(archive, listed[0]):
        return set()
    archive.journal.sync()
    standing = Counter[str]()
    for entry in archive.journal.entries(archive.stream.name, Kind.ABANDONMENT):
        standing[entry.body["attempt"]] += -1 if entry.body["withdrawn"] else 1
    return {attempt for attempt in listed if standing[attempt.name] > 0}


def _has_manifest(archive: Archive, attempt: Attempt) -> bool:
    return attempt.manifest in archive.store.keys(attempt.manifest.rpartition("/")[0])


def _renames(archive: Archive, attempt: Attempt) -> bool:
    """A folder needs no entry, which also lets a full disk be cleared."""
    return archive.store.local_path(attempt.manifest) is not None
