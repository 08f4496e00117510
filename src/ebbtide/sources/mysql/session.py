"""A connection to MySQL or MariaDB."""

import hashlib
import re
from collections.abc import Generator, Sequence
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pymysql
from pymysql.cursors import SSCursor

from ebbtide.policy import Address, SourceSettings
from ebbtide.sources.arrays import concatenate, flat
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
from ebbtide.sources.mysql import catalog, errors, inserting, packing, values
from ebbtide.sources.mysql.options import Driver, connection_options
from ebbtide.sources.mysql.versions import Version
from ebbtide.sources.tables import Column, Definition, Index, Table

# These change what a policy's SQL means, so they stay as the server has them.
_SYNTAX_MODES = ("ANSI_QUOTES", "PIPES_AS_CONCAT", "NO_BACKSLASH_ESCAPES", "HIGH_NOT_PRECEDENCE", "IGNORE_SPACE")
# Not strict, so that zero dates and invalid ENUM values go back as they were; `insert` reports any warning.
_VALUE_MODES = ("NO_AUTO_VALUE_ON_ZERO", "ALLOW_INVALID_DATES", "NO_ENGINE_SUBSTITUTION")
_WIDEST_GAP = 4
# The comment is how a change feed on MySQL knows a purge.
_DELETE = "DELETE /* ebbtide purge */"


class Connection(Session):
    dialect = "mysql"
    quote_mark = "`"
    locks_past_ranges = True

    def __init__(self, address: Address, settings: SourceSettings, writable: bool) -> None:
        super().__init__(address, settings, writable)
        with self.translated():
            # No converters: every value arrives as the server's own bytes.
            self._connection = Driver(
                **connection_options(address),
                charset="utf8mb4",
                use_unicode=False,
                conv={},
                autocommit=True,
                max_allowed_packet=1 << 30,
                program_name="ebbtide",
            )
        try:
            self._set_up()
        except BaseException:
            self.close()
            raise

    def _set_up(self) -> None:
        version, modes, packet, binlog = self.rows(
            "SELECT VERSION(), @@sql_mode, @@max_allowed_packet, IF(@@log_bin, @@binlog_format, '')"
        )[0]
        self.version = Version.supported(version)
        self.is_mariadb = self.version.is_mariadb
        self.packet_limit = int(packet)
        kept = [mode for mode in _SYNTAX_MODES if mode in modes.split(",")]
        self._backslashes_escape = "NO_BACKSLASH_ESCAPES" not in kept
        self.execute(
            f"SET SESSION sql_mode = '{','.join([*kept, *_VALUE_MODES])}', time_zone = '+00:00', "
            f"group_concat_max_len = {packing.PACKED_BYTES}, sql_select_limit = 18446744073709551615, "
            f"innodb_lock_wait_timeout = {LOCK_TIMEOUT_SECONDS}, lock_wait_timeout = {LOCK_TIMEOUT_SECONDS}, "
            "sql_safe_updates = 0, sql_big_selects = 1, sql_auto_is_null = 0, sql_quote_show_create = 1, "
            f"foreign_key_checks = 1, unique_checks = 1, completion_type = 0, {self.version.own_settings}, "
            # A reader sits idle for as long as a pause lasts.
            "wait_timeout = 604800"
        )
        # Statement-based replication forbids writes under READ COMMITTED. Locking reads see the latest rows anyway.
        self.reads_committed = binlog != "STATEMENT"
        isolation = "READ COMMITTED" if self.reads_committed else "REPEATABLE READ"
        self.execute(f"SET SESSION TRANSACTION ISOLATION LEVEL {isolation}")

    @cached_property
    def sees_processes(self) -> bool:
        return catalog.may_see_processes(self)

    def close(self) -> None:
        with suppress(pymysql.Error, OSError):
            self._connection.close()

    def translated(self) -> AbstractContextManager[None]:
        return errors.translated()

    def _cursor(self, sql: str | bytes, streaming: bool = False) -> Any:
        cursor: Any = self._connection.cursor(SSCursor) if streaming else self._connection.cursor()
        with self._turn, self.translated():
            cursor.execute(sql.encode(errors="surrogateescape") if isinstance(sql, str) else sql)
        return cursor

    def _send(self, sql: str) -> tuple[list[tuple[Any, ...]], int]:
        cursor = self._cursor(sql)
        return [_as_text(row) for row in cursor.fetchall()], cursor.rowcount

    def named_rows(self, sql: str) -> list[dict[str, Any]]:
        cursor = self._cursor(sql)
        names = [field[0] for field in cursor.description]
        return [dict(zip(names, _as_text(row), strict=True)) for row in cursor.fetchall()]

    def find(self, name: str) -> tuple[str, str] | None:
        return catalog.find(self, name)

    def usual_schema(self) -> str:
        return str(self.value("SELECT DATABASE()"))

    def describe(self, place: tuple[str, str]) -> Table:
        return catalog.describe(self, place)

    def admit(self, table: Table, purging: bool, locking: bool) -> None:
        catalog.admit(self, table, purging)

    def indexes(self, place: tuple[str, str]) -> tuple[Index, ...]:
        return catalog.indexes(self, place)

    def signature(self, place: tuple[str, str]) -> str:
        return catalog.signature(self, place)

    def explain(self, sql: str) -> str:
        # MySQL 9.5 made a tree the default.
        step = self.named_rows(f"EXPLAIN FORMAT=TRADITIONAL {sql}")[0]
        return ", ".join(f"{name}: {step[name]}" for name in ("type", "key", "rows", "Extra") if step.get(name))

    def index_statement(self, place: tuple[str, str], name: str, columns: Sequence[str]) -> str:
        return f"CREATE INDEX {self.quote(name)} ON {self.quote(*place)} ({self.quote_all(columns)}) LOCK = NONE;"

    def try_lock(self, table: Table) -> bool:
        self.execute(f"SET SESSION wait_timeout = {SILENCE_SECONDS}")
        own, followers = self._lock_names(table)
        if self.value(f"SELECT GET_LOCK({own}, 0)") != "1":
            return False
        # The last holder's second connection may still be committing.
        if self.value(f"SELECT IS_FREE_LOCK({followers})") == "1":
            return True
        self.rows(f"SELECT RELEASE_LOCK({own})")
        return False

    def _lock_names(self, table: Table) -> tuple[str, str]:
        name = hashlib.sha256(self.quote(*table.place).encode()).hexdigest()[:40]
        return f"'ebbtide:{name}'", f"'ebbtide:{name}:2'"

    def follow(self, first: Session, table: Table) -> bool:
        own, followers = self._lock_names(table)
        self.execute(f"SET SESSION wait_timeout = {SILENCE_SECONDS}")
        if self.value(f"SELECT GET_LOCK({followers}, 0)") != "1":
            return False
        # Asked of the first: it still has its lock, and sees this one, so a proxy sent both to the same server.
        mine = int(self.value("SELECT CONNECTION_ID()"))
        holders = f"IS_USED_LOCK({own}) = CONNECTION_ID() AND IS_USED_LOCK({followers}) = {mine}"
        return bool(first.value(f"SELECT {holders}") == "1")

    def by_key(self, table: Table, alias: str | None = None) -> str:
        """Left to itself, the optimizer scans the table, and locks it, once a list of keys is long enough."""
        index = next(index for index in table.indexes if index.unique and index.columns == table.key)
        return f"{super().by_key(table, alias)} FORCE INDEX ({self.quote(index.name)})"

    def by_index(self, table: Table, index: Index | None) -> str:
        return super().by_index(table, index) + (f" FORCE INDEX ({self.quote(index.name)})" if index else "")

    def partition_column(self, table: Definition) -> str | None:
        return partitioning(self, table)[0]

    def lies_by_key(self, table: Table) -> bool:
        return True

    def key_limit(self, table: Table) -> int:
        key = table.pick(table.key)
        if len(key) > 1:
            # Past 16,000 terms the optimizer gives up on the index.
            return 7000 if self._is_id_and_time(table, table.key) else 4000 // len(key)
        return 50_000 if key[0].is_integer else 1000 if _may_be_long(key[0]) else 10_000

    def scan(self, select: Select) -> Generator[pa.Table, None, None]:
        if not select.few:
            with self._turn:
                rows, *groups = self._cursor(packing.packed_query(select)).fetchone()
                self._connection.forget_result()
            if not int(rows):
                return
            if (table := packing.unpack(select, int(rows), groups)) is not None:
                yield table
                return
            del groups
        with self._turn, self.translated(), self._cursor(packing.plain_query(select), streaming=True) as cursor:
            yield from (packing.from_rows(select, batch) for batch in in_batches(cursor))

    def literal(self, text: str) -> str:
        return "'" + (text.replace("\\", "\\\\") if self._backslashes_escape else text).replace("'", "''") + "'"

    def literals(self, column: Column, rows: pa.Table) -> pa.Array:
        return values.literals(column, rows, self._backslashes_escape)

    def among(self, picks: Sequence[Pick], rows: pa.Table) -> str:
        if len(picks) == 1:
            return f"{picks[0].sql} IN ({listed(self.literals(picks[0].column, rows))})"
        # A list of tuples would make MariaDB scan the table.
        terms = [concatenate(f"{pick.sql}=".encode(), self.literals(pick.column, rows)) for pick in picks]
        return f"({listed(concatenate(*terms, separator=b' AND '), b' OR ')})"

    def lock_unchanged(self, select: Select, exported: pa.Table) -> bool:
        fingerprint = packing.fingerprint(select.content)
        rows, packed = self._cursor(f"SELECT COUNT(*), GROUP_CONCAT({fingerprint}) {select.tail} FOR UPDATE").fetchone()
        found = pc.split_pattern(pa.array([packed], pa.string()), ",").values.cast(pa.int64())
        return int(rows) == len(exported) and same_fingerprints(found, exported)

    def delete_unchanged(self, table: Table, condition: str, exported: pa.Table, keys_only: bool) -> bool | None:
        """With close integer ids, each row's fingerprint can be looked up by its id, so one pass proves and deletes."""
        key = self.picks(table, table.key)[0]
        if len(table.key) > 1 or key.column.codec != "plain" or not key.column.is_integer:
            return None
        ids = flat(exported[key.column.name])
        if not _are_close(ids):
            return None
        # This takes the table's metadata lock, and the check must come first: not every engine can roll back.
        self.execute(f"SELECT 1 FROM {self.quote(*table.place)} LIMIT 0 FOR UPDATE")
        if not catalog.is_as_described(self, table):
            self.assert_defined_as(table)
        proof = packing.has_fingerprint(self.picks(table, table.names), key.sql, ids, flat(exported[FINGERPRINT]))
        try:
            if keys_only and self.is_mariadb and self.reads_committed:
                # Quicker than the form that can name an index, and a limit makes MariaDB take the index anyway.
                target = self.quote(*table.place)
                deleted = self.execute(f"{_DELETE} FROM {target} WHERE {condition} AND {proof} LIMIT {len(ids)}")
            else:
                deleted = self.delete(table, f"{condition} AND {proof}")
        except errors.ReadsItsTargetError:
            return None
        # On MariaDB that lock does not keep another table from gaining a foreign key, which the delete would follow.
        if catalog.referrers(self, table.place):
            self.assert_defined_as(table)
        return deleted == len(exported)

    def _in_list(self, sql: str, sorted_integers: pa.Array) -> str:
        if not _are_close(sorted_integers):
            return super()._in_list(sql, sorted_integers)
        # Walking past the gaps is quicker than a descent of the index for each id.
        walk = f"{sql} BETWEEN {sorted_integers[0]} AND {sorted_integers[-1]}"
        return f"{walk} AND {super()._in_list(f'{sql} + 0', sorted_integers)}"

    def delete(self, table: Table, condition: str) -> int:
        target = f"{self.quote(*table.place)} FROM {self.by_key(table)}"
        statement, deleted = f"{_DELETE} {target} WHERE {condition}", 0
        loops = [
            f"({self.quote_all(key.columns)}) = ({self.quote_all(key.targets)})"
            for key in table.referrers
            if key.child == table.place
        ]
        if loops and not table.delete_triggers:
            # InnoDB takes a row that points at itself for its own child. The caller has proved that it has no other.
            self.execute("SET SESSION foreign_key_checks = 0")
            try:
                deleted = self.execute(f"{statement} AND ({' OR '.join(loops)})")
            finally:
                self.execute("SET SESSION foreign_key_checks = 1")
        return deleted + self.execute(statement)

    def insert(self, table: Table, columns: Sequence[Column], rows: pa.Table) -> bool:
        statements = inserting.statements(self, table, columns, rows, self.packet_limit)
        return not sum(self._cursor(statement).warning_count for statement in statements)

    def create_table(self, place: tuple[str, str], like: Definition, comment: str) -> None:
        key = like.pick(like.key)
        columns = ", ".join(
            f"{self.quote(c.name)} {c.sql_type} {'NOT NULL' if c in key else 'NULL'}" for c in like.columns
        )
        prefix = 700 // max(1, sum(map(_may_be_long, key)))
        parts = ", ".join(
            self.quote(c.name) + (f"({_declared_length(c, prefix)})" if _may_be_long(c) else "") for c in key
        )
        self.execute(
            f"CREATE TABLE {self.quote(*place)} ({columns}, PRIMARY KEY ({parts})) "
            f"ENGINE = InnoDB COMMENT {self.literal(comment)}"
        )


def partitioning(session: Session, table: Definition) -> tuple[str | None, str, list[tuple[str, str]]]:
    """A range-partitioned table's column, the function applied to it, and each partition's name and upper limit."""
    rows = session.rows(
        "SELECT DISTINCT partition_ordinal_position, partition_expression, partition_name, partition_description "
        f"FROM information_schema.partitions WHERE table_schema = {session.literal(table.schema)} "
        f"AND table_name = {session.literal(table.name)} AND partition_method LIKE 'RANGE%' ORDER BY 1"
    )
    match = re.fullmatch(r"""(?:(\w+)\()?[`"]([^`"]+)[`"]\)?""", rows[0][1]) if rows else None
    return (match[2], (match[1] or "").lower(), [(row[2], row[3]) for row in rows]) if match else (None, "", [])


def _are_close(ids: pa.Array) -> bool:
    low, high = pc.min_max(ids).as_py().values()
    return bool(low >= 0 and high < 2**62 and high - low < _WIDEST_GAP * len(ids))


def _as_text(row: Sequence[bytes | None]) -> tuple[str | None, ...]:
    return tuple(None if value is None else value.decode(errors="replace") for value in row)


def _declared_length(column: Column, at_most: int) -> int:
    length = re.match(r"\w*(?:char|binary)\((\d+)\)", column.sql_type)
    return min(int(length[1]) if length else 255 if column.sql_type.startswith("tiny") else at_most, at_most)


def _may_be_long(column: Column) -> bool:
    return values.is_large(column) or (
        bool(re.match(r"var(char|binary)", column.sql_type)) and _declared_length(column, 999) > 100
    )
