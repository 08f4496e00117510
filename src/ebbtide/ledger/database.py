"""The ledger's connection: opening it, migrating it, and one transaction at a time.

Statements go straight to the driver. A run sends several for each chunk, and loading SQLAlchemy, which only
migrations need, would take longer than all of a short run's.
"""

import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from ebbtide.errors import LedgerError
from ebbtide.policy import Address

LAYOUT = "0001"
VERSION_TABLE = "ebbtide_version"
_TABLES = ("streams", "leases", "chunks", "runs", "observations", "verifications", "journal")
_BUSY_SECONDS = 30
# A run only adds to the ledger, so a larger cache would fill with pages that are never read again.
_CACHE_KB = 128
_HAS_TABLE = {
    "sqlite": "SELECT 1 FROM sqlite_master WHERE name = ?",
    "postgresql": "SELECT 1 WHERE to_regclass(?) IS NOT NULL",
    "mysql": "SELECT 1 FROM information_schema.tables WHERE table_schema = DATABASE() AND table_name = ?",
}
# The server ends a turn after the first, and a writer goes without one after the second.
_TURN_SECONDS, _QUEUE_SECONDS = 5, 15
# For each transaction, so that it holds behind a pooler too. A frozen process must not keep its lease's row locked.
_POSTGRESQL_BEGIN = (
    f"BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '{2 * _BUSY_SECONDS}s'; "
    f"SET LOCAL idle_in_transaction_session_timeout = '{_BUSY_SECONDS}s'"
)


class Database:
    """SQL is written with `?` for a parameter and double quotes around names. Safe to share between threads."""

    def __init__(self, dialect: str, connect: Callable[[], Any], failure: type[Exception]) -> None:
        self.dialect = dialect
        self._connect = connect
        self._failure = failure
        self._connection: Any = None
        self._durable: bool | None = None
        self._turn = threading.RLock()
        self._queues: dict[str, Database] = {}

    @classmethod
    def in_file(cls, path: Path) -> "Database":
        def connect() -> sqlite3.Connection:
            connection = sqlite3.connect(path, _BUSY_SECONDS, isolation_level=None, check_same_thread=False)
            try:
                connection.execute(f"PRAGMA cache_size = -{_CACHE_KB}")
                connection.execute("PRAGMA journal_mode = WAL")
            except sqlite3.Error as error:
                # SQLite does not wait here. Whoever is in the way is making the same switch.
                if error.sqlite_errorname != "SQLITE_BUSY":
                    connection.close()
                    raise
            return connection

        return cls("sqlite", connect, sqlite3.Error)

    @classmethod
    def in_memory(cls) -> "Database":
        """For a command that must leave nothing behind where there is no ledger yet."""
        from ebbtide.ledger import schema

        database = cls.in_file(Path(":memory:"))
        with database.writing():
            for statement in schema.for_sqlite():
                database.change(statement)
        return database

    @classmethod
    def on_server(cls, address: Address) -> "Database":
        if address.kind == "postgresql":
            import psycopg
            from psycopg.conninfo import conninfo_to_dict

            try:
                options: Any = {"application_name": "ebbtide", "connect_timeout": 10} | conninfo_to_dict(address.url)
            except psycopg.Error:
                # The driver's message quotes the URL.
                raise LedgerError("The ledger's URL is not one that PostgreSQL accepts; check its options.") from None
            return cls(
                "postgresql", lambda: psycopg.connect(**options, autocommit=True, prepare_threshold=None), psycopg.Error
            )
        import pymysql
        from pymysql.constants.CLIENT import FOUND_ROWS

        from ebbtide.sources.mysql.options import Driver, connection_options

        options = connection_options(address) | {
            "charset": "utf8mb4",
            "client_flag": FOUND_ROWS,
            "autocommit": True,
            "init_command": f"SET SESSION wait_timeout = {_BUSY_SECONDS}, completion_type = 0",
        }
        return cls("mysql", lambda: Driver(**options), pymysql.Error)

    @staticmethod
    def is_sound(path: Path) -> bool:
        """False only if the file is damaged, not if it is merely busy or from a newer Ebbtide."""
        try:
            with closing(sqlite3.connect(path, _BUSY_SECONDS)) as connection:
                names = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
                current = VERSION_TABLE in names and (LAYOUT,) in connection.execute(f"SELECT * FROM {VERSION_TABLE}")
                if current and not names >= {f"ebbtide_{table}" for table in _TABLES}:
                    return False
                return bool(connection.execute("PRAGMA quick_check").fetchone()[0] == "ok")
        except sqlite3.DatabaseError as error:
            return not error.sqlite_errorname.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))

    def close(self) -> None:
        for queue in list(self._queues.values()):
            queue.close()
        self._hang_up()

    def _hang_up(self) -> None:
        with self._turn, suppress(self._failure):
            connection, self._connection, self._durable = self._connection, None, None
            if connection:
                connection.close()

    @contextmanager
    def reading(self) -> Iterator[None]:
        with self._transaction(None):
            yield

    @contextmanager
    def writing(self, durable: bool = True) -> Iterator[None]:
        """Without `durable`, a power cut may undo the commit: right for what the store also says."""
        with self._transaction(durable):
            yield

    @property
    def is_shared(self) -> bool:
        return self.dialect != "sqlite"

    @contextmanager
    def in_turn(self, name: str) -> Iterator[None]:
        """One at a time among all who share this ledger, on a connection of its own.

        Nothing may rely on it: the server ends a frozen holder's turn, and one who cannot have a turn goes without.
        """
        queue = self._queues.setdefault(name, Database(self.dialect, self._connect, self._failure))
        if not queue._turn.acquire(timeout=_QUEUE_SECONDS):
            yield
            return
        try:
            queue._take_turn(name)
            yield
        finally:
            try:
                queue._end_turn(name)
            finally:
                queue._turn.release()

    def _take_turn(self, name: str) -> None:
        try:
            self._begin(None)
            if self.dialect == "mysql":
                self._send("SET SESSION wait_timeout = ?", [_TURN_SECONDS])
                self.rows("SELECT GET_LOCK(?, ?)", name, _QUEUE_SECONDS)
            else:
                self._send(
                    f"SET LOCAL idle_in_transaction_session_timeout = '{_TURN_SECONDS}s'; "
                    f"SET LOCAL lock_timeout = '{_QUEUE_SECONDS}s'"
                )
                self.rows("SELECT pg_advisory_xact_lock(hashtext(?))", name)
        except self._failure:
            self._hang_up()

    def _end_turn(self, name: str) -> None:
        try:
            if self._connection:
                if self.dialect == "mysql":
                    self.rows("SELECT RELEASE_LOCK(?)", name)
                self._connection.commit()
        except self._failure:
            self._hang_up()

    def rows(self, sql: str, *parameters: Any) -> list[tuple[Any, ...]]:
        """Inside a transaction."""
        return list(self._send(sql, parameters).fetchall())

    def change(self, sql: str, *parameters: Any) -> int:
        """Inside `writing`. Gives the number of rows matched."""
        return int(self._send(sql, parameters).rowcount)

    def query(self, sql: str, *parameters: Any) -> list[tuple[Any, ...]]:
        """In a transaction of its own."""
        with self._transaction(None):
            return self.rows(sql, *parameters)

    def upsert(self, table: str, key: Sequence[str], rows: Sequence[dict[str, Any]], keep: Sequence[str] = ()) -> None:
        """Inside `writing`. The columns in `keep` are set only in a new row."""
        if rows:
            sql = _upsert(self.dialect, table, tuple(rows[0]), tuple(key), tuple(keep))
            self._connection.cursor().executemany(sql, [tuple(row.values()) for row in rows])

    def _send(self, sql: str, parameters: Sequence[Any] = ()) -> Any:
        cursor = self._connection.cursor()
        cursor.execute(_spelled(self.dialect, sql), parameters)
        return cursor

    @contextmanager
    def _transaction(self, durable: bool | None) -> Iterator[None]:
        with self._turn:
            try:
                self._begin(durable)
                try:
                    yield
                    self._connection.commit()
                except BaseException:
                    with suppress(self._failure):
                        self._connection.rollback()
                    raise
            except self._failure as error:
                raise _unusable(error) from None

    def _begin(self, durable: bool | None) -> None:
        """`durable` is None for a transaction that only reads."""
        if self.dialect == "sqlite":
            self._connection = self._connection or self._connect()
            if durable not in (None, self._durable):
                self._send(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                self._durable = durable
            self._send("BEGIN" if durable is None else "BEGIN IMMEDIATE")
            return
        begin = "BEGIN"
        if self.dialect == "postgresql":
            begin = _POSTGRESQL_BEGIN + ("; SET LOCAL synchronous_commit = off" if durable is False else "")
        if self._connection:
            # The server may have ended the connection since the last transaction.
            with suppress(self._failure):
                self._connection.cursor().execute(begin)
                return
            self._hang_up()
        self._connection = self._connect()
        self._connection.cursor().execute(begin)

    def layout(self) -> str | None:
        """None if the ledger has no tables yet."""
        with self.reading():
            made = self.rows(_HAS_TABLE[self.dialect], VERSION_TABLE)
            versions = self.rows(f"SELECT version_num FROM {VERSION_TABLE}") if made else []
        found: str | None = versions[0][0] if versions else None
        if found and found > LAYOUT:
            raise LedgerError(f"The ledger has layout {found}, from a newer Ebbtide than this one; upgrade Ebbtide.")
        return found

    def migrate(self) -> None:
        if self.layout() == LAYOUT:
            return
        from sqlalchemy.exc import DBAPIError

        from ebbtide.ledger.migrating import upgrade

        try:
            upgrade(self.dialect, self._connect)
        except DBAPIError as error:
            raise _unusable(error.orig) from None


def _unusable(error: BaseException | None) -> LedgerError:
    reason = (str(error).splitlines() or [""])[0]
    return LedgerError(
        f"The ledger cannot be used ({reason}); free its disk or check its server, "
        "or run `ebbtide ledger rebuild` if it is damaged."
    )


@cache
def _spelled(dialect: str, sql: str) -> str:
    if dialect == "sqlite":
        return sql
    return (sql.replace('"', "`") if dialect == "mysql" else sql).replace("?", "%s")


def quoted(names: Sequence[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)


@cache
def _upsert(dialect: str, table: str, names: tuple[str, ...], key: tuple[str, ...], keep: tuple[str, ...]) -> str:
    changed = [f'"{name}"' for name in names if name not in key + keep]
    if dialect == "mysql":
        otherwise = "ON DUPLICATE KEY UPDATE " + ", ".join(f"{name} = VALUES({name})" for name in changed)
    else:
        otherwise = f"ON CONFLICT ({quoted(key)}) DO UPDATE SET " + ", ".join(f"{n} = excluded.{n}" for n in changed)
    return _spelled(
        dialect, f"INSERT INTO {table} ({quoted(names)}) VALUES ({', '.join('?' * len(names))}) {otherwise}"
    )
