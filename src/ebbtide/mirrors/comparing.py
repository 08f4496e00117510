"""Compares two tables, online and archived rows together, and says what differs in each window of time."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from datetime import date
from functools import partial
from itertools import groupby

import pyarrow as pa
import pyarrow.compute as pc

from ebbtide.errors import MissingObjectError
from ebbtide.interrupting import for_another_thread, result_of
from ebbtide.ledger import Chunk
from ebbtide.mirrors.mapping import NEW, NO_TIME, OLD, Mapping
from ebbtide.mirrors.pairing import Pairing, unsettled_events
from ebbtide.mirrors.scratch import Scratch
from ebbtide.mirrors.sides import Side, Span
from ebbtide.policy import Calendar
from ebbtide.sources import digests
from ebbtide.sources.arrays import flat, locate, repeat
from ebbtide.sources.listing import INSTANT
from ebbtide.sources.tables import RESERVED

ROWS = ("old_rows", "new_rows")
NUMBER = f"{RESERVED}number"
# In place of a chunk's number. The greatest origin has a row's newest version.
_ONLINE = 2**31
# Every zone's days begin on one of these.
_QUARTER_HOUR = 900_000_000
_MOST_TRIES = 4


@contextmanager
def _second_thread() -> Iterator[Callable[[Callable[[], None]], Future[None]]]:
    """Leaving waits for its work, but not for the rest of a long statement."""
    abandoned = threading.Event()
    with ThreadPoolExecutor(1) as thread:
        try:
            yield lambda work: thread.submit(for_another_thread(work, abandoned))
        finally:
            abandoned.set()


class Comparison:
    """Rows are paired across all of the span, and a little beyond it, so no window's edge can part two copies."""

    def __init__(self, mapping: Mapping, sides: Sequence[Side], scratch: Scratch) -> None:
        self.mapping = mapping
        self.sides = sides
        self.scratch = scratch
        self._chunks: list[list[Chunk]] = [[], []]
        self._failed = threading.Event()

    def run(self, span: Span, sifting: bool = True) -> None:
        """With `sifting` the servers set equal rows aside, where they can."""
        reach = span.widened(2 * self.mapping.within + 1)
        if sifting and self._sift(reach):
            return
        for tries_left in reversed(range(_MOST_TRIES)):
            try:
                self._start()
                self._on_both(partial(self._read, reach))
                break
            except MissingObjectError:
                # A run may have replaced the chunk since it was listed.
                if not tries_left:
                    raise
        self._pairing.judge()
        self._counted = "events"

    def _start(self) -> None:
        self._pairing, self._chunks = Pairing(self.mapping, self.scratch), [[], []]
        for number, side in enumerate(self.sides):
            self._add(number, side.shape.empty(), _ONLINE)

    def _on_both(self, work: Callable[[int], None]) -> None:
        self._failed.clear()

        def guarded(number: int) -> None:
            try:
                work(number)
            except _AbandonedError:
                return
            except BaseException:
                self._failed.set()
                raise

        with _second_thread() as submit:
            other = submit(partial(guarded, NEW))
            guarded(OLD)
            result_of(other)

    def _keys(self, number: int, rows: pa.Table) -> dict[str, pa.Array]:
        if self._failed.is_set():
            raise _AbandonedError
        return {f"k{place}": rows[name] for place, name in enumerate(self.sides[number].key_schema.names)}

    def _key_columns(self, number: int) -> str:
        return ", ".join(f"k{place}" for place in range(len(self.sides[number].key_schema)))

    def keys_in(self, number: int, found: pa.Table) -> pa.Table:
        schema = self.sides[number].key_schema
        return pa.table([found[f"k{place}"].cast(field.type) for place, field in enumerate(schema)], schema=schema)

    def _add(self, number: int, rows: pa.Table, origin: int) -> None:
        self._pairing.add(number, rows, self._keys(number, rows) | {"origin": repeat(origin, len(rows), pa.int64())})

    def _read(self, span: Span, number: int) -> None:
        side, table, keys = self.sides[number], f"side{number}", self._key_columns(number)
        for rows in side.online(span, side.shape.names):
            self._add(number, rows, _ONLINE)
        chunks = self._chunks[number] = side.chunks(span)
        for origin, chunk in enumerate(chunks):
            rows = side.archived(chunk, side.shape.names)
            self._add(number, rows.filter(span.holds(side.shape.instants(rows))), origin)
        self._pairing.flush(number)
        if not chunks:
            return
        newest = f"max(origin) OVER (PARTITION BY {keys}, t)"
        self.scratch.run(f"DELETE FROM {table} WHERE n IN (SELECT n FROM {table} QUALIFY origin < {newest})")
        # Until its purge begins a row is known by its key alone, since its time may have been changed.
        if unpurged := [origin for origin, chunk in enumerate(chunks) if not chunk.purge_begun]:
            for found in self.scratch.batches(f"SELECT n, {keys} FROM {table} WHERE origin IN {unpurged}"):
                moved = side.fetcher(side.table.key).exist(side.table, self.keys_in(number, found))
                self.scratch.run(f"DELETE FROM {table} WHERE n IN (FROM given)", found.select(["n"]).filter(moved))

    def _sift(self, span: Span) -> bool:
        """Read in full only the events whose digests do not pair off. False if that cannot be relied on."""
        picks = self._digests()
        if not picks or any(side.chunks(span) for side in self.sides):
            return False
        self._on_both(lambda number: self._read_digests(span, number, picks[number]))
        both = " UNION ALL ".join(f"SELECT {s}::TINYINT AS side, t, event, content FROM digests{s}" for s in (OLD, NEW))
        doubtful = unsettled_events("digests", self.mapping.within)
        if all(side.has_unique_ids for side in self.sides):
            # Much quicker, but blind to duplicates.
            doubtful = (
                "SELECT event FROM digests0 a FULL JOIN digests1 b USING (event) "
                f"WHERE (a.content = b.content AND abs(a.t - b.t) <= {self.mapping.within}) IS NOT TRUE"
            )
        self.scratch.run(f"CREATE OR REPLACE VIEW digests AS {both}; CREATE OR REPLACE TABLE doubtful AS {doubtful}")
        self._start()
        lost: list[int] = []

        def read_doubtful(number: int) -> None:
            side = self.sides[number]
            fetcher, keys = side.fetcher(side.shape.names), self._key_columns(number)
            sought = f"SELECT {keys} FROM digests{number} WHERE event IS NULL OR event IN (FROM doubtful)"
            for found in self.scratch.batches(sought):
                for wanted, piece in fetcher.pieces(self.keys_in(number, found)):
                    rows = piece.root.filter(pc.is_valid(locate(piece.root, wanted, wanted.schema.names)))
                    self._add(number, rows, _ONLINE)
                    lost.append(len(wanted) - len(rows))

        self._on_both(read_doubtful)
        if any(lost) or any(side.chunks(span) for side in self.sides):
            return False
        self._pairing.judge()
        self._counted = "digests"
        return True

    def _digests(self) -> tuple[digests.Digests, digests.Digests] | None:
        old, new = self.mapping.old, self.mapping.new
        if old.clock.zone != new.clock.zone and "instant" in old.ways:
            return None
        columns = [[field.column for field in side.shape.fields] for side in self.sides]
        return digests.digests(
            *(
                digests.Digested(side.session, side.table, own[: old.identifying], own[old.identifying :])
                for side, own in zip(self.sides, columns, strict=True)
            )
        )

    def _read_digests(self, span: Span, number: int, picks: digests.Digests) -> None:
        side, verb = self.sides[number], f"CREATE OR REPLACE TABLE digests{number} AS"
        shape, nothing = side.shape, pa.nulls(0, pa.int64())
        empty = self._keys(number, shape.empty()) | dict.fromkeys(("t", "event", "content"), nothing)
        self.scratch.run(f"{verb} FROM given", pa.table(empty))

        def keep(rows: pa.Table) -> None:
            rows = rows.filter(shape.passes(rows, self.scratch)) if shape.where else rows
            event, content = digests.numbers(rows)
            given = self._keys(number, rows) | {"t": shape.instants(rows), "event": event, "content": content}
            self.scratch.run(f"INSERT INTO digests{number} FROM given", pa.table(given))

        # The server is asked for the next page while this one is put away.
        with _second_thread() as submit:
            kept = submit(lambda: None)
            for rows in side.online(span, [*side.family.identity, *shape.filtered], picks):
                result_of(kept)
                kept = submit(partial(keep, rows))
            result_of(kept)

    def windows(self, span: Span, calendar: Calendar) -> dict[date | None, Counter[str]]:
        """For each period, oldest first: each side's rows, and the verdicts by kind. None is for rows with no time."""
        slot = f"(t - {NO_TIME // _QUARTER_HOUR * _QUARTER_HOUR}) // {_QUARTER_HOUR} + {NO_TIME // _QUARTER_HOUR}"
        found = self.scratch.run(
            f"SELECT slot, {list(ROWS)}[side + 1], rows FROM "
            f"(SELECT {slot} AS slot, side, count(*) AS rows FROM {self._counted} WHERE {span.sql} GROUP BY ALL) "
            f"UNION ALL SELECT {slot}, kind, count(*) FROM verdicts WHERE {span.sql} GROUP BY ALL ORDER BY 1"
        )
        windows: dict[date | None, Counter[str]] = defaultdict(Counter)
        period, end = None, NO_TIME + _QUARTER_HOUR
        for quarter, kind, count in found:
            if quarter * _QUARTER_HOUR >= end:
                period = calendar.period_of(quarter * _QUARTER_HOUR)
                end = calendar.start(calendar.following(period))
            windows[period][kind] += count
        return dict(windows)

    def as_compared(self, rows: pa.Table) -> pa.Array:
        """After a run without sifting: the positions of the old side's rows that its verdicts hold for."""
        return self._pairing.as_judged(OLD, rows, self._keys(OLD, rows))

    def count(self, span: Span) -> int:
        return int(self.scratch.run(f"SELECT count(*) FROM {self._counted} WHERE {span.sql}")[0][0])

    def located(self, number: int, numbers: str) -> Iterator[pa.Table]:
        """`n`, `t`, `origin` and the key of the side's rows whose `n` this SQL gives, those of one chunk together."""
        columns = f"n, t, origin, {self._key_columns(number)}"
        return self.scratch.batches(f"SELECT {columns} FROM side{number} WHERE n IN ({numbers}) ORDER BY origin, t, n")

    def contents(self, number: int, numbers: str, more: Sequence[str] = ()) -> Iterator[pa.Table]:
        """Those rows again, as they are now and with `n`, in the mapped and `more` columns; less any that have gone."""
        side = self.sides[number]
        names = list(dict.fromkeys([*side.shape.names, *more]))
        fetcher, fields = side.fetcher(names), [*side.key_schema.names, INSTANT]
        for found in self.located(number, numbers):
            start = 0
            for origin, same in groupby(found["origin"].to_pylist()):
                part = found.slice(start, len(list(same)))
                start += len(part)
                keys = self.keys_in(number, part)
                if origin == _ONLINE:
                    pieces = (piece.root.select(side.table.fields(names)) for _, piece in fetcher.pieces(keys))
                else:
                    pieces = (side.archived(chunk, names) for chunk in [self._chunks[number][origin]])
                for rows in pieces:
                    timed = rows.append_column(INSTANT, side.shape.instants(rows))
                    places = locate(timed, keys.append_column(INSTANT, part["t"]), fields)
                    order = pc.sort_indices(places)[: len(places) - places.null_count]
                    yield rows.append_column(NUMBER, flat(part["n"]).take(places)).take(order)


class _AbandonedError(Exception):
    """The other side has failed."""
