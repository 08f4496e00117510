"""Two processes on one stream: side by side, or one frozen while the other takes over."""

import pytest

from tests.faults.scenes import (
    CHUNK,
    LOG,
    add_row,
    approved_log,
    assert_recovers,
    assert_round_trip,
    causes,
    drop_connections,
    needing_a_revision,
    run,
    second_host,
    stored,
)
from tests.faults.steps import Step
from tests.support.databases import only

MANIFEST = f"{LOG}/manifests/2020-01-01/{CHUNK}.r1.json"


def test_a_second_process_is_turned_away_whichever_ledger_it_has(project, killer, impatient):
    copy = approved_log(project, rows=3, days=1)
    wake = killer.freeze(project, Step("after", f"stage {MANIFEST}"), "run")
    before = stored(project)
    for host in (project, second_host(project)):
        assert causes(run(host, code=4)) == ["locked"]
    assert project.cli("restore", LOG, "--execute").code == 4
    assert stored(project) == before
    assert wake() == 0, killer.output
    assert_round_trip(project, copy)


@only("postgresql")
@pytest.mark.parametrize(("ledgers", "revising"), [(1, False), (2, False), (2, True)])
def test_a_frozen_run_that_wakes_after_another_has_finished_changes_nothing(project, killer, ledgers, revising):
    copy = needing_a_revision(project) if revising else approved_log(project, rows=3, days=1)
    other = second_host(project) if ledgers == 2 else project
    matching = r"^(touch|commit .*parquet|(stage|commit) .*json|ledger .*published|stage journal purge_begun)"
    for step in killer.each_step(project, "run", tables=[LOG], matching=matching):
        wake = killer.freeze(project, step, "run")
        drop_connections(project.db)
        run(other)
        before = stored(project, LOG)
        assert wake() == (4 if ledgers == 1 else 0), killer.output
        assert stored(project, LOG) == before
        assert_round_trip(project, copy)


@only("mysql")
def test_a_run_frozen_just_before_it_publishes_overwrites_nothing(project, killer):
    copy = approved_log(project, rows=3, days=1)
    wake = killer.freeze(project, Step("before", f"commit {MANIFEST}"), "run")
    drop_connections(project.db)
    run(project)
    before = stored(project)
    assert wake() == 4, killer.output
    assert stored(project) == before
    assert_round_trip(project, copy)


@only("postgresql")
def test_a_run_frozen_as_it_clears_up_spares_a_chunk_that_was_purged_meanwhile(project, killer):
    copy = approved_log(project, rows=3, days=1)
    wake_writer = killer.freeze(project, Step("before", f"commit {MANIFEST}"), "run")
    drop_connections(project.db)
    other = second_host(project)
    wake_sweeper = killer.freeze(other, Step("before", f"delete {LOG}/staging/{CHUNK}.r1.0.tmp"), "run")
    drop_connections(project.db)
    assert wake_writer() == 0, killer.output
    assert project.db.count(LOG) == 0
    assert wake_sweeper() == 0, killer.output
    assert_recovers(project, copy)


@only("postgresql")
def test_a_late_announcement_does_not_hide_the_purge_of_the_run_that_took_over(project, killer):
    approved_log(project, rows=3, days=1)
    wake = killer.freeze(project, Step("after", "stage journal purge_begun"), "run")
    drop_connections(project.db)
    killer.kill(second_host(project), Step("after", "source COMMIT"), "run")
    add_row(project, 1, "2020-01-01 01:00:00", "reused")
    assert wake() == 0, killer.output
    assert project.archived(LOG, "id, status") == [(1, "done"), (1, "reused"), (2, "done"), (3, "done")]


@only("sqlite")
def test_a_rebuild_stops_a_running_job_before_its_next_delete(project, killer):
    copy = approved_log(project, rows=3, days=1)
    wake = killer.freeze(project, Step("after", "commit journal purge_begun"), "run")
    assert project.cli("ledger", "rebuild").code == 0
    assert wake() == 4, killer.output
    assert project.db.difference(LOG, copy) == 0
    assert_recovers(project, copy)
