import threading

import pytest

from ebbtide.lifecycle.export import exporting
from ebbtide.lifecycle.purge.purging import Purger
from ebbtide.lifecycle.reconciliation import unarchived
from ebbtide.lifecycle.reconciliation.mirroring import MirrorGate
from tests.mirrors.scenes import copy, declare, in_parallel, listed, make_events, reconcile
from tests.support.databases import only
from tests.support.project import make_log


def online(project):
    return [row[0] for row in project.db.rows("SELECT id FROM api_log ORDER BY id")]


@only("sqlite")
@pytest.mark.parametrize(
    ("old", "top", "indexed"),
    [({}, {}, True), ({"archive": False}, {}, False), ({}, {"groups": {"logs": ["events", "api_log"]}}, True)],
)
def test_a_mirror_is_purged_only_as_far_as_it_reconciles(project, old, top, indexed):
    in_parallel(project, lacking="id = 6", old=old, top=top)
    project.db.execute("DELETE FROM api_log WHERE id = 2" + "; DROP INDEX api_log_created_at" * (not indexed))
    project.approve()
    plan, status = (project.cli(name, "--json").json["streams"]["api_log"] for name in ("plan", "status"))
    assert plan["unreconciled"] == status["unreconciled"] == {"2020-01-02": {"missing": 1}}
    assert (plan["blocked_period"], plan["rows_to_purge"]) == ("2020-01-02", 3)
    assert all("2020-01-02 does not reconcile: 1 missing" in project.cli(name).out for name in ("plan", "status"))
    for options in ((), ("--finish-only",)):
        result = project.cli("run", *options)
        assert online(project) == list(range(5, 13))
        assert options or (result.code == 3 and "--from 2020-01-02 --to 2020-01-02" in result.err)
    assert reconcile(project, "--backfill", "--execute", "--from", "2020-01-02")["backfill"]["copied"] == 1
    assert project.cli("run").code == 0 and online(project) == []
    project.db.execute("INSERT INTO api_log VALUES (50, '2020-01-01 12:00', 'late', NULL, NULL)")
    assert project.cli("run").code == 3 and online(project) == [50]


@only("postgresql")
def test_a_partition_is_not_emptied_while_one_of_its_periods_differs(project):
    db = project.db
    make_log(db, 12, 3, table="rows")
    db.execute(
        "CREATE TABLE api_log (LIKE rows, PRIMARY KEY (id, created_at)) PARTITION BY RANGE (created_at);"
        "CREATE TABLE p1 PARTITION OF api_log FOR VALUES FROM ('2020-01-01') TO ('2020-01-02');"
        "CREATE TABLE p2 PARTITION OF api_log FOR VALUES FROM ('2020-01-02') TO ('2020-01-04');"
        "CREATE INDEX ON api_log (created_at); INSERT INTO api_log SELECT * FROM rows"
    )
    make_events(db)
    copy(db)
    db.execute("UPDATE events SET body = NULL WHERE event_id = 10")
    declare(project, old={"partitions": "drop"})
    project.approve()
    result = project.cli("run", "--json")
    assert result.code == 3 and result.json["streams"]["api_log"]["partitions_emptied"] == ["p1"]
    assert online(project) == [9, 10, 11, 12]


@only("sqlite")
@pytest.mark.parametrize(
    "change", [{"columns": ["body"]}, {"where": "id < 0"}, {"within": "1h"}, {"new": {"table": "api_log_2"}}]
)
def test_a_change_to_the_mapping_needs_a_new_approval(project, change):
    in_parallel(project)
    project.approve()
    declare(project, **change)
    result = project.cli("run", "api_log")
    assert result.code == 3 and "(mirror_of)" in result.err and len(online(project)) == 12


@only("sqlite")
def test_a_mapping_that_does_not_fit_fails_the_check_and_purges_nothing(project):
    in_parallel(project, columns={"body": "bdy"})
    project.approve()
    for command in ("check", "run"):
        result = project.cli(command, "api_log")
        assert result.code == 2 and "does not fit events" in result.err
    assert len(online(project)) == 12


def update_meanwhile(monkeypatch, db, sql: str, moment: str) -> None:
    """Once, after the second day's comparison: before its rows are exported, or as they are about to go."""
    done, objection, chunks, purge = threading.Event(), MirrorGate.objection, exporting._chunks, Purger.purge

    def update():
        if not done.is_set():
            db.execute(sql)
            done.set()

    def held_back(job, fetcher, period, keys):
        assert period.day.day == 1 or done.wait(10)
        return chunks(job, fetcher, period, keys)

    def updated_first(purger, export):
        if export.period.day.day == 2:
            update()
        purge(purger, export)

    if moment == "export":
        # With no index, all days are compared together with the first.
        db.execute("DROP INDEX api_log_created_at" + " ON api_log" * (db.dialect == "mysql"))
        monkeypatch.setattr(MirrorGate, "objection", lambda *args: (objection(*args), update())[0])
        monkeypatch.setattr(exporting, "_chunks", held_back)
    else:
        monkeypatch.setattr(Purger, "purge", updated_first)


@pytest.mark.parametrize("moment", ["export", "delete"])
def test_with_no_archive_a_row_updated_after_its_comparison_is_not_lost(project, monkeypatch, moment):
    in_parallel(project, old={"archive": False})
    project.approve()
    update_meanwhile(monkeypatch, project.db, "UPDATE api_log SET body = 'only here' WHERE id = 6", moment)
    result = project.cli("run", "api_log")
    assert project.db.rows("SELECT id, body FROM api_log") == [(6, "only here")]
    assert result.code == 3 and "2020-01-02 does not reconcile with events (1 different)" in result.err


@only("sqlite")
@pytest.mark.parametrize(
    ("sql", "mapping", "left"),
    [
        ("UPDATE api_log SET body = 'both' WHERE id = 6; UPDATE events SET body = 'both' WHERE event_id = 6", {}, []),
        ("UPDATE api_log SET amount = 9 WHERE id = 6", {"columns": ["body"]}, []),
        ("UPDATE api_log SET amount = 9 WHERE id = 6", {"columns": None}, [6]),
        ("UPDATE api_log SET amount = 9 WHERE id = 6", {"id": None, "match": ["body"]}, [6]),
        ("UPDATE api_log SET status = 'done' WHERE id = 5", {"columns": ["body"], "where": "status = 'done'"}, [5]),
    ],
)
def test_an_updated_row_goes_in_the_same_run_only_if_it_still_reconciles(project, monkeypatch, sql, mapping, left):
    in_parallel(project, "id = 5" if "where" in mapping else "1 = 0", old={"archive": False}, **mapping)
    project.approve()
    update_meanwhile(monkeypatch, project.db, sql, "export")
    assert (project.cli("run", "api_log").code, online(project)) == (3 * bool(left), left)


@only("sqlite")
@pytest.mark.parametrize("moment", ["export", "delete"])
def test_with_an_archive_such_an_update_is_kept_there_and_reported(project, monkeypatch, moment):
    in_parallel(project)
    project.approve()
    update_meanwhile(monkeypatch, project.db, "UPDATE api_log SET body = 'only here' WHERE id = 6", moment)
    assert project.cli("run", "api_log").code == 0 and online(project) == []
    assert (6, "only here") in project.archived("api_log", "id, body")
    assert listed(reconcile(project), "different") == [6]


@only("postgresql", "mysql")
@pytest.mark.parametrize("case", ["quiet", "updated", "large"])
def test_with_no_archive_a_partition_is_emptied_only_as_it_was_compared(project, monkeypatch, case):
    db = project.db
    make_log(db, 12, 3, table="plain")
    db.execute(
        "CREATE TABLE api_log (LIKE plain, PRIMARY KEY (id, created_at)) PARTITION BY RANGE (created_at);"
        "CREATE TABLE p1 PARTITION OF api_log FOR VALUES FROM ('2020-01-01') TO ('2020-01-04')"
        if db.dialect == "postgresql"
        else "CREATE TABLE api_log LIKE plain; ALTER TABLE api_log DROP PRIMARY KEY, ADD PRIMARY KEY (id, created_at);"
        "ALTER TABLE api_log PARTITION BY RANGE COLUMNS (created_at) "
        "(PARTITION p1 VALUES LESS THAN ('2020-01-04'), PARTITION p2 VALUES LESS THAN (MAXVALUE))"
    )
    db.execute("INSERT INTO api_log SELECT * FROM plain")
    make_events(db)
    copy(db)
    declare(project, old={"partitions": "drop", "archive": False})
    project.approve()
    if case == "updated":
        update_meanwhile(monkeypatch, db, "UPDATE api_log SET body = 'only here' WHERE id = 6", "delete")
    if case == "large":
        monkeypatch.setattr(unarchived, "MOST_WAITING_BYTES", 1)
    result = project.cli("run", "api_log", "--json")
    assert (result.code, online(project)) == ((3, [6]) if case == "updated" else (0, []))
    assert any("row by row" in note for note in result.json["streams"]["api_log"]["notes"]) == (case != "quiet")


@only("postgresql")
def test_with_no_archive_a_change_to_a_generated_column_is_not_lost(project, monkeypatch):
    in_parallel(project, old={"archive": False}, columns={"made": "body"})
    project.db.execute("ALTER TABLE api_log ADD made text GENERATED ALWAYS AS (lower(body)) STORED")
    project.approve()
    update_meanwhile(monkeypatch, project.db, "UPDATE api_log SET body = 'only here' WHERE id = 6", "delete")
    assert (project.cli("run", "api_log").code, online(project)) == (3, [6])
