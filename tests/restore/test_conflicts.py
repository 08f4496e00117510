import ebbtide
from ebbtide.errors import ContentionError
from ebbtide.lifecycle.restoring.reinserting import Reinserter
from tests.restore.scenes import DAY_1, DAY_2, archive, as_previewed, counts, create, ids, obstacles, restore, run
from tests.support.databases import only
from tests.support.project import make_log


def test_a_conflict_shows_its_key_on_standard_output_and_nowhere_else(db, project, caplog):
    create(db, "body text", key="id varchar(40) PRIMARY KEY")
    db.insert("api_log", [("ann@x.test", DAY_1, "archived secret"), ("bob@x.test", DAY_1, "b")])
    archive(project)
    db.insert("api_log", [("ann@x.test", DAY_1, "online secret")])
    caplog.set_level("DEBUG", "ebbtide")
    assert counts(as_previewed(project, code=3)) == {"inserted": 1, "conflicts": 1}
    shown = project.cli("restore", "api_log", "--execute")
    assert db.rows("SELECT body FROM api_log ORDER BY id") == [("online secret",), ("b",)]
    assert "id=ann@x.test" in shown.out and "secret" not in shown.out and "--into" in shown.err
    records = [*project.state_dir.rglob("*"), *(project.store / "_journal").rglob("*")]
    elsewhere = [shown.err, caplog.text, repr(ebbtide.Ebbtide(project.policy).restore("api_log"))]
    elsewhere += [path.read_text("latin-1") for path in records if path.is_file()]
    assert not [text for text in elsewhere if "ann@" in text or "secret" in text]


def test_of_two_generations_of_an_id_the_older_comes_back(db, project):
    create(db, "body text")
    db.insert("api_log", [(1, DAY_1, "first"), (2, DAY_1, "first")])
    archive(project)
    db.insert("api_log", [(2, DAY_2, "second"), (3, DAY_2, "second")])
    run(project)
    done = as_previewed(project, code=3)
    assert (counts(done), obstacles(done)) == ({"inserted": 3, "conflicts": 1}, [("api_log", 2)])
    assert db.rows("SELECT body FROM api_log ORDER BY id") == [("first",), ("first",), ("second",)]


def test_a_value_taken_in_a_unique_index_is_a_conflict(db, project):
    create(db, f"email varchar(40) UNIQUE {'ON CONFLICT REPLACE' * (db.dialect == 'sqlite')}")
    db.insert("api_log", [(1, DAY_1, "ann@"), (2, DAY_1, "bob@"), (3, DAY_1, None), (4, DAY_1, None)])
    archive(project)
    db.insert("api_log", [(5, DAY_2, "bob@"), (6, DAY_2, None)])
    run(project)
    db.insert("api_log", [(9, DAY_2, "ann@")])
    done = as_previewed(project, code=3)
    assert obstacles(done) == [("api_log", 1), ("api_log", 5)] and "@" not in str(done)
    assert ids(db) == [2, 3, 4, 6, 9]


def test_a_key_that_differs_only_in_case_is_a_conflict_where_the_database_says_so(db, project):
    if db.dialect == "postgresql":
        db.execute("CREATE COLLATION nocase (provider = icu, locale = 'und-u-ks-level2', deterministic = false)")
    create(db, key=f"id varchar(9) {'COLLATE nocase' * (db.dialect != 'mysql')} PRIMARY KEY")
    db.insert("api_log", [(name, DAY_1) for name in "abcde"])
    archive(project)
    db.insert("api_log", [("B", DAY_1), ("d", DAY_1)])
    done = as_previewed(project, code=3)
    assert (counts(done), obstacles(done)) == ({"inserted": 3, "identical": 1, "conflicts": 1}, [("api_log", "b")])
    assert ids(db) == ["a", "B", "c", "d", "e"]


def test_rows_inserted_meanwhile_are_compared_and_never_replaced(db, project, monkeypatch):
    create(db, "body text", key=f"id bigint PRIMARY KEY {'ON CONFLICT REPLACE' * (db.dialect == 'sqlite')}")
    db.insert("api_log", [(n, DAY_1, "archived") for n in (1, 2, 3)])
    archive(project)
    put_back = Reinserter.put_back

    def overtaken(*args):
        db.insert("api_log", [(1, DAY_1, "archived"), (2, DAY_1, "theirs")])
        put_back(*args)

    monkeypatch.setattr(Reinserter, "put_back", overtaken)
    assert counts(restore(project, "--execute", code=3)) == {"inserted": 1, "identical": 1, "conflicts": 1}
    assert db.rows("SELECT body FROM api_log ORDER BY id") == [("archived",), ("theirs",), ("archived",)]


@only("sqlite")
def test_a_deadlock_is_tried_again(db, project, monkeypatch):
    make_log(db, 3, 1)
    archive(project)
    faults, commit = [ContentionError("deadlock")], ebbtide.sources.Session.commit

    def commit_or_fail(session):
        if faults:
            raise faults.pop()
        commit(session)

    monkeypatch.setattr(ebbtide.sources.Session, "commit", commit_or_fail)
    assert counts(restore(project, "--execute")) == {"inserted": 3}
    assert (ids(db), faults) == ([1, 2, 3], [])


def test_a_row_that_a_trigger_would_change_needs_consent(db, project):
    create(db, "body varchar(9)")
    db.insert("api_log", [(1, DAY_1, "UPPER"), (2, DAY_1, "lower")])
    archive(project)
    db.execute(
        {
            "postgresql": "CREATE FUNCTION shout() RETURNS trigger LANGUAGE plpgsql AS "
            "'BEGIN NEW.body = upper(NEW.body); RETURN NEW; END';"
            "CREATE TRIGGER shout BEFORE INSERT ON api_log FOR EACH ROW EXECUTE FUNCTION shout()",
            "mysql": "CREATE TRIGGER shout BEFORE INSERT ON api_log FOR EACH ROW SET NEW.body = upper(NEW.body)",
            "sqlite": "CREATE TRIGGER shout AFTER INSERT ON api_log "
            "BEGIN UPDATE api_log SET body = upper(body) WHERE id = NEW.id; END",
        }[db.dialect]
    )
    assert "Insert triggers will fire" in project.cli("restore", "api_log").out
    done = restore(project, "--execute", code=3)
    assert (ids(db), obstacles(done)) == ([1], [("api_log", 2)])
    assert "--accept-loss body" in done["obstacles"][0]["reason"]
    assert counts(as_previewed(project, "--accept-loss", "body")) == {"inserted": 1, "identical": 1}
    assert db.value("SELECT body FROM api_log WHERE id = 2") == "LOWER"


@only("sqlite")
def test_a_trigger_keeps_its_own_conflict_rule_and_cannot_swallow_a_row_unnoticed(db, project):
    make_log(db, 4, 1)
    archive(project)
    db.execute(
        "CREATE TABLE seen (status TEXT PRIMARY KEY); CREATE TRIGGER note BEFORE INSERT ON api_log BEGIN "
        "INSERT OR IGNORE INTO seen VALUES (NEW.status); SELECT RAISE(IGNORE) WHERE NEW.id = 2; END"
    )
    assert obstacles(restore(project, "--execute", code=3)) == [("api_log", 2)]
    assert ids(db) == [1, 3, 4]


def test_rows_that_break_a_new_check_are_found_and_the_rest_go_in(db, project):
    create(db, "n int")
    db.insert("api_log", [(n, DAY_1, n + 7000) for n in range(20)])
    archive(project)
    db.execute("DROP TABLE api_log")
    create(db, "n int CHECK (n % 10 <> 3)")
    done = restore(project, "--execute", code=3)
    assert obstacles(done) == [("api_log", 3), ("api_log", 13)] and "7003" not in str(done["obstacles"])
    assert ids(db) == [n for n in range(20) if n % 10 != 3]


@only("sqlite")
def test_all_conflicts_are_counted_and_the_first_hundred_listed(db, project):
    make_log(db, 150, 2)
    copy = db.snapshot("api_log")
    archive(project)
    db.execute(f"INSERT INTO api_log SELECT * FROM {copy}; UPDATE api_log SET status = 'new'")
    done = as_previewed(project, code=3)
    assert (counts(done), len(done["obstacles"]), done["pinned_until"]) == ({"conflicts": 150}, 100, None)
    assert "Only the first 100" in project.cli("restore", "api_log").out
