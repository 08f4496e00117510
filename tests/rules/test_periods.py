"""Which rows are due, and in which period each falls."""

from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

import pytest

from ebbtide.sources.base import Session
from tests.related.tables import ask, create, day, ids, make_orders, run_as_planned, start
from tests.support.databases import only

IN_UTC = {"time": {"column": "created_at", "timezone": "UTC"}}
TICK = timedelta(microseconds=1)


def periods(project):
    return {path.parent.name.partition("=")[2] for path in project.data_files("orders")}, {
        chunk["period"]: chunk["expected"] for chunk in ask(project, "status", "--chunks")["orders"]["chunks"]
    }


def test_days_are_cut_in_the_policys_zone_however_long_they_are(db, project):
    midnights = [datetime(2020, 3, 8, 5), datetime(2020, 3, 9, 4), datetime(2020, 11, 1, 4), datetime(2020, 11, 2, 5)]
    make_orders(db, [moment for midnight in midnights for moment in (midnight - TICK, midnight)])
    start(project, {"orders": IN_UTC}, timezone="America/New_York")
    run_as_planned(project)
    expected = {"03-07": 1, "03-08": 2, "03-09": 1, "10-31": 1, "11-01": 2, "11-02": 1}
    expected = {f"2020-{name}": rows for name, rows in expected.items()}
    assert periods(project) == (set(expected), expected)


def test_months_are_cut_in_the_policys_zone_and_before_rounds_down_to_one(db, project):
    february, march = datetime(2020, 1, 31, 16), datetime(2020, 2, 29, 16)
    make_orders(db, [february - TICK, february, march - TICK, march])
    start(project, {"orders": IN_UTC | {"period": "month"}}, timezone="Asia/Shanghai")
    assert run_as_planned(project, "--before", "2020-03-20")["orders"]["archived_before"] == "2020-03-01"
    assert (periods(project)[1], ids(db, "orders")) == ({"2020-01-01": 1, "2020-02-01": 2}, [4])


def test_a_time_with_no_zone_is_read_in_the_policys(db, project):
    make_orders(db, [day(2, 0) - TICK, day(2, 0), day(2, 23)])
    start(project, {"orders": {}}, timezone="Asia/Shanghai")
    run_as_planned(project, "--before", "2020-01-02")
    assert ids(db, "orders") == [2, 3]


@only("sqlite")
@pytest.mark.parametrize(("hot", "days"), [("today", 0), ("1d", 1), ("2w", 14)])
def test_the_cutoff_is_hot_before_the_start_of_today(db, project, hot, days):
    # A zone where it is about noon, so that today cannot end during the test.
    zone = f"Etc/GMT{datetime.now(UTC).hour - 12:+d}"
    cutoff = datetime.combine(datetime.now(ZoneInfo(zone)).date() - timedelta(days), time())
    make_orders(db, [cutoff - TICK, cutoff])
    start(project, {"orders": {"hot": hot}}, timezone=zone)
    done = run_as_planned(project, "--before", "2999-01-01")["orders"]
    assert (done["cutoff"], done["archived_before"], ids(db, "orders")) == (*[str(cutoff.date())] * 2, [2])


@only("sqlite")
@pytest.mark.parametrize("indexed", [True, False])
def test_periods_go_oldest_first_whatever_the_order_of_the_keys(db, project, monkeypatch, indexed):
    create(db, "orders", "id integer PRIMARY KEY, at TIME", enumerate(map(day, [3, 1, 4, 2])), index="at" * indexed)
    start(project, {"orders": {"time": "at"}})
    seen, commit = [], Session.commit
    monkeypatch.setattr(Session, "commit", lambda session: commit(session) or seen.append(ids(db, "orders")))
    ask(project, "run")
    assert seen == [[0, 2, 3], [0, 2], [2], []]
