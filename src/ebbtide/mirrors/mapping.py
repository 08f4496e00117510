"""A declared mapping, bound to the two tables as they are now."""

from dataclasses import dataclass
from functools import cached_property, reduce

import pyarrow as pa
import pyarrow.compute as pc

from ebbtide.errors import RefusedError
from ebbtide.mirrors import values
from ebbtide.mirrors.scratch import Scratch
from ebbtide.mirrors.values import Field, Way
from ebbtide.policy.faults import unknown
from ebbtide.policy.streams import Mirror
from ebbtide.sources.arrays import repeat
from ebbtide.sources.clock import Clock
from ebbtide.sources.tables import Definition, schema_of

OLD, NEW = 0, 1
# Stands for a time that is NULL or unreadable, so that such rows can still be paired with each other.
NO_TIME = -(2**61)


def named_in(where: str | None, table: Definition) -> list[str]:
    """At least the columns that the filter names."""
    written = (where or "").lower().replace('""', '"')
    return [name for name in table.names if name.lower() in written]


@dataclass(frozen=True)
class Shape:
    """One table's part in a mapping. The first `identifying` of its `fields` say which event a row is."""

    table: Definition
    clock: Clock
    fields: list[Field]
    ways: list[Way]
    identifying: int
    where: str | None

    @cached_property
    def filtered(self) -> list[str]:
        return named_in(self.where, self.table)

    @cached_property
    def names(self) -> list[str]:
        mapped = (field.column.name for field in self.fields)
        return list(dict.fromkeys([*self.table.key, self.clock.column.name, *mapped, *self.filtered]))

    def instants(self, rows: pa.Table) -> pa.Array:
        return pc.fill_null(self.clock.instants(rows), NO_TIME)

    def canonical(self, rows: pa.Table, count: int | None = None) -> list[pa.Array]:
        return [values.canonical(field, rows, way) for field, way in zip(self.fields[:count], self.ways, strict=False)]

    def line(self, rows: pa.Table, count: int | None = None) -> pa.Array:
        return values.line(self.canonical(rows, count), len(rows))

    def has_id(self, rows: pa.Table) -> pa.Array:
        return reduce(pc.and_, map(pc.is_valid, self.canonical(rows, self.identifying)))

    def passes(self, rows: pa.Table, scratch: Scratch) -> pa.Array:
        if not self.where:
            return repeat(True, len(rows), pa.bool_())
        return scratch.test(self.where, rows.select(self.filtered or [self.clock.column.name]), self.table.name)

    def empty(self) -> pa.Table:
        return schema_of(self.table.pick(self.names)).empty_table()


@dataclass(frozen=True)
class Mapping:
    declared: Mirror
    old: Shape
    new: Shape

    @property
    def by_id(self) -> bool:
        return bool(self.declared.id)

    @property
    def within(self) -> int:
        return int(self.declared.within.seconds * 10**6) if self.declared.within else 0

    @classmethod
    def of(cls, mirror: Mirror, old: tuple[Definition, Clock], new: tuple[Definition, Clock]) -> "Mapping":
        (ours, our_clock), (theirs, their_clock) = old, new
        times = our_clock.column.name, their_clock.column.name
        columns = mirror.columns
        if columns is None:
            taken = {*ours.key, *theirs.key, *times, *mirror.event, *mirror.event.values(), *mirror.fill}
            columns = {name: name for name in ours.names if name in theirs.names and name not in taken}
        # The two times are always compared, and need only be close.
        event = [pair for pair in mirror.event.items() if pair != times]
        pairs = list(dict.fromkeys([*event, *(pair for pair in columns.items() if pair != times)]))
        if not event:
            raise RefusedError("The time alone does not say which event a row is; add a column to `match`.")
        for table, names in ((ours, [a for a, _ in pairs]), (theirs, [*(b for _, b in pairs), *mirror.fill])):
            if lacking := [name for name in names if name not in table.names]:
                raise RefusedError(
                    f"The mapping does not fit {table.name}: {unknown('column', lacking[0], table.names)}."
                )
        if times[1] in (*(b for _, b in pairs), *mirror.fill):
            raise RefusedError(f"{theirs.name}.{times[1]} always goes with {ours.name}.{times[0]}; take it out.")
        left = [Field(ours.column(a), ours.dialect, our_clock.zone) for a, _ in pairs]
        right = [Field(theirs.column(b), theirs.dialect, their_clock.zone) for _, b in pairs]
        ways = [values.way_for(a, b) for a, b in zip(left, right, strict=True)]
        return cls(
            mirror,
            Shape(ours, our_clock, left, ways, len(event), mirror.where),
            Shape(theirs, their_clock, right, ways, len(event), mirror.their_where),
        )
