"""Archived rows that have outlived their `keep`."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from ebbtide.archive import Archive
from ebbtide.guards.holds import active_holds, may_touch
from ebbtide.ledger import Chunk
from ebbtide.policy.expiry import expiry_of

# More than a calendar's months and years can fall short of their nominal length.
_SLACK_SECONDS = 5 * 86_400


@dataclass
class OverdueArchives:
    """`held_rows` are past their time too, in chunks that a hold may touch, and are not among `rows`."""

    chunks: int = 0
    rows: int = 0
    since: datetime | None = None
    held_rows: int = 0


def overdue_among(archive: Archive, chunks: Iterable[Chunk], now: datetime) -> OverdueArchives:
    stream, zone, found = archive.stream, archive.policy.zone, OverdueArchives()
    holds = active_holds(archive.journal, stream.name)
    for chunk in chunks:
        expiry = expiry_of(stream.keep, stream.expiry_grace, zone, chunk.ends_at, chunk.published_at)
        if not expiry or expiry.at > now:
            continue
        if holds and may_touch(holds, archive, chunk):
            found.held_rows += chunk.rows
        else:
            found.chunks, found.rows = found.chunks + 1, found.rows + chunk.rows
            found.since = min(expiry.at, found.since or expiry.at)
    return found


def overdue_in_ledger(archive: Archive, now: datetime) -> OverdueArchives:
    """The ledger picks out the chunks that are near or past their time, so only those are looked at."""
    stream = archive.stream
    seconds = {"row": 0.0, "archived": stream.expiry_grace.seconds if stream.expiry_grace else 0.0}
    for keep in stream.keep:
        if keep.duration is None:
            return OverdueArchives()
        seconds[keep.counted_from] = max(seconds[keep.counted_from], keep.duration.seconds)
    if not stream.keep:
        return OverdueArchives()
    ended, published = (now.timestamp() - seconds[start] + _SLACK_SECONDS for start in ("row", "archived"))
    published_before = datetime.fromtimestamp(max(0, published), UTC).isoformat()
    return overdue_among(archive, archive.ledger.chunks_before(stream.name, int(ended * 1e6), published_before), now)
