"""Where each of a stream's periods is now, as stretches of days."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Literal

from ebbtide.ledger import Chunk, State
from ebbtide.policy import Calendar

Place = Literal["expired", "archived", "both", "overdue", "online"]


@dataclass
class Stretch:
    """From `first` to `last`, both included. `rows` are those archived or destroyed; online ones are not counted."""

    place: Place
    first: date
    last: date
    rows: int = 0


def stretches(
    calendar: Calendar,
    chunks: Iterable[Chunk],
    expired: Iterable[Chunk],
    oldest_due: date | None,
    cutoff: date,
    today: date,
) -> list[Stretch]:
    """Oldest first. A period goes by its least advanced chunk, and one with no rows joins like neighbours."""
    places: dict[date, Place] = {}
    rows: dict[tuple[date, Place], int] = defaultdict(int)
    for chunk in expired:
        places[chunk.period] = "expired"
        rows[chunk.period, "expired"] += chunk.rows
    for chunk in chunks:
        unfinished = chunk.state is not State.PURGED or places.get(chunk.period) == "both"
        places[chunk.period] = "both" if unfinished else "archived"
        rows[chunk.period, "both"] = rows[chunk.period, "archived"] = rows[chunk.period, "archived"] + chunk.rows
    found: list[Stretch] = []
    for period, place in sorted(places.items()):
        if not found or found[-1].place != place:
            found.append(Stretch(place, period, period))
        found[-1].last = calendar.following(period) - timedelta(days=1)
        found[-1].rows += rows[period, place]
    after = found[-1].last + timedelta(days=1) if found else date.min
    if oldest_due and (first := max(oldest_due, after)) < cutoff:
        found.append(Stretch("overdue", first, cutoff - timedelta(days=1)))
    return [*found, Stretch("online", min(max(cutoff, after), today), today)]
