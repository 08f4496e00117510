"""The contract for one connection to a source, and the SQL that all dialects share."""

import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import pyarrow as pa
import pyarrow.compute as pc

from ebbtide.errors import DefinitionChangedError, PolicyError, SourceError
from ebbtide.policy import Address, SourceSettings
from ebbtide.sources.arrays import flat, joined
from ebbtide.sources.id_ranges import among_integers
from ebbtide.sources.tables import RESERVED, Column, Definition, Index, Table, schema_of

FINGERPRINT = f"{RESERVED}fingerprint"
LOCK_TIMEOUT_SECONDS = 3
# The server ends a deleting connection that is silent this long, so a frozen process frees its locks.
SILENCE_SECONDS = 60
_BATCH_BYTES = 4 << 20


class TooLargeError(Exception):
    """A read passed its byte limit; ask for fewer rows."""


@dataclass(frozen=True)
class Pick:
    """An SQL expression, and the column that says how to read it."""

    sql: str
    column: Column


@dataclass(frozen=True)
class Select:
    """`SELECT content, extras <tail>`. A fingerprint covers the content, which then is all of `table`.

    `state` is what the deleting connection's `state()` gave before this statement; `few` promises a handful of rows.
    """

    table: Table
    content: Sequence[Pick]
    tail: str
    extras: Sequence[Pick] = ()
    fingerprint: bool = False
    state: int = 0
    few: bool = False

    @property
    def picks(self) -> list[Pick]:
        return [*self.content, *self.extras]

    @property
    def schema(self) -> pa.Schema:
        schema = schema_of(pick.column for pick in self.picks)
        return schema.append(pa.field(FINGERPRINT, pa.int64())) if self.fingerprint else schema

    def assemble(self, arrays: dict[str, pa.Array]) -> pa.Table:
        schema = self.schema
        return pa.Table.from_arrays([arrays[name] for name in schema.names], schema=schema)


class Session(ABC):
    """One connection. It holds no transaction between calls, except inside `transaction`.

    Driver errors leave as `SourceError` or a subclass. Only `execute`, `rows` and `assert_alive` may be called
    from a second thread.
    """

    dialect: ClassVar[str]
    quote_mark: ClassVar[str] = '"'
    # Whether reading rows for update already keeps other connections from changing the table's definition.
    locks_pin_definition: ClassVar[bool] = True
    # Whether a statement that locks a range of keys also locks the next row, to see that it is outside.
    locks_past_ranges: ClassVar[bool] = False
    # Whether a row's fingerprint alone proves it unchanged, so that a purge can do without its content.
    proves_by_fingerprint: ClassVar[bool] = True

    def __init__(self, address: Address, settings: SourceSettings, writable: bool) -> None:
        self.address = address
        self.settings = settings
        self.writable = writable
        self.in_transaction = False
        self._turn = threading.RLock()
        self._partition_columns: dict[tuple[str, str], str | None] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def close(self) -> None:
        """End the connection, and with it any lock. Never raises."""

    @abstractmethod
    def translated(self) -> AbstractContextManager[None]:
        """Turn the driver's errors into Ebbtide's, leaving out any text that may quote a value."""

    @abstractmethod
    def _send(self, sql: str) -> tuple[list[tuple[Any, ...]], int]:
        """Run one statement; give its rows and the number that it changed."""

    @abstractmethod
    def find(self, name: str) -> tuple[str, str] | None:
        """The schema and name of what the policy calls `name`, if it exists."""

    @abstractmethod
    def usual_schema(self) -> str:
        """Where a table goes when its name has no schema."""

    def varies_by_account(self, name: str, place: tuple[str, str]) -> bool:
        """Whether `name`, found at `place`, could mean another table to another account at the same address."""
        return False

    def place_for(self, name: str) -> tuple[str, str]:
        schema, dot, table = name.partition(".")
        if not (table if dot else schema):
            raise PolicyError("A table's name cannot be empty.")
        return (schema, table) if dot else (self.usual_schema(), name)

    @abstractmethod
    def describe(self, place: tuple[str, str]) -> Table:
        """Read a table's definition, or raise `RefusedError` if its rows cannot be archived exactly."""

    @abstractmethod
    def admit(self, table: Table, purging: bool, locking: bool) -> None:
        """Raise `RefusedError` unless this account can see all that it must, and delete and lock rows if asked."""

    @abstractmethod
    def indexes(self, place: tuple[str, str]) -> tuple[Index, ...]: ...

    @abstractmethod
    def signature(self, place: tuple[str, str]) -> str:
        """The table's current `Table.signature`; quick enough to ask in every transaction."""

    @abstractmethod
    def explain(self, sql: str) -> str:
        """The database's own plan for a query, on one line."""

    @abstractmethod
    def try_lock(self, table: Table) -> bool:
        """Take Ebbtide's lock on the table until this connection ends. It blocks no other program."""

    @abstractmethod
    def scan(self, select: Select) -> Generator[pa.Table, None, None]:
        """Run one statement and give its rows exactly, in `select.schema`, a few megabytes at a time."""

    @abstractmethod
    def literal(self, text: str) -> str:
        """A string as SQL."""

    @abstractmethod
    def literals(self, column: Column, rows: pa.Table) -> pa.Array:
        """Each row's value of the column as SQL."""

    @abstractmethod
    def among(self, picks: Sequence[Pick], rows: pa.Table) -> str:
        """A condition that an index can serve: the picked columns equal those of one of the rows."""

    @abstractmethod
    def lock_unchanged(self, select: Select, exported: pa.Table) -> bool:
        """In a transaction, lock the selected rows and tell whether they are exactly the exported ones."""

    @abstractmethod
    def insert(self, table: Table, columns: Sequence[Column], rows: pa.Table) -> bool:
        """In a transaction, add rows, never replacing any. False if the server may have adjusted a value."""

    @abstractmethod
    def create_table(self, place: tuple[str, str], like: Definition, comment: str) -> None:
        """Make a table of plain columns with `like`'s key and a comment, all at once. Fails if it exists."""

    def state(self) -> int:
        """Names the database's state as of the last transaction, where rows have no fingerprint of their own."""
        return 0

    def follow(self, first: "Session", table: Table) -> bool:
        """Share the lock that `first` holds on the table: nobody else gets it until both connections have ended."""
        return False

    def prepare_inserts(self) -> None:  # noqa: B027
        """Turn on any check that inserts need and deletes must not have."""

    def advance_sequences(self, table: Table) -> None:  # noqa: B027
        """Move the table's counters past its ids, where an insert does not."""

    def partition_column(self, table: Definition) -> str | None:
        """The one column by whose ranges the table is partitioned, if there is one."""
        return None

    def is_unchanged(self, select: Select, exported: pa.Table) -> bool:
        """As `lock_unchanged`, for a caller that has locked the whole table or partition."""
        return self.lock_unchanged(select, exported)

    def lies_by_key(self, table: Table) -> bool:
        """Whether rows with neighbouring keys are likely to share a page."""
        return table.column(table.key[0]).is_integer and (len(table.key) == 1 or self._is_id_and_time(table, table.key))

    def _is_id_and_time(self, table: Definition, names: Sequence[str]) -> bool:
        """A partitioned table's key must hold its time column, though its id alone mostly tells rows apart."""
        if len(names) != 2 or not table.column(names[0]).is_integer:
            return False
        place = (table.schema, table.name)
        if place not in self._partition_columns:
            self._partition_columns[place] = self.partition_column(table)
        return self._partition_columns[place] == names[1]

    def key_limit(self, table: Table) -> int:
        """How many keys one statement may name."""
        return 50_000

    def execute(self, sql: str) -> int:
        with self._turn, self.translated():
            return self._send(sql)[1]

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        with self._turn, self.translated():
            return self._send(sql)[0]

    def value(self, sql: str) -> Any:
        rows = self.rows(sql)
        return rows[0][0] if rows else None

    def assert_alive(self) -> None:
        """A session never reconnects, so one that answers still holds its lock."""
        self.rows("SELECT 1")

    def abandon(self) -> None:
        """As `close`, while a second thread may be using it."""
        with self._turn:
            self.close()

    def assert_defined_as(self, table: Table) -> None:
        if self.signature(table.place) != table.signature:
            raise DefinitionChangedError(f"The definition of {table.name} changed while it was in use; run again.")

    def _begin(self) -> None:
        self.execute("BEGIN")

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Roll back at the end, unless `commit` was called."""
        self._begin()
        self.in_transaction = True
        try:
            yield
        finally:
            if self.in_transaction:
                self.in_transaction = False
                with suppress(SourceError):
                    self.execute("ROLLBACK")

    def commit(self) -> None:
        """If this raises, the outcome is unknown."""
        self.execute("COMMIT")
        self.in_transaction = False

    def quote(self, *names: str) -> str:
        mark = self.quote_mark
        return ".".join(mark + name.replace(mark, mark * 2) + mark for name in names)

    def quote_all(self, names: Sequence[str]) -> str:
        return ", ".join(self.quote(name) for name in names)

    def by_key(self, table: Table, alias: str | None = None) -> str:
        """The table as it is named in a statement that finds rows by key."""
        return self.quote(*table.place) + (f" AS {alias}" if alias else "")

    def by_index(self, table: Table, index: Index | None) -> str:
        return self.quote(*table.place)

    def index_statement(self, place: tuple[str, str], name: str, columns: Sequence[str]) -> str:
        """SQL that a person could run to add an index."""
        return f"CREATE INDEX {self.quote(name)} ON {self.quote(place[1])} ({self.quote_all(columns)});"

    def picks(self, table: Definition, names: Sequence[str], alias: str | None = None) -> list[Pick]:
        """The named columns. With an alias they are read under it, and named after it."""
        if alias:
            return [Pick(f"{alias}.{self.quote(c.name)}", replace(c, name=alias + c.name)) for c in table.pick(names)]
        return [Pick(self.quote(table.schema, table.name, c.name), c) for c in table.pick(names)]

    def read(self, select: Select, max_bytes: int | None = None) -> pa.Table:
        parts, size = [], 0
        with closing(self.scan(select)) as scanned:
            for part in scanned:
                size += part.nbytes
                if max_bytes and size > max_bytes:
                    raise TooLargeError
                parts.append(part)
        return pa.concat_tables(parts) if parts else select.schema.empty_table()

    def matching(self, table: Definition, names: Sequence[str], rows: pa.Table, alias: str | None = None) -> str:
        """A condition for the rows that equal one of `rows` in these columns; without an alias, rarely a few more."""
        if not len(rows):
            return "1 = 0"
        owner = alias or self.quote(table.schema, table.name)
        picks = [Pick(f"{owner}.{self.quote(column.name)}", column) for column in table.pick(names)]
        first = picks[0].column
        ordinary = not first.exact or rows[first.exact_name].null_count == len(rows)
        if len(picks) == 1 and first.is_integer and first.codec != "bits" and ordinary:
            return among_integers(picks[0].sql, flat(rows[first.name]), self._in_list)
        if not alias and self._is_id_and_time(table, names) and (span := self.span(picks[1], rows)):
            ids = flat(rows[first.name])
            if 1 < len(pc.unique(ids)) == len(ids):
                return f"{among_integers(picks[0].sql, ids, self._in_list)} AND {span}"
        return self.among(picks, rows)

    def span(self, pick: Pick, rows: pa.Table) -> str | None:
        """A condition for the range of the rows' values, if all of them are ordinary."""
        values = rows[pick.column.name]
        if values.null_count or pick.column.kind in ("string", "binary") or pick.column.kind.startswith("decimal"):
            return None
        extremes = rows.take([pc.index(values, extreme).as_py() for extreme in pc.min_max(values).values()])
        return f"{pick.sql} BETWEEN {listed(self.literals(pick.column, extremes), b' AND ')}"

    def in_statements(self, table: Table, rows: pa.Table) -> Iterator[str]:
        """Conditions that name the rows by key, as many as it takes to keep each statement small."""
        step = self.key_limit(table)
        return (self.matching(table, table.key, rows.slice(start, step)) for start in range(0, len(rows), step))

    def _in_list(self, sql: str, sorted_integers: pa.Array) -> str:
        return f"{sql} IN ({listed(sorted_integers.cast(pa.string()))})"

    def delete(self, table: Table, condition: str) -> int:
        return self.execute(f"DELETE FROM {self.quote(*table.place)} WHERE {condition}")

    def delete_unchanged(self, table: Table, condition: str, exported: pa.Table, keys_only: bool) -> bool | None:
        """Prove and delete in one statement, or None if this database cannot. After False, roll back.

        With `keys_only`, the condition does nothing but name the rows.
        """
        return None


def in_batches(rows: Iterable[Sequence[Any]]) -> Iterator[list[Sequence[Any]]]:
    """A driver's rows, a few megabytes at a time: the way for those that the server could not pack."""
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        size += sum(map(sys.getsizeof, row))
        if size > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def listed(literals: pa.Array, separator: bytes = b",") -> str:
    return joined(literals, separator).decode(errors="surrogateescape")


def same_fingerprints(found: pa.Array, exported: pa.Table) -> bool:
    """Each fingerprint covers its row's key, so equal sorted lists mean equal rows, one by one."""
    expected = flat(exported[FINGERPRINT])
    return bool(found.equals(expected) or (len(found) == len(expected) and found.sort().equals(expected.sort())))
