"""Interruptions that come in pairs: a kill and an old ledger, two frozen processes, a kill and a restore."""

import shutil
import signal

import pytest

from tests.faults.scenes import (
    CHUNK,
    COMMIT,
    LOG,
    add_row,
    approved_log,
    drop_connections,
    ids,
    lose_state,
    run,
    second_host,
)
from tests.faults.steps import Step, at
from tests.restore.scenes import let_pins_end
from tests.support.databases import only
from tests.support.project import make_log
from tests.support.s3 import bucket_name, s3_client

MANIFEST = f"{LOG}/manifests/2020-01-01/{CHUNK}.r1.json"


def _kill_after_three_of_six(project, killer):
    killer.kill(project, Step("after", COMMIT, 3), "run")
    assert ids(project) == {4, 5, 6}


def _one_row_a_transaction(project):
    make_log(project.db, 6, 1)
    project.write({LOG: {}}, source={"throttle": {"rows_per_second": 10}})
    project.approve()


@only("sqlite")
@pytest.mark.parametrize("restored", [False, True])
def test_a_ledger_backed_up_during_a_killed_purge_never_lets_a_purged_row_pass_for_moved(
    project, killer, monkeypatch, restored
):
    _one_row_a_transaction(project)
    backup = project.folder / "backup"
    killer.kill(project, Step("after", COMMIT, 1), "run")
    shutil.copytree(project.state_dir, backup)
    # As if that run had gone on for three more transactions before it was killed.
    project.db.execute(f"DELETE FROM {LOG} WHERE id <= 4")
    add_row(project, 4, "2999-01-01 00:00:00", "reused")
    lose_state(project)
    backup.rename(project.state_dir)
    if restored:
        assert project.cli("restore", LOG, "--execute").code == 3
        let_pins_end(monkeypatch)
    project.db.execute(f"UPDATE {LOG} SET status = 'updated' WHERE id = 6")
    run(project)
    assert project.archived(LOG, "id, status") == list(enumerate(["done"] * 4 + ["failed", "updated"], 1))
    assert project.db.rows(f"SELECT id, status FROM {LOG}") == [(4, "reused")]


@only("sqlite")
def test_after_a_kill_a_row_behind_intact_ones_is_still_known_to_have_moved(project, killer):
    _one_row_a_transaction(project)
    _kill_after_three_of_six(project, killer)
    project.db.execute(f"UPDATE {LOG} SET created_at = '2999-01-01 00:00:00' WHERE id = 5")
    run(project)
    assert (project.archived(LOG, "id"), ids(project)) == ([(1,), (2,), (3,), (4,), (6,)], {5})


def test_a_half_purged_chunk_is_restored_pinned_and_later_purged_without_a_second_copy(project, killer, monkeypatch):
    _one_row_a_transaction(project)
    copy = project.db.snapshot(LOG)
    _kill_after_three_of_six(project, killer)
    assert project.cli("restore", LOG, "--execute").code == 0
    assert run(project)["online_before_boundary"] == {"pinned": 6}
    assert project.db.difference(LOG, copy) == 0
    let_pins_end(monkeypatch)
    assert run(project)["rows_purged"] == 6
    assert project.archived(LOG, "id, status") == project.db.rows(f"SELECT id, status FROM {copy} ORDER BY id")


@only("postgresql")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_a_restore_between_transactions_and_the_same_command_finishes(project, killer, number):
    copy = approved_log(project, rows=6, days=3)
    run(project)
    assert killer.send(project, Step("after", "source INSERT"), number, "restore", LOG, "--execute") == 3
    assert ids(project) == {1, 2}
    assert project.cli("restore", LOG, "--execute").code == 0
    assert project.db.difference(LOG, copy) == 0


@only("postgresql")
@pytest.mark.parametrize(
    "sweeping", [f"delete {LOG}/data/archive_period=2020-01-01/{CHUNK}.r1.parquet", "stage journal abandonment"]
)
def test_on_s3_a_frozen_sweeper_never_deletes_what_a_third_process_adopted(project, killer, moto_bucket, sweeping):
    copy = approved_log(project, rows=3, days=1, top={"store": moto_bucket})
    wake_writer = killer.freeze(project, Step("before", f"stage {MANIFEST}"), "run")
    drop_connections(project.db)
    other = second_host(project)
    other.write({LOG: {}}, store=moto_bucket, state_dir="other")
    wake_sweeper = killer.freeze(other, Step("before", sweeping), "run")
    drop_connections(project.db)
    # Its manifest lands, and its second try is the third process.
    assert wake_writer() == 0, killer.output
    assert project.db.count(LOG) == 0
    assert wake_sweeper() == 0, killer.output
    assert project.cli("restore", LOG, "--execute").code == 0
    assert project.db.difference(LOG, copy) == 0
    run(project)
    stored = s3_client(moto_bucket["endpoint"]).list_objects_v2(Bucket=bucket_name(moto_bucket))["Contents"]
    assert [sum(part in item["Key"] for item in stored) for part in ("/data/", "/manifests/", "/staging/")] == [1, 1, 0]


@only("postgresql", "mysql")
def test_a_cascade_that_appears_just_before_the_delete_takes_no_row(project):
    db = project.db
    approved_log(project, rows=3, days=1)

    def refer():
        db.execute(
            "CREATE TABLE note (id int PRIMARY KEY, log_id bigint,"
            f" FOREIGN KEY (log_id) REFERENCES {LOG} (id) ON DELETE CASCADE); INSERT INTO note VALUES (1, 2)"
        )

    with at("before", "source DELETE" if db.dialect == "mysql" else "commit journal purge_begun", refer):
        project.cli("run")
    assert (db.rows("SELECT * FROM note"), 2 in ids(project)) == ([(1, 2)], True)
