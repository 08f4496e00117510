"""Compares archived rows with the rows that are online now."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from ebbtide.archive import Archive, Contents
from ebbtide.archive.evolution import fit, old_names
from ebbtide.errors import RefusedError
from ebbtide.ledger import Chunk
from ebbtide.sources.arrays import equal_rows, flat, locate, true_positions
from ebbtide.sources.batch import OWNER, REASON, ROOT, Batch, Reason, stacked, with_column
from ebbtide.sources.family import Family
from ebbtide.sources.fetching import Fetcher
from ebbtide.sources.tables import Definition


@dataclass(frozen=True)
class Comparison:
    """Each array has one value for each archived row.

    `at` is its position in `online` by identity, or NULL; `key_is_online` holds under any time; `same` means that
    the archive has everything that the online row and its children hold. `lost` has, for each child, whether each
    archived row has left its parent.
    """

    online: Batch
    at: pa.Array
    key_is_online: pa.Array
    same: pa.Array
    lost: dict[str, pa.Array]
    # Given which archived rows of each child are in question, tells which of them live on under another parent.
    moved: Callable[[dict[str, pa.Array]], dict[str, pa.Array]] = lambda asked: {}

    @property
    def reasons(self) -> pa.Array:
        return flat(self.online.root[REASON]).take(self.at)

    @property
    def may_go(self) -> pa.Array:
        return pc.fill_null(pc.equal(self.reasons, 0), False)

    def held_with_lost_children(self, archived: Batch) -> pa.Array:
        """Rows under a hold of whose children the archive may have the last copy, so that they must stay in it."""
        held = pc.fill_null(pc.equal(self.reasons, int(Reason.HELD)), False)
        owners = (_owns(archived, archived.parts[name], lost) for name, lost in self.lost.items())
        return pc.and_(held, reduce(pc.or_, owners, pc.and_(held, False)) if held.true_count else False)

    def online_rows(self, positions: pa.Array) -> Batch:
        return self.online.take(self.at.take(positions))

    def without_moved_children(self, archived: Contents, untouched: pa.Array) -> Contents:
        """A child that has another parent now leaves a row that was not purged. The same object if none has."""
        parts = archived.batch.parts
        asked = {name: pc.and_(lost, untouched.take(flat(parts[name][OWNER]))) for name, lost in self.lost.items()}
        moved = {name: mask for name, mask in self.moved(asked).items() if mask.true_count}
        kept = {name: parts[name].filter(pc.invert(mask)) for name, mask in moved.items()}
        return replace(archived, batch=Batch(parts | kept)) if kept else archived

    def refreshed(self, archived: Contents, positions: pa.Array) -> Batch:
        """These rows as they are online, and still with the archived children that the application has deleted."""
        old, parts = archived.batch.take(positions), self.online_rows(positions).content().parts
        for name in parts.keys() - {ROOT}:
            table, rows = archived.tables[name], old.parts[name]
            vanished = rows.filter(pc.is_null(locate(rows, parts[name], table.fields(table.key))))
            parts[name] = stacked([parts[name], vanished])
        return Batch(parts)


def definitions(family: Family) -> dict[str, Definition]:
    return {name: member.table.definition for name, member in family.members.items()}


def has_same_shape(contents: Contents, family: Family) -> bool:
    members = family.members
    return contents.tables.keys() == members.keys() and all(
        table.same_shape(members[name].table) for name, table in contents.tables.items()
    )


def fitted(contents: Contents, family: Family) -> tuple[Batch, set[str]]:
    """The archived rows under today's definitions, and the members whose values do not all carry over."""
    parts, inexact = {}, set()
    for name, member in family.members.items():
        if name in contents.tables:
            result = fit(contents.batch.parts[name], contents.tables[name], member.table, member.renamed)
            if name == ROOT:
                _require_identity(family, result.added, result.narrowed)
            parts[name] = result.rows
            inexact |= {name} if result.narrowed else set()
    return Batch(parts), inexact


def identities(archive: Archive, chunk: Chunk, family: Family) -> pa.Table:
    """Key and time of the chunk's rows, under today's definition."""
    then, now = archive.remembered_manifest(chunk).files[0].table, family.narrowed().members[ROOT]
    names = old_names(then, family.table, now.renamed)
    _require_identity(family, added=[name for name in family.identity if name not in names])
    wanted = [names[name] for name in family.identity]
    narrow = Definition(then.dialect, then.schema, then.name, tuple(then.pick(wanted)), then.key)
    result = fit(
        archive.read_columns(chunk, wanted), narrow, now.table, dict(zip(wanted, family.identity, strict=True))
    )
    _require_identity(family, retyped=result.narrowed)
    return result.rows


def _require_identity(family: Family, added: Collection[str] = (), retyped: Collection[str] = ()) -> None:
    unmatched = f"Archived rows cannot be matched to {family.table.name}, since"
    for name in family.identity:
        if name in added:
            raise RefusedError(f"{unmatched} {name} is new; if it was renamed, add `renamed: {{OLD: {name}}}`.")
        if name in retyped:
            raise RefusedError(
                f"{unmatched} the type of {name} has changed; change it back until they are purged, or give the "
                "stream a new name to archive the online rows afresh."
            )


def revised_since(archive: Archive, chunk: Chunk) -> Iterator[Contents]:
    """The chunks that may have taken over a child of this one, and purged it. Each is read only when asked for."""
    published = archive.remembered_manifest(chunk).published_at
    for other in archive.in_order():
        if other.revision > 1 and other.id != chunk.id and archive.remembered_manifest(other).published_at >= published:
            yield archive.read(other)


def look_up(contents: Contents, fetcher: Fetcher, successors: Iterable[Contents] = ()) -> Comparison:
    family = fetcher.family
    archived, inexact = fitted(contents, family)

    def moved(asked: dict[str, pa.Array]) -> dict[str, pa.Array]:
        rows = {name: archived.parts[name].filter(mask) for name, mask in asked.items() if mask.true_count}
        found = {name: fetcher.exist(family.members[name].table, keys) for name, keys in rows.items()}
        for successor in successors if any(mask.false_count for mask in found.values()) else ():
            theirs = fitted(successor, family)[0].parts
            for name in found.keys() & theirs.keys():
                table = family.members[name].table
                taken = pc.is_valid(locate(rows[name], theirs[name], table.fields(table.key)))
                found[name] = pc.or_(found[name], taken)
        return {name: pc.replace_with_mask(asked[name], asked[name], mask) for name, mask in found.items()}

    return replace(compare(archived, fetcher.all(archived.root), family, inexact), moved=moved)


def compare(archived: Batch, online: Batch, family: Family, inexact: set[str] | None = None) -> Comparison:
    table = family.table
    at = locate(archived.root, online.root, table.fields(family.identity))
    by_key = at if not at.null_count else locate(archived.root, online.root, table.fields(table.key))
    found = pc.is_valid(at)
    same = pc.and_(found, equal_rows(archived.root, online.root.take(at), table.fields(table.stored)))
    lost = {}
    for name, member in family.members.items():
        if name == ROOT:
            continue
        # Give the online children the archive's numbering, then look for each side's rows in the other.
        theirs = online.parts[name]
        theirs = with_column(theirs, OWNER, pc.index_in(theirs[OWNER], at).cast(pa.int64()))
        ours, child = archived.parts.get(name, theirs.slice(0, 0)), member.table
        news = pc.is_null(locate(theirs, ours, [*child.fields([*child.key, *child.stored]), OWNER]))
        same = pc.and_not(same, _owns(archived, theirs, news))
        if name in archived.parts:
            lost[name] = pc.is_null(locate(ours, theirs, [*child.fields(child.key), OWNER]))
    if inexact:
        same = pc.and_(same, False)
    return Comparison(online, at, pc.is_valid(by_key), same, lost)


def _owns(batch: Batch, children: pa.Table, mask: pa.Array) -> pa.Array:
    return pc.is_in(pa.arange(0, len(batch)), flat(children[OWNER]).filter(mask).drop_null())


def still_deletable(exported: Batch, fetcher: Fetcher) -> tuple[pa.Array, Batch]:
    """The positions of the rows that are unchanged and may still go, and those rows with fresh fingerprints."""
    comparison = compare(exported, fetcher.all(exported.root), fetcher.family)
    deletable = pc.and_(comparison.same, comparison.may_go)
    # A child that has left may have moved, and must then leave the archive too.
    for name, lost in comparison.lost.items():
        deletable = pc.and_not(deletable, _owns(exported, exported.parts[name], lost))
    positions = true_positions(deletable)
    return positions, comparison.online_rows(positions)
