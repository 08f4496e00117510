"""Lists the keys of old rows in short statements: along the time index, or else in one pass along the key."""

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from ebbtide.sources.base import Pick, Select, Session, listed
from ebbtide.sources.clock import EPOCH, MICROSECOND, Clock
from ebbtide.sources.family import Family, enclosed
from ebbtide.sources.fetching import with_reasons
from ebbtide.sources.tables import RESERVED, Index

INSTANT = f"{RESERVED}instant"
PAGE_ROWS = 50_000


@dataclass(frozen=True)
class Page:
    """`rows` has key, time, instant and reason. No later page has a row from before `complete_before`."""

    rows: pa.Table | None = None
    unreadable: int = 0
    complete_before: int | None = None


def time_index(family: Family) -> Index | None:
    return family.table.index_on(family.clock.column.name)


def _time(session: Session, family: Family) -> Pick:
    return session.picks(family.table, [family.clock.column.name])[0]


def due_query(session: Session, family: Family, end: int) -> str:
    """The question whose plan says whether the time column is indexed."""
    condition = family.clock.between(_time(session, family).sql, end - 86_400_000_000, end)
    return f"SELECT {session.quote_all(family.table.key)} FROM {session.quote(*family.table.place)} WHERE {condition}"


def count_before(session: Session, family: Family, end: int) -> int:
    condition = family.clock.between(_time(session, family).sql, None, end)
    return int(session.value(f"SELECT COUNT(*) FROM {session.quote(*family.table.place)} WHERE {condition}"))


def count_blockers(session: Session, family: Family, start: int, end: int) -> int:
    if not family.blocked_by:
        return 0
    time, table = _time(session, family), family.table
    condition = f"{family.clock.between(time.sql, start, end)} AND {enclosed(family.blocked_by)}"
    found = 0
    for rows in session.scan(Select(table, [time], f"FROM {session.quote(*table.place)} WHERE {condition}")):
        instants = family.clock.instants(rows)
        found += pc.and_(pc.greater_equal(instants, start), pc.less(instants, end)).true_count
    return found


def pages(session: Session, family: Family, end: int, page_rows: int = PAGE_ROWS) -> Iterator[Page]:
    """Every row from before `end`. After a page with no `rows`, no statement is open."""
    table, clock, time = family.table, family.clock, _time(session, family)
    due = clock.between(time.sql, None, end)
    strays = [
        test for test in (f"{time.sql} IS NULL" if time.column.nullable else None, clock.beyond(time.sql)) if test
    ]
    if index := time_index(family):
        order, bounded = time, due
        for test in strays:
            tail = f"FROM {session.by_index(table, index)} WHERE {test}"
            if test.endswith("IS NULL"):
                yield Page(unreadable=int(session.value(f"SELECT COUNT(*) {tail}")))
            else:
                scanned = session.scan(Select(table, [time], tail))
                yield Page(unreadable=sum(clock.instants(rows).null_count for rows in scanned))
    else:
        index, order, bounded = table.index_on(table.key[0]), session.picks(table, table.key)[0], "1 = 1"
        due = " OR ".join(f"({test})" for test in [due, *strays])
    source, after = session.by_index(table, index), "1 = 1"
    stride = _Stride(clock, end, page_rows)

    def probe() -> tuple[str, int | None]:
        """The value that ends the next page, as SQL and as an instant."""
        tail = f"FROM {source} WHERE {after} AND {bounded} ORDER BY {order.sql} LIMIT 1 OFFSET {page_rows}"
        if not index or not len(last := session.read(Select(table, [order], tail, few=True))):
            return "NULL", None
        return listed(session.literals(order.column, last)), clock.instants(last)[0].as_py() if order is time else None

    while True:
        bound, reached = stride.guess() or probe()
        window = after if bound == "NULL" else f"{after} AND {order.sql} <= {bound}"
        if after == "1 = 1" and order is not time and order.column.nullable:
            window = f"({window} OR {order.sql} IS NULL)"
        tail, found = f"FROM {source} WHERE {window} AND ({due})", 0
        for rows in session.scan(
            Select(table, session.picks(table, family.identity), tail, family.reason_picks(session))
        ):
            instants, found = clock.instants(rows), found + len(rows)
            rows, old = with_reasons(rows).append_column(INSTANT, instants), pc.less(instants, end)
            yield Page(rows if old.true_count == len(rows) else rows.filter(old), instants.null_count)
        if bound == "NULL":
            return
        yield Page(complete_before=None if reached is None else reached - clock.disorder)
        after = f"{order.sql} > {bound}"
        stride.took(reached, found)


class _Stride:
    """While rows come at a steady rate, the next page's end can be guessed, which spares a walk along the index."""

    def __init__(self, clock: Clock, end: int, page_rows: int) -> None:
        self._usable = clock.column.kind in ("timestamp", "timestamptz") and not clock.disorder
        self._end = end
        self._page_rows = page_rows
        self._reached: int | None = None
        self._next: int | None = None

    def took(self, reached: int | None, rows: int) -> None:
        earlier, self._reached, self._next = self._reached, reached, None
        if self._usable and earlier and reached and self._page_rows / 2 < rows < self._page_rows * 2:
            self._next = 2 * reached - earlier

    def guess(self) -> tuple[str, int] | None:
        if self._next is None or self._next >= self._end:
            return None
        return f"'{EPOCH + self._next * MICROSECOND}'", self._next
