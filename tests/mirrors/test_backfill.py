import json

from tests.faults.steps import at
from tests.mirrors.scenes import as_log, copy, declare, faults, in_parallel, listed, move, reconcile
from tests.support.databases import Database, fresh_database, only
from tests.support.project import make_log

EXECUTE = ("--backfill", "--execute")
COMMAND = ("reconcile", "api_log", "events", *EXECUTE)


def test_a_backfill_previews_then_copies_only_what_is_missing_and_says_so_in_the_journal(project):
    in_parallel(project, lacking="id % 2 = 1", their_where="origin = 'old'", fill={"origin": "old"})
    db = project.db
    db.execute("UPDATE events SET origin = 'old'; UPDATE events SET body = 'theirs' WHERE event_id = 2")
    project.approve()
    assert reconcile(project, "--backfill")["backfill"] == {"executed": False, "copied": 6, "left": {}}
    assert db.count("events") == 6
    for copied in (6, 0):
        found = reconcile(project, *EXECUTE)
        assert (found["backfill"]["copied"], found["new_rows"], faults(found)) == (copied, 12, {"different": 1})
    assert db.difference("api_log", as_log(db), "id <> 2") == 0
    assert db.count("events", "body = 'theirs'") == 1 and db.count("events", "origin = 'old'") == 12
    entries = [json.loads(path.read_text()) for path in sorted(project.store.glob("_journal/entries/*/*"))]
    begun, finished = (entry["body"] for entry in entries if entry["kind"].startswith("backfill"))
    assert (begun["missing"], begun["mapping"]["their_where"], finished["copied"]) == (6, True, 6)


def test_rows_that_cannot_go_in_as_they_are_stay_out_and_the_others_go_in(project):
    in_parallel(project, lacking="id > 6", their_where="origin = 'api'")
    db = project.db
    trigger = {
        "postgresql": "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN IF NEW.event_id = 9 THEN "
        "NEW.body = 'x'; END IF; RETURN NEW; END$$; "
        "CREATE TRIGGER t BEFORE INSERT ON events FOR EACH ROW EXECUTE FUNCTION f()",
        "mysql": "CREATE TRIGGER t BEFORE INSERT ON events FOR EACH ROW "
        "SET NEW.body = IF(NEW.event_id = 9, 'x', NEW.body)",
        "sqlite": "CREATE TRIGGER t AFTER INSERT ON events BEGIN UPDATE events SET body = 'x' WHERE event_id = 9; END",
    }
    db.execute(f"{trigger[db.dialect]}; CREATE UNIQUE INDEX once ON events (amount)")
    db.execute("UPDATE api_log SET amount = 0.37 WHERE id = 8")
    move(db, 6, 40 * 86_400)
    project.approve()
    found = reconcile(project, *EXECUTE, "--to", "2020-01-03")
    assert found["backfill"] == {"executed": True, "copied": 4, "left": {"present": 1, "rejected": 1, "altered": 1}}
    assert listed(found, "missing") == [6, 8, 9] and db.count("events") == 10
    assert db.difference("api_log", as_log(db), "id NOT IN (6, 8, 9)") == 0


@only("sqlite")
def test_archived_events_are_copied_and_expired_periods_are_not_brought_back(project):
    in_parallel(project, lacking="id IN (2, 10)")
    db, untouched = project.db, project.db.snapshot("api_log")
    project.write({"api_log": {}, "events": {"time": "occurred_at", "archive": False}})
    project.approve()
    assert project.cli("run", "api_log").code == project.cli("run", "events", "--before", "2020-01-02").code == 0
    mapping = ("--id", "id=event_id", "--column", "status=outcome", "--column", "body", "--column", "amount")
    found = reconcile(project, *mapping)
    assert (found["since"], listed(found, "missing")) == ("2020-01-02", [10])
    found = reconcile(project, *mapping, *EXECUTE, "--from", "2020-01-01")
    assert found["backfill"] == {"executed": True, "copied": 1, "left": {"expired": 4}}
    assert db.count("events") == 8 and db.difference(untouched, as_log(db), "id > 4") == 0


@only("sqlite")
def test_a_killed_backfill_is_finished_by_the_next(project, killer):
    in_parallel(project, lacking="id > 3", id=None, match={"id": "event_id", "amount": "amount"})
    project.approve()
    for _ in killer.at_every_step(project, *COMMAND, matching="source|commit journal"):
        assert not faults(reconcile(project, *EXECUTE))
        assert project.db.difference("api_log", as_log(project.db)) == 0


def test_a_second_backfill_at_the_same_time_copies_nothing(project, monkeypatch):
    monkeypatch.setattr("ebbtide.lifecycle.tenure._PATIENCE_SECONDS", 0)
    monkeypatch.setattr("ebbtide.lifecycle.reconciliation.backfilling.TRANSACTION_ROWS", 4)
    in_parallel(project, lacking="id > 3")
    project.approve()
    codes = []

    def meanwhile():
        codes.append(project.cli(*COMMAND).code)
        copy(project.db, "id = 12")

    with at("after", "source COMMIT", meanwhile):
        first = project.cli(*COMMAND, "--json").json["streams"]["api_log"]["backfill"]
    assert (codes, first["copied"], first["left"]) == ([4], 8, {"present": 1})
    assert project.db.difference("api_log", as_log(project.db)) == 0


@only("mysql")
def test_a_value_that_the_new_column_would_cut_is_not_copied(project):
    in_parallel(project, lacking="id > 8")
    project.db.execute("ALTER TABLE events MODIFY body varchar(9)")
    declare(project)
    project.approve()
    assert reconcile(project, *EXECUTE)["backfill"] == {"executed": True, "copied": 1, "left": {"unfit": 3}}
    assert project.db.count("events") == 9


@only("sqlite")
def test_a_backfill_writes_only_at_the_approved_address(db, project):
    in_parallel(project, lacking="id > 6")
    project.approve()
    other = Database(None, project.folder / "other.db")
    db.execute("VACUUM INTO %s", [other.name])
    declare(project, top={"source": {"url": other.url}})
    assert reconcile(project, "--backfill")["backfill"]["copied"] == 6
    refused = project.cli(*COMMAND)
    assert refused.code == 3 and "`ebbtide approve events --by" in refused.err
    assert other.count("events") == 6
    project.approve()
    reconcile(project, *EXECUTE)
    assert (other.count("events"), db.count("events")) == (12, 6)


@only("sqlite")
def test_a_backfill_writes_nothing_into_a_stream_that_was_never_approved(db, project):
    in_parallel(project, lacking="id > 6")
    assert project.cli("approve", "api_log", "--by", "tester", "--reason", "test").code == 0
    refused = project.cli(*COMMAND)
    assert (refused.code, db.count("events")) == (3, 6) and "events has not been approved" in refused.err


@only("postgresql")
def test_a_backfill_reads_only_the_approved_database_or_its_replica(db, project):
    def read_from(**old):
        sources = {"old": old, "new": {"url": db.url}}
        declare(project, {"source": "old"}, {"source": "new"}, {"sources": sources})

    in_parallel(project, lacking="id > 6")
    read_from(url=db.url)
    project.approve()
    with fresh_database(db.server) as other:
        make_log(other, 12, 3)
        read_from(url=other.url)
        refused = project.cli(*COMMAND)
        assert (refused.code, db.count("events")) == (3, 6) and "The URL of api_log" in refused.err
        read_from(url=other.url, throttle={"replicas": [other.url]})
        reconcile(project, *EXECUTE)
    assert db.count("events") == 12
