import pytest

from ebbtide.sources.base import Session
from tests.related.tables import (
    ask,
    assert_restores,
    assert_same,
    before_transaction,
    create,
    day,
    ids,
    run_as_planned,
    snapshots,
    start,
)
from tests.support.databases import only

PAIR = {"calls": {}, "events": {"blocked_by": "state = 'pending'"}}
GROUP = {"audit": ["events", "calls"]}


def make_pair(db, other=None):
    """Row N of each table is from day N."""
    for database, name in ((db, "events"), (other or db, "calls")):
        rows = [(n, day(n), "done") for n in (1, 2, 3)]
        create(database, name, "id integer PRIMARY KEY, created_at TIME, state varchar(9)", rows)


def online(db):
    return ids(db, "events"), ids(db, "calls")


def boundary(project):
    return project.cli("status", "--json").json["groups"]["audit"]


def test_members_are_purged_in_the_listed_order_once_all_have_the_period_published(db, project, monkeypatch):
    make_pair(db)
    copies, seen, commit = snapshots(db, PAIR), [], Session.commit
    start(project, PAIR, groups=GROUP)

    def watch(session):
        commit(session)
        seen.append((db.count("events"), db.count("calls")))
        assert all(len(project.manifests(name)) >= 3 - seen[-1][0] for name in PAIR)

    monkeypatch.setattr(Session, "commit", watch)
    done = run_as_planned(project)
    monkeypatch.undo()
    assert seen == [(2, 3), (2, 2), (1, 2), (1, 1), (0, 1), (0, 0)]
    assert boundary(project) == {"archived_before": done["calls"]["cutoff"], "online_before_boundary": {}}
    for name, copy in copies.items():
        assert_restores(project, name, {name: copy})


def test_one_blocked_member_holds_the_period_for_those_before_and_after_it(db, project):
    make_pair(db)
    db.execute("UPDATE events SET state = 'pending' WHERE id = 2")
    create(db, "hits", "id integer PRIMARY KEY, created_at TIME", [(1, day(2))])
    start(project, PAIR | {"hits": {}}, groups={"audit": ["calls", "events", "hits"]})
    done = run_as_planned(project, code=3)
    assert [run["problems"][0]["period"] for run in done.values()] == ["2020-01-02"] * 3
    assert ids(db, "hits") == [1]
    assert (online(db), boundary(project)["archived_before"]) == (([2, 3], [2, 3]), "2020-01-02")
    db.execute("UPDATE events SET state = 'done'")
    run_as_planned(project)
    assert online(db) == ([], [])
    assert project.archived("events", "id") == project.archived("calls", "id") == [(1,), (2,), (3,)]


@only("sqlite")
def test_a_blocker_that_arrives_during_the_run_holds_its_period(db, project, monkeypatch):
    make_pair(db)
    start(project, PAIR, groups={"audit": ["calls", "events"]})
    before_transaction(monkeypatch, lambda: db.insert("events", [(9, day(2), "pending")]))
    ask(project, "run", code=3)
    assert online(db) == ([2, 3, 9], [2, 3])


@only("sqlite")
def test_a_damaged_archive_of_the_last_member_stops_the_first(db, project):
    make_pair(db)
    start(project, PAIR, groups=GROUP, purge=False)
    ask(project, "run")
    file = project.data_files("calls")[1]
    intact = file.read_bytes()
    file.chmod(0o600)
    file.write_bytes(intact[:20] + bytes([intact[20] ^ 1]) + intact[21:])
    project.write(PAIR, groups=GROUP)
    assert ask(project, "run", code=5)["events"]["problems"][0]["cause"] == "group"
    assert (online(db), boundary(project)["archived_before"]) == (([2, 3], [2, 3]), "2020-01-02")
    file.write_bytes(intact)
    run_as_planned(project)
    assert online(db) == ([], [])


def test_runs_pre_archive_while_purge_is_off_and_then_make_the_final_revision(db, project):
    make_pair(db)
    start(project, PAIR, groups=GROUP, purge=False)
    run_as_planned(project)
    assert (online(db), boundary(project)["archived_before"]) == (([1, 2, 3], [1, 2, 3]), None)
    db.execute("UPDATE calls SET state = 'amended' WHERE id = 2")
    db.insert("events", [(4, day(1), "late")])
    copies = snapshots(db, PAIR)
    project.write(PAIR, groups=GROUP)
    done = run_as_planned(project)
    assert (online(db), done["calls"]["revisions"], done["events"]["revisions"]) == (([], []), 1, 0)
    for name, copy in copies.items():
        assert_restores(project, name, {name: copy})


@only("sqlite")
@pytest.mark.parametrize(
    ("name", "left"), [("events", ([], [1, 2, 3])), ("calls", ([1, 2, 3], [1, 2, 3])), ("audit", ([], []))]
)
def test_naming_one_member_archives_all_and_purges_no_other_nor_out_of_order(db, project, name, left):
    make_pair(db)
    start(project, PAIR, groups=GROUP)
    assert [run["rows_archived"] for run in run_as_planned(project, name).values()] == [3, 3]
    assert online(db) == left
    assert (boundary(project)["archived_before"] is None) == (name != "audit")


@only("sqlite")
def test_each_member_has_its_own_checkpoint_and_the_boundary_is_what_all_have_done(db, project):
    make_pair(db)
    start(project, PAIR, groups=GROUP)
    ask(project, "run", "--before", "2020-01-02")
    project.write(PAIR | {"calls": {"purge": False}}, groups=GROUP)
    run_as_planned(project, "--before", "2020-01-04")
    status = ask(project, "status", "--chunks")
    assert {name: [chunk["remaining"] for chunk in found["chunks"]] for name, found in status.items()} == {
        "events": [0, 0, 0],
        "calls": [0, 1, 1],
    }
    assert (status["events"]["archived_before"], boundary(project)["archived_before"]) == ("2020-01-04", "2020-01-02")


@only("sqlite")
def test_a_period_is_due_only_when_it_is_for_every_member(db, project):
    make_pair(db)
    start(project, PAIR | {"calls": {"hot": "100y"}}, groups=GROUP)
    run_as_planned(project)
    assert online(db) == ([1, 2, 3], [1, 2, 3])


@only("sqlite")
def test_finish_only_stops_at_a_period_that_some_member_has_not_archived(db, project):
    make_pair(db)
    start(project, PAIR, groups=GROUP, purge=False)
    ask(project, "run")
    db.insert("calls", [(4, day(2), "late")])
    project.write(PAIR, groups=GROUP)
    run_as_planned(project, "--finish-only")
    assert online(db) == ([2, 3], [2, 3, 4])


@only("sqlite")
def test_a_member_that_is_refused_or_unapproved_stops_all(db, project):
    make_pair(db)
    copies = snapshots(db, PAIR)
    project.write(PAIR, groups=GROUP)
    project.approve("events")
    assert ask(project, "run", code=3)["events"]["problems"][0]["cause"] == "group"
    start(project, PAIR | {"calls": {"where": "no_such_column = 1"}}, groups=GROUP)
    planned = ask(project, "plan", code=2)["events"]
    assert (planned["rows_to_archive"], planned["rows_to_purge"], planned["problems"][0]["cause"]) == (0, 0, "group")
    assert ask(project, "run", code=2)["events"]["rows_archived"] == 0
    assert_same(db, copies)


@only("postgresql")
def test_members_may_be_in_two_sources(db, project, mysql):
    make_pair(db, mysql)
    db.execute("UPDATE events SET state = 'pending' WHERE id = 3")
    sources = {"app": {"url": db.url}, "far": {"url": mysql.url}}
    start(project, PAIR | {"calls": {"source": "far"}}, groups=GROUP, sources=sources)
    run_as_planned(project, code=3)
    assert (ids(db, "events"), ids(mysql, "calls"), boundary(project)["archived_before"]) == ([3], [3], "2020-01-03")


@only("sqlite")
def test_a_member_with_no_archive_waits_for_the_others(db, project):
    make_pair(db)
    db.execute("UPDATE events SET state = 'pending' WHERE id = 2")
    start(project, PAIR | {"calls": {"archive": False}}, groups={"audit": ["calls", "events"]})
    run_as_planned(project, code=3)
    assert (online(db), project.data_files("calls")) == (([2, 3], [2, 3]), [])


@only("postgresql")
def test_a_parent_stream_follows_the_stream_that_refers_to_it(db, project):
    create(db, "calls", "id integer PRIMARY KEY, created_at TIME", [(1, day(1)), (2, day(1))])
    columns = "id integer PRIMARY KEY, created_at TIME, state varchar(9), call_id integer"
    create(db, "events", columns, [(1, day(2), "done", 1)], {"call_id": "calls (id) ON DELETE CASCADE"})
    start(project, PAIR, groups=GROUP)
    ask(project, "run")
    assert online(db) == ([], [])
    assert (project.archived("events", "id"), project.archived("calls", "id")) == ([(1,)], [(1,), (2,)])
