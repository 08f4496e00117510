"""Reads SQLite's schema, and refuses the tables that cannot be purged exactly."""

import hashlib
import re
from dataclasses import replace
from itertools import groupby

from ebbtide.errors import RefusedError
from ebbtide.sources.base import Session
from ebbtide.sources.sqlite.values import classify
from ebbtide.sources.tables import Column, ForeignKey, Index, Table, choose_key

_MOST_COLUMNS = 980  # A query gives at most 2,000 fields, and each column takes two.
_KEPT_APART = {"BINARY": "'A', 'a '", "NOCASE": "'a '", "RTRIM": "'A'"}  # From 'a', by each built-in collation.
_COMMENT = re.compile(r"/\* (.*?) \*/")
_NAME = r"""(?:"(?:[^"]|"")*"|'(?:[^']|'')*'|`(?:[^`]|``)*`|\[[^\]]*\]|[\w$]+)"""
_GAP = r"(?:\s|--[^\n]*\n|/\*.*?\*/)*"
# SQLite rewrites the start of every stored trigger to these two words, and drops any schema name.
_TRIGGER_EVENT = re.compile(
    rf"CREATE TRIGGER {_GAP}{_NAME}{_GAP}(?:BEFORE|AFTER|INSTEAD{_GAP}OF)?{_GAP}(DELETE|INSERT|UPDATE)",
    re.IGNORECASE | re.DOTALL,
)


def find(session: Session, name: str) -> tuple[str, str] | None:
    for spelling in (name, name.removeprefix("main.")):
        where = f"type IN ('table', 'view') AND name = {session.literal(spelling)} COLLATE NOCASE"
        if found := session.value(f"SELECT name FROM sqlite_master WHERE {where}"):
            return "main", found
    return None


def signature(session: Session, place: tuple[str, str]) -> str:
    own = f"tbl_name = {session.literal(place[1])} COLLATE NOCASE"
    rows = session.rows(f"SELECT sql FROM sqlite_master WHERE {own} OR sql LIKE '%REFERENCES%' ORDER BY name")
    return hashlib.sha256(repr(rows).encode()).hexdigest()


def _primary_key(session: Session, name: str) -> tuple[str, ...]:
    rows = session.rows(f"SELECT name FROM pragma_table_xinfo({session.literal(name)}) WHERE pk ORDER BY pk")
    return tuple(row[0] for row in rows)


def _blurs(session: Session, place: tuple[str, str], column: str, collation: str) -> bool:
    """Whether `=` on the column takes for one value two that an index in this collation keeps apart."""
    if collation not in _KEPT_APART:
        return False
    # No pragma gives a column's collation, but a compound query inherits that of its first arm.
    sample = f"SELECT {session.quote(column)} AS v FROM {session.quote(*place)} WHERE 0 UNION ALL SELECT 'a' LIMIT 1"
    return bool(session.value(f"SELECT v IN ({_KEPT_APART[collation]}) FROM ({sample})"))


def indexes(session: Session, place: tuple[str, str]) -> tuple[Index, ...]:
    found = []
    listing = f'SELECT name, "unique", origin FROM pragma_index_list({session.literal(place[1])}) WHERE NOT partial'
    for name, unique, origin in session.rows(listing):
        parts = session.rows(
            f"SELECT name, upper(coll) FROM pragma_index_xinfo({session.literal(name)}) WHERE key ORDER BY seqno"
        )
        unique = bool(unique) and not any(column and _blurs(session, place, column, coll) for column, coll in parts)
        found.append(Index(name, tuple(column or "" for column, _ in parts), unique, origin == "pk"))
    if not any(index.primary for index in found) and (key := _primary_key(session, place[1])):
        found.append(Index("rowid", key, unique=True, primary=True))
    return tuple(found)


def _foreign_keys(session: Session, condition: str) -> tuple[ForeignKey, ...]:
    rows = session.rows(
        'SELECT m.name, k.id, coalesce(p.name, k."table"), k."from", k."to" FROM sqlite_master m '
        "JOIN pragma_foreign_key_list(m.name) k "
        "LEFT JOIN sqlite_master p ON p.type = 'table' AND p.name = k.\"table\" COLLATE NOCASE "
        f"WHERE m.type = 'table' AND m.sql LIKE '%REFERENCES%' AND {condition} ORDER BY m.name, k.id, k.seq"
    )
    keys = []
    for (child, number, parent), members in groupby(rows, key=lambda row: row[:3]):
        columns, targets = zip(*(row[3:] for row in members), strict=True)
        # A reference may spell a column in any letter case, or leave it out to mean the primary key.
        names = {
            r[0].lower(): r[0] for r in session.rows(f"SELECT name FROM pragma_table_xinfo({session.literal(parent)})")
        }
        targets = tuple(names.get(t.lower(), t) for t in targets) if targets[0] else _primary_key(session, parent)
        keys.append(ForeignKey(f"{child}_{number}", ("main", child), columns, ("main", parent), targets))
    return tuple(keys)


def describe(session: Session, place: tuple[str, str]) -> Table:
    name, signed = session.literal(place[1]), signature(session, place)
    kind = session.value(f"SELECT type FROM pragma_table_list({name}) WHERE schema = 'main'")
    if kind != "table":
        raise RefusedError(
            f"{place[1]} is a {kind}{'' if kind == 'view' else ' table'}; name an ordinary table instead."
        )
    columns = tuple(
        Column(column, declared, *classify(declared), exact=True, nullable=not required, generated=hidden > 1)
        for column, declared, required, hidden in session.rows(
            f'SELECT name, type, "notnull", hidden FROM pragma_table_xinfo({name})'
        )
    )
    if len(columns) > _MOST_COLUMNS:
        raise RefusedError(f"{place[1]} has {len(columns)} columns, and one statement can read only {_MOST_COLUMNS}.")
    found = indexes(session, place)
    if rowid := next((index.columns for index in found if index.primary and index.name == "rowid"), None):
        columns = tuple(replace(c, nullable=False, codec="rowid") if c.name in rowid else c for c in columns)
    triggers = [
        (trigger, match[1].upper() if (match := _TRIGGER_EVENT.match(sql)) else "DELETE")
        for trigger, sql in session.rows(
            f"SELECT name, sql FROM sqlite_master WHERE type = 'trigger' AND tbl_name = {name} COLLATE NOCASE"
        )
    ]
    comment = _COMMENT.search(session.value(f"SELECT sql FROM sqlite_master WHERE name = {name}"))
    return Table(
        "sqlite",
        *place,
        columns,
        choose_key(columns, found),
        signature=signed,
        indexes=found,
        referrers=_foreign_keys(session, f"p.name = {name}"),
        parents=_foreign_keys(session, f"m.name = {name}"),
        delete_triggers=tuple(sorted(trigger for trigger, event in triggers if event == "DELETE")),
        has_insert_triggers=any(event == "INSERT" for _, event in triggers),
        comment=comment[1] if comment else "",
    )
