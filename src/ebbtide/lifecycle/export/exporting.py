"""The two stages before the purge: reading new rows into chunks, and publishing those."""

import math
import time
from bisect import bisect_right
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from ebbtide.archive import Contents
from ebbtide.ledger import Chunk
from ebbtide.lifecycle.comparing import definitions
from ebbtide.lifecycle.export.surveying import Period, Survey
from ebbtide.lifecycle.results import during
from ebbtide.lifecycle.runs.job import Job
from ebbtide.sources.arrays import identical, in_order, locate, true_positions
from ebbtide.sources.batch import REASON, ROOT, Batch
from ebbtide.sources.deleting import assert_definitions
from ebbtide.sources.fetching import Fetcher
from ebbtide.sources.listing import INSTANT


@dataclass
class Export:
    """A chunk's rows with their fingerprints. `chunk` is set once published.

    It never is if the stream keeps no archive, or if they are an erased person's. With `shed_bytes`, that much of
    their content is now only in the chunk, so that what waits for the purge takes little memory.
    """

    period: Period
    batch: Batch
    chunk: Chunk | None = None
    verified_at: float = field(default_factory=time.monotonic)
    shed_bytes: int = 0


@dataclass(frozen=True)
class PeriodEnd:
    """`complete` if every new row of the period that may go was exported."""

    period: Period
    complete: bool


Work = Period | Export | PeriodEnd
_WAITING_BYTES = 6 << 20
# How far a chunk may end from its even share, so that it ends with a piece.
_SLACK = 0.02


def share(item: Work) -> float:
    """How much of the room between two stages an item takes: two chunks fill it, or one large one."""
    return max(0.5, item.batch.nbytes / _WAITING_BYTES) if isinstance(item, Export) else 0.04


def export(job: Job, survey: Survey, exporting: bool, borders: Sequence[int]) -> Generator[Work, None, None]:
    """Each period, then its new chunks, then its end. No chunk crosses one of the `borders` between partitions."""
    fetcher = job.fetcher(job.reader)
    for period in survey.periods():
        yield period
        due = exporting and period.day < job.cutoff
        for keys in _cut_at(borders, survey.new_keys(period)) if due else ():
            with during("export", job.stream.name, period.day):
                table = job.family.table
                # Rows are read and deleted in the order in which they lie: by key, or else by time, as they came.
                keys = in_order(keys, table.key) if job.reader.lies_by_key(table) else keys
                for batch in _chunks(job, fetcher, period, keys):
                    # A column's type may have changed since its values were asked for in the old one.
                    assert_definitions(job.reader, job.family)
                    yield Export(period, batch)
                    del batch
        yield PeriodEnd(period, due or not period.new)


def _cut_at(borders: Sequence[int], pages: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """All the keys of one partition come before any of the next, as long as the time column is indexed."""
    for keys in pages:
        if borders:
            first, last = pc.min_max(keys[INSTANT]).as_py().values()
            for border in borders[bisect_right(borders, first) : bisect_right(borders, last)]:
                earlier = pc.less(keys[INSTANT], border)
                yield keys.filter(earlier)
                keys = keys.filter(pc.invert(earlier))
        yield keys


def _chunks(job: Job, fetcher: Fetcher, period: Period, keys: pa.Table) -> Iterator[Batch]:
    """The rows of these keys in as few chunks as `chunk_bytes` allows, of about equal size."""
    limit, unread = job.stream.chunk_bytes, len(keys)
    held: list[Batch] = []
    size = room = 0
    # A piece that ends where its chunk does need not be cut, which would keep both halves in memory for longer.
    for wanted, piece in fetcher.pieces(keys, lambda: room, unmoved=True):  # noqa: B023
        piece, unread = _as_listed(job, period, wanted, piece), unread - len(wanted)
        while len(piece):
            row_bytes = max(piece.nbytes / len(piece), 1)
            left = size + row_bytes * (len(piece) + unread)
            fitting = math.ceil((left / math.ceil(left / limit) - size) / row_bytes)
            most = min(int(fitting * (1 + _SLACK)), int((limit - size) // row_bytes))
            taken = max(min(len(piece), most), 0 if held else 1)
            if taken:
                held.append(piece.slice(0, taken))
                piece, size = piece.slice(taken, len(piece)), size + held[-1].nbytes
            room = max(fitting - taken, 0) if left > limit else 0
            if len(piece) or (unread and left > limit and room <= taken * _SLACK):
                full, held, size, room = Batch.concat(held), [], 0, 0
                yield full
                del full
        del piece
    if held:
        yield Batch.concat(held)


def _as_listed(job: Job, period: Period, wanted: pa.Table, piece: Batch) -> Batch:
    """Only the rows that still have the time they were listed with, and may still go; in the listed order."""
    fields = job.family.table.fields(job.family.identity)
    if not identical(wanted.select(fields), piece.root.select(fields)):
        piece = piece.take(pc.unique(locate(wanted, piece.root, fields).drop_null()))
        job.disturbed |= len(piece) < len(wanted)
    if pc.max(piece.root[REASON]).as_py():
        period.count_stays(piece.root[REASON])
        piece = piece.take(true_positions(pc.equal(piece.root[REASON], 0)))
    period.new -= len(wanted) - len(piece)
    return piece


def publish(job: Job, work: Iterator[Work]) -> Generator[Work, None, None]:
    tables, outcome = definitions(job.family), job.outcome
    for item in work:
        if isinstance(item, Export) and job.stream.archive:
            with during("publish", job.stream.name, item.period.day):
                contents, erased = Contents(item.batch.content(), tables), None
                if job.sieve and (owned := job.sieve.find(contents)):
                    erased = Export(item.period, item.batch.take(true_positions(owned.mask(ROOT))))
                    item.batch, contents = item.batch.take(owned.others()), Contents(owned.rest(), tables)
                item.chunk = job.publisher.publish(item.period.day, contents) if len(item.batch) else None
                del contents
            if erased and len(erased.batch):
                yield erased
            if not item.chunk:
                continue
            outcome.rows_archived += item.chunk.rows
            outcome.child_rows_archived += item.chunk.child_rows
            outcome.bytes_written += item.chunk.size
            if job.deleter.proves_by_fingerprint:
                light = job.family.without_content(item.batch)
                item.batch, item.shed_bytes = light, item.batch.nbytes - light.nbytes
            job.note("published", item.chunk)
        yield item
        del item
