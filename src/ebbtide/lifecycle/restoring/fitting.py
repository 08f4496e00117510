"""Makes archived rows ready for today's tables, and finds what would be lost on the way."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from ebbtide.archive import Contents
from ebbtide.archive.evolution import fit, old_names
from ebbtide.errors import RefusedError
from ebbtide.sources import Session
from ebbtide.sources.arrays import flat
from ebbtide.sources.batch import ROOT, Batch, with_column
from ebbtide.sources.capacity import Capacity
from ebbtide.sources.family import Family, Member
from ebbtide.sources.tables import RESERVED, Definition

# In the stream's own rows: each one's place in its load.
PLACE = f"{RESERVED}place"


@dataclass
class Load:
    """One chunk's rows in the target tables' schemas, with the columns to write and those that must come back equal.

    `compared` gives each column's fields. With `retyped`, some column has another type now, so only the
    database can tell what becomes of its values.
    """

    chunk: str
    batch: Batch
    written: dict[str, list[str]] = field(default_factory=dict)
    compared: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    losses: dict[str, str] = field(default_factory=dict)
    retyped: bool = False


def loss_name(member: str, column: str) -> str:
    """What `--accept-loss` calls the column."""
    return column if member == ROOT else f"{member}.{column}"


class Fitter:
    def __init__(self, family: Family, session: Session, accepted: Sequence[str]) -> None:
        self._members = family.members
        self._accepted = accepted
        self._capacities = {name: Capacity.of(session, member.table) for name, member in family.members.items()}

    def may_lose(self, tables: Mapping[str, Definition]) -> bool:
        """Whether rows of these tables must be read to know that they fit."""
        return any(
            name not in self._members
            or then.columns != self._members[name].table.columns
            or self._capacities[name].labels
            for name, then in tables.items()
        )

    def require_accepted(self, losses: Mapping[str, str], in_side_table: bool) -> None:
        if refused := [name for name in losses if name not in self._accepted]:
            flags = " ".join(f"--accept-loss {name}" for name in refused)
            way = "those days into a new table of their own" if in_side_table else "with --into"
            raise RefusedError(
                f"Archived values would be lost: {', '.join(losses[name] for name in refused)}; "
                f"restore {way}, or accept that with `{flags}`."
            )

    def load(self, chunk_id: str, contents: Contents) -> Load:
        load = Load(chunk_id, Batch({}))
        for name, rows in contents.batch.parts.items():
            if name in self._members and len(rows):
                load.batch.parts[name] = self._fit(load, self._members[name], rows, contents.tables[name])
            elif len(rows):
                load.losses[name] = f"the stream no longer declares the child {name}"
        load.batch.parts[ROOT] = with_column(load.batch.root, PLACE, pa.arange(0, len(load.batch)))
        return load

    def _fit(self, load: Load, member: Member, archived: pa.Table, then: Definition) -> pa.Table:
        table, capacity = member.table, self._capacities[member.name]
        result = fit(archived, then, table, member.renamed)
        if needed := [name for name in result.added if name in table.key or name in capacity.required]:
            raise RefusedError(
                f"The archive has no values for {table.name}.{needed[0]}; set `renamed` if it had another name, "
                f"{'' if needed[0] in table.key else 'give it a default, '}or restore with --into."
            )
        rows, faults, by_label = result.rows, {}, set()
        for name in result.dropped:
            faults[name] = f"{table.name} has no column {name} (if it has a new name, set `renamed`)"
        for name, old_name in old_names(then, table, member.renamed).items():
            old, new = then.column(old_name), table.column(name)
            if new.generated:
                faults |= {} if old.generated else {name: f"{table.name}.{name} is now a generated column"}
            elif (old.sql_type, then.dialect) != (new.sql_type, table.dialect) or name in capacity.labels:
                load.retyped |= name not in capacity.labels
                by_label |= {name} if new.codec == "numbered" else set()
                values, whole = capacity.nearest(new, flat(rows[name]))
                rows = with_column(rows, name, values)
                if name in result.narrowed or not whole:
                    faults[name] = f"{table.name}.{name} cannot hold all of them as they were"
        load.losses |= {loss_name(member.name, name): fault for name, fault in faults.items()}
        written = load.written[member.name] = [name for name in table.stored if name not in result.added]
        load.compared[member.name] = {
            name: [name] if name in by_label else table.fields([name])
            for name in written
            if loss_name(member.name, name) not in self._accepted
        }
        return rows
