"""The steps that most tests of sources take. Their one stream is called `s`."""

from contextlib import contextmanager

from ebbtide.policy import load_policy
from ebbtide.sources import connect
from tests.support.databases import Database
from tests.support.project import Project

TIME = {"postgresql": "timestamptz", "mysql": "datetime(6)", "sqlite": "TEXT"}


def succeed(project: Project, *command, code: int = 0) -> dict:
    """Runs a command, and gives what it says about the stream."""
    result = project.cli(*command, "--json")
    assert result.code == code, result.out + result.err
    return result.json["streams"]["s"] if "streams" in result.json else result.json


def declare(project: Project, table: str, top: dict | None = None, **keys) -> None:
    project.write({"s": {"table": table, **keys}}, **(top or {}))
    project.approve()


def round_trip(project: Project, table: str, stay: int = 0, top: dict | None = None, code: int = 0, **keys) -> dict:
    """Archives, purges all but `stay` rows, restores, and compares with an untouched copy. Gives the run's result."""
    db = project.db
    copy, rows = db.snapshot(table), db.count(table)
    declare(project, table, top, **keys)
    run = succeed(project, "run", code=code)
    assert (db.count(table), run["rows_archived"], run["rows_purged"]) == (stay, rows - stay, rows - stay)
    succeed(project, "restore", "s", "--execute")
    assert_same(db, table, copy)
    return run


def assert_same(db: Database, table: str, copy: str) -> None:
    assert db.difference(table, copy) == 0, [n for n in db.columns(table) if db.difference(table, copy, columns=[n])]


def assert_refused(project: Project, table: str, *words: str) -> None:
    """Each command exits 2 with a sentence that has the words, and no row is deleted or written."""
    rows = project.db.count(table)
    for command in ("check", "plan", "run"):
        problem = succeed(project, command, code=2)["problems"][0]
        assert problem["cause"] == "refused"
        assert all(word in problem["message"] for word in words), problem["message"]
    assert (project.db.count(table), project.data_files("s")) == (rows, [])
    assert rows


def periods(project: Project) -> dict[str, list]:
    """The archived ids under each period's folder."""
    import pyarrow.parquet as pq

    found: dict[str, list] = {}
    for path in project.data_files("s"):
        found.setdefault(path.parent.name.partition("=")[2], []).extend(pq.ParquetFile(path).read()["id"].to_pylist())
    return {period: sorted(ids) for period, ids in found.items()}


@contextmanager
def connected(project: Project, writable: bool = False):
    """The product's own session on the project's database."""
    project.write({"s": {}})
    policy = load_policy(project.policy)
    with connect(policy.source_address("app"), policy.sources["app"], writable) as session:
        yield session
