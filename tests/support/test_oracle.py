"""Every other test trusts `Database.difference`, so it has to see what `=` overlooks."""

import pytest

from tests.support.databases import only
from tests.support.project import make_log

# Each pair is equal to the database, or prints alike, and yet is not the same.
LOOKALIKES = [
    *[
        (dialect, *case)
        for dialect in ("postgresql", "mysql", "sqlite")
        for case in [
            ("text", "NULL", "''"),
            ("varchar(9)", "NULL", "'NULL'"),
            ("varchar(9)", "'a'", "'A'"),
            ("varchar(9)", "'a'", "'a '"),
            ("double precision", "0.3e0", "0.30000000000000004e0"),
        ]
    ],
    ("postgresql", "float8", "'0'", "'-0'"),
    ("postgresql", "real", "7.654321", "7.6543216"),
    ("postgresql", "numeric", "1.1", "1.10"),
    ("postgresql", "interval", "'1 mon'", "'30 days'"),
    ("postgresql", "json", "'[1,2]'", "'[1, 2]'"),
    ("postgresql", "int[]", "'{1,2}'", "'[0:1]={1,2}'"),
    ("mysql", "float", "7.654321", "7.6543216"),
    ("mysql", "enum('a', '')", "''", "'not a member'"),
    ("mysql", "varchar(9) CHARACTER SET latin1", "x'e9'", "x'65'"),
    ("mysql", "varbinary(9)", "x'fe'", "x'ff'"),
    ("mysql", "longblob", "CONCAT(REPEAT('x', 9000000), 'a')", "CONCAT(REPEAT('x', 9000000), 'b')"),
    ("mysql", "datetime(6)", "NULL", "'0000-00-00'"),
    ("mysql", "timestamp(6) NULL", "'2020-01-01 00:00:00'", "'2020-01-01 00:00:00.000001'"),
    ("mysql", "bit(64)", "x'ffffffffffffffff'", "x'fffffffffffffffe'"),
    ("mysql", "geometry", "ST_GeomFromText('POINT(1 1)', 0)", "ST_GeomFromText('POINT(1 1)', 4326)"),
    ("mysql", "int INVISIBLE", "1", "2"),
    ("sqlite", "", "1", "1.0"),
    ("sqlite", "", "1", "'1'"),
    ("sqlite", "", "'a'", "x'61'"),
    ("sqlite", "", "0.0", "-0.0"),
    ("sqlite", "TEXT COLLATE NOCASE", "'a'", "'A'"),
    ("sqlite", "TEXT", "CAST(x'610062' AS TEXT)", "CAST(x'610063' AS TEXT)"),
]


@pytest.mark.parametrize(("db", "kind", "one", "other"), LOOKALIKES, indirect=["db"])
def test_lookalikes_differ(db, kind, one, other):
    lenient = "SET sql_mode = '';" if db.dialect == "mysql" else ""
    db.execute(f"{lenient} CREATE TABLE t (id int, v {kind}); INSERT INTO t (id, v) VALUES (1, {one}), (2, {other})")
    copy = db.snapshot("t")
    assert db.difference("t", copy) == 0
    db.execute(f"{lenient} UPDATE t SET v = {other} WHERE id = 1")
    assert db.difference("t", copy) == 2


def test_column_borders_and_duplicates_count(db):
    db.execute("CREATE TABLE t (a varchar(9), b varchar(9))")
    db.insert("t", [("x,", "y")] * 3)
    copy = db.snapshot("t")
    db.execute("DELETE FROM t")
    db.insert("t", [{"a": "x,", "b": "y"}, {"a": "x", "b": ",y"}])
    assert db.difference("t", copy) == db.difference(copy, "t") == 3


def test_where_narrows_both_sides(db):
    make_log(db, rows=30, days=3, young=2)
    copy = db.snapshot("api_log")
    db.execute("DELETE FROM api_log WHERE created_at < %s", ["2020-01-02"])
    assert db.count("api_log") == 22
    assert db.difference("api_log", copy) == 10
    assert db.difference("api_log", copy, "id > 10") == 0


def test_generated_columns_are_copied_and_a_lost_column_is_noticed(db):
    db.execute("CREATE TABLE t (a int, b int GENERATED ALWAYS AS (a * 2) STORED); INSERT INTO t (a) VALUES (2)")
    copy = db.snapshot("t")
    assert db.rows(f"SELECT a, b FROM {copy}") == [(2, 4)]
    db.execute("ALTER TABLE t DROP COLUMN b")
    with pytest.raises(AssertionError, match="has columns"):
        db.difference("t", copy)
    assert db.difference("t", copy, columns=["a"]) == 0


@only("mysql")
def test_an_error_late_in_a_script_is_raised(db):
    with pytest.raises(Exception, match="missing"):
        db.execute("SELECT 1; SELECT * FROM missing")
