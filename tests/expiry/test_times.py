"""A chunk's period is not always the time of its rows: the stream's `time` can change, and a thread has many."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.expiry.scenes import DUE, archived_ids, configure, expire, hold, release
from tests.faults.scenes import LOG, ids
from tests.forms.scenes import report
from tests.support.databases import only

pytestmark = only("sqlite")
RECENT = datetime.now(UTC).replace(tzinfo=None, microsecond=0) - timedelta(days=60)
JANUARY = ("--from", "2020-01-01", "--to", "2020-01-01")


def tickets(project, second_closed) -> None:
    project.db.execute(f"CREATE TABLE {LOG} (id INTEGER PRIMARY KEY, created_at TEXT NOT NULL, closed_at TEXT)")
    project.db.insert(
        LOG, [(1, "2020-01-01 03:00:00", "2020-03-01 03:00:00"), (2, "2020-01-02 03:00:00", second_closed)]
    )
    configure(project)


def test_keep_counts_from_the_time_column_that_is_approved_now(project):
    tickets(project, RECENT)
    report(project, "run")
    configure(project, time="closed_at", **DUE)
    foreseen, done = report(project, "expire"), expire(project)
    assert archived_ids(project) == [2]
    assert done == foreseen | {"executed": True} and done["waiting"] == {"younger_rows": 1}


def test_a_thread_stays_until_its_last_reply_is_past_keep(project):
    project.db.execute(f"CREATE TABLE {LOG} (id INTEGER PRIMARY KEY, created_at TEXT NOT NULL, parent_id INTEGER)")
    old = [(3, "2020-01-02 00:00:00", None), (4, "2020-05-01 00:00:00", 3)]
    project.db.insert(LOG, [(1, "2020-01-01 00:00:00", None), (2, RECENT, 1), *old])
    configure(project, children={"reply": {"table": LOG, "join": {"parent_id": "id"}}}, **DUE)
    expired = report(project, "run")["expired"]
    assert (ids(project), archived_ids(project), expired["waiting"]) == (set(), [1], {"younger_rows": 1})


def test_a_hold_by_date_finds_rows_that_were_archived_by_another_column(project):
    tickets(project, "2020-06-01 03:00:00")
    report(project, "run")
    configure(project, time="closed_at", **DUE)
    hold(project, "--from", "2020-06-01", "--to", "2020-06-01")
    expire(project)
    assert archived_ids(project) == [2]


CHANGES = [{"time": "closed_at"}, {"top": {"timezone": "Asia/Shanghai"}}]


@pytest.mark.parametrize("change", CHANGES)
def test_reading_time_another_way_frees_no_archived_row_from_a_hold(project, change):
    tickets(project, "2020-06-01 03:00:00")
    report(project, "run")
    hold(project, *JANUARY)
    configure(project, **change, **DUE)
    expire(project)
    assert 1 in archived_ids(project)
    release(project)
    expire(project)
    assert archived_ids(project) == []


@pytest.mark.parametrize("change", CHANGES)
def test_reading_time_another_way_frees_no_online_row_from_a_hold(project, change):
    tickets(project, "2020-06-01 03:00:00")
    hold(project, *JANUARY)
    configure(project, **change)
    result = project.cli("run")
    assert ids(project) == {1, 2} and result.code and "hold case cannot be evaluated" in " ".join(result.err.split())
    hold(project, "--match", "id=1", name="again")
    release(project)
    report(project, "run")
    assert ids(project) == {1}


def test_a_hold_by_date_follows_a_renamed_time_column(project):
    tickets(project, None)
    hold(project, *JANUARY)
    project.db.execute(f"ALTER TABLE {LOG} RENAME COLUMN created_at TO opened_at")
    configure(project, time="opened_at", renamed={"created_at": "opened_at"})
    report(project, "run")
    assert ids(project) == {1}
