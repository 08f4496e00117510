from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ebbtide.errors import PolicyError
from ebbtide.policy import Duration

BERLIN = ZoneInfo("Europe/Berlin")
durations = st.builds(Duration, st.integers(1, 900), st.sampled_from(["s", "min", "h", "d", "w", "mo", "y"]))
moments = st.datetimes(datetime(1950, 1, 1), datetime(2200, 1, 1), timezones=st.just(BERLIN))


@pytest.mark.parametrize(("text", "meant"), [("30 days", "30d"), ("1Y", "1y"), ("6 months", "6mo"), ("010s", "10s")])
def test_everyday_spellings_have_one_canonical_form(text, meant):
    assert str(Duration.parse(text)) == meant


@pytest.mark.parametrize("text", ["30", "0", "0d", "1m", "1M", "5ms", "-1d", "1.5d", "1h30min", "", "1001y"])
def test_ambiguous_or_absurd_durations_are_refused(text):
    with pytest.raises(PolicyError):
        Duration.parse(text)


def test_months_and_years_stop_at_the_end_of_a_shorter_month():
    assert Duration.parse("1mo").before(datetime(2024, 3, 31)) == datetime(2024, 2, 29)
    assert Duration.parse("1y").after(datetime(2024, 2, 29)) == datetime(2025, 2, 28)


def test_a_day_keeps_the_time_of_day_across_a_clock_change_and_24_hours_do_not():
    noon = datetime(2026, 3, 28, 12, tzinfo=BERLIN)
    assert Duration.parse("1d").after(noon).hour == 12
    assert Duration.parse("24h").after(noon).hour == 13


def test_sentinel_dates_stop_at_the_ends_of_the_calendar():
    assert Duration.parse("1y").after(datetime(9999, 12, 31, tzinfo=UTC)) == datetime.max.replace(tzinfo=UTC)
    assert Duration.parse("1d").before(datetime.min) == datetime.min


@settings(derandomize=True, deadline=None, database=None)
@given(durations, moments)
def test_a_shift_stays_near_the_nominal_length(duration, moment):
    assert Duration.parse(str(duration)) == duration
    nominal = timedelta(seconds=duration.seconds)
    slack = timedelta(0) if duration.unit in ("s", "min", "h") else timedelta(hours=3)
    if duration.unit in ("mo", "y"):
        slack = timedelta(days=4) + nominal / 1400
    assert abs(duration.after(moment).astimezone(UTC) - moment.astimezone(UTC) - nominal) <= slack
    assert abs(moment.astimezone(UTC) - duration.before(moment).astimezone(UTC) - nominal) <= slack
