"""A test's own way into a database, and the oracle. Nothing here may import the product."""

import itertools
import sqlite3
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import date
from decimal import Decimal
from pathlib import Path

import pymysql
import pytest

from tests.support.servers import Server, start_mysql, start_postgresql

DIALECTS = ("postgresql", "mysql", "sqlite")
_serial = itertools.count(1)


class Database:
    """Each call has an autocommit connection of its own, so threads and killed connections do no harm.

    Parameters are written `%s` in every dialect. Table names are given unquoted, as `table` or `schema.table`.
    Without a server, the database is SQLite and its name is the file's path.
    """

    def __init__(self, server: Server | None, name: str | Path):
        self.server, self.name = server, str(name)
        self.dialect = server.dialect if server else "sqlite"
        self.url = server.url(self.name) if server else f"sqlite:///{name}"

    def __repr__(self) -> str:
        return f"Database({self.url})"

    def connect(self):
        """The driver's own connection, in autocommit mode. The caller closes it."""
        if self.server:
            return self.server.connect(self.name)
        connection = sqlite3.connect(self.name, isolation_level=None, timeout=60, check_same_thread=False)
        connection.create_function("float_bits", 1, struct.Struct(">d").pack, deterministic=True)
        return connection

    @contextmanager
    def _cursor(self, sql: str, params: Sequence | None) -> Iterator:
        with closing(self.connect()) as connection:
            cursor = connection.cursor()
            if params is None:
                cursor.execute(sql)
            elif self.server:
                cursor.execute(sql, params)
            else:
                cursor.execute(sql.replace("%s", "?"), _for_sqlite(params))
            yield cursor

    def execute(self, sql: str, params: Sequence | None = None) -> None:
        """Runs one statement or, without parameters, a script."""
        if self.dialect == "sqlite" and params is None:
            with closing(self.connect()) as connection:
                connection.executescript(sql)
            return
        with self._cursor(sql, params) as cursor:
            # MySQL reports a later statement's error only when its result is asked for.
            while self.dialect == "mysql" and cursor.nextset():
                pass

    def rows(self, sql: str, params: Sequence | None = None) -> list[tuple]:
        with self._cursor(sql, params) as cursor:
            return list(cursor.fetchall())

    def value(self, sql: str, params: Sequence | None = None):
        return self.rows(sql, params)[0][0]

    def count(self, table: str, where: str = "") -> int:
        return self.value(f"SELECT count(*) FROM {self._from(table, where)}")

    def quote(self, name: str) -> str:
        mark = "`" if self.dialect == "mysql" else '"'
        return mark + name.replace(mark, mark * 2) + mark

    def _from(self, table: str, where: str = "") -> str:
        return ".".join(map(self.quote, table.split("."))) + (f" WHERE {where}" if where else "")

    def insert(self, table: str, rows: Iterable[Sequence | Mapping]) -> None:
        """Inserts tuples in column order, or dicts that all have the same keys."""
        rows, target = list(rows), self._from(table)
        if not rows:
            return
        if isinstance(rows[0], Mapping):
            names = list(rows[0])
            target += f" ({', '.join(map(self.quote, names))})"
            rows = [[row[name] for name in names] for row in rows]
        with closing(self.connect()) as connection:
            cursor = connection.cursor()
            cursor.execute("BEGIN")
            if self.dialect == "postgresql":
                with cursor.copy(f"COPY {target} FROM STDIN") as copy:
                    for row in rows:
                        copy.write_row(row)
            elif self.dialect == "mysql":
                marks = ", ".join(["%s"] * len(rows[0]))
                cursor.executemany(f"INSERT INTO {target.replace('%', '%%')} VALUES ({marks})", rows)
            else:
                marks = ", ".join("?" * len(rows[0]))
                cursor.executemany(f"INSERT INTO {target} VALUES ({marks})", map(_for_sqlite, rows))
            cursor.execute("COMMIT")

    def columns(self, table: str) -> dict[str, str]:
        """Each column's type by name, in order, with the invisible and generated ones."""
        if self.dialect == "postgresql":
            sql = """SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute
                     WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""
            return dict(self.rows(sql, [self._from(table)]))
        if self.dialect == "mysql":
            return {name: kind for name, kind, *_ in self.rows(f"SHOW COLUMNS FROM {self._from(table)}")}
        return dict(self.rows("SELECT name, type FROM pragma_table_xinfo(%s)", [table.removeprefix("main.")]))

    def snapshot(self, table: str) -> str:
        """Copies a table inside the database, without keys or triggers, and returns the copy's name."""
        copy = f"untouched_{next(_serial)}"
        # Strict mode refuses to copy zero dates, which real tables hold all the same.
        lenient = "SET sql_mode = ''; " if self.dialect == "mysql" else ""
        names = ", ".join(map(self.quote, self.columns(table)))
        self.execute(f"{lenient}CREATE TABLE {copy} AS SELECT {names} FROM {self._from(table)}")
        return copy

    def difference(self, table: str, copy: str, where: str = "", columns: Sequence[str] | None = None) -> int:
        """The number of rows that one side has and the other lacks, duplicates counted: a changed row makes 2.

        `where` narrows both sides. Columns are matched by name, and all are compared unless some are named.
        """
        ours, theirs = self.columns(table), self.columns(copy)
        assert columns or set(ours) == set(theirs), f"{table} has columns {list(ours)}, but {copy} has {list(theirs)}"
        names = columns or list(theirs)
        both = " UNION ALL ".join(
            f"SELECT {self._image({name: types[name] for name in names})} AS image, {side} AS side"
            f" FROM {self._from(source, where)}"
            for source, types, side in [(table, ours, 1), (copy, theirs, -1)]
        )
        surplus = f"SELECT abs(sum(side)) AS surplus FROM ({both}) AS sides GROUP BY image"
        return int(self.value(f"SELECT coalesce(sum(surplus), 0) FROM ({surplus}) AS images"))

    def _image(self, types: dict[str, str]) -> str:
        """An expression that is equal for two rows only if they hold the very same values."""
        quoted = {self.quote(name): kind for name, kind in types.items()}
        if self.dialect == "postgresql":
            return f'ROW({", ".join(quoted)})::text COLLATE "C"'
        if self.dialect == "mysql":
            # Hashed, because GROUP BY may look at only the start of a long value.
            return f"SHA2(CONCAT_WS(',', {', '.join(itertools.starmap(_mysql_image, quoted.items()))}), 256)"
        return " || ',' || ".join(
            f"(typeof({name}) || hex(CASE typeof({name}) WHEN 'real' THEN float_bits({name}) ELSE {name} END))"
            for name in quoted
        )


def _mysql_image(column: str, kind: str) -> str:
    if kind.startswith(("float", "double")):
        column = f"ST_AsBinary(POINT({column}, 0))"  # the only way to all 64 bits; a FLOAT prints just six digits
    elif kind.startswith(("enum", "set", "bit")):
        column = f"CAST({column} AS UNSIGNED)"  # the invalid member and a member named '' both print as ''
    elif "text" in kind or "blob" in kind or kind == "json":
        column = f"SHA2({column}, 256)"  # a string past max_allowed_packet would turn into NULL
    return f"QUOTE(CAST({column} AS BINARY))"


def _for_sqlite(values: Sequence) -> list:
    return [str(value) if isinstance(value, date | Decimal) else value for value in values]


@contextmanager
def fresh_database(server: Server) -> Iterator[Database]:
    """An empty database, dropped afterwards even if connections to it were left open."""
    name = f"test_{next(_serial)}"
    admin = Database(server, "postgres" if server.dialect == "postgresql" else "mysql")
    admin.execute(f"CREATE DATABASE {name}")
    try:
        yield Database(server, name)
    finally:
        if server.dialect == "postgresql":
            admin.execute(f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")
        else:
            for (connection,) in admin.rows("SELECT id FROM information_schema.processlist WHERE db = %s", [name]):
                with suppress(pymysql.MySQLError):  # it may have ended meanwhile
                    admin.execute(f"KILL {connection}")
            admin.execute(f"SET foreign_key_checks = 0; DROP DATABASE IF EXISTS {name}")


@pytest.fixture(scope="session")
def postgresql_server() -> Iterator[Server]:
    with start_postgresql() as server:
        yield server


@pytest.fixture(scope="session")
def mysql_server() -> Iterator[Server]:
    with start_mysql() as server:
        yield server


@pytest.fixture
def postgresql(postgresql_server: Server) -> Iterator[Database]:
    with fresh_database(postgresql_server) as database:
        yield database


@pytest.fixture
def mysql(mysql_server: Server) -> Iterator[Database]:
    with fresh_database(mysql_server) as database:
        yield database


@pytest.fixture
def sqlite(tmp_path: Path) -> Database:
    path = tmp_path / "app.db"
    path.touch()
    return Database(None, path)


@pytest.fixture(params=DIALECTS)
def db(request: pytest.FixtureRequest) -> Database:
    """Each database in turn. Narrow it with `@only("postgresql", "mysql")`."""
    return request.getfixturevalue(request.param)


def only(*dialects: str) -> pytest.MarkDecorator:
    """Limits `db`, and so `project`, to some dialects without skipping the others."""
    return pytest.mark.parametrize("db", dialects, indirect=True)
