from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from ebbtide.policy import Calendar, Duration
from ebbtide.policy.expiry import expiry_of
from ebbtide.policy.streams import Keep

PUBLISHED = "2026-03-01T12:00:00+00:00"
INSTANT = timedelta(microseconds=1)


def expiry(day, *keeps, grace=None, zone="UTC", published=PUBLISHED):
    calendar = Calendar(ZoneInfo(zone), "day")
    ends_at = calendar.start(calendar.following(date.fromisoformat(day)))
    keeps = [Keep.model_validate(keep if isinstance(keep, dict) else {"for": keep}) for keep in keeps]
    return expiry_of(keeps, grace and Duration.parse(grace), calendar.zone, ends_at, published)


@pytest.mark.parametrize(
    ("day", "keep", "zone", "expected"),
    [
        ("2026-01-10", "1y", "UTC", "2027-01-11T00:00Z"),
        ("2026-01-10", "1y", "Asia/Shanghai", "2027-01-10T16:00Z"),
        ("2026-01-30", "1mo", "UTC", "2026-03-01T00:00Z"),
        ("2024-02-28", "1y", "UTC", "2025-03-01T00:00Z"),
        ("2026-10-23", "1d", "Europe/Berlin", "2026-10-24T22:00Z"),
        ("2026-10-24", "1d", "Europe/Berlin", "2026-10-25T23:00Z"),
    ],
)
def test_a_chunk_is_kept_until_its_last_possible_row_is_old_enough(day, keep, zone, expected):
    assert expiry(day, keep, zone=zone).kept_until == datetime.fromisoformat(expected)


def test_the_longest_requirement_wins_and_is_named():
    law = {"for": "1y", "from": "archived", "basis": "compliance", "ref": "12.4"}
    found = expiry("2025-06-01", "18mo", law)
    assert (found.at, found.keep.ref) == (datetime(2027, 3, 1, 12, tzinfo=UTC) + INSTANT, "12.4")
    assert expiry("2025-06-01", "2y", law).keep.basis == "business"


def test_the_grace_counts_from_publication():
    found = expiry("2020-01-01", "1y", grace="7d")
    assert (found.kept_until.year, found.at) == (2021, datetime(2026, 3, 8, 12, tzinfo=UTC) + INSTANT)


def test_for_ever_outlasts_everything():
    assert expiry("2020-01-01") is None
    assert expiry("2020-01-01", "1d", "forever") is None
    assert expiry("9500-01-01", "1000y") is None
    assert expiry("2020-01-01", "1d", published="") is None
