"""The ledger's connection: opening it, migrating it, and one transaction at a time."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Engine, create_engine, inspect
from sqlalchemy.exc import DBAPIError
from sqlalchemy.pool import StaticPool

from ebbtide.errors import LedgerError
from ebbtide.ledger import schema
from ebbtide.policy import Address

_BUSY_SECONDS = 30
_MIGRATION_LOCKS = {
    "postgresql": "SELECT pg_advisory_xact_lock(hashtext('ebbtide ledger'))",
    "mysql": "SELECT GET_LOCK(CONCAT('ebbtide ledger ', MD5(DATABASE())), 60)",
}


class Database:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._is_sqlite = engine.dialect.name == "sqlite"
        self._turn = threading.RLock()

    @classmethod
    def in_file(cls, path: Path) -> "Database":
        def connect() -> sqlite3.Connection:
            connection = sqlite3.connect(path, _BUSY_SECONDS, isolation_level=None, check_same_thread=False)
            _use_write_ahead_log(connection)
            return connection

        return cls(create_engine("sqlite://", creator=connect, poolclass=StaticPool))

    @staticmethod
    def is_sound(path: Path) -> bool:
        try:
            with closing(sqlite3.connect(path, _BUSY_SECONDS)) as connection:
                return bool(connection.execute("PRAGMA quick_check").fetchone()[0] == "ok")
        except sqlite3.DatabaseError as error:
            return not error.sqlite_errorname.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))

    @classmethod
    def in_memory(cls) -> "Database":
        """For a command that must leave nothing behind where there is no ledger yet."""
        database = cls.in_file(Path(":memory:"))
        with database.writing() as connection:
            schema.metadata.create_all(connection, checkfirst=False)
        return database

    @classmethod
    def on_server(cls, address: Address) -> "Database":
        def connect() -> Any:
            if address.kind == "postgresql":
                import psycopg

                return psycopg.connect(address.url, prepare_threshold=None)
            import pymysql
            from pymysql.constants.CLIENT import FOUND_ROWS

            from ebbtide.sources.mysql.options import connection_options

            return pymysql.connect(**connection_options(address), charset="utf8mb4", client_flag=FOUND_ROWS)

        dialect = "postgresql+psycopg://" if address.kind == "postgresql" else "mysql+pymysql://"
        return cls(create_engine(dialect, creator=connect, pool_pre_ping=True, isolation_level="READ COMMITTED"))

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        try:
            with self._turn, self._engine.connect() as connection:
                yield connection
        except DBAPIError as error:
            reason = (str(error.orig).splitlines() or [""])[0]
            raise LedgerError(
                f"The ledger cannot be used ({reason}); free its disk or check its server, "
                "or run `ebbtide ledger rebuild` if it is damaged."
            ) from None

    @contextmanager
    def writing(self, durable: bool = True) -> Iterator[Connection]:
        """Without `durable`, a power cut may undo the commit: right for what the store also says."""
        with self.reading() as connection:
            if self._is_sqlite:
                connection.exec_driver_sql(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection
            connection.commit()

    def revision(self) -> str | None:
        with self.reading() as connection:
            if not inspect(connection).has_table(schema.VERSION_TABLE):
                return None
            found = connection.exec_driver_sql(f"SELECT version_num FROM {schema.VERSION_TABLE}").scalar()
        if found and found > schema.REVISION:
            raise LedgerError(f"The ledger has layout {found}, from a newer Ebbtide than this one; upgrade Ebbtide.")
        return found

    def migrate(self) -> None:
        if self.revision() == schema.REVISION:
            return
        from alembic import command
        from alembic.config import Config

        config = Config()
        config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
        with self.writing() as connection:
            if lock := _MIGRATION_LOCKS.get(self._engine.dialect.name):
                connection.exec_driver_sql(lock)
            config.attributes["connection"] = connection
            command.upgrade(config, "head")
        if lock:
            self._engine.dispose()  # MySQL's lock lasts as long as the connection.


def _use_write_ahead_log(connection: sqlite3.Connection) -> None:
    try:
        connection.execute("PRAGMA journal_mode = WAL")
    except sqlite3.OperationalError as error:
        # SQLite does not wait here. Whoever is in the way is making the same switch.
        if error.sqlite_errorname != "SQLITE_BUSY":
            raise
