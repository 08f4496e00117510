"""A connection to SQLite."""

import hashlib
import os
import secrets
import sqlite3
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ebbtide.errors import ContentionError, MissingParentError, RefusedError, RejectedRowError, SourceError
from ebbtide.policy import Address, SourceSettings
from ebbtide.sources.arrays import concatenate, locate, repeat
from ebbtide.sources.base import FINGERPRINT, Pick, Select, Session, in_batches, listed
from ebbtide.sources.sqlite import catalog, inserting, values
from ebbtide.sources.sqlite.locks import FileLock
from ebbtide.sources.sqlite.packing import read_packed
from ebbtide.sources.tables import Column, Definition, Index, Table

_BUSY_SECONDS = 10
_OLDEST_VERSION = (3, 37)
# Fewer checkpoints write an index page that many transactions touch only once.
_TUNING = {True: ("wal_autocheckpoint = 10000", "cache_size = -49152"), False: ("cache_size = -8192",)}


class Connection(Session):
    """A fingerprint here names a state of the whole database, as its one deleting connection sees it.

    While no other connection has committed, rows are provably unchanged; otherwise they are read and compared.
    """

    dialect = "sqlite"
    proves_by_fingerprint = False

    def __init__(self, address: Address, settings: SourceSettings, writable: bool) -> None:
        super().__init__(address, settings, writable)
        self._path = Path(address.path or "")
        self._locks: dict[str, FileLock] = {}
        self._salt = (secrets.randbits(30) + 1) << 32
        if sqlite3.sqlite_version_info < _OLDEST_VERSION:
            raise RefusedError(
                f"This Python has SQLite {sqlite3.sqlite_version}, which cannot tell the kinds of table apart; "
                "use one with SQLite 3.37 or later."
            )
        if not self._path.is_file():
            raise SourceError(f"There is no SQLite database at {self._path}; check the source's URL.")
        with self.translated():
            # No statement cache, as each entry would keep its list of keys.
            # Not mode=ro, which could not roll back the journal that a killed run leaves.
            self._connection = sqlite3.connect(
                f"{self._path.as_uri()}?mode=rw",
                _BUSY_SECONDS,
                isolation_level=None,
                check_same_thread=False,
                uri=True,
                cached_statements=0,
            )
            self._connection.create_function("ebbtide_exact", 1, values.parse_exact, deterministic=True)
        try:
            # With foreign keys off, a delete can never cascade.
            for setting in (f"query_only = {not writable}", "foreign_keys = OFF", *_TUNING[writable]):
                self.execute(f"PRAGMA {setting}")
            self._encoding: str = self.value("PRAGMA encoding")
            self._note_state()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        with suppress(sqlite3.Error):
            self._connection.close()
        for lock in self._locks.values():
            lock.release()

    @contextmanager
    def translated(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            name = getattr(error, "sqlite_errorname", None) or ""
            # A trigger's RAISE and a JSON path can put a row's content in the message.
            message = name if name == "SQLITE_CONSTRAINT_TRIGGER" else str(error).partition(" near '")[0]
            if name.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
                raise ContentionError(
                    f"SQLite gave up on a lock ({message}); run again when it is less busy."
                ) from None
            if name.startswith(("SQLITE_CONSTRAINT", "SQLITE_MISMATCH")):
                kind = MissingParentError if name.endswith("FOREIGNKEY") else RejectedRowError
                raise kind(f"SQLite rejected a value ({message}).") from None
            raise SourceError(f"SQLite reported: {message}.") from None

    def _send(self, sql: str) -> tuple[list[tuple[Any, ...]], int]:
        cursor = self._connection.execute(sql)
        return cursor.fetchall(), cursor.rowcount

    def _begin(self) -> None:
        self.execute("BEGIN IMMEDIATE")
        self._note_state()

    def _note_state(self) -> None:
        self._state = self._salt + int(self.value("PRAGMA data_version"))

    def assert_alive(self) -> None:
        """A file lock ends only with its process."""

    def find(self, name: str) -> tuple[str, str] | None:
        return catalog.find(self, name)

    def usual_schema(self) -> str:
        return "main"

    def describe(self, place: tuple[str, str]) -> Table:
        return catalog.describe(self, place)

    def admit(self, table: Table, purging: bool, locking: bool) -> None:
        if purging and not os.access(self._path, os.W_OK):
            raise RefusedError(f"This user cannot write to {self._path}; give it that right, or set `purge: false`.")

    def indexes(self, place: tuple[str, str]) -> tuple[Index, ...]:
        return catalog.indexes(self, place)

    def signature(self, place: tuple[str, str]) -> str:
        return catalog.signature(self, place)

    def explain(self, sql: str) -> str:
        return "; ".join(row[3] for row in self.rows(f"EXPLAIN QUERY PLAN {sql}"))

    def try_lock(self, table: Table) -> bool:
        name = f"{self._path.name}-ebbtide-{hashlib.sha256(table.name.encode()).hexdigest()[:12]}"
        return self._locks.setdefault(name, FileLock(self._path.with_name(name))).acquire()

    def state(self) -> int:
        return self._state

    def key_limit(self, table: Table) -> int:
        return 50_000 if len(table.key) == 1 else 10_000

    def scan(self, select: Select) -> Generator[pa.Table, None, None]:
        def assemble(arrays: dict[str, pa.Array]) -> pa.Table:
            rows = len(next(iter(arrays.values())))
            return select.assemble(arrays | {FINGERPRINT: repeat(select.state, rows, pa.int64())})

        with self._turn, self.translated():
            packable = self._encoding == "UTF-8" and not select.few
            if packable and (arrays := read_packed(self._connection, select)) is not None:
                yield assemble(arrays)
                return
            for rows in self._stepped(select):
                fields, arrays = list(zip(*rows, strict=True)), dict[str, pa.Array]()
                for place, pick in enumerate(select.picks):
                    arrays |= values.from_python(pick.column, fields[2 * place], fields[2 * place + 1], self._encoding)
                yield assemble(arrays)

    def _stepped(self, select: Select) -> Iterator[list[Sequence[Any]]]:
        fields = (
            f"typeof({p.sql}), iif(typeof({p.sql}) = 'text', CAST({p.sql} AS BLOB), {p.sql})" for p in select.picks
        )
        with closing(self._connection.execute(f"SELECT {', '.join(fields)} {select.tail}")) as cursor:
            yield from in_batches(cursor)

    def literal(self, text: str) -> str:
        return "'" + text.replace("'", "''") + "'"

    def literals(self, column: Column, rows: pa.Table) -> pa.Array:
        return values.literals(column, rows)

    def among(self, picks: Sequence[Pick], rows: pa.Table) -> str:
        tuples = concatenate(*(self.literals(pick.column, rows) for pick in picks), separator=b",")
        if len(picks) == 1:
            return f"{picks[0].sql} IN ({listed(tuples)})"
        # SQLite searches only the columns that share the first term's affinity, so that term has none; `+` keeps a
        # collation. A bare VALUES list would not use the index at all.
        ours, theirs = (f"+{picks[0].sql}", "column1") if picks[0].column.kind == "string" else ("1", "1")
        columns = ", ".join(pick.sql for pick in picks)
        return f"({ours}, {columns}) IN (SELECT {theirs}, * FROM (VALUES ({listed(tuples, b'),(')})))"

    def lock_unchanged(self, select: Select, exported: pa.Table) -> bool:
        if len(exported) and pc.all(pc.equal(exported[FINGERPRINT], self.state())).as_py():
            return True
        current = self.read(select)
        fields = select.table.fields([*select.table.key, *select.table.stored])
        return len(current) == len(exported) and not locate(current, exported, fields).null_count

    def prepare_inserts(self) -> None:
        self.execute("PRAGMA foreign_keys = ON")

    def insert(self, table: Table, columns: Sequence[Column], rows: pa.Table) -> bool:
        with self._turn, self.translated():
            for statement, parameters in inserting.statements(self, table, columns, rows):
                self._connection.executemany(statement, parameters)
        return self._encoding == "UTF-8"

    def create_table(self, place: tuple[str, str], like: Definition, comment: str) -> None:
        # ANY converts text to numbers except in a STRICT table, whereas no type at all never does.
        columns = ", ".join(
            f"{self.quote(c.name)} {'' if c.sql_type.upper() == 'ANY' else c.sql_type}" for c in like.columns
        )
        self.execute(
            f"CREATE TABLE {self.quote(*place)} (/* {comment} */ {columns}, PRIMARY KEY ({self.quote_all(like.key)}))"
        )
