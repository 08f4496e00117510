from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pymysql
import pytest

from ebbtide import Ebbtide, EbbtideError, load_policy
from ebbtide.errors import ContentionError
from ebbtide.guards.throttle import SourceThrottle
from ebbtide.lifecycle import tenure
from ebbtide.sources import connect
from ebbtide.sources.mysql import session as mysql_session
from ebbtide.sources.postgresql import session as postgresql_session
from ebbtide.sources.sqlite import session as sqlite_session
from tests.faults.steps import at
from tests.guest.helpers import ROWS, eventually, other_connections, prepare, run_with
from tests.support.databases import only

SERVERS = only("postgresql", "mysql")


def kill_connections(db):
    for connection in other_connections(db):
        with suppress(pymysql.MySQLError):
            db.execute(f"KILL {connection}" if db.dialect == "mysql" else f"SELECT pg_terminate_backend({connection})")


def assert_all_archived_once(project, db):
    assert db.count("api_log") == 0
    assert project.archived("api_log", "id") == [(n,) for n in range(1, ROWS + 1)]


@SERVERS
def test_lost_connections_are_made_again(project, db):
    prepare(project)
    result = run_with(project, lambda: kill_connections(db))
    assert result.exit_code == 0 and result.streams["api_log"].retries >= 1
    assert_all_archived_once(project, db)


def test_a_lock_that_is_never_released_ends_the_run_after_bounded_retries(project, db, monkeypatch):
    monkeypatch.setitem(postgresql_session._SETTINGS, "lock_timeout", "5ms")
    monkeypatch.setattr(mysql_session, "LOCK_TIMEOUT_SECONDS", 0)
    monkeypatch.setattr(sqlite_session, "_BUSY_SECONDS", 0.01)
    prepare(project)
    with closing(db.connect()) as holder:
        holder.cursor().execute("BEGIN")
        holder.cursor().execute("UPDATE api_log SET amount = 0 WHERE id = 1")
        outcome = Ebbtide(project.policy).run().streams["api_log"]
    assert [(problem.cause, problem.exit_code) for problem in outcome.problems] == [("contention", 1)]
    assert 1 < outcome.retries < 20 and db.count("api_log") == ROWS
    monkeypatch.undo()
    assert project.cli("run").code == 0
    assert_all_archived_once(project, db)


@only("sqlite")
def test_a_transaction_that_is_tried_again_is_paced_once(project, db, monkeypatch):
    prepare(project, {"rows_per_second": 10_000})
    reserve, paced = SourceThrottle.reserve, []
    monkeypatch.setattr(SourceThrottle, "reserve", lambda self, rows: paced.append(rows) or reserve(self, rows))

    def meet_a_lock():
        raise ContentionError("The table is locked.")

    with at("before", "source DELETE", meet_a_lock):
        assert Ebbtide(project.policy).run().streams["api_log"].retries == 1
    assert sum(paced) == ROWS
    assert_all_archived_once(project, db)


@SERVERS
def test_a_purge_that_loses_a_deadlock_tries_again(project, db):
    prepare(project)
    waiting = {
        "postgresql": "SELECT count(*) FROM pg_locks WHERE NOT granted",
        "mysql": "SELECT variable_value + 0 FROM information_schema.global_status "
        "WHERE variable_name = 'innodb_row_lock_current_waits'",
    }[db.dialect]
    with ThreadPoolExecutor(1) as pool, closing(db.connect()) as rival:
        cursor = rival.cursor()
        # PostgreSQL sacrifices whoever looks for a deadlock first, and InnoDB whoever has written less.
        cursor.execute("SET deadlock_timeout = '1min'" if db.dialect == "postgresql" else "DO 0")
        cursor.execute("CREATE TABLE ballast (n integer)")
        cursor.execute("BEGIN")
        cursor.execute("INSERT INTO ballast SELECT a.id FROM api_log a, api_log b")
        cursor.execute("SELECT id FROM api_log WHERE id = 20 FOR UPDATE")
        running = pool.submit(Ebbtide(project.policy).run)
        eventually(lambda: db.value(waiting))
        cursor.execute("SELECT id FROM api_log WHERE id = 1 FOR UPDATE")
        cursor.execute("ROLLBACK")
        result = running.result()
    assert result.exit_code == 0 and result.streams["api_log"].retries >= 1
    assert_all_archived_once(project, db)


@only("postgresql")
def test_a_connection_counts_as_alive_between_a_failure_and_its_rollback(project, db):
    project.write({"api_log": {}})
    policy = load_policy(project.policy)
    with connect(policy.source_address("app"), policy.sources["app"]) as session, session.transaction():
        with pytest.raises(EbbtideError):
            session.execute("SELECT 1 / 0")
        session.assert_alive()
        db.execute(f"SELECT pg_terminate_backend({other_connections(db)[0]}, 30000)")
        with pytest.raises(EbbtideError):
            session.assert_alive()


@pytest.fixture
def impatient(db, monkeypatch):
    """The server ends connections that are idle for two seconds, and Ebbtide asks the same for its lock's."""
    for module in (postgresql_session, mysql_session, tenure):
        monkeypatch.setattr(module, "SILENCE_SECONDS", 2)
    if db.dialect == "postgresql":
        db.execute(f"ALTER DATABASE {db.name} SET idle_session_timeout = '2s'")
        yield
        return
    db.execute("SET GLOBAL wait_timeout = 2")
    yield
    db.execute("SET GLOBAL wait_timeout = DEFAULT")


@SERVERS
def test_a_long_pause_loses_neither_the_lock_nor_an_idle_reader(project, db, impatient):
    prepare(project)
    ebbtide = Ebbtide(project.policy)

    def when_paused(_):
        ours = set(other_connections(db))
        with closing(db.connect()) as canary:
            cursor = canary.cursor()
            cursor.execute("SET application_name = ebbtide" if db.dialect == "postgresql" else "DO 0")
            eventually(lambda: set(other_connections(db)) <= ours)
        ebbtide.resume()

    result = run_with(project, ebbtide.pause, when_paused)
    assert result.exit_code == 0 and result.streams["api_log"].retries == 0
    assert_all_archived_once(project, db)
