"""A folder with a policy in it, used the way a person would: through the command and the files that it leaves."""

import io
import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pytest
import yaml

from tests.support.databases import Database

STREAM_DEFAULTS = {"source": "app", "store": "cold", "time": "created_at", "hot": "30d"}
FIRST_DAY = datetime(2020, 1, 1)


@dataclass(frozen=True)
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Project:
    def __init__(self, folder: Path, db: Database):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.db = folder, db
        self.policy, self.store, self.state_dir = folder / "ebbtide.yaml", folder / "archive", folder / ".ebbtide"
        self._spawned: list[subprocess.Popen] = []

    def write(self, streams: dict, source: dict | None = None, store: dict | None = None, **top) -> None:
        """Writes the policy. Each argument is laid over the defaults, and a value of None removes its key."""
        policy = {
            "version": 1,
            "purge": True,
            "sources": {"app": _over({"url": self.db.url}, source)},
            "stores": {"cold": _over({"url": "archive"}, store)},
            "streams": {name: _over(STREAM_DEFAULTS, keys) for name, keys in streams.items()},
        }
        self.policy.write_text(yaml.safe_dump(_over(policy, top), sort_keys=False, allow_unicode=True), "utf-8")

    def _arguments(self, args: tuple) -> list[str]:
        return [*map(str, args), "--policy", str(self.policy)]

    def cli(self, *args) -> Result:
        """Runs the command in this process."""
        from ebbtide.cli import main

        out, err = io.StringIO(), io.StringIO()
        with redirect_stdout(out), redirect_stderr(err):
            code = main(self._arguments(args))
        return Result(code, out.getvalue(), err.getvalue())

    def command(self, *args) -> list[str]:
        return [sys.executable, "-m", "ebbtide", *self._arguments(args)]

    def spawn(self, *args, **options) -> subprocess.Popen:
        """Starts the command as a process, with its output piped as text. `options` go to Popen."""
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
        self._spawned.append(subprocess.Popen(self.command(*args), **options))
        return self._spawned[-1]

    def close(self) -> None:
        for process in self._spawned:
            with process:
                process.kill()

    def approve(self, *streams: str) -> Result:
        result = self.cli("approve", *streams, "--by", "tester", "--reason", "test")
        assert result.code == 0, result
        return result

    def data_files(self, stream: str) -> list[Path]:
        return sorted(path for path in (self.store / stream / "data").rglob("*") if path.is_file())

    def manifests(self, stream: str) -> list[Path]:
        return sorted((self.store / stream / "manifests").rglob("*.json"))

    def archived(self, stream: str, columns: str = "*") -> list[tuple]:
        """What plain DuckDB finds in the stream's Parquet files, sorted. `columns` is a select list."""
        import duckdb
        import pyarrow

        files = [str(path) for path in self.data_files(stream) if path.suffix == ".parquet"]
        if not files:
            return []
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as duck:
            duck.execute("SET TimeZone = 'UTC'")
            duck.read_parquet(files, hive_partitioning=False, union_by_name=True).create_view("archived")
            # Through Arrow, because DuckDB needs pytz to hand over a zoned timestamp itself.
            table = pyarrow.table(duck.sql(f"SELECT {columns} FROM archived ORDER BY ALL"))
        return list(zip(*(column.to_pylist() for column in table.columns), strict=True))


def _over(defaults: dict, keys: dict | None) -> dict:
    return {key: value for key, value in (defaults | (keys or {})).items() if value is not None}


def make_log(db: Database, rows: int, days: int, table: str = "api_log", indexed: bool = True, young: int = 0) -> None:
    """Ids 1 to `rows`, spread evenly over `days` from 2020-01-01 00:00 UTC, then `young` rows from this minute."""
    key, time = {
        "postgresql": ("bigint", "timestamptz"),
        "mysql": ("bigint", "datetime(6)"),
        "sqlite": ("INTEGER", "TEXT"),
    }[db.dialect]
    db.execute(
        f"CREATE TABLE {db.quote(table)} (id {key} PRIMARY KEY, created_at {time} NOT NULL,"
        " status varchar(20) NOT NULL, body text, amount decimal(10, 2))"
    )
    if indexed:
        db.execute(f"CREATE INDEX {db.quote(table + '_created_at')} ON {db.quote(table)} (created_at)")
    times = [FIRST_DAY + timedelta(seconds=n * days * 86400 // rows) for n in range(rows)]
    times += [datetime.now(UTC).replace(tzinfo=None, second=0, microsecond=0)] * young
    db.insert(table, (_log_row(n, at) for n, at in enumerate(times, 1)))


def _log_row(n: int, at: datetime) -> tuple:
    return n, at, "failed" if n % 5 == 0 else "done", None if n % 7 == 0 else f"request {n}", Decimal(n * 37) / 100


@pytest.fixture
def project(tmp_path: Path, db: Database) -> Iterator[Project]:
    project = Project(tmp_path, db)
    yield project
    project.close()
