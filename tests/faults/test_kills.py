"""SIGKILL at every step: nothing is lost at that instant, and the next run finishes the work."""

import pytest

from tests.faults.scenes import (
    COMMIT,
    LOG,
    add_row,
    approved_log,
    assert_recovers,
    causes,
    ids,
    lose_state,
    needing_a_revision,
    run,
)
from tests.faults.steps import Step
from tests.support.databases import only
from tests.support.project import make_log


def test_a_run_killed_at_any_step_is_finished_by_the_next(project, killer):
    copy = approved_log(project, rows=3, days=1)
    labels = []
    for step in killer.at_every_step(project, "run", tables=[LOG]):
        labels.append(step.label)
        assert_recovers(project, copy)
    assert {COMMIT, "commit journal purge_begun", "ledger purged 20200101-0001.r1"} <= set(labels)


def test_a_killed_run_is_finished_without_its_state_folder(project, killer):
    copy = approved_log(project, rows=3, days=1)
    matching = "source|commit .*manifests" if project.db.server else ""
    for _ in killer.at_every_step(project, "run", tables=[LOG], matching=matching):
        lose_state(project)
        assert_recovers(project, copy)


def test_a_run_killed_inside_a_revision_keeps_the_update_and_the_deleted_row(project, killer):
    copy = needing_a_revision(project)
    # The store's and the ledger's steps are the same for every source.
    matching = "source|commit .*manifests" if project.db.server else ""
    for _ in killer.at_every_step(project, "run", tables=[LOG], matching=matching):
        assert_recovers(project, copy)


@only("sqlite")
def test_a_killed_revision_is_finished_without_the_state_folder(project, killer):
    copy = needing_a_revision(project)
    for _ in killer.at_every_step(project, "run", matching="^(commit|delete|touch|source)"):
        lose_state(project)
        assert_recovers(project, copy)


def test_a_killed_restore_is_finished_by_the_next_and_no_run_undoes_it(project, killer):
    copy = approved_log(project, rows=3, days=1)
    run(project)
    matching = "source" if project.db.server else ""
    for _ in killer.at_every_step(project, "restore", LOG, "--execute", tables=[LOG], matching=matching):
        assert run(project)["rows_purged"] == 0
        assert project.cli("restore", LOG, "--execute").code == 0
        assert project.db.difference(LOG, copy) == 0
        assert project.archived(LOG, "id") == [(1,), (2,), (3,)]


@only("sqlite")
@pytest.mark.parametrize("state_kept", [True, False])
def test_a_kill_between_a_chunks_transactions_never_lets_a_purged_row_be_replaced(project, killer, state_kept):
    approved_log(project, rows=5000, days=1)
    killer.kill(project, Step("before", COMMIT, 2), "run")
    project.db.execute(f"UPDATE {LOG} SET status = 'updated' WHERE id = 5000")
    add_row(project, 1, "2020-01-01 00:00:00", "impostor")
    if not state_kept:
        lose_state(project)
    assert causes(run(project, code=3)) == ["conflict"]
    archived = project.archived(LOG, "id, status")
    assert (len(archived), archived[0]) == (5000, (1, "done"))
    # Without the checkpoint, the updated row too may have been purged and come back.
    assert (archived[-1][1], ids(project)) == (("updated", {1}) if state_kept else ("failed", {1, 5000}))


@only("sqlite")
def test_a_killed_approval_can_be_given_again(project, killer):
    make_log(project.db, rows=3, days=1)
    project.write({LOG: {}})
    copy = project.db.snapshot(LOG)
    for _ in killer.at_every_step(project, "approve", "--by", "tester", "--reason", "test"):
        project.approve()
        assert_recovers(project, copy)


@only("sqlite")
def test_a_killed_rebuild_leaves_a_ledger_that_the_next_run_completes(project, killer):
    copy = approved_log(project)
    run(project, "--before", "2020-01-02")
    for _ in killer.at_every_step(project, "ledger", "rebuild"):
        assert_recovers(project, copy)
