"""Held rows stay online, whichever way a purge would take them, and the rows beside them go on."""

from datetime import datetime

import pytest

from tests.faults.scenes import LOG, approved_log, archive_only, assert_round_trip
from tests.faults.steps import at
from tests.holds.scenes import SIGNED, hold, release
from tests.partitions.test_partitions import make_events
from tests.related.tables import (
    SHOP,
    SHOP_TABLES,
    archived_children,
    ask,
    assert_restores,
    create,
    day,
    ids,
    make_shop,
    run_as_planned,
    snapshots,
    start,
)
from tests.support.databases import only
from tests.support.project import make_log


def test_held_rows_stay_and_are_counted_until_their_release(project):
    copy = approved_log(project, rows=12, days=3)
    hold(project, "--match", "status=failed", "--to", "2020-01-02")
    hold(project, "--from", "2020-01-03", "--match", "amount=4.07", name="other")
    assert ask(project, "plan")[LOG]["stays"] == {"held": 2}
    done = run_as_planned(project)[LOG]
    assert ids(project.db, LOG) == [5, 11]
    assert done["online_before_boundary"] == {"held": 2} and done["archived_before"] == done["cutoff"]
    assert ask(project, "status")[LOG]["online_before_boundary"] == {"held": 2}
    release(project)
    run_as_planned(project)
    assert ids(project.db, LOG) == [11]
    release(project, "other")
    run_as_planned(project)
    assert_round_trip(project, copy)


def test_dates_are_cut_to_the_instant_in_the_policys_zone(project):
    times = ["01 04:59:59.999999", "01 05:00:00", "02 04:59:59.999999", "02 05:00:00"]
    rows = [(n, datetime.fromisoformat(f"2020-01-{time}")) for n, time in enumerate(times, 1)]
    create(project.db, LOG, "id integer PRIMARY KEY, created_at TIME", rows)
    time = {"column": "created_at", "timezone": "UTC"}
    start(project, {LOG: {"time": time, "period": "month"}}, timezone="America/New_York")
    hold(project, "--from", "2020-01-01", "--to", "2020-01-01")
    run_as_planned(project)
    assert ids(project.db, LOG) == [2, 3]


@pytest.mark.parametrize("match", ["note.id=211", "item_id=21"])
def test_a_match_on_a_child_holds_its_family_and_no_other(project, match):
    make_shop(project.db)
    copies = snapshots(project.db, SHOP_TABLES)
    start(project, SHOP)
    hold(project, "--match", match, stream="orders")
    assert run_as_planned(project)["orders"]["online_before_boundary"] == {"held": 1}
    assert [ids(project.db, table) for table in SHOP_TABLES] == [[2, 4], [21, 22, 41, 42], [211, 411]]
    assert_restores(project, "orders", copies)


@pytest.mark.parametrize("scope", [("--match", "id=3"), ("--from", "2020-01-03")])
def test_a_held_reply_keeps_its_thread(project, scope):
    rows = [(1, day(1), None), (2, day(1), 1), (3, day(3), 2), (4, day(1), None), (5, day(2), 4)]
    create(project.db, "post", "id integer PRIMARY KEY, created_at TIME, up integer", rows, {"up": "post (id)"})
    start(project, {"post": {"children": {"reply": {"table": "post", "join": {"up": "id"}}}}})
    hold(project, *scope, stream="post")
    assert run_as_planned(project)["post"]["online_before_boundary"] == {"held": 1, "parent": 2}
    assert ids(project.db, "post") == [1, 2, 3]


@only("sqlite")
@pytest.mark.parametrize(("scope", "held"), [(("--match", "id=2"), [2]), ((), [1, 2, 3])])
def test_a_published_chunk_is_revised_around_held_rows(project, scope, held):
    copy = approved_log(project, rows=3, days=1)
    archive_only(project)
    hold(project, *scope)
    assert run_as_planned(project)[LOG]["online_before_boundary"] == {"held": len(held)}
    assert ids(project.db, LOG) == held
    release(project)
    run_as_planned(project)
    assert_round_trip(project, copy)


@only("sqlite")
def test_the_last_copy_of_a_held_rows_child_stays_in_the_archive(project):
    make_shop(project.db)
    start(project, SHOP, purge=False)
    ask(project, "run")
    project.db.execute("DELETE FROM item WHERE id = 22")
    start(project, SHOP)
    hold(project, "--match", "id=2", stream="orders")
    ask(project, "run")
    assert ids(project.db, "orders") == [2, 4]
    release(project)
    ask(project, "run")
    assert ids(project.db, "orders") == [4]
    assert archived_children(project, "orders", "item", "id") == [(11,), (12,), (21,), (22,), (31,), (32,)]


@only("sqlite")
def test_rows_that_came_back_after_their_purge_are_held_too(project):
    copy = approved_log(project, rows=3, days=1)
    ask(project, "run")
    project.db.execute(f"INSERT INTO {LOG} SELECT * FROM {copy}")
    hold(project, "--match", "id=2")
    assert run_as_planned(project)[LOG]["online_before_boundary"] == {"held": 1}
    assert ids(project.db, LOG) == [2]


@only("sqlite")
def test_one_hold_covers_a_subject_in_every_stream_that_has_the_column_and_stops_no_group(project):
    for table in ("a", "b"):
        make_log(project.db, 6, 2, table)
    create(project.db, "c", "id integer PRIMARY KEY, created_at TIME", [(5, day(1))])
    start(project, {"a": {}, "b": {"archive": False}, "c": {}}, groups={"all": ["a", "b", "c"]})
    assert list(hold(project, "--all-streams", "--match", "status=failed", "--json", stream=None).json["streams"]) == [
        *"ab"
    ]
    run_as_planned(project)
    assert [ids(project.db, table) for table in "abc"] == [[5], [5], []]
    release(project)
    run_as_planned(project)
    assert [ids(project.db, table) for table in "abc"] == [[], [], []]


def test_a_row_that_comes_to_match_just_before_its_delete_stays_though_it_has_no_archive(project):
    approved_log(project, rows=3, days=1, archive=False)
    hold(project, "--match", "status=disputed")
    change = f"UPDATE {LOG} SET status = 'disputed' WHERE id = 2"
    with at("after", "commit journal deletion_begun", lambda: project.db.execute(change)):
        ask(project, "run")
    assert ids(project.db, LOG) == [2]


@only("postgresql", "mysql")
@pytest.mark.parametrize("archive", [True, False])
def test_only_the_partition_with_a_held_row_goes_row_by_row(project, archive):
    make_events(project.db, days=4)
    start(project, {"events": {"archive": archive}})
    hold(project, "--match", "body=event 2", "--to", "2020-01-02", stream="events")
    assert ask(project, "run")["events"]["partitions_emptied"] == ["p1"]
    assert ids(project.db, "events") == [3, 1000]


@only("sqlite")
def test_a_hold_whose_column_is_gone_stops_the_stream_until_it_is_followed(project):
    approved_log(project, rows=6, days=1)
    hold(project, "--match", "status=failed")
    project.db.execute(f"ALTER TABLE {LOG} RENAME COLUMN status TO state")
    for command in ("plan", "run"):
        result = project.cli(command)
        assert result.code == 2 and "The hold case cannot be evaluated" in result.err
    assert project.db.count(LOG) == 6
    start(project, {LOG: {"renamed": {"status": "state"}}})
    ask(project, "run")
    assert ids(project.db, LOG) == [5]


@only("sqlite")
def test_renaming_a_stream_does_not_free_its_rows(project):
    approved_log(project, rows=3, days=1)
    hold(project, "--match", "id=2")
    start(project, {"requests": {"table": LOG}})
    assert "The hold case is on api_log" in project.cli("run").err
    assert project.db.count(LOG) == 3
    hold(project, "--match", "id=2", name="again", stream="requests")
    release(project)
    ask(project, "run")
    assert ids(project.db, LOG) == [2]


@only("sqlite")
def test_a_stream_cannot_leave_its_holds_behind_in_another_store(project):
    approved_log(project, rows=3, days=1, archive=False)
    hold(project)
    ask(project, "run")
    project.write({LOG: {"archive": False}}, store={"url": "elsewhere"})
    for command in (("approve", *SIGNED), ("run",)):
        assert "keeps the hold case" in project.cli(*command).err
    assert project.db.count(LOG) == 3
