"""Reads any number of rows as of one instant, in statements of bounded size."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

import pyarrow as pa

from ebbtide.errors import SourceError, TransientError
from ebbtide.sources.base import Select, Session, listed
from ebbtide.sources.narrowing import EVERY_ROW

_FIRST_PAGE_ROWS = 2000
_MOST_PAGE_ROWS = 200_000
_PAGE_BYTES = 6 << 20
_REBUILT_SINCE_SNAPSHOT = 1412
_BEGIN = {
    "postgresql": ["BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"],
    "mysql": [
        "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY",
        # The first read takes the snapshot, once it has the table's lock: an earlier one would not survive a TRUNCATE.
        "START TRANSACTION",
    ],
    "sqlite": ["BEGIN DEFERRED"],
}


@contextmanager
def snapshot(session: Session) -> Iterator[None]:
    for statement in _BEGIN[session.dialect]:
        session.execute(statement)
    try:
        yield
    except SourceError as error:
        if session.dialect == "mysql" and str(error).endswith(f"error {_REBUILT_SINCE_SNAPSHOT}."):
            raise TransientError("A table was emptied or rebuilt while it was being read; ask again.") from None
        raise
    finally:
        with suppress(SourceError):
            session.execute("ROLLBACK")


def pages(session: Session, select: Select, condition: str, along: Sequence[str]) -> Iterator[pa.Table]:
    """Inside `snapshot`. `select.tail` is only its FROM clause; pages follow the first indexed column of `along`."""
    table, size = select.table, _FIRST_PAGE_ROWS
    found = f"FROM {session.quote(*table.place)} WHERE {condition}"

    def scan(window: str) -> Iterator[pa.Table]:
        return session.scan(replace(select, tail=f"{select.tail} WHERE {condition} AND {window}"))

    name = next((name for name in along if table.index_on(name)), None)
    # Unordered, since an order can make the planner walk a whole index for a few rows.
    if name is None or not session.rows(f"SELECT 1 {found} LIMIT 1 OFFSET {size}"):
        yield from scan(EVERY_ROW)
        return
    order = session.picks(table, [name])[0]
    after = f"{order.sql} IS NOT NULL"
    if order.column.nullable:
        yield from scan(f"{order.sql} IS NULL")
    while True:
        probe = f"{found} AND {after} ORDER BY {order.sql} LIMIT 1 OFFSET {size}"
        if not len(last := session.read(Select(table, [order], probe, few=True))):
            yield from scan(after)
            return
        bound, taken = listed(session.literals(order.column, last)), 1
        for rows in scan(f"{after} AND {order.sql} <= {bound}"):
            taken += rows.nbytes
            yield rows
        after, size = f"{order.sql} > {bound}", max(1, min(size * _PAGE_BYTES // taken, _MOST_PAGE_ROWS))
