"""The tables that are timed: a web request log of about 315 bytes a row, and its variants."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import duckdb

TABLE = "requests"
FIRST_DAY = datetime(2020, 1, 1)
DUE = "created_at < '2025-01-01'"
DAY = 86_400_000_000  # microseconds

# PostgreSQL's, MySQL's and SQLite's type for each column.
COLUMNS = {
    "id": ("bigint", "bigint", "INTEGER"),
    "created_at": ("timestamptz", "datetime(6)", "TEXT"),
    "user_id": ("integer", "int", "INTEGER"),
    "trace_id": ("uuid", "char(36)", "TEXT"),
    "path": ("text", "varchar(200)", "TEXT"),
    "status": ("smallint", "smallint", "INTEGER"),
    "duration_ms": ("numeric(10, 3)", "decimal(10, 3)", "REAL"),
    "ip": ("inet", "varchar(45)", "TEXT"),
    "user_agent": ("text", "varchar(255)", "TEXT"),
    "payload": ("jsonb", "json", "TEXT"),
}

# Hashes of the row number, not random(), so that every run loads the same bytes.
VALUES = """
    1 + hash('user' || n) % 200000,
    md5('trace' || n)::uuid,
    '/api/v1/' || ['orders', 'users', 'items', 'carts', 'search', 'invoices'][1 + (hash('path' || n) % 6)::int]
        || '/' || hash('item' || n) % 1000000,
    [200, 200, 200, 200, 200, 200, 201, 304, 404, 500][1 + (hash('status' || n) % 10)::int],
    ((hash('duration' || n) % 2000000) / 1000)::decimal(10, 3),
    concat_ws('.', 10, hash('a' || n) % 256, hash('b' || n) % 256, hash('c' || n) % 256),
    'Mozilla/5.0 (' || ['X11; Linux x86_64', 'Windows NT 10.0; Win64', 'Macintosh'][1 + (hash('os' || n) % 3)::int]
        || ') AppleWebKit/537.36 Chrome/' || 100 + hash('browser' || n) % 30 || '.0 Safari/537.36'
"""
PAYLOAD = """
    '{"session": "' || md5('session' || n) || '", "bytes": ' || hash('bytes' || n) % 100000
    || ', "region": "' || ['eu-west', 'us-east', 'ap-south'][1 + (hash('region' || n) % 3)::int]
    || '", "cached": false}'
"""
WIDE_PAYLOAD = """'{"body": "' || array_to_string([md5(n || '.' || part) for part in range(3125)], '') || '"}'"""


@dataclass(frozen=True)
class Workload:
    rows: int  # that are due; the young ones come on top
    days: int = 30
    wide: bool = False
    uuid_keys: bool = False
    partitioned: bool = False

    @property
    def young(self) -> int:
        return max(self.rows // 50, 10)

    @property
    def name(self) -> str:
        flags = [flag for flag in ("wide", "uuid_keys", "partitioned") if getattr(self, flag)]
        return "_".join(["log", str(self.rows), str(self.days), *flags])

    def create_table(self, dialect: str) -> str:
        index = ("postgresql", "mysql", "sqlite").index(dialect)
        types = {name: kinds[index] for name, kinds in COLUMNS.items()}
        if self.uuid_keys:
            types["id"] = types["trace_id"]
        columns = ", ".join(f"{name} {kind} NOT NULL" for name, kind in types.items())
        if not self.partitioned:
            return f"CREATE TABLE {TABLE} ({columns}, PRIMARY KEY (id))"
        table = f"CREATE TABLE {TABLE} ({columns}, PRIMARY KEY (id, created_at)) PARTITION BY RANGE"
        starts = [f"'{self.date(day)}'" for day in range(self.days + 1)]
        bounds = list(enumerate(zip(starts, [*starts[1:], "MAXVALUE"], strict=True)))
        if dialect == "mysql":
            parts = ", ".join(f"PARTITION p{day} VALUES LESS THAN ({end})" for day, (_, end) in bounds)
            return f"{table} COLUMNS (created_at) ({parts})"
        return f"{table} (created_at);" + "".join(
            f"CREATE TABLE {TABLE}_p{day} PARTITION OF {TABLE} FOR VALUES FROM ({start}) TO ({end});"
            for day, (start, end) in bounds
        )

    def date(self, day: int) -> date:
        return FIRST_DAY.date() + timedelta(days=day)

    def _first_row(self, day: int) -> int:
        return -(-day * self.rows // self.days)

    @property
    def _slot(self) -> int:
        """Each row of a day gets this many microseconds, and its time falls somewhere inside them."""
        return DAY // -(-self.rows // self.days)

    def _slot_start(self, row: int) -> datetime:
        day = row * self.days // self.rows
        return FIRST_DAY + timedelta(days=day, microseconds=(row - self._first_row(day)) * self._slot)

    def batches(self, size: int, day: int | None = None) -> Iterator[str]:
        """Conditions that cut the due rows, or one day's, into batches.

        The peers get these ranges for free, where a real script would have to look them up.
        """
        start, end = (0, self.rows) if day is None else (self._first_row(day), self._first_row(day + 1))
        for low in range(start, end, size):
            high = min(low + size, end)
            if self.uuid_keys:
                yield f"created_at >= '{self._slot_start(low)}' AND created_at < '{self._slot_start(high)}'"
            else:
                yield f"id BETWEEN {low + 1} AND {high}"

    def files(self, folder: Path) -> tuple[Path, Path]:
        """The due rows and the young rows as tab-separated text that needs no escapes, generated on first use."""
        due, young = folder / f"{self.name}.due.tsv", folder / f"{self.name}.young.tsv"
        if not young.exists():
            day = f"(n * {self.days} // {self.rows})"
            within = f"(n - ({day} * {self.rows} + {self.days - 1}) // {self.days}) * {self._slot}"
            offset = f"{day} * {DAY} + {within} + (hash(n) % {self._slot})::bigint"
            self._generate(due, 0, self.rows, FIRST_DAY.date(), offset)
            yesterday = datetime.now(UTC).date() - timedelta(days=1)
            self._generate(young, self.rows, self.young, yesterday, f"(n - {self.rows}) * {DAY // self.young}")
        return due, young

    def _generate(self, file: Path, first: int, count: int, start: date, offset: str) -> None:
        key = "md5('key' || n)::uuid" if self.uuid_keys else "n + 1"
        time = f"strftime(TIMESTAMP '{start}' + to_microseconds({offset}), '%Y-%m-%d %H:%M:%S.%f')"
        select = f"SELECT {key}, {time}, {VALUES}, {WIDE_PAYLOAD if self.wide else PAYLOAD}"
        with duckdb.connect() as duck:
            rows = duck.sql(f"{select} FROM range({first}, {first + count}) AS numbers (n)")
            rows.write_csv(str(file), sep="\t", quotechar="", header=False)


def named(name: str, rows: int) -> Workload:
    """A job's table. At the default million rows, `wide` is 500 MB and `small_days` is 1,000 days of 100 rows."""
    return {
        "wide": Workload(max(rows // 200, 30), wide=True),
        "uuid": Workload(rows, uuid_keys=True),
        "small_days": Workload(max(rows // 1000, 1) * 100, days=max(rows // 1000, 1)),
        "partitions": Workload(rows, partitioned=True),
    }.get(name, Workload(rows))
