"""A fleet's tables in one question. Each shard is read as any source is, one after the other."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace

from ebbtide.errors import DefinitionChangedError, EbbtideError, Exit, PolicyError, SourceError, TransientError
from ebbtide.lifecycle.results import Problem
from ebbtide.policy import Stream
from ebbtide.policy.faults import unknown
from ebbtide.policy.shards import EVERY, on, written_name
from ebbtide.query import uniting
from ebbtide.query.answer import StreamReach
from ebbtide.query.attempt import Attempt, Options, UndefinedError
from ebbtide.query.engine import Engine, quote
from ebbtide.query.pool import Pool
from ebbtide.query.pruning import Names
from ebbtide.query.shelf import Shelf
from ebbtide.query.subjects import Need, Subject
from ebbtide.query.views import NO_ROWS
from ebbtide.sources.tables import RESERVED, Column

# DuckDB reads this many shards in place. More are copied into a table, so that memory and open files stay bounded.
_IN_PLACE = 16
_OF_ONE_SHARD = ("policy", "refused", "unapproved")


@dataclass
class _Part:
    shard: str
    attempt: Attempt
    tables: dict[str, Subject]


class Fleet(ExitStack):
    """`wanted` has each table's stream, and the shards that it is read in. `whole` is the question's own attempt."""

    def __init__(self, shelf: Shelf, whole: Attempt, wanted: Mapping[str, tuple[Stream, Names]]) -> None:
        super().__init__()
        self._shelf, self._whole, self._options, self._wanted = shelf, whole, whole.options, wanted
        self._source = next(iter(wanted.values()))[0].source
        sources = shelf.policy.sources.items()
        self._shards = {s.shard.name: s.shard for name, s in sources if s.shard and written_name(name) == self._source}
        self._lent: dict[str, Subject] = {}
        self._parts: list[_Part] = []
        # Those whose rows DuckDB has yet to read.
        self._pending: list[_Part] = []
        self.tables: dict[str, Subject] = {}

    def look(self) -> dict[str, Subject]:
        """Each table, with the columns of every shard that it is read in."""
        chosen, tier = self._chosen(), self._options.tier
        live = [name for name in chosen if tier != "cold" and not self._shards[name].left]
        self.callback((pool := Pool()).close)
        # Servers are waited for side by side; files are quicker without threads.
        is_remote = "sqlite" not in self._shelf.policy.server_of(on(self._source, live[0])) if live else False
        parts = {part.shard: part for part in pool.map(self._online, live, 16 if is_remote else 1) if part}
        self._lend(list(parts.values()))
        undefined = []
        for name in chosen if tier != "hot" else ():
            try:
                parts[name] = parts.get(name) or self._archived(name)
            except UndefinedError:
                undefined.append(name)
        self._lend(list(parts.values()))
        if self._wanted.keys() - self._lent.keys():
            self._borrow(chosen)
        parts |= {name: self._archived(name) for name in undefined}
        self._parts = [parts[name] for name in sorted(parts)]
        self.tables = {
            table: uniting.united(table, stream, self._subjects(table) or [self._lent[table]])
            for table, (stream, _) in self._wanted.items()
        }
        return self.tables

    def _subjects(self, table: str) -> list[Subject]:
        return [part.tables[table] for part in self._parts if table in part.tables]

    def _chosen(self) -> list[str]:
        named = [names for _, names in self._wanted.values()]
        asked = frozenset[str]().union(*(names for names in named if names))
        known = self._shards.keys() - {EVERY}
        if (doubt := self._shards.get(EVERY)) and (None in named or asked - known):
            with self._unavailable(EVERY, "Shards may be missing", self._options.allow_partial and bool(known)):
                doubt.require_reachable()
        if asked and None not in named and not asked & known:
            raise PolicyError(f"In {self._source}, {unknown('shard', min(asked), known)}.")
        return sorted(known if None in named else asked & known)

    @contextmanager
    def _unavailable(self, shard: str, what: str, allowed: bool) -> Iterator[None]:
        try:
            yield
        except DefinitionChangedError:
            raise
        except EbbtideError as error:
            if shard != EVERY and not (isinstance(error, SourceError) or error.cause in _OF_ONE_SHARD):
                raise
            if not allowed:
                # Not a passing fault, or every other shard would be read again.
                kind = SourceError if isinstance(error, TransientError) else type(error)
                which = "The fleet's shards cannot be listed" if shard == EVERY else f"The shard {shard} cannot be read"
                advice = "" if self._options.allow_partial else " (--allow-partial does without)"
                raise kind(f"{which}{advice}. {error}") from None
            for stream, _ in self._wanted.values():
                reach = self._whole.reaches.setdefault(on(stream.name, shard), StreamReach())
                if not reach.problems:
                    reach.problems.append(Problem("partial", f"{what}: {error}", Exit.INCOMPLETE))

    def _absent(self, shard: str) -> AbstractContextManager[None]:
        return self._unavailable(shard, "Online rows are absent", self._options.allow_partial)

    def _part(self, shard: str, options: Options, to_lend: bool = False) -> _Part:
        attempt = self.enter_context(self._whole.branch(options))
        if options.tier == "cold" and not to_lend:
            attempt.lent = {written_name(each.stream.name): each.tables for each in self._lent.values()}
        names = [table for table, (_, names) in self._wanted.items() if to_lend or names is None or shard in names]
        try:
            return _Part(shard, attempt, {table: attempt.table(on(table, shard)) for table in names})
        finally:
            if len(self._shards) > 1:
                attempt.hang_up()

    def _online(self, shard: str) -> _Part | None:
        with self._absent(shard):
            return self._part(shard, self._options)
        return None

    def _archived(self, shard: str) -> _Part:
        return self._part(shard, replace(self._options, tier="cold"))

    def _lend(self, parts: list[_Part]) -> None:
        """A shard that cannot be asked has its archive read under another's definition, as old chunks are."""
        self._lent = {table: each for part in reversed(parts) for table, each in part.tables.items()} | self._lent

    def _borrow(self, chosen: list[str]) -> None:
        """Where no shard that is read can say what columns there are, any other does."""
        others = (name for name in [*chosen, *self._shards] if not (self._shards[name].left or name == EVERY))
        if not (shard := next(others, None)):
            raise PolicyError(f"No shard of {self._source} is left that has an archive or a table to read.")
        with self._unavailable(shard, "", allowed=False):
            self._lend([self._part(shard, self._options, to_lend=True)])

    def earlier_selves(self, table: str, column: str) -> list[Column]:
        """The column as each shard, and its archive, has it."""
        found: list[Column] = []
        for part in self._parts:
            if column in (own := part.tables[table]).table.names:
                found += [own.table.column(column), *part.attempt.earlier_selves(own, column)]
        return list(dict.fromkeys(found))

    def definitions(self, engine: Engine, needs: Mapping[str, Need], direct: bool) -> dict[str, str]:
        selects: dict[str, list[str]] = {table: [] for table in self.tables}
        copied: dict[str, list[str]] = {table: [] for table in self.tables}
        pending, first_feed = self._pending, engine.feed_count
        for part in self._parts:
            if len(pending) == _IN_PLACE or (pending and self._whole.lessons.is_frugal):
                for table, listed in selects.items():
                    if listed:
                        copy = quote(f"{RESERVED}shards_{table}")
                        into = f"INSERT INTO {copy}" if copied[table] else f"CREATE TEMP TABLE {copy} AS"
                        engine.run(f"{into} {' UNION ALL '.join(listed)}")
                        selects[table], copied[table] = [], [f"SELECT * FROM {copy}"]
                while pending:
                    pending.pop().attempt.finish()
                first_feed = engine.drop_feeds(first_feed)
            found = self._read(part, engine, needs, direct)
            for table, sql in found.items():
                selects[table].append(uniting.select(part.shard, part.tables[table], self.tables[table], sql))
            if found:
                pending.append(part)
            else:
                part.attempt.finish()
        return {
            table: " UNION ALL ".join(copied[table] + selects[table]) or uniting.nothing(whole)
            for table, whole in self.tables.items()
        }

    def _read(self, part: _Part, engine: Engine, needs: Mapping[str, Need], direct: bool) -> dict[str, str]:
        """Its tables that may have rows. They share one snapshot."""
        own = {
            on(table, part.shard): uniting.need_in(subject, self.tables[table], needs[table], len(self._parts) == 1)
            for table, subject in part.tables.items()
            if table in needs
        }
        found = None
        with self._absent(part.shard):
            found = part.attempt.definitions(engine, own, direct) if own else {}
        if found is None:
            part.attempt.do_without_source()
            found = part.attempt.definitions(engine, own, direct) if self._options.tier != "hot" else {}
        return {written_name(name): sql for name, sql in found.items() if not sql.endswith(NO_ROWS)}

    def finish(self) -> None:
        for part in self._pending:
            part.attempt.finish()
        for table, whole in self.tables.items():
            for first in self._subjects(table)[:1] if whole.as_text else ():
                reach = self._whole.reaches[first.stream.name]
                reach.as_text = sorted({*reach.as_text, *whole.as_text})
