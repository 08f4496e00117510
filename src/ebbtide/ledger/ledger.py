"""Ebbtide's own records. All but leases, runs and purge checkpoints can be made again from the store."""

import json
import os
import socket
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from datetime import date
from importlib import import_module
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, bindparam, func, select
from sqlalchemy.sql.dml import Insert

from ebbtide.errors import LockedError
from ebbtide.ledger import schema
from ebbtide.ledger.chunks import Chunk, State
from ebbtide.ledger.database import Database
from ebbtide.ledger.entries import Entry, timestamp

_CHUNK_FIELDS = [field.name for field in fields(Chunk)]
_RENEW = (
    schema.leases.update()
    .where(schema.leases.c.stream == bindparam("held"), schema.leases.c.fence == bindparam("number"))
    .values(renewed_at=bindparam("now"))
)


@dataclass(frozen=True)
class Lease:
    """The right to change a stream's records, until someone takes a lease with a higher fence."""

    stream: str
    fence: int
    run_id: str


@dataclass(frozen=True)
class StreamRecord:
    store_id: str
    journal_number: int


class Ledger:
    def __init__(self, database: Database) -> None:
        self.database = database
        self._upserts: dict[tuple[str, ...], Insert] = {}

    def take_lease(self, stream: str, run_id: str) -> Lease:
        """Call only with the source's lock in hand: that proves that the last holder can no longer delete."""
        leases, now = schema.leases, timestamp()
        holder = {"run_id": run_id, "holder": f"{socket.gethostname()}:{os.getpid()}", "renewed_at": now}
        with self.database.writing() as connection:
            self._upsert(connection, leases, [{"stream": stream, "fence": 0, **holder}], keep=("fence",))
            connection.execute(leases.update().where(leases.c.stream == stream).values(fence=leases.c.fence + 1))
            fence = connection.execute(select(leases.c.fence).where(leases.c.stream == stream)).scalar_one()
        return Lease(stream, fence, run_id)

    @contextmanager
    def _under(self, lease: Lease, durable: bool = False) -> Iterator[Connection]:
        with self.database.writing(durable) as connection:
            renewal = {"held": lease.stream, "number": lease.fence, "now": timestamp()}
            if connection.execute(_RENEW, renewal).rowcount != 1:
                raise LockedError(f"Another process has taken over {lease.stream}, so this one stopped.")
            yield connection

    def renew(self, lease: Lease) -> None:
        with self._under(lease):
            pass

    def last_change(self, stream: str) -> tuple[Any, ...]:
        """Differs after any change to the stream's chunks, since each one renews the lease."""
        leases = schema.leases
        query = select(leases.c.fence, leases.c.renewed_at).where(leases.c.stream == stream)
        with self.database.reading() as connection:
            return tuple(connection.execute(query).first() or ())

    def start_run(self, run_id: str, stream: str, started_at: str) -> None:
        with self.database.writing(durable=False) as connection:
            self._upsert(connection, schema.runs, [{"id": run_id, "stream": stream, "started_at": started_at}])

    def finish_run(self, run_id: str, stream: str, started_at: str, exit_code: int, outcome: dict[str, Any]) -> None:
        row = {"id": run_id, "stream": stream, "started_at": started_at, "finished_at": timestamp()}
        with self.database.writing(durable=False) as connection:
            self._upsert(connection, schema.runs, [row | {"exit_code": exit_code, "outcome": json.dumps(outcome)}])

    def last_run(self, stream: str) -> dict[str, Any] | None:
        runs = schema.runs
        query = select(runs).where(runs.c.stream == stream).order_by(runs.c.started_at.desc()).limit(1)
        with self.database.reading() as connection:
            row = connection.execute(query).mappings().first()
        if row is None:
            return None
        summary = {name: row[name] for name in ("id", "started_at", "finished_at", "exit_code")}
        return summary | dict(json.loads(row["outcome"] or "{}"))

    def knows_run(self, stream: str, run_id: str) -> bool:
        query = select(schema.runs.c.id).where(schema.runs.c.stream == stream, schema.runs.c.id == run_id)
        with self.database.reading() as connection:
            return connection.execute(query).first() is not None

    def stream(self, name: str) -> StreamRecord | None:
        streams = schema.streams
        query = select(streams.c.store_id, streams.c.journal_number).where(streams.c.name == name)
        with self.database.reading() as connection:
            row = connection.execute(query).first()
        return StreamRecord(*row) if row else None

    def register(self, name: str, store_id: str, group: str | None) -> None:
        row = {"name": name, "store_id": store_id, "group_name": group, "journal_number": 0, "updated_at": timestamp()}
        moved = (known := self.stream(name)) is not None and known.store_id != store_id
        with self.database.writing() as connection:
            self._upsert(connection, schema.streams, [row], keep=() if moved else ("journal_number", "updated_at"))

    def note_progress(self, lease: Lease, journal_number: int, boundary: date | None, online_rows: int | None) -> None:
        """The stream's records now reflect the journal up to this number."""
        change = schema.streams.update().where(schema.streams.c.name == lease.stream)
        values = {"journal_number": journal_number, "archived_before": boundary, "online_rows": online_rows}
        with self._under(lease) as connection:
            connection.execute(change.values(**values, updated_at=timestamp()))

    def chunks(self, stream: str, periods: tuple[date, date] | None = None) -> list[Chunk]:
        table = schema.chunks
        query = select(*(table.c[name] for name in _CHUNK_FIELDS)).where(table.c.stream == stream)
        if periods:
            # By id, which begins with the period and is indexed.
            first, last = (period.isoformat().replace("-", "") for period in periods)
            query = query.where(table.c.id >= first, table.c.id < str(int(last) + 1).zfill(8))
        with self.database.reading() as connection:
            rows = connection.execute(query.order_by(table.c.id, table.c.revision)).all()
        return [Chunk(**{**dict(zip(_CHUNK_FIELDS, row, strict=True)), "state": State(row.state)}) for row in rows]

    def save(self, lease: Lease, *chunks: Chunk, durable: bool = False) -> None:
        rows = [
            {name: getattr(chunk, name) for name in _CHUNK_FIELDS} | {"state": chunk.state.value} for chunk in chunks
        ]
        with self._under(lease, durable) as connection:
            self._upsert(connection, schema.chunks, rows)

    def drop_attempts(self, lease: Lease, states: Iterable[State]) -> None:
        table = schema.chunks
        with self._under(lease) as connection:
            connection.execute(
                table.delete().where(table.c.stream == lease.stream, table.c.state.in_(map(str, states)))
            )

    def head(self, store_id: str) -> tuple[int, list[str]]:
        """The highest number indexed, and the hashes of the entries that have it."""
        table = schema.journal
        highest = select(func.max(table.c.number)).where(table.c.store_id == store_id).scalar_subquery()
        query = select(table.c.number, table.c.sha256).where(table.c.store_id == store_id, table.c.number == highest)
        with self.database.reading() as connection:
            rows = connection.execute(query).all()
        return rows[0][0] if rows else 0, sorted(row[1] for row in rows)

    def index(self, store_id: str, entries: Sequence[Entry]) -> None:
        rows = [
            {name: getattr(entry, name) for name in ("number", "sha256", "kind", "stream", "at")}
            | {"store_id": store_id, "body": json.dumps(entry.body)}
            for entry in entries
        ]
        with self.database.writing(durable=False) as connection:
            self._upsert(connection, schema.journal, rows)

    def entries(
        self, store_id: str, stream: str | None, kinds: Sequence[str] = (), after: int = 0, last: int | None = None
    ) -> list[Entry]:
        """Oldest first; with `last`, only that many of the newest. No stream, or no kinds, means all."""
        table = schema.journal
        conditions: list[ColumnElement[bool]] = [table.c.store_id == store_id, table.c.number > after]
        conditions += [table.c.stream == stream] * (stream is not None) + [table.c.kind.in_(map(str, kinds))] * bool(
            kinds
        )
        query = select(table.c.number, table.c.sha256, table.c.kind, table.c.stream, table.c.at, table.c.body)
        with self.database.reading() as connection:
            rows = connection.execute(
                query.where(*conditions).order_by(table.c.number.desc(), table.c.sha256.desc()).limit(last)
            ).all()
        return [Entry(row[0], row[1], row[2], row[3], row[4], json.loads(row[5])) for row in reversed(rows)]

    def forget_chunks(self, lease: Lease) -> None:
        with self._under(lease) as connection:
            connection.execute(schema.chunks.delete().where(schema.chunks.c.stream == lease.stream))
            connection.execute(
                schema.streams.update().where(schema.streams.c.name == lease.stream).values(journal_number=0)
            )

    def forget_journal(self, store_id: str) -> None:
        with self.database.writing() as connection:
            connection.execute(schema.journal.delete().where(schema.journal.c.store_id == store_id))

    def _upsert(
        self, connection: Connection, table: Table, rows: list[dict[str, Any]], keep: tuple[str, ...] = ()
    ) -> None:
        if not rows:
            return
        keys = [column.name for column in table.primary_key]
        changed = [name for name in rows[0] if name not in keys and name not in keep]
        shape = (table.name, *changed)
        if shape not in self._upserts:
            statement = import_module(f"sqlalchemy.dialects.{connection.dialect.name}").insert(table)
            if connection.dialect.name == "mysql":
                statement = statement.on_duplicate_key_update({name: statement.inserted[name] for name in changed})
            else:
                statement = statement.on_conflict_do_update(
                    index_elements=keys, set_={name: statement.excluded[name] for name in changed}
                )
            self._upserts[shape] = statement
        connection.execute(self._upserts[shape], rows)
