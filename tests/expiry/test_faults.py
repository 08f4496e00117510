import pytest

from tests.expiry.scenes import (
    CHILDREN,
    DUE,
    archived_ids,
    archived_notes,
    entries,
    expire,
    files,
    hold,
    purged,
    release,
)
from tests.faults.killing import leftovers, published
from tests.faults.scenes import LOG, causes, lose_state, second_host
from tests.faults.steps import Step
from tests.forms.scenes import report
from tests.support.databases import only

pytestmark = only("sqlite")
EXPIRE = ("expire", "--execute")
# The ledger's own steps make no difference to one that is lost.
STATES = [(False, ""), (True, "^(commit|delete) (?!.*staging)")]


@pytest.mark.parametrize(("lost", "matching"), STATES)
def test_an_expiry_killed_at_any_step_is_finished_by_the_next_run(project, killer, lost, matching):
    purged(project, rows=3, days=1, **CHILDREN)
    for _ in killer.at_every_step(project, *EXPIRE, matching=matching):
        if lost:
            lose_state(project)
        assert report(project, "verify")["rows"] == (0 if entries(project, "expiry") else 3)
        report(project, "run")
        assert (files(project), len(entries(project, "expiry")), len(entries(project, "expiry_finished"))) == ([], 1, 1)


@pytest.mark.parametrize(("lost", "matching"), STATES)
def test_a_rewrite_killed_at_any_step_never_loses_a_held_row(project, killer, lost, matching):
    purged(project, rows=3, days=1, **CHILDREN)
    hold(project, "--match", "id=2")
    for _ in killer.at_every_step(project, *EXPIRE, matching=matching):
        assert 2 in published(project, LOG)
        if lost:
            lose_state(project)
        report(project, "run")
        assert (archived_ids(project), archived_notes(project), leftovers(project, LOG)) == ([2], [20, 21], [])


def test_a_killed_rewrite_leaves_no_copy_behind_when_the_source_is_gone_and_the_hold_released(project, killer):
    purged(project, rows=3, days=1, **CHILDREN)
    hold(project, "--match", "id=2")
    project.db.execute(f"DROP TABLE {LOG}")
    for _ in killer.at_every_step(project, *EXPIRE, matching="^commit"):
        release(project)
        expire(project)
        assert files(project) == []


def test_without_a_source_a_second_process_is_still_kept_out(project, killer):
    purged(project)
    project.db.execute(f"DROP TABLE {LOG}")
    wake = killer.freeze(project, Step("after", "commit journal expiry"), *EXPIRE)
    assert causes(expire(second_host(project, **DUE), code=4)) == ["locked"]
    assert (wake(), files(project)) == (0, [])


@pytest.mark.parametrize("label", [f"commit {LOG}/manifests/2020-01-01/20200101-0001.r2.json", "commit journal expiry"])
def test_a_frozen_rewrite_that_is_taken_over_does_no_harm_when_it_wakes(project, killer, monkeypatch, label):
    purged(project, rows=3, days=1)
    hold(project, "--match", "id=2")
    project.db.execute(f"DROP TABLE {LOG}")
    wake = killer.freeze(project, Step("before" if "journal" in label else "after", label), *EXPIRE)
    monkeypatch.setattr("ebbtide.archive.claims.STALE_SECONDS", 0)
    other = second_host(project, **DUE)
    assert expire(other)["rows"] == 2
    assert wake() != 0
    for host in (project, other):
        expire(host)
        assert (report(host, "verify")["rows"], archived_ids(host)) == (1, [2])
