"""Rows and tables that change between export and purge, and rows that turn up after it."""

import itertools
import random
import threading
from contextlib import closing, nullcontext
from datetime import UTC, datetime

import pytest

from tests.faults.killing import leftovers
from tests.faults.scenes import (
    LOG,
    add_row,
    approved_log,
    archive_only,
    assert_round_trip,
    causes,
    ids,
    lose_state,
    run,
    stored,
)
from tests.faults.steps import at, watching
from tests.support.databases import only

at_either_time = pytest.mark.parametrize("between_runs", [False, True], ids=["during a run", "between runs"])


def _run_with_change_after_export(project, change, between_runs):
    if between_runs:
        archive_only(project)
        change()
    with nullcontext() if between_runs else at("after", "ledger published", change):
        return run(project)


@at_either_time
def test_rows_updated_moved_deleted_and_back_dated_after_export_all_end_right(project, between_runs):
    db = project.db
    approved_log(project, rows=4, days=1)

    def change():
        db.execute(f"UPDATE {LOG} SET status = 'updated' WHERE id = 1")
        db.execute(f"UPDATE {LOG} SET created_at = %s WHERE id = 2", [datetime.now(UTC).replace(tzinfo=None)])
        db.execute(f"DELETE FROM {LOG} WHERE id = 3")
        add_row(project, 5, "2020-01-01 05:00:00", "back-dated")

    _run_with_change_after_export(project, change, between_runs)
    assert project.archived(LOG, "id, status") == [(1, "updated"), (3, "done"), (4, "done"), (5, "back-dated")]
    assert (ids(project), leftovers(project, LOG)) == ({2}, [])


@only("sqlite")
def test_a_chunk_whose_rows_all_became_young_holds_none(project):
    approved_log(project, rows=3, days=1)
    archive_only(project)
    project.db.execute(f"UPDATE {LOG} SET created_at = datetime('now')")
    run(project)
    assert (project.archived(LOG), ids(project)) == ([], {1, 2, 3})
    assert (project.cli("verify").code, project.cli("restore", LOG, "--execute").code) == (0, 0)


@at_either_time
def test_a_column_added_after_export_is_archived_with_its_values(project, between_runs):
    db, copies = project.db, []
    approved_log(project, rows=3, days=1)

    def change():
        db.execute(f"ALTER TABLE {LOG} ADD COLUMN region varchar(9) DEFAULT 'north'")
        copies.append(db.snapshot(LOG))

    _run_with_change_after_export(project, change, between_runs)
    assert project.archived(LOG, "id, region") == [(1, "north"), (2, "north"), (3, "north")]
    assert_round_trip(project, copies[0])


def test_a_column_dropped_after_export_stays_in_the_archive(project):
    approved_log(project, rows=2, days=1)
    _run_with_change_after_export(project, lambda: project.db.execute(f"ALTER TABLE {LOG} DROP COLUMN body"), False)
    assert (project.archived(LOG, "id, body"), ids(project)) == ([(1, "request 1"), (2, "request 2")], set())


@only("postgresql", "mysql")
def test_a_change_of_the_servers_time_zone_after_export_purges_the_same_rows(project, request):
    db = project.db
    approved_log(project, rows=48, days=2)
    if db.dialect == "mysql":
        db.execute(f"ALTER TABLE {LOG} MODIFY created_at timestamp(6) NOT NULL DEFAULT '2001-01-01'")
    copy = db.snapshot(LOG)
    archive_only(project)
    before = stored(project, LOG)
    if db.dialect == "mysql":
        request.addfinalizer(lambda: db.execute("SET GLOBAL time_zone = DEFAULT"))
        db.execute("SET GLOBAL time_zone = '+09:00'")
    else:
        db.execute(f"ALTER DATABASE {db.name} SET TimeZone = 'Asia/Tokyo'")
    run(project, "--before", "2020-01-02")
    assert ids(project) == set(range(25, 49))
    run(project)
    assert stored(project, LOG) == before
    assert_round_trip(project, copy)


@only("sqlite")
def test_the_policys_time_zone_cannot_change_under_chunks_that_are_not_purged(project):
    approved_log(project)
    archive_only(project)
    project.write({LOG: {}}, timezone="Asia/Tokyo")
    assert project.cli("approve", "--by", "tester", "--reason", "test").code == 2
    assert causes(run(project, code=3)) == ["unapproved"]


def test_late_rows_and_reused_ids_become_further_chunks(project):
    approved_log(project, rows=2, days=1)
    boundary, before = run(project)["archived_before"], stored(project, LOG)
    add_row(project, 1, "2020-01-01 05:00:00", "reused")
    add_row(project, 9, "2019-12-01 05:00:00", "late")
    assert run(project)["archived_before"] >= boundary
    assert project.archived(LOG, "id, status") == [(1, "done"), (1, "reused"), (2, "done"), (9, "late")]
    assert stored(project, LOG).items() >= before.items()
    assert project.cli("restore", LOG, "--execute").code == 3
    assert ids(project) == {1, 2, 9}


def test_of_rows_back_after_a_failover_the_same_go_and_a_different_one_waits_for_a_decision(project):
    db, copy = project.db, approved_log(project, rows=3, days=1)
    run(project)
    before = stored(project, LOG)
    db.execute(f"INSERT INTO {LOG} SELECT * FROM {copy}; UPDATE {LOG} SET status = 'other' WHERE id = 2")
    lose_state(project)
    report = run(project, code=3)
    assert (causes(report), report["online_before_boundary"]) == (["conflict"], {"conflict": 1})
    assert (ids(project), stored(project, LOG)) == ({2}, before)
    project.write({LOG: {"on_conflict": "archive_both"}})
    project.approve()
    run(project)
    assert project.archived(LOG, "id, status") == [(1, "done"), (2, "done"), (2, "other"), (3, "done")]
    assert ids(project) == set()


def test_writers_busy_with_old_rows_throughout_a_run_lose_no_write(project):
    approved_log(project, rows=120, days=3, chunk_rows=20)
    expected, deleted = dict(project.db.rows(f"SELECT id, status FROM {LOG}")), set()
    turns, finished, failures = threading.Semaphore(0), threading.Event(), []

    def write(connection):
        chance, cursor = random.Random(1), connection.cursor()
        for number in itertools.count(1000):
            if not turns.acquire() or finished.is_set():
                return
            key, kind, day = chance.choice(list(expected)), chance.random(), chance.randint(1, 3)
            if kind < 0.05:
                cursor.execute(f"INSERT INTO {LOG} (id, created_at, status) VALUES ({number}, '2020-01-0{day}', 'new')")
                expected[number] = "new"
            elif kind < 0.1:
                cursor.execute(f"DELETE FROM {LOG} WHERE id = {key}")
                deleted.update([key] * cursor.rowcount)
            else:
                cursor.execute(f"UPDATE {LOG} SET status = 'v{number}' WHERE id = {key}")
                expected.update([(key, f"v{number}")] * cursor.rowcount)

    def writer():
        try:
            with closing(project.db.connect()) as connection:
                write(connection)
        except Exception as error:
            failures.append(error)

    thread = threading.Thread(target=writer)
    thread.start()
    with watching(lambda step: step.when == "after" and turns.release()):
        first = project.cli("run", "--json")
    finished.set()
    turns.release()
    thread.join()
    assert (failures, first.code in (0, 3)) == ([], True), first
    assert first.json["streams"][LOG]["revisions"] > 0
    run(project)
    archived = project.archived(LOG, "id, status")
    assert [row for row in archived if row[0] not in deleted] == sorted(
        row for row in expected.items() if row[0] not in deleted
    )
    assert len(archived) == len(dict(archived))
    assert (ids(project), leftovers(project, LOG)) == (set(), [])


@only("postgresql", "mysql")
def test_damage_that_is_met_on_reading_a_changed_rows_chunk_back_is_recorded(project):
    approved_log(project, rows=4, days=1)

    def change_and_damage():
        project.db.execute(f"UPDATE {LOG} SET status = 'new' WHERE id = 2")
        (path,) = project.data_files(LOG)
        path.write_bytes(path.read_bytes()[:-1])

    with at("after", "commit journal purge_begun", change_and_damage):
        run(project, code=5)
    chunks = project.cli("status", "--chunks", "--json").json["streams"][LOG]["chunks"]
    assert ([chunk["state"] for chunk in chunks], project.db.count(LOG)) == (["needs_recovery"], 4)
