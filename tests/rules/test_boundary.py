"""The boundary, and the filters that keep rows online before it."""

from tests.related.tables import ask, before_transaction, create, day, ids, run_as_planned, start
from tests.support.databases import only


def make_jobs(db, *states):
    """Row N is from day N."""
    rows = [(n, day(n), state) for n, state in enumerate(states, 1)]
    create(db, "job", "id integer PRIMARY KEY, created_at TIME, state varchar(9)", rows)


def boundary(found):
    return found["job"]["archived_before"], found["job"]["online_before_boundary"]


def test_rows_outside_where_stay_are_counted_and_block_nothing(db, project):
    make_jobs(db, "done", "open", None, "100%")
    start(project, {"job": {"where": "state = 'done' OR state LIKE '1%' -- finished"}})
    done = run_as_planned(project)
    assert boundary(done) == boundary(ask(project, "status")) == (done["job"]["cutoff"], {"where": 2})
    assert (ids(db, "job"), project.archived("job", "id")) == ([2, 3], [(1,), (4,)])
    db.execute("UPDATE job SET state = 'done' WHERE id = 2")
    assert boundary(ask(project, "status"))[1] == {"late": 1, "where": 1}
    assert boundary(run_as_planned(project))[1] == {"where": 1}


def test_a_row_that_leaves_where_after_export_stays_and_leaves_the_archive(db, project, monkeypatch):
    make_jobs(db, "done")
    db.insert("job", [(2, day(1), "done")])
    start(project, {"job": {"where": "state = 'done'"}})
    before_transaction(monkeypatch, lambda: db.execute("UPDATE job SET state = 'open' WHERE id = 2"))
    assert boundary(ask(project, "run"))[1] == {"where": 1}
    assert (ids(db, "job"), project.archived("job", "id")) == ([2], [(1,)])


def test_the_boundary_stops_at_a_blocked_period_while_archiving_and_other_streams_go_on(db, project):
    make_jobs(db, "done", "pending", None)
    db.insert("job", [(4, day(2), "done")])
    create(db, "other", "id integer PRIMARY KEY, created_at TIME", [(1, day(3))])
    start(project, {"job": {"blocked_by": "state = 'pending'"}, "other": {}})
    assert ask(project, "plan")["job"]["blocked_period"] == "2020-01-02"
    assert boundary(run_as_planned(project, code=3)) == ("2020-01-02", {})
    assert (ids(db, "job"), ids(db, "other"), project.archived("job", "id")) == ([2, 3, 4], [], [(1,), (3,), (4,)])
    assert ask(project, "status")["job"]["blockers"] == {"2020-01-02": 1}
    db.execute("UPDATE job SET state = 'done' WHERE id = 2")
    done = run_as_planned(project)
    assert (boundary(done), ids(db, "job")) == ((done["job"]["cutoff"], {}), [])


@only("sqlite")
def test_a_blocker_blocks_even_outside_where(db, project):
    make_jobs(db, "done", "pending", "done")
    start(project, {"job": {"where": "state = 'done'", "blocked_by": "state = 'pending'"}})
    run_as_planned(project, code=3)
    assert ids(db, "job") == [2, 3]


@only("sqlite")
def test_the_boundary_stops_at_a_failed_period(db, project):
    make_jobs(db, "done", "bad", "done")
    db.execute("CREATE TRIGGER no BEFORE DELETE ON job WHEN OLD.state = 'bad' BEGIN SELECT RAISE(ABORT, 'no'); END")
    start(project, {"job": {"accept_triggers": ["no"]}})
    for _ in range(2):
        done = ask(project, "run", code=1)
        assert (boundary(done)[0], done["job"]["problems"][0]["period"]) == ("2020-01-02", "2020-01-02")
        assert ids(db, "job") == [2, 3]


@only("sqlite")
def test_the_boundary_never_retreats(db, project):
    make_jobs(db, "done", "done")
    streams = {"job": {"blocked_by": "state = 'pending'"}}
    start(project, streams)
    reached = boundary(ask(project, "run"))[0]
    db.insert("job", [(3, day(1), "pending"), (4, day(5), "done")])
    assert boundary(run_as_planned(project, code=3)) == (reached, {"blocked": 1, "late": 1})
    db.execute("UPDATE job SET state = 'done'")
    assert boundary(run_as_planned(project, "--before", "2020-01-03")) == (reached, {"late": 1})
    start(project, {"job": {"hot": "100y"}})
    assert boundary(run_as_planned(project)) == boundary(ask(project, "status")) == (reached, {"late": 1})
    assert ids(db, "job") == [4]


def test_two_streams_share_a_table_and_a_row_that_matches_both_stays(db, project):
    make_jobs(db, "a", "b", "ab", "c")
    start(project, {name: {"table": "job", "where": f"state LIKE '%{name}%'"} for name in "ab"})
    done = ask(project, "run", code=2)
    assert [run["problems"][0]["cause"] for run in done.values()] == ["two_streams"] * 2
    assert (ids(db, "job"), project.archived("a", "id"), project.archived("b", "id")) == ([3, 4], [(1,)], [(2,)])
    db.execute("UPDATE job SET state = 'b' WHERE id = 3")
    run_as_planned(project)
    assert (ids(db, "job"), project.archived("b", "id")) == ([4], [(2,), (3,)])
