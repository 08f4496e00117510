"""Compares archived rows with the rows that are online now."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from ebbtide.archive import Archive, Contents
from ebbtide.archive.evolution import fit, old_names
from ebbtide.errors import RefusedError
from ebbtide.ledger import Chunk
from ebbtide.sources.arrays import equal_rows, flat, locate, true_positions
from ebbtide.sources.batch import OWNER, REASON, ROOT, Batch, with_column
from ebbtide.sources.family import Family
from ebbtide.sources.fetching import Fetcher
from ebbtide.sources.tables import Definition


@dataclass(frozen=True)
class Comparison:
    """Each array has one value for each archived row.

    `at` is its position in `online` by identity, or NULL; `key_is_online` holds under any time; `same` means that
    the archive has everything that the online row and its children hold.
    """

    online: Batch
    at: pa.Array
    key_is_online: pa.Array
    same: pa.Array

    @property
    def reasons(self) -> pa.Array:
        return flat(self.online.root[REASON]).take(self.at)

    @property
    def may_go(self) -> pa.Array:
        return pc.fill_null(pc.equal(self.reasons, 0), False)

    def online_rows(self, positions: pa.Array) -> Batch:
        return self.online.take(self.at.take(positions))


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
                _require_identity(family, [*result.added, *result.narrowed])
            parts[name] = result.rows
            inexact |= {name} if result.narrowed else set()
    return Batch(parts), inexact


def identities(archive: Archive, chunk: Chunk, family: Family) -> pa.Table:
    """Key and time of the chunk's rows, under today's definition."""
    then, now = archive.remembered_manifest(chunk).files[0].table, family.narrowed().members[ROOT]
    names = old_names(then, family.table, now.renamed)
    _require_identity(family, [name for name in family.identity if name not in names])
    wanted = [names[name] for name in family.identity]
    narrow = Definition(then.dialect, then.schema, then.name, tuple(then.pick(wanted)), then.key)
    result = fit(
        archive.read_columns(chunk, wanted), narrow, now.table, dict(zip(wanted, family.identity, strict=True))
    )
    _require_identity(family, result.narrowed)
    return result.rows


def _require_identity(family: Family, lost: list[str]) -> None:
    if names := [name for name in family.identity if name in lost]:
        raise RefusedError(
            f"Archived rows cannot be matched to {family.table.name}, since {names[0]} is new or cannot hold their "
            f"values; if it was renamed, add `renamed: {{OLD: {names[0]}}}` to the stream."
        )


def look_up(contents: Contents, fetcher: Fetcher) -> Comparison:
    archived, inexact = fitted(contents, fetcher.family)
    return compare(archived, fetcher.all(archived.root), fetcher.family, inexact)


def compare(archived: Batch, online: Batch, family: Family, inexact: set[str] | None = None) -> Comparison:
    table = family.table
    at = locate(archived.root, online.root, table.fields(family.identity))
    by_key = at if not at.null_count else locate(archived.root, online.root, table.fields(table.key))
    found = pc.is_valid(at)
    same = pc.and_(found, equal_rows(archived.root, online.root.take(at), table.fields(table.stored)))
    for name, member in family.members.items():
        if name == ROOT:
            continue
        # Give the online children the archive's numbering, then look for each side's rows in the other.
        theirs = online.parts[name]
        theirs = with_column(theirs, OWNER, pc.index_in(theirs[OWNER], at).cast(pa.int64()))
        ours = archived.parts.get(name, theirs.slice(0, 0))
        fields = [*member.table.fields([*member.table.key, *member.table.stored]), OWNER]
        for rows, among in ((ours, theirs), (theirs, ours)):
            unmatched = flat(rows[OWNER]).filter(pc.is_null(locate(rows, among, fields))).drop_null()
            same = pc.and_(same, pc.invert(pc.is_in(pa.arange(0, len(archived)), unmatched)))
    if inexact:
        same = pc.and_(same, False)
    return Comparison(online, at, pc.is_valid(by_key), same)


def still_deletable(exported: Batch, fetcher: Fetcher) -> tuple[pa.Array, Batch]:
    """The positions of the rows that are unchanged and may still go, and those rows with fresh fingerprints."""
    comparison = compare(exported, fetcher.all(exported.root), fetcher.family)
    positions = true_positions(pc.and_(comparison.same, comparison.may_go))
    return positions, comparison.online_rows(positions)
