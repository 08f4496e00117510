"""The times of archived rows as the policy reads them today, which need not be how their chunk was cut."""

import pyarrow as pa

from ebbtide.archive import Contents
from ebbtide.errors import RefusedError
from ebbtide.guards.holds import every_name, zone_of
from ebbtide.policy import Policy, Stream
from ebbtide.sources.batch import ROOT
from ebbtide.sources.clock import Clock


def own_parts(contents: Contents) -> list[str]:
    """Those with rows of the stream's own table: the root, and a thread's replies."""
    root = contents.tables[ROOT]
    return [name for name, table in contents.tables.items() if (table.schema, table.name) == (root.schema, root.name)]


def times(policy: Policy, stream: Stream, contents: Contents) -> list[tuple[str, pa.Array]]:
    """Each own part with its instants. Empty if the chunk has no such column, or not one that holds a time."""
    root, time = contents.tables[ROOT], stream.time
    names = [name for name in every_name(time.column, stream.renamed) if name in root.names]
    try:
        clocks = [Clock.of(root, name, time.unit, zone_of(policy, stream)) for name in names]
    except RefusedError:
        return []
    return [(part, clock.instants(contents.batch.parts[part])) for clock in clocks for part in own_parts(contents)]
