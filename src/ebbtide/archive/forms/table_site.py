"""One database that has archive tables: making and extending them, and moving rows in short transactions."""

import hashlib
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa

from ebbtide.archive.forms.base import slices
from ebbtide.archive.manifest import Part
from ebbtide.errors import ContentionError, RefusedError
from ebbtide.sources import Session
from ebbtide.sources.archive_tables import allows_name, can_serve, column_for, folded
from ebbtide.sources.arrays import in_order, repeat
from ebbtide.sources.base import Select
from ebbtide.sources.tables import EXACT, RESERVED, Column, Definition, Table

ATTEMPT, POSITION = f"{RESERVED}attempt", f"{RESERVED}position"
TRANSACTION_ROWS = 10_000
_READ_BYTES = 4 << 20
_LOCK_TRIES = 3


class Site:
    """For one thread at a time."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self._tables: dict[tuple[str, str], Table] = {}

    def table(self, place: tuple[str, str]) -> Table | None:
        """As it is now, if it exists."""
        if not (found := self.session.find(".".join(place))):
            return None
        if found not in self._tables or self._tables[found].signature != self.session.signature(found):
            self._tables[found] = self.session.describe(found)
        return self._tables[found]

    def prepare(self, place: tuple[str, str], part: Part, mark: str) -> tuple[Table, dict[str, Column]]:
        """Make or extend the table that bears `mark`. Gives it, and the column for each of the part's own and links."""
        session, table = self.session, self.table(place)
        if table:
            require_mark(table, mark)
        names, new = self._plan(part, table.columns if table else ())
        if not table:
            text, number = (self._plain(kind) for kind in ("string", "int64"))
            attempt = replace(text, name=ATTEMPT, sql_type="varchar(64)")
            columns = (*new, attempt, replace(number, name=POSITION), replace(text, name=EXACT))
            session.create_table(place, Definition(session.dialect, *place, columns, (ATTEMPT, POSITION)), mark)
        for column in new if table else ():
            addition = f"ADD COLUMN {session.quote(column.name)} {column.sql_type}"
            session.execute(f"ALTER TABLE {session.quote(*table.place)} {addition}")  # type: ignore[union-attr]
        if new or not table:
            table = self.table(place)
        assert table
        return table, {field: table.column(name) for field, name in names.items()}

    def _plain(self, kind: str) -> Column:
        return column_for(Column("", "", kind), "", self.session.dialect)

    def _plan(self, part: Part, existing: Sequence[Column]) -> tuple[dict[str, str], list[Column]]:
        """A column never changes type, since older rows were hashed in it: another type gets another name."""
        dialect, names, new = self.session.dialect, dict[str, str](), []
        present = {folded(column.name, dialect): column for column in existing}
        for source in [*part.table.columns, *(Column(link, "", "int64") for link in part.links)]:
            wanted = column_for(source, part.table.dialect, dialect)
            column = present.get(folded(source.name, dialect))
            if not allows_name(source.name, dialect) or (
                column and (column.name in names.values() or not can_serve(column, wanted, source, dialect))
            ):
                wanted = replace(wanted, name=stand_in(source.name, wanted.sql_type))
                column = present.get(folded(wanted.name, dialect))
            if not column:
                column = present[folded(wanted.name, dialect)] = wanted
                new.append(column)
            names[source.name] = column.name
        return names, new

    def insert(self, table: Table, attempt: str, stored: pa.Table) -> None:
        length = len(stored)
        rows = stored.append_column(ATTEMPT, repeat(attempt, length, pa.string()))
        rows, ordinary = rows.append_column(POSITION, pa.arange(0, length)), pa.nulls(length, pa.string())
        columns = table.pick(rows.schema.names)
        for column in columns:
            rows = rows.append_column(column.exact_name, ordinary) if column.exact else rows
        for piece in slices(rows, TRANSACTION_ROWS):
            self._transact(partial(self.session.insert, table, columns, piece))

    def read(self, table: Table, attempt: str, names: Sequence[str], rows: int, size: int) -> pa.Table:
        """All rows that bear the attempt, by position, with the session's companions. `rows` and `size` are hints."""
        session, position = self.session, self.session.quote(POSITION)
        picks, step = session.picks(table, [*names, POSITION]), max(1, rows * _READ_BYTES // max(size, 1))
        pieces = []
        for start in range(0, max(rows, 1), step):
            # Open at both ends, so that an added row shows.
            tests = [self._bears(attempt)]
            tests += [f"{position} >= {start}"] * (start > 0) + [f"{position} < {start + step}"] * (start + step < rows)
            pieces.append(
                session.read(Select(table, picks, f"FROM {session.by_key(table)} WHERE {' AND '.join(tests)}"))
            )
        return in_order(pa.concat_tables(pieces), [POSITION])

    def remove(self, table: Table, attempt: str) -> None:
        session, position, bears = self.session, self.session.quote(POSITION), self._bears(attempt)
        probe = f"SELECT {position} FROM {session.by_key(table)} WHERE {bears} ORDER BY {position} LIMIT 1"
        while (first := session.value(probe)) is not None:
            self._transact(partial(session.delete, table, f"{bears} AND {position} < {int(first) + TRANSACTION_ROWS}"))
            if session.value(probe) == first:
                raise RefusedError(
                    f"Deletes from {table.name} have no effect; drop the trigger or rule that stops them."
                )

    def attempts(self, table: Table) -> list[str]:
        session = self.session
        return [
            str(row[0])
            for row in session.rows(f"SELECT DISTINCT {session.quote(ATTEMPT)} FROM {session.by_key(table)}")
        ]

    def _bears(self, attempt: str) -> str:
        return f"{self.session.quote(ATTEMPT)} = {self.session.literal(attempt)}"

    def _transact(self, change: Callable[[], object]) -> None:
        for tries_left in reversed(range(_LOCK_TRIES)):
            try:
                with self.session.transaction():
                    began = time.monotonic()
                    change()
                    self.session.commit()
                break
            except ContentionError:
                if not tries_left:
                    raise
        if self.session.dialect == "sqlite":
            # SQLite has one writer and no queue: the others, the purge among them, get in only if there is a gap.
            time.sleep((time.monotonic() - began) / 2)


def require_mark(table: Table, mark: str) -> None:
    if mark not in table.comment:
        raise RefusedError(
            f"The table {table.name} exists, and Ebbtide did not make it for this stream; "
            "give `archive_table` a new name."
        )


def stand_in(name: str, salt: str = "") -> str:
    """A name that every database takes, and that is the same every time."""
    token = hashlib.sha256(repr((name, salt)).encode()).hexdigest()[:6]
    return f"{re.sub(r'[^0-9A-Za-z_]', '_', name)[:50]}_{token}"
