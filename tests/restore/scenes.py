"""What the restore tests share."""

import json
from datetime import datetime, timedelta

from tests.support.project import Project

COUNTS = ("inserted", "child_rows_inserted", "identical", "conflicts", "missing_parents")
DAY_1, DAY_2, DAY_3 = (f"2020-01-0{day} 12:00:00" for day in (1, 2, 3))


def create(db, columns: str = "", table: str = "api_log", key: str = "id bigint PRIMARY KEY") -> None:
    time = {"postgresql": "timestamp", "mysql": "datetime", "sqlite": "TEXT"}[db.dialect]
    db.execute(f"CREATE TABLE {table} ({key}, created_at {time} NOT NULL{', ' * bool(columns)}{columns})")


def archive(project: Project, top: dict | None = None, **stream) -> None:
    project.write({"api_log": stream}, **(top or {}))
    project.approve()
    run(project)


def run(project: Project, code: int = 0) -> dict:
    result = project.cli("run", "--json")
    assert result.code == code, result
    return result.json["streams"]["api_log"]


def restore(project: Project, *args, code: int = 0) -> dict:
    result = project.cli("restore", "api_log", "--json", *args)
    assert result.code == code, result
    return result.json["streams"]["api_log"]


def counts(outcome: dict) -> dict:
    return {name: outcome[name] for name in COUNTS if outcome[name]}


def as_previewed(project: Project, *args, code: int = 0) -> dict:
    """Previews, executes, and requires both to say the same."""
    preview, done = restore(project, *args, code=code), restore(project, *args, "--execute", code=code)
    assert (counts(preview), preview["obstacles"]) == (counts(done), done["obstacles"])
    assert preview["losses"] == done["losses"]
    return done


def obstacles(outcome: dict) -> list[tuple]:
    return [(each["table"], *each["key"].values()) for each in outcome["obstacles"]]


def ids(db, table: str = "api_log") -> list:
    return [row[0] for row in db.rows(f"SELECT id FROM {table} ORDER BY id")]


def journal(project: Project, kind: str) -> list[dict]:
    entries = (json.loads(path.read_bytes()) for path in sorted(project.store.glob("_journal/entries/*/*.json")))
    return [entry["body"] for entry in entries if entry["kind"] == kind]


def files(project: Project) -> dict:
    return {path: path.read_bytes() for path in project.store.rglob("*") if path.is_file()}


def let_pins_end(monkeypatch) -> None:
    class Later(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + timedelta(days=8)

    monkeypatch.setattr("ebbtide.guards.pins.datetime", Later)
