"""A durable database that loads each workload once, then hands every contender a pristine, warm copy."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.workloads import TABLE, Workload
from tests.support.databases import Database
from tests.support.project import Project
from tests.support.servers import Server, require, start_mysql, start_postgresql

INDEXES = {"by_time": "created_at", "by_user": "user_id"}
CACHE_MB = min(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") // 2**20 // 4, 6144)


class Rig:
    def __init__(self, folder: Path, server: Server | None):
        self.folder, self.server = folder, server
        self.db = Database(server, "bench" if server else folder / "bench.db")
        self.dialect = self.db.dialect
        self._loaded: set[Workload] = set()

    def reset(self, workload: Workload) -> Project:
        """Puts the workload's table in place, and returns an empty folder to work in."""
        if workload not in self._loaded:
            self._replace(None)
            self._load(workload)
            self._save(workload.name)
            self._loaded.add(workload)
        self._replace(workload.name)
        work = self.folder / "work"
        shutil.rmtree(work, ignore_errors=True)
        return Project(work, self.db)

    def _load(self, workload: Workload) -> None:
        self.db.execute(workload.create_table(self.dialect))
        for file in workload.files(self.folder):
            subprocess.run(self.bulk_load(file), shell=True, check=True)
        for name, column in INDEXES.items():
            self.db.execute(f"CREATE INDEX {name} ON {TABLE} ({column})")
        self.tidy()

    def settle(self) -> None:
        """Warms the cache and finishes pending writes, so that no contender pays for the set-up."""
        self._warm_and_flush()
        os.sync()

    def client(self) -> str:
        """The database's own shell, reading a script from standard input and stopping at the first error."""
        raise NotImplementedError

    def bulk_load(self, file: Path) -> str:
        """A line of shell that loads a file the database's own fastest way."""
        raise NotImplementedError

    def tidy(self) -> None:
        """Does now the clean-up and the statistics that the database would get to in the background."""
        raise NotImplementedError

    def _warm_and_flush(self) -> None:
        raise NotImplementedError

    def _save(self, name: str) -> None:
        raise NotImplementedError

    def _replace(self, name: str | None) -> None:
        """Swaps the database for a saved copy, or for an empty one."""
        raise NotImplementedError


class PostgreSQLRig(Rig):
    def client(self) -> str:
        return shlex.join([require("psql", "postgresql"), "-XqAt", "-v", "ON_ERROR_STOP=1", self.db.url])

    def bulk_load(self, file: Path) -> str:
        return f"{self.client()} -c 'COPY {TABLE} FROM STDIN' < {shlex.quote(str(file))}"

    def tidy(self) -> None:
        self.db.execute("VACUUM ANALYZE")

    def _warm_and_flush(self) -> None:
        self.db.execute(
            "CREATE EXTENSION IF NOT EXISTS pg_prewarm;"
            "SELECT pg_prewarm(oid) FROM pg_class WHERE relkind IN ('r', 'i', 't'); CHECKPOINT"
        )

    def _save(self, name: str) -> None:
        Database(self.server, "postgres").execute(f"ALTER DATABASE bench RENAME TO {name}")

    def _replace(self, name: str | None) -> None:
        with self.server.connect() as admin:
            strategy = "STRATEGY FILE_COPY" if admin.info.server_version >= 150000 else ""
            admin.execute("DROP DATABASE IF EXISTS bench WITH (FORCE)")
            admin.execute(f"CREATE DATABASE bench TEMPLATE {name or 'template0'} {strategy}")


class MySQLRig(Rig):
    """It has no template databases, so the whole data directory is swapped."""

    def __init__(self, folder: Path, server: Server):
        super().__init__(folder, server)
        Database(server, "mysql").execute("CREATE DATABASE bench")
        self._save("empty")

    def client(self) -> str:
        program = require("mariadb" if self.server.is_mariadb else "mysql", "mariadb-client")
        address = [f"--host={self.server.host}", f"--port={self.server.port}", f"--user={self.server.user}"]
        return shlex.join([program, "--no-defaults", *address, "--local-infile", "bench"])

    def bulk_load(self, file: Path) -> str:
        return f"{self.client()} -e " + shlex.quote(f"LOAD DATA LOCAL INFILE '{file}' INTO TABLE {TABLE}")

    def tidy(self) -> None:
        if self.server.is_mariadb:
            self.db.execute("SET GLOBAL innodb_max_purge_lag_wait = 0")  # returns once the undo log is purged
        self.db.execute(f"ANALYZE TABLE {TABLE}")

    def _warm_and_flush(self) -> None:
        self.db.execute(f"SELECT sum(length(payload)) FROM {TABLE}")
        for name, column in INDEXES.items():
            self.db.execute(f"SELECT count(DISTINCT {column}) FROM {TABLE} FORCE INDEX ({name})")
        self.db.execute(f"FLUSH TABLES {TABLE} FOR EXPORT; UNLOCK TABLES")

    def _save(self, name: str) -> None:
        self.server.stop()
        self.server.data.rename(self.server.folder / name)

    def _replace(self, name: str | None) -> None:
        if self.server.process:
            self.server.process.kill()  # a clean stop would flush pages that are about to be thrown away
            self.server.stop()
        shutil.rmtree(self.server.data, ignore_errors=True)
        shutil.copytree(self.server.folder / (name or "empty"), self.server.data)
        self.server.start()


class SQLiteRig(Rig):
    """In WAL mode, as a database with a live application on it would be."""

    def client(self) -> str:
        # With the default cache of 2 MB the indexes thrash, which would flatter Ebbtide.
        options = ["-bail", "-batch", "-init", os.devnull, "-cmd", "PRAGMA cache_size = -200000"]
        return shlex.join([require("sqlite3", "sqlite3"), *options, self.db.name])

    def bulk_load(self, file: Path) -> str:
        steps = [".mode ascii", r".separator \t \n"]
        return f"{self.client()} " + shlex.join([*steps, f".import '{file}' {TABLE}"])

    def tidy(self) -> None:
        self.db.execute("PRAGMA journal_mode = WAL; ANALYZE")

    def _warm_and_flush(self) -> None:
        self.db.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # copying the file has put it in the page cache

    def _save(self, name: str) -> None:
        Path(self.db.name).rename(self.folder / f"{name}.db")

    def _replace(self, name: str | None) -> None:
        for suffix in ("", "-wal", "-shm"):
            Path(self.db.name + suffix).unlink(missing_ok=True)
        if name:
            shutil.copyfile(self.folder / f"{name}.db", self.db.name)


@contextmanager
def start_rig(dialect: str, folder: Path) -> Iterator[Rig]:
    """The servers keep their defaults, but for a cache and a log that hold the workload."""
    if dialect == "postgresql":
        with start_postgresql({"shared_buffers": f"{CACHE_MB}MB", "max_wal_size": "8GB"}, durable=True) as server:
            yield PostgreSQLRig(folder, server)
    elif dialect == "mysql":
        settings = {
            "innodb_buffer_pool_size": f"{CACHE_MB}M",
            "innodb_log_file_size": "1G",
            "innodb_buffer_pool_load_at_startup": 0,  # it would still be reading when the clock starts
            "local_infile": 1,
        }
        with start_mysql(settings, durable=True) as server:
            yield MySQLRig(folder, server)
    else:
        yield SQLiteRig(folder, None)
