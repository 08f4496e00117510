"""Dropped connections, commits of unknown outcome and timeouts."""

from contextlib import closing

import pytest

from ebbtide.errors import TransientError
from tests.faults.killing import leftovers, saved
from tests.faults.scenes import (
    COMMIT,
    LOG,
    add_row,
    approved_log,
    assert_recovers,
    assert_round_trip,
    causes,
    drop_connections,
    ids,
    run,
)
from tests.faults.steps import at, watching
from tests.support.databases import only


@only("postgresql", "mysql")
def test_a_run_goes_on_after_its_connections_are_dropped(project):
    copy = approved_log(project, rows=3, days=1)
    put_back = saved(project, [LOG])
    for label in ("stage .*parquet", "commit .*manifests", "commit journal purge_begun", COMMIT):
        put_back()
        with at("before", label, lambda: drop_connections(project.db)):
            assert run(project)["retries"] >= 1, label
        assert_round_trip(project, copy)


def _lose_the_answer(project, meanwhile):
    def lose():
        drop_connections(project.db)
        meanwhile()
        raise TransientError("The connection failed.")

    return lose


@only("postgresql", "mysql")
def test_after_a_commit_that_turns_out_to_have_failed_an_update_is_archived(project):
    approved_log(project, rows=3, days=1)
    lose = _lose_the_answer(project, lambda: project.db.execute(f"UPDATE {LOG} SET status = 'new' WHERE id = 1"))
    with at("before", COMMIT, lose):
        run(project)
    assert project.archived(LOG, "id, status") == [(1, "new"), (2, "done"), (3, "done")]
    assert ids(project) == set()


@pytest.mark.parametrize("at_time", ["2020-01-01 00:00:00", "2020-01-01 01:00:00"], ids=["same time", "reused id"])
def test_after_a_commit_that_turns_out_to_have_happened_the_purged_rows_are_never_replaced(project, at_time):
    approved_log(project, rows=3, days=1)
    with at("after", COMMIT, _lose_the_answer(project, lambda: add_row(project, 1, at_time, "new"))):
        project.cli("run")
    purged = [(1, "done"), (2, "done"), (3, "done")]
    if at_time.endswith("01:00:00"):
        assert (project.archived(LOG, "id, status"), ids(project)) == (sorted([*purged, (1, "new")]), set())
    else:
        assert causes(run(project, code=3)) == ["conflict"]
        assert (project.archived(LOG, "id, status"), ids(project)) == (purged, {1})


@only("postgresql")
def test_three_runs_that_time_out_keep_their_progress_and_gather_no_leftovers(project, impatient):
    db, copy = project.db, approved_log(project)
    db.execute(f"ALTER DATABASE {db.name} SET statement_timeout = '250ms'")
    with closing(db.connect()) as writer:
        writer.execute(f"BEGIN; SELECT 1 FROM {LOG} WHERE id = 4 FOR UPDATE")
        for _ in range(3):
            report = run(project, code=1)
            assert (causes(report), report["archived_before"]) == (["statement_timeout"], "2020-01-02")
            assert (ids(project), len(project.data_files(LOG)), leftovers(project, LOG)) == ({4, 5, 6}, 2, [])
    db.execute(f"ALTER DATABASE {db.name} RESET statement_timeout")
    assert_recovers(project, copy)


def test_no_transaction_is_open_while_the_store_is_being_written(project):
    approved_log(project, rows=3, days=1)
    lock_everything = {
        "postgresql": f"BEGIN; SET LOCAL lock_timeout = '10s'; LOCK TABLE {LOG}; COMMIT",
        "mysql": f"SET lock_wait_timeout = 10; LOCK TABLES {LOG} WRITE; UNLOCK TABLES",
        "sqlite": "PRAGMA busy_timeout = 10000; BEGIN EXCLUSIVE; COMMIT",
    }[project.db.dialect]
    locked = []

    def hook(step):
        if step.when == "before" and step.label.startswith("stage"):
            project.db.execute(lock_everything)
            locked.append(step)

    with watching(hook):
        run(project)
    assert len(locked) >= 4
