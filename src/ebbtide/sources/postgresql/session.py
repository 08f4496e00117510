"""A connection to PostgreSQL."""

import zlib
from collections.abc import Generator, Sequence
from contextlib import AbstractContextManager, closing
from typing import Any

import psycopg
import pyarrow as pa
import pyarrow.compute as pc
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from ebbtide.errors import PolicyError, RefusedError
from ebbtide.policy import Address, SourceSettings
from ebbtide.sources.arrays import concatenate
from ebbtide.sources.base import (
    FINGERPRINT,
    LOCK_TIMEOUT_SECONDS,
    SILENCE_SECONDS,
    Pick,
    Select,
    Session,
    in_batches,
    listed,
    same_fingerprints,
)
from ebbtide.sources.postgresql import catalog, errors, inserting, packing, values
from ebbtide.sources.postgresql.packing import Field
from ebbtide.sources.postgresql.pooling import refuse_pooler
from ebbtide.sources.tables import Column, Definition, Index, Table

_MOST_PACKED_FIELDS = 800
_OLDEST_VERSION = 14
_LOCK_CLASS = zlib.crc32(b"ebbtide") >> 1

# Everything that decides how a value is spelled, so that text written today reads the same in any later year.
_SETTINGS = {
    "client_encoding": "UTF8",
    "TimeZone": "UTC",
    "DateStyle": "ISO, YMD",
    "IntervalStyle": "postgres",
    "extra_float_digits": "3",
    "bytea_output": "hex",
    "lc_monetary": "C",
    "xmloption": "content",
    "array_nulls": "on",
    "standard_conforming_strings": "on",
    "row_security": "off",
    "jit": "off",
    "max_parallel_workers_per_gather": "0",
    "default_transaction_isolation": "read committed",
    "lock_timeout": f"{LOCK_TIMEOUT_SECONDS}s",
    # A reader sits idle for as long as a pause lasts.
    "idle_session_timeout": "0",
    "idle_in_transaction_session_timeout": f"{SILENCE_SECONDS}s",
}
# Keepalives hold an idle connection open through a firewall, and find out when its server has vanished.
_CONNECTING = {"fallback_application_name": "ebbtide", "connect_timeout": "10", "keepalives_idle": "30"}


class Connection(Session):
    dialect = "postgresql"
    locks_pin_definition = False

    def __init__(self, address: Address, settings: SourceSettings, writable: bool) -> None:
        super().__init__(address, settings, writable)
        try:
            conninfo = make_conninfo("", **_CONNECTING | conninfo_to_dict(address.url))
        except psycopg.Error:
            raise PolicyError("The source's URL is not one that PostgreSQL accepts; check its options.") from None
        with self.translated():
            self._connection = psycopg.connect(conninfo, autocommit=True)
        try:
            if self._connection.info.server_version < _OLDEST_VERSION * 10_000:
                raise RefusedError(f"Ebbtide needs PostgreSQL {_OLDEST_VERSION} or later; upgrade the server.")
            with self.translated():
                refuse_pooler(self._connection, conninfo, vouched=settings.pooler == "session")
            self.execute(self._setup(writable))
        except BaseException:
            self.close()
            raise

    def _setup(self, writable: bool) -> str:
        settings = dict(_SETTINGS)
        if not writable:
            settings["default_transaction_read_only"] = "on"
        return "SELECT " + ", ".join(f"set_config('{name}', '{value}', false)" for name, value in settings.items())

    def close(self) -> None:
        self._connection.close()

    def translated(self) -> AbstractContextManager[None]:
        return errors.translated()

    def _cursor(self, sql: str, may_recur: bool) -> psycopg.Cursor[Any]:
        # With any threshold psycopg keeps its last hundred statements, lists of keys and all, even unprepared ones.
        self._connection.prepare_threshold = 2 if may_recur else None
        # Binary results need the extended protocol, which also takes only one statement at a time.
        return self._connection.execute(sql.encode(), binary=True)

    def _send(self, sql: str) -> tuple[list[tuple[Any, ...]], int]:
        cursor = self._cursor(sql, may_recur=len(sql) < 4096)
        return cursor.fetchall() if cursor.description else [], cursor.rowcount

    def assert_alive(self) -> None:
        # An empty statement is answered even inside a transaction that has just failed in another thread.
        with self._turn, self.translated():
            self._connection.execute(b"", prepare=False)

    def find(self, name: str) -> tuple[str, str] | None:
        return catalog.find(self, name)

    def usual_schema(self) -> str:
        return str(self.value("SELECT current_schema()::text"))

    def varies_by_account(self, name: str, place: tuple[str, str]) -> bool:
        return catalog.varies_by_role(self, name, place)

    def describe(self, place: tuple[str, str]) -> Table:
        return catalog.describe(self, place)

    def admit(self, table: Table, purging: bool, locking: bool) -> None:
        catalog.admit(self, table, purging, locking)

    def indexes(self, place: tuple[str, str]) -> tuple[Index, ...]:
        return catalog.indexes(self, place)

    def signature(self, place: tuple[str, str]) -> str:
        return catalog.signature(self, place)

    def explain(self, sql: str) -> str:
        lines = [row[0] for row in self.rows(f"EXPLAIN (COSTS OFF) {sql}")]
        steps = [line.strip().removeprefix("->").strip() for line in lines if line is lines[0] or "->" in line]
        return " > ".join(steps[:4])

    def index_statement(self, place: tuple[str, str], name: str, columns: Sequence[str]) -> str:
        partitioned = self.value(f"SELECT relkind = 'p' FROM pg_class WHERE oid = {catalog.oid_of(self, place)}")
        how = "" if partitioned else "CONCURRENTLY "
        return f"CREATE INDEX {how}{self.quote(name)} ON {self.quote(*place)} ({self.quote_all(columns)});"

    def try_lock(self, table: Table) -> bool:
        self.execute(f"SET idle_session_timeout = '{SILENCE_SECONDS}s'")
        # Partitions share their root's lock, since a stream on either reaches the same rows.
        oid = catalog.oid_of(self, table.place)
        root = f"coalesce(pg_partition_root({oid}), {oid})::oid::int"
        return bool(self.value(f"SELECT pg_try_advisory_lock({_LOCK_CLASS}, {root})"))

    def _fingerprint(self, table: Table) -> str:
        """Any write to a row gives it a new place and a new xmin."""
        name = self.quote(*table.place)
        return f"hashtidextended({name}.ctid, {name}.xmin::text::int8 + ({name}.tableoid::int8 << 32))"

    def scan(self, select: Select) -> Generator[pa.Table, None, None]:
        fields = [Field(*field, pick) for pick in select.picks for field in values.project(pick)]
        if select.fingerprint:
            fields.append(Field(FINGERPRINT, self._fingerprint(select.table), pa.int64()))

        def assemble(arrays: Sequence[pa.Array]) -> pa.Table:
            return select.assemble({field.name: array for field, array in zip(fields, arrays, strict=True)})

        if not select.few and len(fields) < _MOST_PACKED_FIELDS:
            answer = self._undecoded(packing.packed_query(fields, select.tail))
            if not packing.row_count(answer):
                return
            if arrays := packing.unpack(fields, answer):
                del answer
                yield assemble(arrays)
                return
            del answer
        sql = f"SELECT {', '.join(field.sql for field in fields)} {select.tail}"
        with self._turn, self.translated(), closing(self._streamed(sql, select.few)) as streamed:
            for rows in in_batches(streamed):
                columns = zip(*rows, strict=True)
                yield assemble([pa.array(column, field.type) for field, column in zip(fields, columns, strict=True)])

    def _undecoded(self, sql: str) -> list[bytes | None]:
        """A query's one row, as the server sent it."""
        with self._turn, self.translated():
            result = self._cursor(sql, may_recur=False).pgresult
        assert result
        return [result.get_value(0, place) for place in range(result.nfields)]

    def _streamed(self, sql: str, few: bool) -> Generator[tuple[Any, ...], None, None]:
        # Leaving a stream early cancels its statement, which would abort a transaction.
        if few or self.in_transaction:
            yield from self.rows(sql)
        else:
            yield from self._connection.cursor().stream(sql.encode(), binary=True)

    def literal(self, text: str) -> str:
        return "'" + text.replace("'", "''") + "'"

    def literals(self, column: Column, rows: pa.Table) -> pa.Array:
        quoted = concatenate(b"'", pc.replace_substring(values.as_text(column, rows), "'", "''"), b"'")
        return pc.fill_null(quoted, b"NULL")

    def _array(self, column: Column, rows: pa.Table) -> str:
        text = values.as_text(column, rows)
        if not column.is_integer:
            text = concatenate(b'"', pc.replace_substring(pc.replace_substring(text, "\\", "\\\\"), '"', '\\"'), b'"')
        return self.literal("{" + listed(text.drop_null()) + "}")

    def among(self, picks: Sequence[Pick], rows: pa.Table) -> str:
        if len(picks) == 1 and not picks[0].column.sql_type.endswith("]"):
            return f"{picks[0].sql} = ANY ({self._array(picks[0].column, rows)}::{picks[0].column.sql_type}[])"
        arrays = ", ".join(f"{self._array(pick.column, rows)}::text[]" for pick in picks)
        names = ", ".join(f"k{n}" for n in range(len(picks)))
        casts = ", ".join(f"k{n}::{pick.column.sql_type}" for n, pick in enumerate(picks))
        return f"({', '.join(p.sql for p in picks)}) IN (SELECT {casts} FROM unnest({arrays}) AS wanted({names}))"

    def _in_list(self, sql: str, sorted_integers: pa.Array) -> str:
        return f"{sql} = ANY ('{{{listed(sorted_integers.cast(pa.string()))}}}')"

    def _fingerprints(self, statement: str) -> pa.Array:
        packed = self.value(f"WITH found(f) AS ({statement}) SELECT {packing.packed_numbers('int8send(f)')} FROM found")
        return packing.numbers(packed or b"")

    def lock_unchanged(self, select: Select, exported: pa.Table) -> bool:
        table = select.table
        statement = f"SELECT {self._fingerprint(table)} {select.tail} FOR UPDATE OF {self.quote(table.name)}"
        return same_fingerprints(self._fingerprints(statement), exported)

    def is_unchanged(self, select: Select, exported: pa.Table) -> bool:
        return same_fingerprints(
            self._fingerprints(f"SELECT {self._fingerprint(select.table)} {select.tail}"), exported
        )

    def partition_column(self, table: Definition) -> str | None:
        column: str | None = self.value(
            "SELECT attname::text FROM pg_partitioned_table JOIN pg_attribute ON attrelid = partrelid "
            "AND attnum = partattrs[0] WHERE partstrat = 'r' AND partnatts = 1 "
            f"AND partrelid = {catalog.oid_of(self, (table.schema, table.name))}"
        )
        return column

    def delete_unchanged(self, table: Table, condition: str, exported: pa.Table, keys_only: bool) -> bool:
        statement = f"DELETE FROM {self.quote(*table.place)} WHERE {condition} RETURNING {self._fingerprint(table)}"
        return same_fingerprints(self._fingerprints(statement), exported)

    def insert(self, table: Table, columns: Sequence[Column], rows: pa.Table) -> bool:
        names = self.quote_all([column.name for column in columns])
        target = f"COPY {self.quote(*table.place)} ({names}) FROM STDIN (FORMAT csv)"
        with self._turn, self.translated(), self._connection.cursor().copy(target.encode()) as copy:
            for text in inserting.as_csv(columns, rows):
                copy.write(text)
        return True

    def advance_sequences(self, table: Table) -> None:
        inserting.advance_sequences(self, table)

    def create_table(self, place: tuple[str, str], like: Definition, comment: str) -> None:
        if len(place[1].encode()) > 63:
            raise PolicyError("PostgreSQL allows at most 63 bytes in a table's name; choose a shorter one.")
        columns = ", ".join(f"{self.quote(column.name)} {column.sql_type}" for column in like.columns)
        with self.transaction():
            self.execute(f"CREATE TABLE {self.quote(*place)} ({columns}, PRIMARY KEY ({self.quote_all(like.key)}))")
            self.execute(f"COMMENT ON TABLE {self.quote(*place)} IS {self.literal(comment)}")
            self.commit()
