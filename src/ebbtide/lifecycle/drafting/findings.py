"""What `init` learns about each table."""

from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from itertools import product
from zoneinfo import ZoneInfo

import pyarrow.compute as pc

from ebbtide.errors import RefusedError, SourceError
from ebbtide.lifecycle.drafting import naming
from ebbtide.sources import Session, overview
from ebbtide.sources.clock import DAY, EPOCH, MICROSECOND, Clock
from ebbtide.sources.tables import ForeignKey, Table

Place = tuple[str, str]

_UTC = ZoneInfo("UTC")
_PLAUSIBLE_FROM = (datetime(1990, 1, 1) - EPOCH) // MICROSECOND


@dataclass(kw_only=True)
class Finding:
    """`rows`, `bytes` and `rows_a_day` are estimates. A table with a `stream` is offered as one."""

    table: str
    stream: str | None = None
    rows: int | None = None
    bytes: int | None = None
    time: str | None = None
    unit: str | None = None
    indexed: bool = False
    oldest: date | None = None
    rows_a_day: int | None = None
    protected: str | None = None
    refusal: str | None = None
    child_of: str | None = None
    notes: list[str] = field(default_factory=list)


@dataclass
class Survey:
    """`findings` has the largest table first, and `links` the key by which each child hangs on its parent."""

    findings: dict[Place, Finding]
    tables: dict[Place, Table]
    links: dict[Place, ForeignKey]


def survey(session: Session) -> Survey:
    usual, findings, tables = session.usual_schema(), {}, {}
    for place, estimate in overview.list_tables(session).items():
        name = place[1] if place[0] == usual else ".".join(place)
        finding = findings[place] = Finding(table=name, protected=naming.reason_to_protect(name))
        if finding.protected:
            continue
        try:
            table = session.describe(place)
            finding.rows, finding.bytes = overview.measure(session, table, estimate)
            _find_time(session, table, finding)
            tables[place] = table
        except (RefusedError, SourceError) as error:
            session.assert_alive()
            finding.refusal = str(error)
    ordered = dict(sorted(findings.items(), key=lambda item: (-(item[1].bytes or 0), -(item[1].rows or 0), item[0])))
    return Survey(ordered, tables, _links(ordered, tables))


def _find_time(session: Session, table: Table, finding: Finding) -> None:
    latest = (datetime.now(UTC).replace(tzinfo=None) + timedelta(days=366) - EPOCH) // MICROSECOND
    for column, unit in product(naming.time_columns(table), (None, "s", "ms", "us", "ns")):
        try:
            clock = Clock.of(table, column.name, unit, _UTC)
        except RefusedError:
            continue
        instants = clock.instants(overview.sample(session, table, column.name))
        plausible = pc.and_(pc.greater(instants, _PLAUSIBLE_FROM), pc.less(instants, latest)).true_count
        # Where the type proves nothing, most of the values must.
        proven = naming.is_typed_as_time(column) and not clock.loosely_typed
        if proven or 2 * plausible > len(instants) or (not len(instants) and not unit):
            finding.time, finding.unit, finding.indexed = column.name, unit, bool(table.index_on(column.name))
            return _date(session, table, clock, finding)
    return None


def _date(session: Session, table: Table, clock: Clock, finding: Finding) -> None:
    """With no index on the time, the lowest and highest ids stand in for the oldest and newest rows."""
    counter = [name for name in table.key[:1] if table.column(name).is_integer and table.index_on(name)]
    if not (order := clock.column.name if finding.indexed else next(iter(counter), None)):
        return
    first, last = (
        extreme(clock.instants(overview.sample(session, table, clock.column.name, order, extreme is pc.max))).as_py()
        for extreme in (pc.min, pc.max)
    )
    if first is not None:
        finding.oldest = (EPOCH + first * MICROSECOND).date()
    if finding.rows and first is not None and last is not None and last - first >= DAY:
        finding.rows_a_day = round(finding.rows * DAY / (last - first))


def _links(findings: dict[Place, Finding], tables: dict[Place, Table]) -> dict[Place, ForeignKey]:
    """A table with its own time is a child only if it is named like one, or every log would go with its tenant."""
    links: dict[Place, ForeignKey] = {}

    def ancestry(place: Place) -> list[Place]:
        return [place, *ancestry(links[place].parent)] if place in links else [place]

    for place, table in tables.items():
        keys = [key for key in table.parents if key.parent in tables and place not in ancestry(key.parent)]
        named = [key for key in keys if naming.is_detail_of(place[1], key.parent[1])]
        likely = named or ([] if findings[place].time else keys)
        if len(likely) == 1:
            links[place] = likely[0]
    return {place: key for place, key in links.items() if any(findings[up].time for up in ancestry(key.parent))}
