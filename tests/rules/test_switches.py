"""What must be on, and approved, before anything goes; and the options that narrow a run."""

import json
import shutil

import pytest

from tests.related.tables import SHOP, SHOP_TABLES, ask, day, ids, make_orders, make_shop, run_as_planned, start
from tests.support.databases import only
from tests.support.project import make_log

on_sqlite = only("sqlite")


@on_sqlite
@pytest.mark.parametrize("archive", [True, False])
@pytest.mark.parametrize(("master", "own"), [(None, None), (False, True), (True, False)])
def test_nothing_is_deleted_unless_both_switches_are_on(db, project, master, own, archive):
    make_orders(db, [day(1), day(2)])
    start(project, {"orders": {"purge": own, "archive": archive}}, purge=master)
    done = run_as_planned(project)["orders"]
    assert (done["rows_archived"], done["archived_before"], db.count("orders")) == (2 * archive, None, 2)
    project.write({"orders": {"archive": archive}})
    assert (run_as_planned(project)["orders"]["rows_archived"], db.count("orders")) == (0, 0)


@on_sqlite
def test_an_unapproved_stream_is_skipped_and_the_others_go_on(db, project):
    make_orders(db, [day(1)])
    make_log(db, 2, 1)
    project.write({"orders": {}, "api_log": {}})
    ask(project, "run", code=3)
    assert (project.store.exists(), db.count("api_log")) == (False, 2)
    project.approve("api_log")
    assert "ebbtide approve orders" in ask(project, "run", code=3)["orders"]["problems"][0]["message"]
    assert (db.count("orders"), project.data_files("orders"), db.count("api_log")) == (1, [], 0)


@on_sqlite
def test_any_change_to_what_goes_needs_a_new_approval_and_no_other_does(db, project):
    make_shop(db, keys=False)
    clone = shutil.copy(db.name, project.folder / "clone.db")
    start(project, {"orders": {}})
    stream_keys = [
        {"hot": "31d"},
        {"keep": "10y"},
        {"where": "id > 0"},
        {"blocked_by": "id < 0"},
        {"archive": False},
        {"period": "month"},
        {"class": "business"},
        {"accept_triggers": ["any"]},
        {"on_conflict": "archive_both"},
        {"table": "item"},
        {"time": {"column": "created_at", "timezone": "Asia/Tokyo"}},
        SHOP["orders"],
    ]
    top_keys = [{"timezone": "Asia/Tokyo"}, {"source": {"url": f"sqlite:///{clone}"}}]
    for stream, top in [(keys, {}) for keys in stream_keys] + [({}, keys) for keys in top_keys]:
        project.write({"orders": stream}, **top)
        assert ask(project, "run", code=3)["orders"]["problems"][0]["cause"] == "unapproved", (stream, top)
    project.write({"orders": {}, "item": {}}, groups={"both": ["orders", "item"]})
    assert not ask(project, "status", "--offline")["orders"]["approved"]
    assert (db.count("orders"), project.data_files("orders")) == (4, [])
    harmless = {"owner": "me", "pin_for": "1d", "chunk_rows": 1, "lookup": ["id"]}
    project.write({"orders": harmless}, source={"throttle": {"rows_per_second": 100_000}})
    assert ask(project, "run")["orders"]["rows_purged"] == 3


@on_sqlite
def test_a_state_table_is_never_touched_and_an_audit_one_needs_a_keep_and_an_archive(db, project):
    make_orders(db, [day(1)])
    make_log(db, 2, 1)
    for keys in ({"class": "audit"}, {"class": "financial", "keep": "forever", "archive": False}):
        project.write({"orders": keys})
        assert project.cli("run").code == 2
    start(project, {"orders": {"class": "state"}, "api_log": {"class": "audit", "keep": "forever"}})
    assert list(run_as_planned(project)) == ["api_log"]
    project.cli("run", "orders")
    assert (db.count("orders"), project.data_files("orders"), db.count("api_log")) == (1, [], 0)


@on_sqlite
def test_a_protected_table_is_refused_as_a_child_too(db, project):
    make_shop(db)
    project.write(SHOP, source={"protected": ["NOT*"]})
    result = project.cli("run")
    assert (result.code, db.count("note")) == (2, 4)
    assert "protected" in result.err


@on_sqlite
def test_finish_only_purges_what_is_archived_and_exports_nothing_new(db, project):
    make_orders(db, [day(1), day(2), day(3)])
    start(project, {"orders": {}}, purge=False)
    ask(project, "run", "--before", "2020-01-03")
    db.insert("orders", [(4, day(2))])
    project.write({"orders": {}})
    assert run_as_planned(project, "--finish-only")["orders"]["archived_before"] == "2020-01-02"
    assert (ids(db, "orders"), project.archived("orders", "id")) == ([3, 4], [(1,), (2,)])


def test_with_no_archive_rows_and_children_go_and_only_the_journal_tells(db, project):
    make_shop(db)
    start(project, {"orders": SHOP["orders"] | {"archive": False, "where": "id <> 2"}})
    done = run_as_planned(project)["orders"]
    assert (done["archived_before"], done["online_before_boundary"]) == (done["cutoff"], {"where": 1})
    assert [ids(db, table) for table in SHOP_TABLES] == [[2, 4], [21, 22, 41, 42], [211, 411]]
    assert not [path for path in (project.store / "orders").rglob("*") if path.is_file()]
    entries = [json.loads(path.read_text()) for path in (project.store / "_journal").rglob("[0-9]*.json")]
    assert sum(entry["body"]["rows"] for entry in entries if entry["kind"] == "deletion_finished") == 2
