"""One try at a question: the source's snapshot first, the archive's listing second, and DuckDB last."""

from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, get_args

from ebbtide.archive import Archive, tombstones
from ebbtide.errors import DamageError, EbbtideError, PolicyError
from ebbtide.guards.admission import bind
from ebbtide.lifecycle.boundaries import Boundary
from ebbtide.policy import Stream
from ebbtide.policy.shards import written_name
from ebbtide.query import hiding, history, topmost
from ebbtide.query.answer import Absence, StreamReach, Tier
from ebbtide.query.archived import Archived
from ebbtide.query.engine import Engine, quote
from ebbtide.query.online import Online
from ebbtide.query.parents import ParentValues
from ebbtide.query.pool import Pool
from ebbtide.query.shelf import Shelf
from ebbtide.query.subjects import Layout, Need, Subject
from ebbtide.query.views import View
from ebbtide.sources import Session, snapshots
from ebbtide.sources.family import Family
from ebbtide.sources.tables import Column, Definition

if TYPE_CHECKING:
    from ebbtide.query.merging import Merger

_MOST_OVERTAKEN = 3


class UndefinedError(Exception):
    """Nothing but the source could say what columns a table has, and it is not to be asked."""


@dataclass(frozen=True)
class Options:
    tier: Tier = "all"
    provenance: bool = False
    allow_partial: bool = False

    def __post_init__(self) -> None:
        if self.tier not in get_args(Tier):
            raise PolicyError(f"There is no tier {self.tier!r}; choose hot, cold or all.")


@dataclass
class Lessons:
    """What earlier tries have shown. A frugal try has one thread, and copies each view into a table."""

    wants_former: bool = False
    is_frugal: bool = False
    overtaken: int = 0
    as_text: dict[str, frozenset[str]] = field(default_factory=dict)


class Attempt(ExitStack):
    def __init__(self, shelf: Shelf, options: Options, lessons: Lessons) -> None:
        super().__init__()
        self.shelf = shelf
        self.options = options
        self.lessons = lessons
        self._connections = self.enter_context(ExitStack())
        self._sessions: dict[str, Session] = {}
        self._families: dict[str, Family] = {}
        self.reaches: dict[str, StreamReach] = {}
        self._mergers: dict[str, Merger] = {}
        self._pool = Pool()
        self._subjects: dict[str, Subject] = {}
        self._streams: dict[str, Stream] = {}
        self._archives: dict[str, Archive | None] = {}
        self._read: dict[str, int] = {}
        # If set, no source is asked for a definition: these, by stream, go before the archive's own.
        self.lent: Mapping[str, Mapping[str, Definition]] | None = None

    def branch(self, options: Options) -> "Attempt":
        """For one shard. It adds to this one's `reaches`."""
        branch = Attempt(self.shelf, options, self.lessons)
        branch.reaches, branch._streams = self.reaches, self._streams
        return branch

    def folders(self) -> list[str]:
        """Where DuckDB may read files that were checked for it."""
        if self.options.tier == "hot":
            return []
        used = {stream.store for stream in self._streams.values()}
        paths = {store: self.shelf.policy.store_address(store).path for store in used}
        stores = {name: paths[stream.store] for name, stream in self._streams.items()}
        return [f"{path}/{name}/{folder}/" for name, path in stores.items() if path for folder in ("data", "children")]

    def hang_up(self) -> None:
        """Until its rows are read, when it connects again."""
        self._connections.close()
        self._sessions.clear()

    def do_without_source(self) -> None:
        self.hang_up()
        self._families.clear()
        self.options = replace(self.options, tier="cold")

    def _session(self, stream: Stream) -> Session:
        if stream.source not in self._sessions:
            self._sessions[stream.source] = self._connections.enter_context(self.shelf.workspace.connect(stream))
        return self._sessions[stream.source]

    def _family(self, stream: Stream) -> Family:
        if stream.name not in self._families:
            self._families[stream.name] = bind(self.shelf.policy, stream, self._session(stream))
        return self._families[stream.name]

    def _archive(self, stream: Stream) -> Archive | None:
        """With the journal as it is now. None if there is none to read, and that is no error."""
        reach = self.reaches.setdefault(stream.name, StreamReach(since=stream.since))
        if stream.data_class == "state":
            return None
        try:
            archive = self.shelf.archive(stream)
        except EbbtideError as error:
            if self.options.tier == "hot":
                return None
            if not (isinstance(error, DamageError) and self.options.allow_partial):
                raise
            for period, chunk in history.recorded(self.shelf, stream) or [(None, None)]:
                reach.note(Absence(period, chunk, error.cause, str(error)))
            return None
        self.callback(archive.close)
        boundary = Boundary.recorded(archive.journal, stream.name)
        reach.archived_before, reach.online_before_boundary = boundary.archived_before, boundary.online_before_boundary
        if not stream.archive and boundary.archived_before:
            reach.since = max(boundary.archived_before, stream.since or boundary.archived_before)
        return archive

    def table(self, name: str) -> Subject:
        """A table that the question names: a stream, a child, or a stream merged with its mirrors."""
        if name in self.shelf.tables:
            return self.subject(name)
        from ebbtide.query.merging import Merger

        merged, at, shard = name.partition("@")
        true = self.shelf.policy.streams[merged.removesuffix("_merged") + at + shard]
        self._mergers[name] = Merger(self.shelf.workspace, name, true, self.subject)
        return self._mergers[name].stand_in

    def subject(self, name: str, alias: str | None = None) -> Subject:
        shelf, options = self.shelf, self.options
        stream, member = shelf.tables[name]
        name = alias or name
        tables = (self.lent or {}).get(written_name(stream.name))
        is_cold = options.tier == "cold" or shelf.policy.has_left(stream)
        archive = self._archive(stream) if is_cold and not tables else None
        tables = tables or (history.latest_tables(shelf, archive) if archive else None)
        if not tables and self.lent is not None:
            raise UndefinedError
        tables = tables or {each.name: each.table for each in self._family(stream).members.values()}
        learnt = self.lessons.as_text
        as_text = learnt.get(name) or learnt.get(written_name(name), frozenset())
        subject = Subject(name, stream, member, tables, shelf.policy.zone, options.provenance, as_text=as_text)
        subject = replace(subject, veil=hiding.veil_of(shelf.workspace, stream))
        if self.lessons.wants_former:
            with suppress(DamageError):
                archive = archive or self._archive(stream)
            subject = replace(subject, former=history.former_columns(shelf, archive, subject) if archive else ())
        self._subjects[name], self._streams[stream.name] = subject, stream
        return subject

    def earlier_selves(self, subject: Subject, column: str) -> list[Column]:
        archive = self._archive(subject.stream) if self.options.tier != "hot" else None
        return history.earlier_selves(self.shelf, archive, subject, column) if archive else []

    def definitions(self, engine: Engine, wanted: Mapping[str, Need], direct: bool) -> dict[str, str]:
        """Read the source and list the archive. Gives each table as a SELECT, good until `finish`."""
        subjects, needs = self._subjects, {name: need for name, need in wanted.items() if name in self._subjects}
        for name, merger in self._mergers.items():
            needs |= merger.needs(wanted.get(name))
        layouts = {name: Layout(subject, needs.get(name, Need())) for name, subject in subjects.items()}
        parents = self._parents(layouts)
        onlines = self._snapshot({name: layouts[name] for name in needs}, parents)
        streams = {subject.stream.name: subject.stream for subject in subjects.values()}
        archives = {name: self._archive(stream) for name, stream in streams.items()}
        for name in onlines if self.options.tier == "all" else ():
            if archive := archives[subjects[name].stream.name]:
                self.shelf.require_own_source(archive)
        views = {}
        for name, subject in subjects.items():
            stream, online, archived = subject.stream.name, onlines.get(name), None
            layout = online.layout if online else _narrowed(layouts[name], parents)
            is_wanted = name in needs and self.options.tier != "hot" and not (online and online.is_enough)
            if is_wanted and (archive := archives[stream]):
                archived = self._archived(archive, layout)
            views[name] = View(engine, layout, online, archived)
            views[name].probe()
            if name in parents:
                parents[name].confirm(online, archived)
        self.hang_up()
        self._archives, self._read = archives, {name: online.rows.rows for name, online in onlines.items()}
        found = {name: view.definition(direct) for name, view in views.items()}
        for name, merger in self._mergers.items():
            self.create(engine, {part: found.pop(part) for part in merger.parts})
            found[name] = merger.definition(engine)
        return found

    def create(self, engine: Engine, definitions: Mapping[str, str]) -> None:
        for name, sql in definitions.items():
            engine.run(f"CREATE TEMP {'TABLE' if self.lessons.is_frugal else 'VIEW'} {quote(name)} AS {sql}")

    def finish(self) -> None:
        """Once the rows have been read."""
        for name, subject in self._subjects.items():
            reach = self.reaches.setdefault(subject.stream.name, StreamReach(since=subject.stream.since))
            reach.online_rows_read += self._read.get(name, 0)
            reach.as_text += sorted(subject.as_text)
        for name, archive in self._archives.items():
            # Last of all, so that it covers every tombstone that a listing has seen.
            expired, reach = tombstones.expired_before(archive.journal, name) if archive else None, self.reaches[name]
            reach.since = max(filter(None, (reach.since, expired)), default=None)
            reach.conclude()
        self._pool.close()
        for archive in filter(None, self._archives.values()):
            archive.close()

    def _archived(self, archive: Archive, layout: Layout) -> Archived:
        self.callback(self._pool.close)  # Before the archive that its threads read.
        reach = self.reaches[layout.subject.stream.name]
        return Archived(self.shelf, archive, layout, self._pool, reach, self.options.allow_partial)

    def _parents(self, layouts: Mapping[str, Layout]) -> dict[str, ParentValues]:
        """The streams through which a child is narrowed: none, once a run has kept getting in between."""
        columns: dict[str, set[str]] = {}
        for layout in layouts.values() if self.lessons.overtaken < _MOST_OVERTAKEN else ():
            for _, theirs in layout.need.through:
                columns.setdefault(layout.subject.stream.name, set()).add(theirs)
        parents = {}
        for name, joined in columns.items():
            layout = layouts[name]
            archive = self._archive(layout.subject.stream) if self.options.tier != "hot" else None
            parents[name] = ParentValues(layout, joined, self._archived(archive, layout) if archive else None)
        return parents

    def _snapshot(self, layouts: Mapping[str, Layout], parents: Mapping[str, ParentValues]) -> dict[str, Online]:
        """One for each source, ended before anything else is done."""
        onlines: dict[str, Online] = {}
        if self.options.tier == "cold":
            return onlines
        for name, family in self._families.items() if not self._sessions else ():
            for member in family.members.values():
                self._session(self._streams[name]).assert_defined_as(member.table)
        for source, session in self._sessions.items():
            with snapshots.snapshot(session):
                for name in sorted(layouts, key=lambda name: name not in parents):
                    if (stream := layouts[name].subject.stream).source == source:
                        onlines[name] = topmost.pulled(_narrowed(layouts[name], parents), self._family(stream), session)
                        if name in parents:
                            parents[name].add(onlines[name].rows)
        return onlines


def _narrowed(layout: Layout, parents: Mapping[str, ParentValues]) -> Layout:
    parent = parents.get(layout.subject.stream.name)
    return parent.narrowed(layout) if parent else layout
