"""A purge must notice any change since the export, however small."""

import pytest

from ebbtide.errors import DefinitionChangedError
from ebbtide.sources.base import Select
from tests.sources.trips import connected
from tests.support.databases import only

CHANGES = [
    "a = NULL, b = 'ab'",
    "a = 'ab', b = ''",
    "a = 'A'",
    "a = 'a '",
    "a = 'b', b = 'a'",
    "a = 'á'",
    "blank = NULL",
    "absent = ''",
    "absent = 'NULL'",
    "blank = NULL, absent = ''",
    "f8 = 0.30000000000000004",
    "f4 = 7.6543217",
    "huge = replace(huge, 'needle', 'needlE')",
]


def unchanged_after(db, session, change: str | None) -> bool:
    table = session.describe(session.find("t"))
    tail = f"FROM {session.by_key(table)} WHERE id IN (1, 2)"
    picks = session.picks(table, table.names)
    with session.transaction():
        state = session.state()
    exported = session.read(Select(table, picks, tail, fingerprint=True, state=state))
    db.execute(f"UPDATE t SET {change} WHERE id < 3" if change else "UPDATE t SET f8 = f8 + 1 WHERE id = 3")
    with session.transaction():
        return session.lock_unchanged(Select(table, picks, tail), exported)


@pytest.mark.parametrize("length", [10, 200_000], ids=["narrow", "wide"])
def test_the_smallest_change_is_noticed(db, project, length):
    """Each change hits two rows alike, which would cancel out in an XOR of checksums."""
    huge, single = ("longtext", "float") if db.dialect == "mysql" else ("text", "real")
    db.execute(
        f"CREATE TABLE t (id int PRIMARY KEY, a text, b text, blank text, absent text, f8 double precision,"
        f" f4 {single}, huge {huge})"
    )
    rows = [(n, "a", "b", "", None, 0.3, 7.654321, "x" * length + "needle" + "x" * length) for n in (1, 2, 3)]
    with connected(project, writable=True) as session:
        for change in [None, *CHANGES]:
            db.execute("DELETE FROM t")
            db.insert("t", rows)
            assert unchanged_after(db, session, change) == (change is None), change


@only("mysql")
def test_a_change_in_a_value_larger_than_a_packet_is_noticed(db, project, set_default):
    db.execute(
        "CREATE TABLE t (id int PRIMARY KEY, huge longblob, next longblob);"
        "INSERT INTO t VALUES (1, CONCAT(REPEAT('x', 4300000), 'a'), CONCAT(REPEAT('x', 4300000), 'b'))"
    )
    set_default("max_allowed_packet", 4 << 20)
    with connected(project, writable=True) as session:
        assert not unchanged_after(db, session, "huge = next")


REDEFINITIONS = [
    ("postgresql", "ALTER TYPE tide RENAME VALUE 'ebb' TO 'low'"),
    ("postgresql", "ALTER TYPE nested RENAME VALUE 'x' TO 'y'"),
    ("postgresql", "ALTER TYPE pair DROP ATTRIBUTE n, ADD ATTRIBUTE n int"),
    ("postgresql", "ALTER TABLE t DROP v, ADD v int"),
    ("mysql", "ALTER TABLE t MODIFY state enum('low', 'flood')"),
    ("mysql", "ALTER TABLE t DROP v; ALTER TABLE t ADD v int"),
    ("sqlite", "ALTER TABLE t DROP v; ALTER TABLE t ADD v int"),
]
TABLES = {
    "postgresql": """CREATE TYPE tide AS ENUM ('ebb'); CREATE TYPE nested AS ENUM ('x');
        CREATE TYPE pair AS (e nested[], n int); CREATE TABLE t (id int PRIMARY KEY, state tide, p pair, v int);
        INSERT INTO t VALUES (1, 'ebb', '({x},1)', 7)""",
    "mysql": "CREATE TABLE t (id int PRIMARY KEY, state enum('ebb', 'flood'), v int); INSERT INTO t VALUES (1, 2, 7)",
    "sqlite": "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 7)",
}


@pytest.mark.parametrize(("db", "change"), REDEFINITIONS, indirect=["db"])
def test_a_change_of_meaning_that_writes_no_row_is_noticed(db, project, change):
    db.execute(TABLES[db.dialect])
    with connected(project, writable=True) as session:
        table = session.describe(session.find("t"))
        picks, tail = session.picks(table, table.names), f"FROM {session.by_key(table)} WHERE id = 1"
        exported = session.read(Select(table, picks, tail, fingerprint=True, state=session.state()))
        db.execute(change)
        with session.transaction():
            try:
                session.assert_defined_as(table)
                noticed = not session.lock_unchanged(Select(table, picks, tail), exported)
            except DefinitionChangedError:
                noticed = True
    assert noticed
