import json

import pytest

from tests.expiry.scenes import (
    CHILDREN,
    archived_ids,
    archived_notes,
    assert_sound,
    entries,
    expire,
    files,
    hold,
    journal_a_hold,
    purged,
    release,
)
from tests.faults.scenes import LOG
from tests.faults.steps import at
from tests.forms.scenes import report
from tests.support.databases import only

pytestmark = only("sqlite")


def test_a_held_period_stays_until_its_release(project):
    purged(project, format="csv")
    hold(project, "--to", "2020-01-01")
    assert expire(project)["waiting"] == {"held": 1}
    assert_sound(project, 3)
    release(project)
    assert (expire(project)["rows"], files(project)) == (3, [])


def test_only_held_rows_and_their_children_survive_each_rewrite(project):
    purged(project, rows=4, days=1, **CHILDREN)
    published = json.loads(project.manifests(LOG)[0].read_text())["published_at"]
    hold(project, "--match", "id=2")
    hold(project, "--match", "id=4", name="other")
    foreseen, done = report(project, "expire"), expire(project)
    assert done == foreseen | {"executed": True} and (done["rewritten"], done["rows"], done["child_rows"]) == (1, 2, 4)
    assert (archived_ids(project), archived_notes(project)) == ([2, 4], [20, 21, 40, 41])
    assert json.loads(project.manifests(LOG)[0].read_text())["published_at"] == published
    assert report(project, "run")["expired"]["waiting"] == {"held": 1}
    release(project, "other")
    assert expire(project)["rows"] == 1 and report(project, "ledger", "rebuild")["rows"] == 1
    assert_sound(project, 1)
    report(project, "restore", LOG, "--into", "evidence", "--execute")
    assert project.db.rows("SELECT id, body FROM evidence") == [(2, "request 2")]
    release(project)
    assert (expire(project)["rows"], files(project)) == (1, [])


def test_a_table_keeps_only_its_held_rows(project):
    purged(project, format="table")
    hold(project, "--match", "id=2")
    expire(project)
    assert project.db.rows("SELECT id FROM api_log_archive") == [(2,)]
    assert_sound(project, 1)


def test_a_hold_that_comes_during_a_rewrite_is_in_time(project):
    purged(project, rows=3, days=1)
    hold(project, "--match", "id=1", name="first")
    with at("after", "commit .*manifests", lambda: journal_a_hold(project, 3)):
        assert expire(project)["rows"] == 1
    assert (archived_ids(project), len(entries(project, "expiry"))) == ([1, 3], 1)
    assert_sound(project, 2)


@pytest.mark.parametrize(("step", "left"), [("commit journal expiry$", [1, 2, 3]), ("delete .*/data/", [])])
def test_a_hold_after_the_tombstone_keeps_whatever_files_are_left(project, step, left):
    purged(project, rows=3, days=1, **CHILDREN)
    with at("after", step, lambda: journal_a_hold(project, 2)):
        assert expire(project)["waiting"] == {"held_late": 1}
    assert report(project, "run")["expired"]["waiting"] == {"held_late": 1}
    assert (archived_ids(project), len(archived_notes(project))) == (left, 6)
    release(project)
    assert (report(project, "run", "--finish-only")["expired"]["rows"], files(project)) == (3, [])
