"""`plan` and `status` take a short cut through a current ledger, and must say the same with any other."""

import shutil
from datetime import UTC, datetime, timedelta

from ebbtide.stores.local import LocalStore
from tests.operations.scenes import DAYS, ROWS, ran, write
from tests.support.databases import only

pytestmark = only("sqlite")


def answers(project):
    commands = ("plan",), ("status",), ("status", "--offline")
    return [project.cli(*command, "--json").json["streams"]["api_log"] | {"last_run": None} for command in commands]


def as_with_an_empty_ledger(project):
    found = answers(project)
    shutil.rmtree(project.state_dir)
    assert found == answers(project)
    return found


def test_finished_periods_are_not_listed(project, monkeypatch):
    ran(project)
    listed, keys = [], LocalStore.keys
    with monkeypatch.context() as patch:
        patch.setattr(LocalStore, "keys", lambda *call: listed.extend(found := keys(*call)) or found)
        answers(project)
    assert listed and [key for key in listed if "/manifests/" in key] == []
    status = as_with_an_empty_ledger(project)[1]
    assert (status["archived_rows"], status["chunk_states"]) == (ROWS, {"purged": DAYS})


def test_rows_that_came_back_are_compared_with_their_finished_chunk(project, db):
    ran(project)
    db.insert("api_log", [(1, datetime(2020, 1, 1), "changed", None, 0), (90, datetime(2020, 1, 2), "late", None, 0)])
    plan = as_with_an_empty_ledger(project)[0]
    assert (plan["stays"], plan["rows_to_archive"]) == ({"conflict": 1}, 1)


def test_what_another_ledger_purged_is_seen(project, db):
    ran(project)
    db.insert("api_log", [(90, datetime(2020, 1, 2), "late", None, 0)])
    write(project, state_dir="other")
    assert project.cli("run").code == 0
    write(project)
    assert as_with_an_empty_ledger(project)[2]["archived_rows"] == ROWS + 1


def test_what_another_ledger_only_published_is_seen(project, db):
    ran(project)
    # A day passes, in effect: the boundary is left short of the cutoff.
    write(project, {"hot": "20d"})
    project.approve()
    day = datetime.now(UTC).replace(tzinfo=None, microsecond=0) - timedelta(days=25)
    assert project.cli("run", "--before", day.date()).code == 0
    db.insert("api_log", [(90, day, "done", None, 0)])
    write(project, {"hot": "20d"}, state_dir="other", purge=False)
    assert project.cli("run").code == 0
    write(project, {"hot": "20d"})
    plan, _, offline = as_with_an_empty_ledger(project)
    assert (plan["rows_to_archive"], plan["rows_to_purge"]) == (0, 1)
    assert offline["chunk_states"] == {"purged": DAYS, "published": 1}
