import pytest

from tests.sources.trips import assert_refused, declare, round_trip
from tests.support.databases import only

pytestmark = only("sqlite")


@pytest.mark.parametrize("option", ["WITHOUT ROWID", "STRICT", "STRICT, WITHOUT ROWID"])
def test_table_options(db, project, option):
    db.execute(
        f"""CREATE TABLE t (id ANY PRIMARY KEY, created_at TEXT, v ANY, f REAL) {option};
        INSERT INTO t VALUES (1, '2020-01-01', '1', 1), ('a', '2020-01-01', 1, 0.1), (x'31', '2020-01-01', 1.0, NULL),
                             (2.5, '2020-01-02', x'', 1e308)"""
    )
    round_trip(project, "t")


def test_rows_with_a_null_key_stay_and_are_counted(db, project):
    db.execute(
        """CREATE TABLE t (id TEXT PRIMARY KEY, created_at TEXT);
        INSERT INTO t VALUES (NULL, '2020-01-01'), (NULL, '2020-01-01'), ('a', '2020-01-01')"""
    )
    assert round_trip(project, "t", stay=2, code=3)["online_before_boundary"] == {"null_key": 2}


@pytest.mark.parametrize("encoding", ["UTF-16le", "UTF-16be"])
def test_utf16_databases(db, project, encoding):
    texts = ["", "退潮🌊", "a\0b", "\ufeffa", "\uffff", "\ufffe", "a\ud800", "\udc00b"]
    cast = [f"CAST(x'{text.encode(encoding, 'surrogatepass').hex()}' AS TEXT)" for text in texts]
    rows = ", ".join(f"('k{n}' || {text}, '2020-01-01', {text}, {text}, {text})" for n, text in enumerate(cast))
    db.execute(
        f"""PRAGMA encoding = '{encoding}';
        CREATE TABLE t (id TEXT PRIMARY KEY, created_at TEXT, v TEXT, n INTEGER, b BLOB); INSERT INTO t VALUES {rows}"""
    )
    assert db.value("PRAGMA encoding") == encoding
    round_trip(project, "t")


def test_text_with_a_nul_in_a_column_of_another_type(db, project):
    db.execute("CREATE TABLE t (id INTEGER PRIMARY KEY, created_at TEXT, n INTEGER, f REAL, b BLOB)")
    db.insert("t", [(1, "2020-01-01", "a\0b", "\0", "a\0b")])
    round_trip(project, "t")


def test_an_index_named_rowid_is_not_the_rowid(db, project):
    db.execute(
        """CREATE TABLE t (id TEXT PRIMARY KEY, created_at TEXT, v INTEGER); CREATE INDEX rowid ON t (v);
        INSERT INTO t VALUES ('a', '2020-01-01', '0x10'), ('b', '2020-01-01', CAST('7' AS BLOB))"""
    )
    round_trip(project, "t")


def test_a_virtual_table_is_refused(db, project):
    db.execute("CREATE VIRTUAL TABLE t USING fts5(id, created_at); INSERT INTO t VALUES (1, '2020-01-01')")
    declare(project, "t")
    assert_refused(project, "t", "virtual table")


def test_more_columns_than_a_statement_can_read_are_refused(db, project):
    db.execute(
        f"""CREATE TABLE t (id INTEGER PRIMARY KEY, created_at TEXT, {", ".join(f"c{n}" for n in range(1000))});
        INSERT INTO t (created_at) VALUES ('2020-01-01')"""
    )
    declare(project, "t")
    assert_refused(project, "t", "1002 columns")


def test_a_misspelt_name_in_double_quotes_is_not_taken_for_a_string(db, project):
    db.execute(
        """CREATE TABLE t (id INTEGER PRIMARY KEY, created_at TEXT, "the ""state`" TEXT);
        INSERT INTO t VALUES (1, '2020-01-01', 'open'), (2, '2020-01-01', 'said "done"')"""
    )
    declare(project, "t", where=""""the stat" <> 'open'""")
    assert_refused(project, "t", "`where`", "no such column: the stat")
    round_trip(project, "t", stay=1, where=""""the ""state`" = 'said "done"' -- not "open\"""")
