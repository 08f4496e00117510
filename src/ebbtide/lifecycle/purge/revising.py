"""Decides, for a chunk whose rows were looked up again, what may be deleted and what its next revision holds."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from ebbtide.archive import Contents
from ebbtide.ledger.marks import DOUBTS, Mark, Marks
from ebbtide.lifecycle.comparing import Comparison, has_same_shape
from ebbtide.sources.arrays import count, true_positions
from ebbtide.sources.batch import Batch
from ebbtide.sources.family import Family


@dataclass(frozen=True)
class Verdict:
    """`deletable` rows are at `positions` in `revision`, or in the chunk as it is if that needs none."""

    revision: Contents | None
    marks: Marks
    deletable: Batch
    positions: pa.Array


def settle_doubt(marks: Marks, comparison: Comparison) -> None:
    """A transaction is all or nothing: if most of its rows are online just as they were, it never committed."""
    rolled_back = False
    for doubt in DOUBTS:
        doubtful = pc.equal(marks.array(), int(doubt))
        unchanged, absent = (count(pc.and_(doubtful, mask)) for mask in (comparison.same, pc.is_null(comparison.at)))
        # The second of two commits only after the first, so its rows need not be intact to show that it did not.
        rolled_back = unchanged > absent or (rolled_back and not absent)
        marks.settle(committed=not rolled_back, only=doubt)


def judge(archived: Contents, marks: Marks, comparison: Comparison, family: Family) -> Verdict:
    """A row that is absent, or may have been purged, stays as archived. Any other follows its online self."""
    untouched, published = pc.equal(marks.array(), int(Mark.UNTOUCHED)), archived
    archived = comparison.without_moved_children(published, untouched)
    follows = pc.and_(untouched, comparison.key_is_online)
    deletable = pc.and_(comparison.same, comparison.may_go)
    outdated = pc.and_not(pc.and_not(follows, deletable), comparison.held_with_lost_children(published.batch))
    if not count(outdated) and archived is published:
        positions = true_positions(deletable)
        return Verdict(None, marks, comparison.online_rows(positions), positions)
    # One file has one definition, so under a new one a changed row leaves, to be exported afresh.
    replaced = pc.and_(pc.and_(outdated, comparison.may_go), has_same_shape(archived, family))
    kept = true_positions(pc.or_(pc.invert(outdated), replaced))
    if count(replaced):
        rows = len(archived.batch)
        fresh = comparison.refreshed(archived, true_positions(replaced))
        fresh_places = pc.add(pc.cumulative_sum(replaced.cast(pa.int64())), rows - 1)
        revised = Batch.concat([archived.batch, fresh]).take(
            pc.if_else(replaced, fresh_places, pa.arange(0, rows)).take(kept)
        )
    else:
        revised = archived.batch.take(kept)
    positions = true_positions(pc.or_(deletable, replaced).take(kept))
    online = comparison.online_rows(kept.take(positions))
    return Verdict(Contents(revised, archived.tables), marks.take(kept), online, positions)
