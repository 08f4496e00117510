"""A purged stream whose rows, from 2020, are past their `keep`."""

import json

from tests.faults.scenes import LOG, journal_files, stored
from tests.forms.scenes import report
from tests.support.project import Project, make_log

DUE = {"keep": "1y", "expiry_grace": "none"}
CHILDREN = {"children": {"note": {"join": {"log_id": "id"}}}}


def configure(project: Project, top: dict | None = None, **stream) -> None:
    project.write({LOG: stream}, **top or {})
    project.approve()


def purged(project: Project, rows: int = 6, days: int = 2, top: dict | None = None, **stream) -> None:
    """Row n has the notes 10n and 10n + 1, if the stream has `CHILDREN`."""
    make_log(project.db, rows, days)
    if "children" in stream:
        project.db.execute("CREATE TABLE note (id bigint PRIMARY KEY, log_id bigint NOT NULL)")
        project.db.insert("note", [(10 * n + extra, n) for n in range(1, rows + 1) for extra in (0, 1)])
    configure(project, top, **stream)
    assert report(project, "run")["rows_purged"] == rows
    configure(project, top, **DUE | stream)


def expire(project: Project, *options, code: int = 0) -> dict:
    return report(project, "expire", "--execute", *options, code=code)


def files(project: Project) -> list[str]:
    return sorted(str(path.relative_to(project.store / LOG)) for path in stored(project, LOG))


def entries(project: Project, kind: str) -> list[dict]:
    found = (json.loads(path.read_text()) for path in journal_files(project))
    return [entry["body"] for entry in found if entry["kind"] == kind]


def archived_ids(project: Project) -> list[int]:
    return [row[0] for row in project.archived(LOG, "id")]


def archived_notes(project: Project) -> list[int]:
    import pyarrow.parquet as pq

    paths = stored(project, f"{LOG}/children")
    return sorted(key for path in paths for key in pq.ParquetFile(path).read(["id"])["id"].to_pylist())


def hold(project: Project, *scope, name: str = "case") -> None:
    result = project.cli("hold", "add", name, "--stream", LOG, *scope, "--by", "counsel", "--reason", "test")
    assert result.code == 0, result


def release(project: Project, name: str = "case") -> None:
    result = project.cli("hold", "release", name, "--by", "counsel", "--reason", "test")
    assert result.code == 0, result


def journal_a_hold(project: Project, key: int) -> None:
    """As `hold add` does before it waits for the step in flight, which a test inside that step cannot."""
    from ebbtide.ledger import Kind
    from ebbtide.lifecycle.workspace import Workspace
    from ebbtide.policy import load_policy

    with Workspace(load_policy(str(project.policy))) as workspace:
        scope = {"first": None, "last": None, "matches": [{"members": [""], "column": "id", "value": str(key)}]}
        facts = {"name": "case", "table": LOG, "timezone": "UTC", "by": "counsel", "reason": "test"}
        workspace.journal(workspace.stream(LOG)).append(Kind.HOLD, LOG, **scope, **facts)


def assert_sound(project: Project, rows: int) -> None:
    verified = report(project, "verify")
    assert (verified["rows"], verified["stray"]) == (rows, [])
