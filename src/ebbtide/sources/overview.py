"""A first look at a database: catalog estimates, and probes that each read a bounded number of rows."""

from dataclasses import dataclass

import pyarrow as pa

from ebbtide.sources.base import Select, Session
from ebbtide.sources.tables import Table

SAMPLE_ROWS = 100
_COUNTED_ROWS = 10_000

# Pages, not pg_total_relation_size, which would queue for a lock on every table.
_POSTGRESQL = """
WITH RECURSIVE tree(root, id) AS (
  SELECT oid, oid FROM pg_class WHERE relkind IN ('r', 'p') AND NOT relispartition AND relpersistence <> 't'
  UNION ALL SELECT root, inhrelid FROM tree JOIN pg_inherits ON inhparent = id)
SELECT nspname::text, c.relname::text,
  sum(CASE WHEN p.relkind = 'p' THEN 0 WHEN p.reltuples > 0 THEN p.reltuples
           ELSE pg_stat_get_live_tuples(p.oid) END)::int8,
  sum(greatest(p.relpages, 0)::int8 + coalesce((SELECT relpages FROM pg_class WHERE oid = p.reltoastrelid), 0)
      + (SELECT coalesce(sum(relpages), 0) FROM pg_index JOIN pg_class i ON i.oid = indexrelid WHERE indrelid = p.oid)
     )::int8 * current_setting('block_size')::int8
FROM tree JOIN pg_class c ON c.oid = root JOIN pg_class p ON p.oid = id JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE nspname NOT IN ('pg_catalog', 'information_schema')
  AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')
GROUP BY 1, 2
"""
_TABLES = {
    "postgresql": _POSTGRESQL,
    "mysql": "SELECT table_schema, table_name, table_rows, data_length + index_length FROM information_schema.tables "
    "WHERE table_schema = DATABASE() AND table_type IN ('BASE TABLE', 'SYSTEM VERSIONED')",
    "sqlite": "SELECT schema, name, 0, 0 FROM pragma_table_list "
    "WHERE schema = 'main' AND type IN ('table', 'virtual') AND name NOT GLOB 'sqlite_*'",
}


@dataclass(frozen=True)
class Estimate:
    """Zero is what a catalog says when it does not know."""

    rows: int
    bytes: int


def list_tables(session: Session) -> dict[tuple[str, str], Estimate]:
    rows = session.rows(_TABLES[session.dialect])
    return {(schema, name): Estimate(int(count or 0), int(size or 0)) for schema, name, count, size in rows}


def measure(session: Session, table: Table, known: Estimate) -> tuple[int | None, int | None]:
    """Rows and bytes. A small table is counted, since its statistics are the likeliest to be missing or old."""
    name, rows = session.quote(*table.place), known.rows
    if rows < _COUNTED_ROWS:
        rows = int(session.value(f"SELECT count(*) FROM (SELECT 1 FROM {name} LIMIT {_COUNTED_ROWS}) AS few"))
        if rows == _COUNTED_ROWS and not (rows := _span_of_ids(session, table)):
            return None, known.bytes or None
    if session.dialect != "sqlite":
        return rows, known.bytes or None
    # SQLite knows a table's size only by reading all of its pages.
    lengths = ", ".join(f"avg(length({session.quote(column)}))" for column in table.names)
    widths = session.rows(f"SELECT {lengths} FROM (SELECT * FROM {name} LIMIT {SAMPLE_ROWS})")[0]
    return rows, round(rows * sum(width or 0 for width in widths))


def _span_of_ids(session: Session, table: Table) -> int:
    """Zero unless the ids look like a counter."""
    if len(table.key) != 1 or not table.column(table.key[0]).is_integer:
        return 0
    key, name = session.quote(table.key[0]), session.quote(*table.place)
    low, later, high = (
        session.value(f"SELECT {key} FROM {name} ORDER BY {key} {way} LIMIT 1 OFFSET {skipped}")
        for way, skipped in (("ASC", 0), ("ASC", _COUNTED_ROWS - 1), ("DESC", 0))
    )
    if not all(isinstance(each, int) for each in (low, later, high)) or later - low > 2 * _COUNTED_ROWS:
        return 0
    return int((high - low + 1) * _COUNTED_ROWS // (later - low + 1))


def sample(session: Session, table: Table, column: str, order: str | None = None, last: bool = False) -> pa.Table:
    """A few values of a column: any, or those at one end of the index that starts with `order`."""
    tail = f"FROM {session.quote(*table.place)}"
    if order:
        ordered = session.picks(table, [order])[0].sql
        tail = f"FROM {session.by_index(table, table.index_on(order))} WHERE {ordered} IS NOT NULL ORDER BY {ordered}"
        tail += " DESC" * last
    return session.read(Select(table, session.picks(table, [column]), f"{tail} LIMIT {SAMPLE_ROWS}", few=True))
