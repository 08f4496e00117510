"""A stream in some form, and the checks that end each story."""

from tests.support.project import Project, make_log

LOG = "api_log"
ARCHIVE = "api_log_archive"


def configure(project: Project, form: str, top: dict | None = None, **stream) -> None:
    project.write({LOG: {"format": form, **stream}}, **top or {})
    project.approve()


def approved_log(project: Project, form: str, rows: int = 6, days: int = 2, top: dict | None = None, **stream) -> str:
    """Gives the name of the untouched copy."""
    make_log(project.db, rows, days)
    configure(project, form, top, **stream)
    return project.db.snapshot(LOG)


def report(project: Project, *args, code: int = 0) -> dict:
    result = project.cli(*args, "--json")
    assert result.code == code, result
    return result.json["streams"][LOG]


def problem(project: Project, *args, code: int) -> str:
    result = project.cli(*args)
    assert result.code == code, result
    return " ".join((result.out + result.err).split())


def assert_comes_back(project: Project, copies: dict[str, str]) -> None:
    """The tables are empty, the archive is whole and has nothing else, and a restore gives the copies."""
    db = project.db
    assert [db.count(table) for table in copies] == [0] * len(copies)
    verified = report(project, "verify")
    assert (verified["rows"], verified["stray"]) == (db.count(copies[LOG]), [])
    result = project.cli("restore", LOG, "--execute")
    assert result.code == 0, result
    assert [db.difference(table, copy) for table, copy in copies.items()] == [0] * len(copies)
