"""The usual start and the usual checks for a test of faults: one stream, `api_log`."""

import shutil

from tests.faults.killing import leftovers, published
from tests.support.project import Project, Result, make_log

LOG = "api_log"
COMMIT = "source COMMIT"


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
