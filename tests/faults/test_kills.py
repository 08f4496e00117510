"""SIGKILL at every step: nothing is lost at that instant, and the next run finishes the work."""

from tests.faults.scenes import COMMIT, LOG, approved_log, assert_recovers, lose_state, needing_a_revision, run
from tests.support.databases import only


def test_a_run_killed_at_any_step_is_finished_by_the_next(project, killer):
    copy = approved_log(project, rows=3, days=1)
    labels = []
    for step in killer.at_every_step(project, "run", tables=[LOG]):
        labels.append(step.label)
        assert_recovers(project, copy)
    assert {COMMIT, "commit journal purge_begun", "ledger purged 20200101-0001.r1"} <= set(labels)


@only("sqlite")
def test_a_killed_run_is_finished_without_its_state_folder(project, killer):
    copy = approved_log(project, rows=3, days=1)
    for _ in killer.at_every_step(project, "run"):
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
