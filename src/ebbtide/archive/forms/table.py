"""An archive table: the rows are in a database, and the store says where."""

import hashlib
import json
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from urllib.parse import urlsplit

import pyarrow as pa

from ebbtide.archive.forms.base import Form
from ebbtide.archive.forms.table_rows import digest, from_stored, to_stored
from ebbtide.archive.forms.table_site import ATTEMPT, POSITION, Site, require_mark, stand_in
from ebbtide.archive.manifest import Part
from ebbtide.errors import DamageError, MissingObjectError, PolicyError, SourceError, StoreError, TransientError
from ebbtide.ledger.journal import store_id
from ebbtide.policy import Policy, Stream
from ebbtide.sources import connect
from ebbtide.sources.archive_tables import allows_name, commit_durably
from ebbtide.sources.arrays import flat, identical
from ebbtide.sources.tables import EXACT, Column, Table
from ebbtide.stores import Store

# In a part's location, before the name of a column whose values are under another name in the archive table.
_COLUMN = "column."
_REPAIR = "put it back from a backup of that database"


class ArchiveTables(Form):
    suffix = ".table"

    def __init__(self, store: Store, policy: Policy, stream: Stream) -> None:
        self._store = store
        self._policy = policy
        self._stream = stream
        self._sites: dict[tuple[str, bool], Site] = {}
        self._turn = threading.Lock()

    def stage(self, part: Part, rows: pa.Table, staging: str) -> Part:
        assert self._stream.archive_table
        source = self._stream.archive_table.source
        with self._site(source, writable=True) as site:
            table, homes = site.prepare(self._place(site, part.child), part, self._mark(part.child))
            location = {"source": source, "schema": table.schema, "table": table.name}
            # A signpost goes first, so that the rows are found after a crash, whatever the policy says by then.
            self._store.stage(part.key, json.dumps(location).encode(), staging)
            self._store.commit(part.key, staging)
            stored = to_stored(rows, homes, site.session.dialect)
            site.insert(table, _attempt(part), stored)
            location |= {_COLUMN + field: column.name for field, column in homes.items() if column.name != field}
            part = part.model_copy(update={"rows": len(rows), "location": location, **digest(stored)})
            del stored
            try:
                intact = identical(_read(site, table, part), rows)
            except DamageError:
                intact = False
        if not intact:
            raise StoreError(
                f"The rows put in {table.name} did not read back as they were written; "
                "check the table for triggers and changed columns, and run again."
            )
        return part

    def commit(self, part: Part, staging: str) -> None:
        """The rows are in place already; it is the manifest that makes them count."""

    def read(self, part: Part, fields: Sequence[str] | None = None) -> pa.Table:
        source, place = _location(part)
        with self._site(source, writable=False) as site:
            if not (table := site.table(place)):
                raise MissingObjectError(f"The archive table {place[1]} is missing from source {source}; {_REPAIR}.")
            rows = _read(site, table, part)
        return rows.select(list(fields)) if fields else rows

    def discard(self, part: Part) -> None:
        target = self._stream.archive_table
        if location := part.location or self._signpost(part):
            source, place = _location(part, location)
            with self._site(source, writable=True) as site:
                if table := site.table(place):
                    require_mark(table, self._mark(part.child))
                    site.remove(table, _attempt(part))
        elif target:
            # A process that was taken over may have gone on inserting after its signpost was swept away.
            with self._site(target.source, writable=True) as site:
                if (table := site.table(self._place(site, part.child))) and self._mark(part.child) in table.comment:
                    site.remove(table, _attempt(part))
        self._store.delete(part.key)

    def _signpost(self, part: Part) -> dict[str, str] | None:
        try:
            return dict(json.loads(self._store.read(part.key)))
        except (MissingObjectError, ValueError, TypeError):
            return None

    def check(self, children: Sequence[str]) -> None:
        assert self._stream.archive_table
        with self._site(self._stream.archive_table.source, writable=True) as site:
            for child in children:
                if table := site.table(self._place(site, child)):
                    require_mark(table, self._mark(child))

    def strays(self, parts: Sequence[Part]) -> list[str]:
        known: dict[tuple[str, tuple[str, str]], set[str]] = {}
        for part in parts:
            known.setdefault(_location(part), set()).add(_attempt(part))
        found = []
        for (source, place), attempts in known.items():
            with self._site(source, writable=False) as site:
                if (table := site.table(place)) and ATTEMPT in table.names:
                    unknown = sorted(set(site.attempts(table)) - attempts)
                    found += [f"{source}: {table.name} where {ATTEMPT} = {attempt!r}" for attempt in unknown]
        return found

    def close(self) -> None:
        with self._turn:
            while self._sites:
                self._sites.popitem()[1].session.close()

    def _place(self, site: Site, child: str) -> tuple[str, str]:
        assert self._stream.archive_table
        schema, name = site.session.place_for(self._stream.archive_table.table)
        name = f"{name}_{child}" if child else name
        return schema, name if not child or allows_name(name, site.session.dialect) else stand_in(name)

    @cached_property
    def _store_id(self) -> str | None:
        return store_id(self._store)

    def _mark(self, child: str) -> str:
        token = hashlib.sha256(repr((self._store_id, self._stream.name, child)).encode()).hexdigest()[:16]
        return f"An archive that Ebbtide verifies. Do not change it ({token})"

    @contextmanager
    def _site(self, source: str, writable: bool) -> Iterator[Site]:
        """A session never reconnects, so one that failed is dropped. Its errors must not pass for the source's."""
        if source not in self._policy.sources:
            raise PolicyError(
                f"Part of the archive of {self._stream.name} is in source {source}; put that back in the policy."
            )
        with self._turn:
            key = source, writable or (source, True) in self._sites
            try:
                if key not in self._sites:
                    self._sites[key] = self._connect(*key)
                yield self._sites[key]
            except SourceError as error:
                if site := self._sites.pop(key, None):
                    site.session.close()
                kind = type(error) if isinstance(error, TransientError) else StoreError
                raise kind(f"Cannot use the archive table in source {source}: {error}") from None

    def _connect(self, source: str, writable: bool) -> Site:
        address = self._policy.source_address(source)
        session = connect(address, self._policy.sources[source], writable)
        try:
            if writable:
                servers = {
                    urlsplit(each.identity)[:2] for each in (address, self._policy.source_address(self._stream.source))
                }
                commit_durably(session, beside_source=len(servers) == 1)
        except BaseException:
            session.close()
            raise
        return Site(session)


def _attempt(part: Part) -> str:
    return part.key.rpartition("/")[2].removesuffix(ArchiveTables.suffix)


def _location(part: Part, signpost: dict[str, str] | None = None) -> tuple[str, tuple[str, str]]:
    location = part.location or signpost or {}
    try:
        return location["source"], (location["schema"], location["table"])
    except KeyError:
        raise DamageError(f"The manifest of {_attempt(part)} names no table; put it back from a backup.") from None


def _read(site: Site, table: Table, part: Part) -> pa.Table:
    attempt, location = _attempt(part), part.location or {}

    def damage(fault: str, kind: type[DamageError] = DamageError) -> DamageError:
        return kind(f"The archive table {table.name} {fault}; {_REPAIR}.")

    names = {field: location.get(_COLUMN + field, field) for field in [*part.table.names, *part.links]}
    if lost := {*names.values(), ATTEMPT, POSITION, EXACT}.difference(table.names):
        raise damage(f"has lost its column {min(lost)}")
    if table.key != (ATTEMPT, POSITION):
        raise damage("has lost its primary key")
    homes: dict[str, Column] = {field: table.column(name) for field, name in names.items()}
    found = site.read(table, attempt, [*names.values(), EXACT], part.rows, part.size)
    if len(found) != part.rows:
        # Too few is also what a reader sees while a run replaces the revision.
        kind = MissingObjectError if len(found) < part.rows else DamageError
        raise damage(f"has {len(found):,} rows of {attempt} where the manifest says {part.rows:,}", kind)
    stored = found.select([*names.values(), EXACT])
    # Ebbtide writes only values that need no companion.
    odd = any(found[name].null_count < len(found) for name in found.schema.names if name.startswith(f"{EXACT}."))
    if odd or not flat(found[POSITION]).equals(pa.arange(0, part.rows)) or digest(stored)["sha256"] != part.sha256:
        raise damage(f"has rows of {attempt} that do not match the SHA-256 in their manifest")
    try:
        return from_stored(stored, homes, part.arrow_schema)
    except (pa.ArrowException, ValueError):
        raise damage(f"has rows of {attempt} that cannot be decoded") from None
