"""What a fixture is put through. The expected rows are worked out here, never read back through Ebbtide."""

import json
import multiprocessing
import os
import signal
import threading
import time
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from tests.faults.steps import Step, at, watching
from tests.support.databases import Database
from tests.support.hard_values import make_hard_values
from tests.support.project import Project

FORMS = ("parquet", "jsonl", "csv", "table")
WHO = ("--by", "dana", "--reason", "fixture")
HOST = "host.example"
TENANTS = ("tenant_a", "tenant_b")


def do(project: Project, *args, code: int = 0) -> dict:
    with patch("socket.gethostname", lambda: HOST):
        result = project.cli(*args, "--json")
    assert result.code == code, result
    return result.json


def write_hard_values(folder: Path, db: Database) -> None:
    """Each form's archive of the hard values, and `tables.sql`, which makes the very rows again."""
    scripts = []
    for form in FORMS:
        make_hard_values(SimpleNamespace(dialect=db.dialect, quote=db.quote, execute=scripts.append), f"as_{form}")
    script = "\n".join([scripts[0], *(each[each.index("CREATE TABLE") :] for each in scripts[1:])])
    db.execute(script)
    project = Project(folder, db)
    (folder / "tables.sql").write_text(script, "utf-8")
    (folder / "vault.db").touch()
    streams = {f"as_{form}": {"format": form, "period": "month"} for form in FORMS}
    streams["as_table"]["archive_table"] = {"source": "vault", "table": "old_rows"}
    project.write(streams, sources={"app": {"url": "${APP_URL}"}, "vault": {"url": "sqlite:///vault.db"}})
    with patch.dict(os.environ, APP_URL=db.url):
        do(project, "approve", *WHO)
        do(project, "run")
    assert not any(map(db.count, streams))


def _row(n: int) -> list:
    """Three rows a day from 2020-01-01, by the users 1 to 4 in turn."""
    return [n, f"2020-01-{(n + 2) // 3:02} {n:02}:00:00", (n - 1) % 4 + 1, None if n == 5 else f'"潮", {n}\n']


def _interrupt(folder: Path, stream: str, number: int) -> None:
    """Signals a run once it has purged two rows of the stream's first day."""
    project = Project(folder, Database(None, folder / "app.db"))

    def hook(step: Step) -> None:
        if step[:2] == ("after", "source COMMIT") and project.db.count(stream) < 9:
            if first.acquire(blocking=False):
                os.kill(os.getpid(), number)
            # A clean stop is an event that the main thread sets, and no further transaction may begin before that.
            time.sleep(0.5)

    first = threading.Lock()
    with patch("ebbtide.lifecycle.purge.deleting._FIRST_ROWS", 2), watching(hook):
        do(project, "run", stream, code=3)


def _kill_between_two_commits(folder: Path) -> None:
    from tests.faults.pairs import in_pairs  # Only once the commit's own code is on the path.

    with in_pairs(), at("before", "source COMMIT", lambda: os.kill(os.getpid(), signal.SIGKILL), nth=2):
        do(Project(folder, None), "run")


def _approved_log(folder: Path, db: Database, source: dict, tables: str) -> Project:
    project = Project(folder, db)
    (folder / "tables.sql").write_text(tables, "utf-8")
    db.execute(tables)
    project.write({"log": {}}, source={"url": "${APP_URL}"} | source)
    do(project, "approve", *WHO)
    return project


def _log(name: str, body: str) -> str:
    rows = ", ".join(f"({n}, '2020-01-01 0{n}:00:00', '{body}')" for n in range(1, 5))
    columns = "id integer PRIMARY KEY, created_at timestamp NOT NULL DEFAULT '2000-01-01', body text"
    return f"CREATE TABLE {name} ({columns});\nINSERT INTO {name} VALUES {rows};\n"


def write_pair(folder: Path, db: Database) -> None:
    """MariaDB: rows 1 and 2 are in the first connection's doubt, and 3 and 4 in the second's."""
    with patch.dict(os.environ, APP_URL=db.url):
        _approved_log(folder, db, {}, _log("log", "first"))
        run = multiprocessing.get_context("spawn").Process(target=_kill_between_two_commits, args=(folder,))
        run.start()
        run.join()
    assert (run.exitcode, db.rows("SELECT id FROM log ORDER BY id")) == (-signal.SIGKILL, [(3,), (4,)])


def schema_numbers(db: Database) -> dict[str, str]:
    return dict(
        db.rows(
            "SELECT nspname::text, concat(system_identifier, '.', d.oid, '/', n.oid) "
            "FROM pg_namespace n, pg_database d, pg_control_system() "
            "WHERE datname = current_database() AND nspname ~ '^tenant_'"
        )
    )


def write_tenants(folder: Path, db: Database) -> dict[str, str]:
    """PostgreSQL: two schemas of a pattern, both purged. Gives the numbers that they had."""
    tables = "".join(f"CREATE SCHEMA {name};\n{_log(f'{name}.log', name)}" for name in TENANTS)
    with patch.dict(os.environ, APP_URL=db.url):
        do(_approved_log(folder, db, {"schemas": "tenant_*"}, tables), "run")
    assert not any(db.value(f"SELECT count(*) FROM {name}.log") for name in TENANTS)
    return schema_numbers(db)


class Shop:
    """`rows` is what each table has, online and archived together."""

    def __init__(self, folder: Path):
        folder.mkdir()
        self.db = Database(None, folder / "app.db")
        self.project, self.streams, self.top, self.rows, self.facts = Project(folder, self.db), {}, {}, {}, {}

    def _declare(self, name: str, **keys) -> None:
        self.db.execute(f"CREATE TABLE {name} (id INTEGER PRIMARY KEY, created_at TEXT, user_id INTEGER, body TEXT)")
        self.rows[name], self.streams[name] = [_row(n) for n in range(1, 10)], keys
        self.db.insert(name, self.rows[name])

    def _approve(self) -> None:
        self.project.write(self.streams, source={"url": "sqlite:///app.db"}, **self.top)
        do(self.project, "approve", *WHO)

    def archive(self) -> None:
        """Children, a revision, a pin, a hold on online rows, and an expiry that a hold cuts into."""
        project = self.project
        self._declare("orders", children={"item": {"join": {"order_id": "id"}}}, lookup=["user_id"], pin_for="1000y")
        self._declare("visits", format="jsonl")
        self.db.execute("CREATE TABLE item (id INTEGER PRIMARY KEY, order_id INTEGER REFERENCES orders, price REAL)")
        self.rows["item"] = [[10 * n + extra, n, n / 3] for n in range(1, 10) for extra in range(n % 3)]
        self.db.insert("item", self.rows["item"])
        self.top["purge"] = False
        self._approve()
        do(project, "hold", "add", "dispute", "--stream", "orders", "--match", "user_id=4", *WHO)
        do(project, "run")
        self.db.execute("UPDATE orders SET body = 'revised' WHERE id = 1")
        self.rows["orders"][0][3], self.top["purge"] = "revised", True
        self._approve()
        assert do(project, "run")["streams"]["orders"]["revisions"] == 1
        do(project, "restore", "orders", "--from", "2020-01-03", "--execute")
        do(project, "hold", "add", "inquiry", "--stream", "visits", "--match", "id=2", *WHO)
        self.streams["visits"] |= {"keep": "1y", "expiry_grace": "none"}
        self._approve()
        do(project, "expire", "--execute")
        self.rows["visits"] = [_row(2)]
        self.facts |= {"holds": ["dispute", "inquiry"], "stay": {"orders": [4, 7, 8, 9]}, "pinned": {"orders": [7, 9]}}

    def erase(self) -> None:
        """Sealed chunks under two master keys, an import, user 2's erasure, and user 3's ticket in its grace."""
        project, folder = self.project, self.project.folder
        self.db.execute("CREATE TABLE users (id INTEGER PRIMARY KEY, deleted_at TEXT)")
        self.db.insert("users", [(n, None) for n in range(1, 5)])
        for form in FORMS[:3]:
            self._declare(f"sealed_{form}", format=form, sealed=True)
        erased = ["orders", *(f"sealed_{form}" for form in FORMS[:3])]
        locations = {name: {"kind": "stream", "match": {"user_id": "user_id"}} for name in erased}
        locations["users"] = {"kind": "table", "source": "app", "match": {"id": "user_id"}, "soft_delete": "deleted_at"}
        ids = {"user_id": {"source": "app", "table": "users", "column": "id"}}
        self.top["subjects"] = {"user": (subject := {"grace": "none", "ids": ids, "locations": locations})}
        self._approve()
        do(project, "run")
        late = [dict(zip(("id", "created_at", "user_id", "body"), _row(n), strict=True)) for n in (10, 13)]
        (folder / "old.jsonl").write_text("".join(json.dumps(row) + "\n" for row in late))
        do(project, "import", "sealed_parquet", folder / "old.jsonl", "--execute")
        self.rows["sealed_parquet"] += [_row(10), _row(13)]
        [ticket] = do(project, "erase", "user", "user_id=2", "--execute", *WHO)["subjects"]["user"]["tickets"]
        for name in erased:
            self.rows[name] = [row for row in self.rows[name] if row[2] != 2]
        self.rows["item"] = [row for row in self.rows["item"] if row[1] not in (2, 6)]
        do(project, "receipt", "show", ticket["id"], "--output", folder / "receipt.json")
        (folder / "public.pem").write_text(project.cli("keys", "public").out)
        do(project, "keys", "rotate")
        subject |= {"grace": "500y", "deadline": "600y"}
        self._approve()
        [waiting] = do(project, "erase", "user", "user_id=3", "--execute", *WHO)["subjects"]["user"]["tickets"]
        self.facts["erasure"] = {"erased": [2, ticket["id"]], "in_grace": [3, waiting["id"]], "streams": erased}

    def leave_purges_unfinished(self) -> None:
        """One run stops cleanly, with its checkpoint in the journal. The other is killed, and leaves its lease."""
        self._declare("mails", format="table")
        self._declare("calls", format="csv")
        self._approve()
        for stream, number, code in [("mails", signal.SIGTERM, 0), ("calls", signal.SIGKILL, -signal.SIGKILL)]:
            run = multiprocessing.get_context("spawn").Process(
                target=_interrupt, args=(self.project.folder, stream, number)
            )
            run.start()
            run.join()
            assert (run.exitcode, self.db.count(stream)) == (code, 7)
