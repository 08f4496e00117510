"""Decides which rows of two sides are one event, and what is wrong with the others."""

from collections import deque
from collections.abc import Iterator
from itertools import chain, groupby
from operator import itemgetter
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from ebbtide.mirrors import values
from ebbtide.mirrors.mapping import NEW, OLD, Mapping
from ebbtide.mirrors.scratch import Scratch
from ebbtide.sources.arrays import repeat, true_positions

KINDS = MISSING, EXTRA, DIFFERENT, DUPLICATE = "missing", "extra", "different", "duplicate"
# In place of missing or different, for an event of someone who was erased.
ERASED = "erased"
_VERDICTS = pa.schema({"side": pa.int8(), "n": pa.int64(), "t": pa.int64(), "kind": pa.string(), "partner": pa.int64()})
_VERDICTS_A_STATEMENT = 50_000
_BYTES_A_STATEMENT = 2 << 20
_DIGESTED = "SELECT * REPLACE (md5_number(event) AS event, md5_number(content) AS content) FROM given"

# With an id, the first row of each side that has an equal on the other, or else its first, stands for the event.
_BY_ID = """
INSERT INTO verdicts
WITH marked AS (
  SELECT *, min(side) OVER same < max(side) OVER same AS has_equal FROM unsettled WHERE has_id
  WINDOW same AS (PARTITION BY event, content)
), ranked AS (
  SELECT *, row_number() OVER (PARTITION BY event, side ORDER BY has_equal DESC, t, n) AS place FROM marked
)
SELECT side, n, t, 'duplicate', NULL FROM ranked WHERE place > 1
UNION ALL
SELECT coalesce(a.side, b.side), coalesce(a.n, b.n), coalesce(a.t, b.t),
  CASE WHEN b.n IS NULL THEN 'missing' WHEN a.n IS NULL THEN 'extra' ELSE 'different' END,
  CASE WHEN a.n IS NOT NULL THEN b.n END
FROM (FROM ranked WHERE place = 1 AND side = 0) a FULL JOIN (FROM ranked WHERE place = 1 AND side = 1) b USING (event)
WHERE a.content IS DISTINCT FROM b.content OR abs(a.t - b.t) > {within}
"""
# Without one, equal rows that pair up in the order of their times are settled; only the others reach Python.
_BY_TIME = """
WITH ranked AS (
  SELECT *, row_number() OVER (PARTITION BY event, content, side ORDER BY t) AS place FROM unsettled WHERE NOT has_id
), uneven AS (
  SELECT event FROM ranked GROUP BY event, content, place HAVING count(*) = 1 OR max(t) - min(t) > {within}
)
SELECT dense_rank() OVER (ORDER BY event), t, side, n, content::VARCHAR FROM unsettled SEMI JOIN uneven USING (event)
ORDER BY 1, t, side, n
"""


def unsettled_events(rows: str, within: int) -> str:
    """SQL for the events that are not just one row on each side, with equal content and close times."""
    return (
        f"SELECT event FROM {rows} GROUP BY event HAVING (count(*) = 2 AND sum(side) = 1 AND count(content) = 2 "
        f"AND min(content) = max(content) AND max(t) - min(t) <= {within}) IS NOT TRUE OR event IS NULL"
    )


class Pairing:
    """Each side's rows are numbered from 0, as `n`, in the order in which they are added.

    `judge` fills the table `verdicts`, whose `partner` is the new side's row of an event that is different.
    """

    def __init__(self, mapping: Mapping, scratch: Scratch) -> None:
        self._mapping = mapping
        self._scratch = scratch
        self._added = [0, 0]
        self._waiting: tuple[list[pa.Table], ...] = ([], [])
        self._written = [0, 0]

    def add(self, side: int, rows: pa.Table, more: dict[str, pa.Array] | None = None) -> None:
        """Into the table `side0` or `side1`, with `more` columns. Rows that the filter leaves out are not `wanted`."""
        self._waiting[side].append(self._described(side, rows, self._added[side], more or {}))
        self._added[side] += len(rows)
        if sum(each.nbytes for each in self._waiting[side]) >= _BYTES_A_STATEMENT:
            self.flush(side)

    def as_judged(self, side: int, rows: pa.Table, keys: dict[str, pa.Array]) -> pa.Array:
        """The positions of the rows that were judged just as they are here, or that the filter leaves out."""
        given = self._described(side, rows, 0, keys)
        first, last = pc.min_max(given["t"]).as_py().values()
        judged = f"FROM side{side} WHERE wanted AND t BETWEEN {first} AND {last}"
        same = " AND ".join(f"a.{name} IS NOT DISTINCT FROM b.{name}" for name in [*keys, "t", "event", "content"])
        changed = self._scratch.run(
            f"SELECT a.n FROM ({_DIGESTED} WHERE wanted) a ANTI JOIN ({judged}) b ON {same}", given
        )
        return true_positions(pc.invert(pc.is_in(given["n"], pa.array([n for (n,) in changed], pa.int64()))))

    def _described(self, side: int, rows: pa.Table, first: int, more: dict[str, pa.Array]) -> pa.Table:
        shape = (self._mapping.old, self._mapping.new)[side]
        spelled = shape.canonical(rows)
        event, content = (
            values.line(part, len(rows)) for part in (spelled[: shape.identifying], spelled[shape.identifying :])
        )
        has_id = shape.has_id(rows) if self._mapping.by_id else repeat(False, len(rows), pa.bool_())
        if self._mapping.by_id and has_id.false_count:
            event = pc.if_else(has_id, event, values.line([event, content], len(rows)))
        given = {
            "n": pa.arange(first, first + len(rows)),
            "t": shape.instants(rows),
            "event": event,
            "content": content,
            "has_id": has_id,
            "wanted": shape.passes(rows, self._scratch),
        }
        return pa.table(given | more)

    def flush(self, side: int) -> None:
        """Small additions wait for each other, since a statement costs as much as thousands of rows."""
        if waiting := self._waiting[side]:
            verb = f"INSERT INTO side{side}" if self._written[side] else f"CREATE OR REPLACE TABLE side{side} AS"
            self._scratch.run(f"{verb} {_DIGESTED}", pa.concat_tables(waiting, promote_options="permissive"))
            self._written[side] = self._added[side]
            waiting.clear()

    def judge(self) -> None:
        for side in (OLD, NEW):
            self.flush(side)
        within = self._mapping.within
        sides = (
            f"SELECT {s}::TINYINT AS side, n, t, event, content, has_id FROM side{s} WHERE wanted" for s in (OLD, NEW)
        )
        self._scratch.run("CREATE OR REPLACE TABLE verdicts AS FROM given", _VERDICTS.empty_table())
        self._scratch.run(
            f"CREATE OR REPLACE VIEW events AS {' UNION ALL '.join(sides)};"
            "CREATE OR REPLACE TABLE unsettled AS "
            f"FROM events SEMI JOIN ({unsettled_events('events', within)}) USING (event);"
            f"{_BY_ID.format(within=within)}"
        )
        if not self._scratch.run("FROM unsettled WHERE NOT has_id LIMIT 1"):
            return
        batches = self._scratch.batches(_BY_TIME.format(within=within))
        rows = chain.from_iterable(zip(*(c.to_pylist() for c in batch.columns), strict=True) for batch in batches)
        verdicts: list[_Verdict] = []
        for _, same in groupby(rows, itemgetter(0)):
            for cluster in _clusters((_Row(*row[1:]) for row in same), within):
                verdicts += _judged(cluster, within)
                if len(verdicts) >= _VERDICTS_A_STATEMENT:
                    self._keep(verdicts)
        self._keep(verdicts)

    def _keep(self, verdicts: list["_Verdict"]) -> None:
        if verdicts:
            columns = [list(column) for column in zip(*verdicts, strict=True)]
            self._scratch.run("INSERT INTO verdicts FROM given", pa.table(columns, schema=_VERDICTS))
            verdicts.clear()


class _Row(NamedTuple):
    t: int
    side: int
    n: int
    content: str


_Verdict = tuple[int, int, int, str, int | None]
_Pairs = dict[_Row, _Row]


def _clusters(rows: Iterator[_Row], within: int) -> Iterator[list[_Row]]:
    cluster: list[_Row] = []
    for row in rows:
        if cluster and row.t - cluster[-1].t > within:
            yield cluster
            cluster = []
        cluster.append(row)
    yield cluster


def _judged(cluster: list[_Row], within: int) -> Iterator[_Verdict]:
    """Equal rows pair first. A surplus row of the old side counts as missing: without an id it may be an event."""
    left: list[_Row] = []
    repeated: set[_Row] = set()
    for _, group in groupby(sorted(cluster, key=itemgetter(3)), itemgetter(3)):
        for equal in _clusters(group, within):
            pairs = _closest(equal, within)
            left += (unpaired := [row for row in equal if row not in pairs])
            repeated.update(unpaired if pairs else ())
    pairs = _closest(left := sorted(left), within)
    for row in left:
        if row not in pairs:
            yield row.side, row.n, row.t, MISSING if row.side == OLD else DUPLICATE if row in repeated else EXTRA, None
        elif row.side == OLD:
            yield OLD, row.n, row.t, DIFFERENT, pairs[row].n


def _closest(rows: list[_Row], within: int) -> _Pairs:
    """As many pairs as can be had; the nearest ones if that costs none, so that the right row is left over."""
    most = _earliest(rows, within)
    if len(most) in (0, len(rows)):
        return most
    nearest: _Pairs = {}
    for reach in (0, *(within >> shift for shift in range(16, -1, -2))):
        nearest |= _earliest(rows := [row for row in rows if row not in nearest], reach)
    return nearest if len(nearest) == len(most) else most


def _earliest(rows: list[_Row], within: int) -> _Pairs:
    """Each row with the earliest one of the other side that is still free and in reach; both ways round."""
    waiting: deque[_Row] = deque()
    pairs: _Pairs = {}
    for row in rows:
        while waiting and row.t - waiting[0].t > within:
            waiting.popleft()
        if waiting and waiting[0].side != row.side:
            other = pairs[row] = waiting.popleft()
            pairs[other] = row
        else:
            waiting.append(row)
    return pairs
