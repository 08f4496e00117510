from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ebbtide.policy import Calendar, Duration

HOUR = 3_600_000_000
ODD_DAYS = [
    ("Europe/Berlin", date(2026, 3, 29), 23),
    ("America/Sao_Paulo", date(2018, 11, 4), 23),  # midnight skipped
    ("America/Havana", date(2025, 11, 2), 25),  # midnight repeated
    ("America/St_Johns", date(2006, 10, 29), 25),  # from 00:01 back to yesterday's 23:01
    ("America/Toronto", date(1919, 3, 31), 23.5),  # from 23:30 to 00:30
    ("Pacific/Apia", date(2011, 12, 30), 0),  # day skipped
    ("America/Juneau", date(1867, 10, 19), 48),  # day repeated
]
calendars = st.builds(
    Calendar, st.sampled_from([ZoneInfo(zone) for zone, _, _ in ODD_DAYS]), st.sampled_from(["day", "month"])
)
quick = settings(derandomize=True, deadline=None, database=None, max_examples=200)


def micros(moment):
    return (moment - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(microseconds=1)


def assert_inside_its_period(calendar, instant):
    period = calendar.period_of(instant)
    start = calendar.start(period)
    assert start <= instant < calendar.start(calendar.following(period))
    assert calendar.period_of(start - 1) < period == calendar.period_of(start) == calendar.floor(period)


@pytest.mark.parametrize(("zone", "day", "hours"), ODD_DAYS)
def test_days_around_clock_changes_leave_no_gap_and_no_overlap(zone, day, hours):
    calendar = Calendar(ZoneInfo(zone), "day")
    start = calendar.start(day)
    assert calendar.start(calendar.following(day)) - start == hours * HOUR
    for instant in range(start - 3 * HOUR, start + 50 * HOUR, HOUR // 4):
        assert_inside_its_period(calendar, instant)


@quick
@given(calendars, st.datetimes(datetime(2, 1, 1), datetime(9998, 12, 31), timezones=st.just(UTC)))
def test_every_instant_lies_inside_its_period(calendar, moment):
    assert_inside_its_period(calendar, micros(moment))


@pytest.mark.parametrize(
    ("unit", "hot", "cutoff"),
    [
        ("day", None, date(2026, 7, 1)),
        ("day", "1s", date(2026, 6, 30)),
        ("day", "24h", date(2026, 6, 30)),
        ("day", "25h", date(2026, 6, 29)),
        ("day", "30d", date(2026, 6, 1)),
        ("month", None, date(2026, 7, 1)),
        ("month", "30d", date(2026, 6, 1)),
        ("month", "31d", date(2026, 5, 1)),
    ],
)
def test_the_cutoff_counts_from_the_start_of_today_in_the_zone(unit, hot, cutoff):
    now = datetime(2026, 6, 30, 17, tzinfo=UTC)
    assert Calendar(ZoneInfo("Asia/Shanghai"), unit).cutoff(hot and Duration.parse(hot), now) == cutoff


@quick
@given(
    calendars, st.integers(1, 2000), st.datetimes(datetime(2000, 1, 1), datetime(2040, 1, 1), timezones=st.just(UTC))
)
def test_the_cutoff_is_the_first_period_that_is_not_due(calendar, hours, now):
    days = Calendar(calendar.zone, "day")
    limit = days.start(days.period_of(micros(now))) - hours * HOUR
    cutoff = calendar.cutoff(Duration(hours, "h"), now)
    assert calendar.start(cutoff) <= limit < calendar.start(calendar.following(cutoff))
