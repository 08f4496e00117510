"""Children, parents and side tables."""

from tests.restore.scenes import (
    DAY_1,
    DAY_2,
    DAY_3,
    archive,
    as_previewed,
    counts,
    create,
    ids,
    journal,
    obstacles,
    restore,
    run,
)
from tests.support.databases import only
from tests.support.project import make_log

NOTES = {"note": {"join": {"log_id": "id"}}}


def create_notes(db) -> None:
    db.execute("CREATE TABLE note (id int PRIMARY KEY, log_id bigint, FOREIGN KEY (log_id) REFERENCES api_log (id))")


def create_thread(db) -> None:
    create(db, "parent bigint, FOREIGN KEY (parent) REFERENCES api_log (id)")


def test_a_row_goes_back_with_all_of_its_children_or_not_at_all(db, project):
    create(db)
    create_notes(db)
    db.insert("api_log", [(n, DAY_1) for n in (1, 2, 3)])
    db.insert("note", [(10, 1), (11, 1), (20, 2), (21, 2), (30, 3)])
    archive(project, children=NOTES)
    db.insert("api_log", [(3, DAY_1), (9, DAY_2)])
    db.insert("note", [(21, 9)])
    done = as_previewed(project, code=3)
    assert counts(done) == {"inserted": 1, "child_rows_inserted": 3, "identical": 1, "conflicts": 1}
    assert (obstacles(done), ids(db)) == ([("note", 21)], [1, 3, 9])
    assert db.rows("SELECT * FROM note ORDER BY id") == [(10, 1), (11, 1), (21, 9), (30, 3)]


def test_says_which_parent_rows_are_missing(db, project):
    db.execute("CREATE TABLE users (id int PRIMARY KEY); INSERT INTO users VALUES (71), (72), (73)")
    create(db, "user_id int, FOREIGN KEY (user_id) REFERENCES users (id)")
    db.insert("api_log", [(1, DAY_1, 71), (2, DAY_1, 72), (3, DAY_1, None), (4, DAY_2, 72), (5, DAY_2, 73)])
    copy = db.snapshot("api_log")
    archive(project)
    db.execute("DELETE FROM users WHERE id > 71")
    done = as_previewed(project, code=3)
    assert (counts(done), obstacles(done)) == ({"inserted": 2, "missing_parents": 3}, [("users", 72), ("users", 73)])
    db.execute("INSERT INTO users VALUES (72), (73)")
    as_previewed(project)
    assert db.difference("api_log", copy) == 0


def test_rows_wait_for_parents_that_come_later_in_the_archive(db, project):
    create_thread(db)
    # Parents on later days, on earlier days, and with higher ids on the same day.
    rows = [
        (9, DAY_3, None),
        (8, DAY_1, 9),
        (7, DAY_2, 8),
        (6, DAY_2, 7),
        (5, DAY_2, 6),
        (4, DAY_1, 5),
        (1, DAY_1, None),
    ]
    db.insert("api_log", rows)
    copy = db.snapshot("api_log")
    archive(project)
    assert ids(db) == []
    part = as_previewed(project, "--to", "2020-01-02", code=3)
    assert (counts(part), ids(db)) == ({"inserted": 1, "missing_parents": 5}, [1])
    assert ("api_log", 9) in obstacles(part)
    assert counts(as_previewed(project)) == {"inserted": 6, "identical": 1}
    assert db.difference("api_log", copy) == 0


def test_a_declared_thread_comes_back_from_the_top(db, project):
    create_thread(db)
    db.insert("api_log", [(9, DAY_1, None), (5, DAY_2, 9), (2, DAY_2, 5), (7, DAY_3, 2)])
    copy = db.snapshot("api_log")
    archive(project, children={"replies": {"table": "api_log", "join": {"parent": "id"}}})
    assert counts(as_previewed(project)) == {"inserted": 1, "child_rows_inserted": 3}
    assert db.difference("api_log", copy) == 0


def test_a_side_table_is_exact_repeatable_and_needs_no_original(db, project):
    make_log(db, 12, 3)
    copy = db.snapshot("api_log")
    archive(project)
    db.execute("DROP TABLE api_log")
    assert restore(project, "--into", "side")["inserted"] == 12
    db.execute("CREATE TABLE side (x int); DROP TABLE side")  # The preview made none.
    assert counts(as_previewed(project, "--into", "side", "--to", "2020-01-01")) == {"inserted": 4}
    assert counts(as_previewed(project, "--into", "side")) == {"inserted": 8, "identical": 4}
    assert db.difference("side", copy) == 0
    assert journal(project, "pin") == [] and journal(project, "restore")[-1]["table"] == "side"


def test_side_tables_hold_both_generations_with_their_own_children(db, project):
    create(db)
    create_notes(db)
    for day in (DAY_1, DAY_2):
        db.insert("api_log", [(1, day)])
        db.insert("note", [(1, 1)])
        archive(project, children=NOTES) if day == DAY_1 else run(project)
    assert counts(as_previewed(project, "--into", "side")) == {"inserted": 2, "child_rows_inserted": 2}
    joined = "side s JOIN side_note n ON n.log_id = s.id AND n.ebbtide_parent_time = s.created_at"
    assert [str(row[0]) for row in db.rows(f"SELECT s.created_at FROM {joined} ORDER BY 1")] == [DAY_1, DAY_2]
    assert ids(db) == []


def test_into_never_writes_to_a_table_that_ebbtide_did_not_make(db, project):
    make_log(db, 2, 1)
    archive(project)
    restore(project, "--into", "side", "--execute")
    if db.dialect == "sqlite":
        db.execute(db.value("SELECT sql FROM sqlite_master WHERE name = 'side'").replace('"side"', "twin"))
        others = []
    elif db.dialect == "mysql":
        db.execute("CREATE TABLE twin LIKE side; CREATE TABLE SIDE LIKE side")
        others = ["SIDE"]
    else:
        db.execute("CREATE TABLE twin (LIKE side INCLUDING ALL); CREATE SCHEMA b; CREATE TABLE b.side (LIKE side)")
        db.execute(f"COMMENT ON TABLE b.side IS '{db.value('SELECT obj_description(%s::regclass)', ['side'])}'")
        others = ["b.side"]
    db.execute("CREATE VIEW seen AS SELECT * FROM twin")
    for name in ("twin", "api_log", "seen", *others):
        result = project.cli("restore", "api_log", "--into", name, "--execute")
        assert (result.code, db.count(name)) == (2, 0) and "did not make it" in result.err


@only("sqlite")
def test_a_side_tables_name_stays_text_and_respects_protection(db, project):
    make_log(db, 2, 1)
    project.write({"api_log": {}}, source={"protected": ["invoice*"]})
    project.approve()
    run(project)
    assert "protected" in restore(project, "--into", "invoices", "--execute", code=2)["problems"][0]["message"]
    name = 'x"; DROP TABLE api_log; --'
    restore(project, "--into", name, "--execute")
    assert (db.count(name), db.count("api_log")) == (2, 0)
