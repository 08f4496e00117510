"""The usual start and the usual checks for a test of faults: one stream, `api_log`."""

import copy as copying
import shutil
from contextlib import suppress
from pathlib import Path

import pymysql

from tests.faults.killing import leftovers, published
from tests.support.databases import Database
from tests.support.project import Project, Result, make_log

LOG = "api_log"
COMMIT = "source COMMIT"
CHUNK = "20200101-0001"


def approved_log(project: Project, rows: int = 6, days: int = 2, top: dict | None = None, **stream) -> str:
    """Gives the name of the untouched copy."""
    make_log(project.db, rows, days)
    project.write({LOG: stream}, **top or {})
    project.approve()
    return project.db.snapshot(LOG)


def archive_only(project: Project, **stream) -> None:
    """Leaves every old row both online and published, and purging switched on."""
    project.write({LOG: stream}, purge=False)
    project.approve()
    run(project)
    project.write({LOG: stream})
    project.approve()


def needing_a_revision(project: Project) -> str:
    """After export one row is updated and one deleted. Gives a copy of what the archive must come to hold."""
    approved_log(project, rows=3, days=1)
    archive_only(project)
    project.db.execute(f"UPDATE {LOG} SET status = 'changed' WHERE id = 1")
    copy = project.db.snapshot(LOG)
    project.db.execute(f"DELETE FROM {LOG} WHERE id = 2")
    return copy


def second_host(project: Project, **stream) -> Project:
    """The same source and store, with another ledger."""
    other = copying.copy(project)
    other.policy, other.state_dir = project.folder / "other.yaml", project.folder / "other"
    other.write({LOG: stream}, state_dir="other")
    return other


def drop_connections(db: Database) -> None:
    """Ends every other connection to the database, as a failover or the server's idle timeout does."""
    if db.dialect == "postgresql":
        db.rows(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
            " WHERE datname = current_database() AND pid <> pg_backend_pid()"
        )
    elif db.dialect == "mysql":
        others = "SELECT id FROM information_schema.processlist WHERE db = DATABASE() AND id <> CONNECTION_ID()"
        for (connection,) in db.rows(others):
            with suppress(pymysql.MySQLError):  # it may have ended meanwhile
                db.execute(f"KILL {connection}")


def add_row(project: Project, key: int, at: str, status: str) -> None:
    project.db.insert(LOG, [{"id": key, "created_at": at, "status": status}])


def stored(project: Project, folder: str = "") -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in (project.store / folder).rglob("*") if path.is_file()}


def journal_files(project: Project) -> list[Path]:
    return sorted(stored(project, "_journal/entries"))


def run(project: Project, *options, code: int = 0) -> dict:
    """Gives the stream's part of the report."""
    result = project.cli("run", "--json", *options)
    assert result.code == code, result
    return result.json["streams"][LOG]


def causes(result: Result | dict) -> list[str]:
    report = result.json["streams"][LOG] if isinstance(result, Result) else result
    return [problem["cause"] for problem in report["problems"]]


def ids(project: Project, table: str = LOG) -> set[int]:
    return {row[0] for row in project.db.rows(f"SELECT id FROM {table}")}


def lose_state(project: Project) -> None:
    shutil.rmtree(project.state_dir)


def assert_never_neither(project: Project, copy: str) -> None:
    assert ids(project) | published(project, LOG) >= ids(project, copy)


def assert_round_trip(project: Project, copy: str) -> None:
    """The table is empty, the archive has each row once and nothing else, and a restore gives the copy."""
    db = project.db
    assert db.count(LOG) == 0
    assert project.archived(LOG, "id, status") == db.rows(f"SELECT id, status FROM {copy} ORDER BY id")
    assert leftovers(project, LOG) == []
    result = project.cli("restore", LOG, "--execute")
    assert result.code == 0, result
    assert db.difference(LOG, copy) == 0


def assert_recovers(project: Project, copy: str) -> None:
    assert_never_neither(project, copy)
    run(project)
    assert_round_trip(project, copy)
