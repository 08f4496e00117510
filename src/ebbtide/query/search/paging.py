"""One page: the source first, the archive's listing second, and each row once, as its online self if it has one."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from ebbtide.errors import EbbtideError, PolicyError, SourceError, StoppedError, TransientError
from ebbtide.ledger import State
from ebbtide.policy import Stream
from ebbtide.policy.faults import unknown
from ebbtide.query import lookups
from ebbtide.query.answer import StreamReach
from ebbtide.query.archived import OutdatedError
from ebbtide.query.attempt import Attempt, Lessons, Options
from ebbtide.query.conforming import NarrowedError
from ebbtide.query.search.cold import Cold
from ebbtide.query.search.hot import Hot
from ebbtide.query.search.page import Page
from ebbtide.query.search.scope import Position, Question, Scope
from ebbtide.query.search.warm import Line, Shortlist, WarmShelf
from ebbtide.query.subjects import FLAG, Subject
from ebbtide.sources import Session
from ebbtide.sources.family import Family

R = TypeVar("R")

_MOST_TRIES = 8
_MOST_SECONDS = 30
_PAGE_BYTES = 16 << 20


def search(
    shelf: WarmShelf, question: Question, limit: int, cursor: str | None, as_text: frozenset[str] = frozenset()
) -> Page:
    """`as_text` are columns that an earlier page had as text."""
    return _persisting(shelf, question, as_text, lambda attempt: attempt.page(limit, cursor))


def describe(shelf: WarmShelf, stream: str) -> Subject:
    return _persisting(shelf, Question(stream), frozenset(), lambda attempt: attempt.subject(stream))


def _persisting(shelf: WarmShelf, question: Question, as_text: frozenset[str], ask: Callable[["Search"], R]) -> R:
    lessons, tries, reconnected = Lessons(as_text={question.stream: as_text}), 0, False
    while True:
        try:
            with Search(shelf, question, lessons) as attempt:
                return ask(attempt)
        except NarrowedError as narrowed:
            lessons.as_text[narrowed.table] |= set(narrowed.columns)
        except SourceError as error:
            # A kept connection can fail in many ways: its server restarted, or its table was dropped and made again.
            if reconnected and (not isinstance(error, TransientError) or (tries := tries + 4) > _MOST_TRIES):
                raise
            reconnected = True
        except OutdatedError:
            if (tries := tries + 1) > _MOST_TRIES:
                raise EbbtideError("A run keeps replacing the chunks that this reads; ask again after it.") from None


def stream_named(shelf: WarmShelf, name: str) -> Stream:
    streams = {stream.name: stream for stream in shelf.policy.streams.values() if stream.data_class != "state"}
    if shard := next((each for each in streams if name not in streams and each.startswith(f"{name}@")), None):
        raise PolicyError(f"A search reads one shard of {name}; name it, as in {shard}, or use `query`.")
    if name not in streams:
        raise PolicyError(f"{unknown('stream', name, streams)}." if streams else "The policy archives no stream.")
    return streams[name]


class Search(Attempt):
    """A query's view of a table, hidden people included, over a kept connection."""

    def __init__(self, shelf: WarmShelf, question: Question, lessons: Lessons) -> None:
        if shelf.policy.has_left(stream_named(shelf, question.stream)) and question.tier == "all":
            question = replace(question, tier="cold")
        super().__init__(shelf, Options(question.tier, allow_partial=True), lessons)
        self._warm, self._question, self._stream = shelf, question, stream_named(shelf, question.stream)
        self._line: Line | None = None
        self._reach = self.reaches[question.stream] = StreamReach(since=self._stream.since)

    def _session(self, stream: Stream) -> Session:
        self._line = self._line or self.enter_context(self._warm.line(stream))
        return self._line.session

    def _family(self, stream: Stream) -> Family:
        if stream.name not in self._families:
            self._families[stream.name] = self._warm.family(stream, self._session(stream), self._question.asked_at)
        return self._families[stream.name]

    def _archive(self, stream: Stream) -> Shortlist | None:
        try:
            archive = self._warm.archive_since(stream, self._question.asked_at)
        except EbbtideError:
            # It knows which faults leave rows out, and which end the search.
            if super()._archive(stream):
                raise OutdatedError from None
            return None
        self.callback(archive.close)
        return archive

    def page(self, limit: int, cursor: str | None) -> Page:
        subject = self._warm.same(self.subject(self._stream.name))
        scope = self._scope(subject)
        parts, end = list[pa.Table](), time.monotonic() + _MOST_SECONDS
        # One more than the page, which tells whether there is another.
        for rows in self._steps(scope, None if cursor is None else scope.position(cursor), limit + 1):
            parts.append(rows)
            if sum(map(len, parts)) > limit:
                break
            if time.monotonic() > end:
                raise StoppedError(f"No page was filled in {_MOST_SECONDS} s; narrow the range, or ask for fewer rows.")
        found = pa.concat_tables(parts)
        rows = found[:limit]
        while len(rows) > 1 and rows.nbytes > _PAGE_BYTES:
            rows = rows[: len(rows) // 2]
        self._reach.as_text = sorted(subject.as_text)
        self._reach.conclude()
        following = scope.cursor(scope.positions(rows[-1:])[0]) if len(found) > len(rows) else None
        return Page(subject, rows, following, self._reach)

    def _scope(self, subject: Subject) -> Scope:
        try:
            return Scope(subject, self._question)
        except PolicyError:
            # As for `get`, a value that only a column's earlier type can hold is compared as text.
            for name, given in self._question.match.items():
                is_misfit = name in subject.sought and not lookups._spellings(
                    subject, subject.table.pick([name]), given
                )
                if is_misfit and lookups._spellings(subject, self.earlier_selves(subject, name), given):
                    raise NarrowedError(subject.name, [name]) from None
            raise

    def _steps(self, scope: Scope, after: Position | None, count: int) -> Iterator[pa.Table]:
        """There is a second only if online rows hid archived ones."""
        while True:
            rows, after = self._step(scope, after, count)
            yield rows
            if after is None:
                return

    def _step(self, scope: Scope, after: Position | None, count: int) -> tuple[pa.Table, Position | None]:
        stream, tier, reach = self._stream, self._question.tier, self._reach
        hot = Hot(scope, self._family(stream), self._session(stream)) if tier != "cold" else None
        edge = hot.read(after, count) if hot else None
        archive, rows = self._archive(stream), pa.Table.from_batches([], scope.whole.schema)
        if archive and tier != "hot":
            if hot:
                self._warm.require_own_source(archive)
            self.callback(self._pool.close)
            cold = Cold(self._warm, archive, scope, self._pool, reach)
            rows, cold_edge = cold.read(after, count)
            edge = scope.earliest([edge, cold_edge])
            if hot:
                hot.probe(rows)
                self._assert_current(archive, cold)
        if archive:
            boundary, expired = self._warm.reach(archive)
            reach.archived_before, reach.online_before_boundary = (
                boundary.archived_before,
                boundary.online_before_boundary,
            )
            unarchived = None if stream.archive else boundary.archived_before
            reach.since = max(filter(None, (stream.since, expired, unarchived)), default=None)
        if hot and len(online := hot.rows):
            reach.online_rows_read += len(online)
            shown = scope.wanted(online.filter(online[FLAG]), after)
            rows = scope.first([shown, _unless_online(scope, rows, online)], len(online) + len(rows))
        if edge:
            rows = rows[: sum(not scope.is_past(position, edge) for position in scope.positions(rows))]
        return rows, edge

    def _assert_current(self, archive: Shortlist, cold: Cold) -> None:
        """A row that the probe missed may have been changed, archived anew and purged meanwhile."""
        if unfinished := {chunk.attempt for chunk in cold.chunks if chunk.state is not State.PURGED}:
            archive.journal.sync()
            if unfinished - {chunk.attempt for chunk in self._warm.chunks(archive, None)}:
                raise OutdatedError


def _unless_online(scope: Scope, rows: pa.Table, online: pa.Table) -> pa.Table:
    """Until its purge a row is known by its key alone, since its time may have been changed."""
    if not len(rows):
        return rows
    same = set(scope.positions(online))
    keys, untouched = {position[1:] for position in same}, rows[FLAG].to_pylist()
    hidden = [
        at in same or (moves and at[1:] in keys) for at, moves in zip(scope.positions(rows), untouched, strict=True)
    ]
    return rows.filter(pc.invert(pa.array(hidden, pa.bool_())))
