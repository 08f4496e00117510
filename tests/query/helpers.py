"""Asking through the library, and watching what that reads."""

from ebbtide import Ebbtide
from tests.support.project import Project, make_log

TOTALS = "SELECT count(*), count(DISTINCT id), sum(id) FROM api_log"


def tuples(answer) -> list[tuple]:
    return list(zip(*(column.to_pylist() for column in answer.table().columns), strict=True))


def ask(project: Project, sql: str, *parameters, **options) -> list[tuple]:
    return tuples(Ebbtide(project.policy).query(sql, parameters, **options))


def totals(rows: int) -> list[tuple]:
    return [(rows, rows, rows * (rows + 1) // 2)]


def run(project: Project, *options, code: int = 0) -> None:
    project.approve()
    result = project.cli("run", *options)
    assert result.code == code, result


def archived_log(project: Project, rows: int = 40, days: int = 4, young: int = 5, top=None, store=None, **stream):
    """Ten rows a day by default, archived and purged, and five young ones."""
    make_log(project.db, rows, days, young=young)
    project.write({"api_log": {"lookup": ["body"], **stream}}, store=store, **top or {})
    run(project)


def flip(file, at: int) -> None:
    data = bytearray(file.read_bytes())
    data[at] ^= 1
    file.write_bytes(data)
