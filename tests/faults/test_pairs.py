"""Two deleting connections: the second commits only after the first, and leaves every trouble to it."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ebbtide import Ebbtide
from ebbtide.errors import ContentionError, TransientError
from ebbtide.sources import Session
from tests.faults.killing import Killer, saved
from tests.faults.pairs import deleting_connections, in_pairs
from tests.faults.scenes import (
    COMMIT,
    LOG,
    add_row,
    approved_log,
    assert_recovers,
    assert_round_trip,
    causes,
    drop_connections,
    ids,
    journal_files,
    lose_state,
    run,
    second_host,
)
from tests.faults.steps import Step, at, watching
from tests.guest.helpers import eventually
from tests.support.databases import only

pytestmark = only("mysql")
BEGUN = "commit journal purge_begun"


@pytest.fixture(autouse=True)
def _in_pairs():
    with in_pairs():
        yield


@pytest.fixture(scope="module")
def pair_killer(tmp_path_factory):
    with closing(Killer(tmp_path_factory.mktemp("killer"), "tests.faults.pairs")) as killer:
        yield killer


@contextmanager
def locked(db, key):
    with closing(db.connect()) as writer:
        writer.cursor().execute(f"BEGIN; SELECT 1 FROM {LOG} WHERE id = {key} FOR UPDATE")
        writer.ping()
        yield


def change(project, *keys):
    project.db.execute(f"UPDATE {LOG} SET status = 'new' WHERE id IN ({', '.join(map(str, keys))})")


@pytest.mark.parametrize("rule", [{}, {"where": "status <> 'none'"}, {"archive": False, "store": "cold"}], ids=str)
def test_rows_go_in_order_over_two_connections(project, rule):
    copy, left = approved_log(project, rows=8, days=1, **rule), []

    def hook(step):
        if step[:2] == ("before", COMMIT):
            left.append(min(ids(project)))

    with deleting_connections() as connections, watching(hook):
        assert run(project)["rows_purged"] == 8
    assert left == [1, 3, 5, 7]
    assert connections[0] is not connections[1] and connections[:2] == connections[2:]
    if "archive" not in rule:
        assert_round_trip(project, copy)


def test_the_second_transaction_deletes_before_the_first_has_committed(project):
    approved_log(project, rows=4, days=1)
    both = threading.Barrier(2, timeout=30)
    with watching(lambda step: step[:2] == ("after", "source DELETE") and both.wait()):
        assert (run(project)["retries"], ids(project)) == (0, set())


@pytest.mark.parametrize("state_kept", [True, False])
def test_a_kill_at_any_step_leaves_a_first_stretch_of_the_rows_purged(project, pair_killer, state_kept):
    copy, lengths = approved_log(project, rows=4, days=1), set()
    for _ in pair_killer.at_every_step(project, "run", tables=[LOG], matching="source|ledger purg"):
        left = sorted(ids(project))
        assert left == [1, 2, 3, 4][4 - len(left) :]
        lengths.add(len(left))
        if not state_kept:
            lose_state(project)
        assert_recovers(project, copy)
    assert lengths == {0, 2, 4}


def test_after_a_kill_between_the_two_commits_each_is_judged_by_its_own_rows(project, pair_killer):
    approved_log(project, rows=4, days=1)
    pair_killer.kill(project, Step("before", COMMIT, 2), "run")
    add_row(project, 1, "2020-01-01 00:00:00", "impostor")
    change(project, 4)
    assert causes(run(project, code=3)) == ["conflict"]
    assert project.archived(LOG, "id, status") == [(1, "done"), (2, "done"), (3, "done"), (4, "new")]
    assert ids(project) == {1}


def test_after_a_kill_past_both_commits_no_purged_row_is_replaced(project, pair_killer):
    approved_log(project, rows=4, days=1)
    pair_killer.kill(project, Step("after", COMMIT, 2), "run")
    add_row(project, 4, "2020-01-01 18:00:00", "impostor")
    assert causes(run(project, code=3)) == ["conflict"]
    assert (project.archived(LOG, "status"), ids(project)) == ([("done",)] * 4, {4})


def test_nobody_takes_over_while_the_second_connection_may_yet_commit(project, pair_killer, impatient):
    db, copy = project.db, approved_log(project, rows=4, days=1)
    wake = pair_killer.freeze(project, Step("before", COMMIT, 2), "run")
    for (idle,) in db.rows(
        "SELECT id FROM information_schema.processlist WHERE db = DATABASE() AND id <> CONNECTION_ID() AND id <> "
        "IS_USED_LOCK(CONCAT('ebbtide:', LEFT(SHA2(CONCAT('`', DATABASE(), '`.`api_log`'), 256), 40), ':2'))"
    ):
        db.execute(f"KILL {idle}")
    assert second_host(project).cli("run").code == 4
    assert wake() == 0
    assert_round_trip(project, copy)


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_second_commit_of_unknown_outcome_is_looked_up(project, when):
    approved_log(project, rows=4, days=1)

    def lose_the_answer():
        drop_connections(project.db)
        change(project, 4) if when == "before" else add_row(project, 4, "2020-01-01 18:00:00", "new")
        raise TransientError("The connection failed.")

    with at(when, COMMIT, lose_the_answer, nth=2):
        project.cli("run")
    assert project.archived(LOG, "id, status")[3:] == [(4, "new" if when == "before" else "done")]
    assert ids(project) == (set() if when == "before" else {4})


def test_the_second_never_commits_if_the_first_cannot(project, impatient, monkeypatch):
    copy = approved_log(project, rows=4, days=1)
    monkeypatch.setattr("ebbtide.sources.mysql.session.LOCK_TIMEOUT_SECONDS", 0)
    with locked(project.db, 1):
        assert run(project, code=1)["rows_purged"] == 0
        assert project.db.difference(LOG, copy) == 0
    assert_recovers(project, copy)


def test_a_first_transaction_that_waits_for_the_second_is_let_through(project, monkeypatch):
    """With its last row gone, the first one's walk runs on into the second one's rows."""
    copy, deleted = approved_log(project, rows=4, days=1), threading.Event()
    monkeypatch.setattr("ebbtide.lifecycle.purge.following._PATIENCE_SECONDS", 0.1)
    purging_thread = []

    def hook(step):
        if step[:2] == ("after", BEGUN) and not purging_thread:
            purging_thread.append(threading.current_thread())
            project.db.execute(f"DELETE FROM {LOG} WHERE id = 2")
        elif step[:2] == ("after", "source DELETE"):
            deleted.set()
        elif step.label == "source DELETE" and threading.current_thread() in purging_thread:
            assert deleted.wait(30)

    with watching(hook):
        assert run(project)["retries"] == 0
    assert_round_trip(project, copy)


def test_whichever_rows_change_after_export_their_new_content_is_archived(project):
    approved_log(project, rows=9, days=1)
    put_back = saved(project, [LOG])

    @settings(max_examples=8, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
    @given(st.sets(st.integers(1, 9), min_size=1, max_size=3))
    def check(keys):
        put_back()
        copies = []

        def write():
            change(project, *keys)
            copies.append(project.db.snapshot(LOG))

        with at("after", BEGUN, write):
            assert run(project)["rows_purged"] == 9
        assert_round_trip(project, copies[0])

    check()


def test_a_hold_binds_both_of_the_next_transactions(project):
    approved_log(project, rows=8, days=1)
    other, answers = Ebbtide(second_host(project).policy), []

    def watch(_, so_far):
        if so_far.rows_purged == 4 and not answers:
            answers.append(other.add_hold("case", LOG, match={"id": 8}, by="dana", reason="subpoena").exit_code)

    assert Ebbtide(project.policy).run(progress=watch).exit_code == 0
    assert (answers, ids(project)) == ([0], {8})


def test_a_hold_is_not_confirmed_while_the_second_transaction_is_under_way(project):
    approved_log(project, rows=4, days=1)
    other, answers = Ebbtide(second_host(project).policy), []
    with at("before", COMMIT, lambda: answers.append(other.add_hold("case", by="dana", reason="why", wait="1s")), 2):
        run(project)
    assert [problem.cause for problem in answers[0].streams[LOG].problems] == ["unconfirmed"]


@pytest.mark.parametrize("nth", [1, 2])
def test_a_hold_is_not_confirmed_while_a_commit_of_unknown_outcome_may_land(project, impatient, monkeypatch, nth):
    """The client loses a connection as it sends COMMIT, which reaches the server only after `hold add` has ended."""
    monkeypatch.setattr("ebbtide.guards.holds._LOOK_EVERY_SECONDS", 0.05)
    approved_log(project, rows=4, days=1)
    host, commit, commits, holding = second_host(project), Session.commit, [], []
    other = Ebbtide(host.policy)

    def hold(in_flight):
        with in_flight:
            answer = other.add_hold("case", by="dana", reason="why", wait="1s")
            in_flight.commit()
        return [problem.cause for problem in answer.streams[LOG].problems]

    def lossy(session):
        commits.append(session)
        if len(commits) != nth:
            return commit(session)
        in_flight, session._connection = session._connection, project.db.connect()
        session._connection.close()
        holding.append(pool.submit(hold, in_flight))
        eventually(lambda: any(b'"kind": "hold"' in path.read_bytes() for path in journal_files(project)))
        raise TransientError("The connection failed.")

    with ThreadPoolExecutor(1) as pool:
        monkeypatch.setattr(Session, "commit", lossy)
        project.cli("run")
    assert holding[0].result() == ["unconfirmed"]


def test_after_a_kill_before_either_commit_the_seconds_rows_may_all_change(project, pair_killer):
    approved_log(project, rows=4, days=1)
    pair_killer.kill(project, Step("before", COMMIT), "run")
    change(project, 3, 4)
    copy = project.db.snapshot(LOG)
    run(project)
    assert_round_trip(project, copy)


def test_a_checkpoint_that_meets_a_lock_ends_the_run(project, impatient, monkeypatch):
    copy, tries = approved_log(project, rows=4, days=1), []

    def busy(*_):
        tries.append(True)
        assert len(tries) < 50
        raise ContentionError("The archive's table is locked.")

    monkeypatch.setattr("ebbtide.lifecycle.purge.bookkeeping.keep_verified", busy)
    assert causes(run(project, code=1)) == ["contention"]
    assert project.db.difference(LOG, copy) == 0
