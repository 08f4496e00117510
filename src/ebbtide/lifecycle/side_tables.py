"""Tables that `restore --into` makes, in the archive's own columns. Ebbtide writes to no table that it did not make."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from zoneinfo import ZoneInfo

from ebbtide.archive import Archive
from ebbtide.archive.evolution import old_names
from ebbtide.archive.manifest import Manifest
from ebbtide.errors import PolicyError, RefusedError
from ebbtide.policy import Child, Stream
from ebbtide.sources import Session
from ebbtide.sources.batch import ROOT
from ebbtide.sources.clock import Clock
from ebbtide.sources.family import Family, Member
from ebbtide.sources.tables import Definition, Table


def side_family(
    archive: Archive, manifests: Sequence[Manifest], session: Session, name: str, create: bool
) -> tuple[Family, bool]:
    """A table for the stream's rows and one for each child's, and whether they all exist."""
    stream, time = archive.stream, manifests[-1].time
    renames, members, exist = _renames(stream, ROOT), {}, True
    definitions = _widest(manifests, renames)
    places = {child: session.place_for(f"{name}_{child}" if child else name) for child in definitions}
    found = {child: _own_table(archive, session, place) for child, place in places.items()}
    for child, definition in definitions.items():
        if definition.dialect != session.dialect:
            raise RefusedError(
                f"The archive is from {definition.dialect}, whose column types this source does not have."
            )
        # Ids get reused, so only key and time together tell two archived rows apart.
        key = tuple(dict.fromkeys([*definition.key, *([time.column] if child == ROOT else [])]))
        columns = tuple(replace(column, generated=False) for column in definition.columns)
        table = found[child] or Table(definition.dialect, *places[child], columns, key)
        if not found[child] and create:
            session.create_table(table.place, table, _mark(archive, table.place))
            table = session.describe(table.place)
        exist &= bool(found[child]) or create
        members[child] = Member(child, table, None if child == ROOT else ROOT, renamed=renames.get(child, {}))
    clock = Clock.of(definitions[ROOT], time.column, time.unit, ZoneInfo(time.timezone))
    return Family(members, clock), exist


def _mark(archive: Archive, place: tuple[str, str]) -> str:
    """Holds the table's name, so that a copy of the table is not taken for Ebbtide's."""
    token = hashlib.sha256(repr((archive.journal.id, archive.stream.name, place[1].lower())).encode()).hexdigest()[:16]
    return f"Restored from an archive by Ebbtide ({token})"


def _own_table(archive: Archive, session: Session, place: tuple[str, str]) -> Table | None:
    if archive.policy.is_protected(archive.stream.source, ".".join(place)):
        raise PolicyError(f"{place[1]} is listed under `protected`; give --into another name.")
    if not (existing := session.find(".".join(place))):
        return None
    table = session.describe(existing)
    if table.comment != _mark(archive, existing):
        raise PolicyError(
            f"The table {place[1]} exists, and Ebbtide did not make it for this stream; give --into a new name."
        )
    return table


def _renames(parent: Stream | Child, name: str) -> dict[str, dict[str, str]]:
    found = {name: dict(parent.renamed)}
    for child_name, child in parent.children.items():
        found |= _renames(child, child_name)
    return found


def _widest(manifests: Sequence[Manifest], renames: dict[str, dict[str, str]]) -> dict[str, Definition]:
    """Each table as the newest manifest has it, with any columns that only older ones have."""
    tables: dict[str, Definition] = {}
    for part in (part for manifest in reversed(manifests) for part in manifest.files):
        known = tables.setdefault(part.child, part.table)
        if known.columns != part.table.columns:
            covered = old_names(part.table, known, renames.get(part.child, {})).values()
            gone = tuple(column for column in part.table.columns if column.name not in covered)
            tables[part.child] = replace(known, columns=known.columns + gone)
    return tables
