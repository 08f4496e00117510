"""Follows foreign keys upwards: which rows lack a parent, and in what order the others can go in."""

from collections import defaultdict
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from ebbtide.errors import SourceError, TransientError
from ebbtide.lifecycle.restoring.fitting import PLACE, Load
from ebbtide.lifecycle.restoring.lookups import Claims, Lookup, Wanted, first_of_each, images, own
from ebbtide.lifecycle.restoring.screening import MISSING, owners
from ebbtide.lifecycle.restoring.tally import Tally
from ebbtide.sources.arrays import flat, repeat, true_positions
from ebbtide.sources.batch import Batch
from ebbtide.sources.family import Family
from ebbtide.sources.tables import ForeignKey, Table


@dataclass
class Orphans:
    """Rows without a parent so far. `places` finds them again, by chunk, since a later chunk may bring it."""

    tally: Tally = field(default_factory=Tally)
    places: dict[str, list[pa.Array]] = field(default_factory=lambda: defaultdict(list))


def refers_to_itself(family: Family) -> bool:
    places = {member.table.place for member in family.members.values()}
    return any(key.parent in places for member in family.members.values() for key in member.table.parents)


class Parents:
    def __init__(self, family: Family, lookup: Lookup, claims: Claims | None) -> None:
        self._members = family.members
        self._lookup = lookup
        self._claims = claims

    def first(self, load: Load, rows: Batch, orphans: Orphans) -> Batch:
        """The rows whose parents are online or among them, each after those that it needs."""
        none = pa.array([], pa.int64())
        lacking, needy, needed = [none], [none], [none]
        for name, part in rows.parts.items():
            table, owner = self._members[name].table, owners(name, part)
            for key in table.parents:
                # A default, not the archive, decides about a column that is new.
                if len(key.columns) != len(key.targets) or not set(key.columns) <= set(load.written[name]):
                    continue
                wanted = dict(zip(key.targets, table.pick(key.columns), strict=True))
                words = images(wanted, part)
                refers, provider = pc.and_(pc.is_valid(words), flat(part[MISSING])), self._providers(key, words, rows)
                inside = pc.fill_null(pc.and_(refers, pc.not_equal(provider, owner)), False)
                needy.append(owner.filter(inside))
                needed.append(provider.filter(inside))
                outside = true_positions(pc.and_(refers, pc.is_null(provider)))
                absent = outside.filter(pc.invert(self._exist(table, key, wanted, part.take(outside))))
                lacking.append(owner.take(absent))
                distinct = part.take(absent.take(first_of_each(words.take(absent))))
                orphans.tally.note(key.parent[1], wanted, distinct, "missing parent", None)
        order = _order(len(rows), *map(pa.concat_arrays, (lacking, needy, needed)))
        if len(order) < len(rows):
            orphans.tally.missing_parents += len(rows) - len(order)
            left = pc.invert(pc.is_in(pa.arange(0, len(rows)), order))
            orphans.places[load.chunk].append(flat(rows.root[PLACE]).filter(left))
        return rows.take(order)

    def _providers(self, key: ForeignKey, words: pa.Array, rows: Batch) -> pa.Array:
        """For each reference, the position of the stream's row that brings the parent along, if any does."""
        found = pa.nulls(len(words), pa.int64())
        for name, part in rows.parts.items():
            if (table := self._members[name].table).place == key.parent:
                at = pc.index_in(words, images(own(table, key.targets), part), skip_nulls=True)
                found = pc.coalesce(found, owners(name, part).take(at))
        return found

    def _exist(self, table: Table, key: ForeignKey, wanted: Wanted, rows: pa.Table) -> pa.Array:
        try:
            online = self._lookup.has(table, key.parent, wanted, rows)
        except TransientError:
            raise
        except SourceError:
            return repeat(True, len(rows), pa.bool_())  # Without the right to read the parent, the insert will tell.
        return pc.or_(online, self._claims.has(key.parent, wanted, rows)) if self._claims else online


def _order(rows: int, lacking: pa.Array, needy: pa.Array, needed: pa.Array) -> pa.Array:
    """Positions, each `needy` one after its `needed` one, without the `lacking` ones and all that hang from them."""
    left = pa.arange(0, rows)
    while len(lacking):
        left = left.filter(pc.invert(pc.is_in(left, lacking)))
        lacking = needy.filter(pc.and_(pc.is_in(needed, lacking), pc.is_in(needy, left)))
    layers = []
    while len(ready := left.filter(pc.invert(waits := pc.is_in(left, needy.filter(pc.is_in(needed, left)))))):
        layers.append(ready)
        left = left.filter(waits)
    # What is left refers to itself in a loop, which only some databases take.
    return pa.concat_arrays([*layers, left])
