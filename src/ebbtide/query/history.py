"""What the archive alone can tell about a stream's tables."""

from contextlib import suppress
from dataclasses import replace
from datetime import date

from ebbtide.archive import Archive
from ebbtide.archive.evolution import old_names
from ebbtide.errors import DamageError
from ebbtide.ledger import Kind
from ebbtide.ledger.chunks import LIVE
from ebbtide.policy import Stream
from ebbtide.query.shelf import Shelf
from ebbtide.query.subjects import Subject, child_rules
from ebbtide.sources.batch import ROOT
from ebbtide.sources.tables import Column, Definition


def recorded(shelf: Shelf, stream: Stream) -> list[tuple[date | None, str | None]]:
    """The periods and chunks that the ledger knows of."""
    return [(chunk.period, chunk.id) for chunk in shelf.workspace.ledger.chunks(stream.name) if chunk.state in LIVE]


def latest_tables(shelf: Shelf, archive: Archive) -> dict[str, Definition] | None:
    """As the newest readable chunk has them, under today's names; None unless it has every member."""
    stream, begun = archive.stream, archive.journal.latest(archive.stream.name, Kind.PURGE_BEGUN)
    renamed = {ROOT: stream.renamed} | {name: rule.renamed for name, (_, rule) in child_rules(stream).items()}
    # The last purge shows where the newest chunks are, without a listing of all.
    period = date.fromisoformat(begun.body["chunk"]["period"]) if begun else None
    for periods in [(period, period), None] if period and archive.policy.purge and stream.purge else [None]:
        for chunk in sorted(shelf.chunks(archive, periods), key=lambda chunk: chunk.published_at, reverse=True):
            with suppress(DamageError):
                parts = shelf.stored(archive, chunk).parts
                if not renamed.keys() <= parts.keys():
                    return None
                return {name: _under_new_names(parts[name].table, dict(renamed[name])) for name in renamed}
    return None


def _under_new_names(table: Definition, renamed: dict[str, str]) -> Definition:
    def latest(name: str) -> str:
        while name in renamed and renamed[name] not in table.names:
            name = renamed.pop(name)
        return name

    names = {name: latest(name) for name in table.names}
    columns = tuple(replace(column, name=names[column.name]) for column in table.columns)
    return replace(table, columns=columns, key=tuple(names[name] for name in table.key))


def _definitions(shelf: Shelf, archive: Archive, subject: Subject) -> list[Definition]:
    tables: dict[int, Definition] = {}
    for chunk in shelf.chunks(archive, None):
        with suppress(DamageError):
            parts = shelf.stored(archive, chunk).parts
            tables |= {id(parts[name].table): parts[name].table for name in subject.parts if name in parts}
    return list(tables.values())


def earlier_selves(shelf: Shelf, archive: Archive, subject: Subject, name: str) -> list[Column]:
    """One of today's columns, as the chunks have it."""
    renamed = subject.renamed(subject.member)
    olds = ((table, old_names(table, subject.table, renamed)) for table in _definitions(shelf, archive, subject))
    return [table.column(names[name]) for table, names in olds if name in names]


def former_columns(shelf: Shelf, archive: Archive, subject: Subject) -> tuple[Column, ...]:
    """Columns that some chunk has and today's table lacks, each in its latest type."""
    found: dict[str, Column] = {}
    for table in _definitions(shelf, archive, subject):
        kept = old_names(table, subject.table, subject.renamed(subject.member)).values()
        found |= {c.name: c for c in table.columns if c.name not in kept and c.name not in subject.table.names}
    return tuple(found.values())
