"""Tables that change between archive and restore, or between archive and purge."""

from decimal import Decimal

import pytest

from ebbtide.archive.evolution import old_names
from ebbtide.sources.tables import Column, Definition
from tests.restore.scenes import (
    DAY_1,
    DAY_2,
    archive,
    as_previewed,
    counts,
    create,
    files,
    ids,
    let_pins_end,
    obstacles,
    restore,
    run,
)
from tests.support.databases import only

LATIN1, UTF8 = "varchar(9) CHARACTER SET latin1", "varchar(9) CHARACTER SET utf8mb4"
PRECISE = "2020-01-01 10:00:00.123456"
# By column: old type, new type, value.
WIDER = {
    "postgresql": {
        "i": ("smallint", "bigint", "-32768"),
        "d": ("numeric(5,2)", "numeric(12,4)", "-999.99"),
        "i_d": ("int", "numeric(12,2)", "2147483647"),
        "free": ("numeric(5,2)", "numeric", "1.50"),
        "huge": ("numeric(30,20)", "numeric(90,30)", "0.00000000000000000001"),
        "nan": ("numeric(5,2)", "numeric(50,3)", "'NaN'"),
        "f": ("real", "double precision", "0.1"),
        "v": ("varchar(3)", "text", "'é😀'"),
        "c": ("char(3)", "char(6)", "'a'"),
        "t": ("timestamp(0)", "timestamp(6)", f"'{DAY_1}'"),
        "day": ("date", "timestamp", "'infinity'"),
        "e": ("mood", "text", "'sad'"),
    },
    "mysql": {
        "i": ("tinyint unsigned", "bigint", "255"),
        "d": ("decimal(5,2)", "decimal(12,4)", "-999.99"),
        "huge": ("decimal(30,20)", "decimal(65,30)", "0.00000000000000000001"),
        "f": ("float", "double", "7.654321"),
        "v": ("varchar(3)", "text", "'abc'"),
        "t": ("datetime", "datetime(6)", f"'{DAY_1}'"),
        "zero": ("datetime", "datetime(3)", "'0000-00-00 00:00:00'"),
        "e": ("enum('a','b')", "enum('new','a','b')", "'b'"),
        "e_odd": ("enum('é','b')", "enum('new','b','é')", "'é'"),
        "s_odd": ("set('a','b')", "set('é','a','b')", "'a,b'"),
        "s": (LATIN1, UTF8, "'é€'"),
    },
    "sqlite": {
        "i": ("SMALLINT", "BIGINT", "'junk'"),
        "r": ("INT", "REAL", "7"),
        "v": ("VARCHAR(3)", "TEXT", "'longer than three'"),
        "d": ("DECIMAL(5,2)", "DECIMAL(12,4)", "1.5"),
    },
}
# By column: old type, new type, a value that fits, one that does not, and what becomes of that one.
NARROWER = {
    "postgresql": {
        "i": ("bigint", "smallint", "1", "70000", "NULL"),
        "d": ("numeric(9,4)", "numeric(5,2)", "1.5", "1.2351", "1.24"),
        "free": ("numeric", "numeric(5,2)", "1.500", "1000", "NULL"),
        "huge": ("numeric", "numeric(50,1)", "1.50", "1.25", "1.3"),
        "f": ("double precision", "real", "0.5", "0.1", "0.1"),
        "v": ("text", "varchar(3)", "'é😀c'", "'abcd'", "'abc'"),
        "t": ("timestamp", "timestamp(3)", f"'{DAY_1}'", f"'{PRECISE}'", f"'{PRECISE[:-3]}'"),
        "z": ("timestamp", "timestamptz", "NULL", f"'{DAY_1}'", f"'{DAY_1}+00'"),
        "e": ("text", "mood", "'sad'", "'glad'", "NULL"),
    },
    "mysql": {
        "i": ("int", "int unsigned", "1", "-1", "NULL"),
        "m": ("int", "mediumint", "8388607", "8388608", "NULL"),
        "d": ("decimal(9,4)", "decimal(5,2)", "1.5", "1.2351", "1.24"),
        "f": ("double", "float", "0.5", "0.1", "0.1"),
        "v": ("text", "varchar(3)", "'abc'", "'abcd'", "'abc'"),
        "b": ("blob", "tinyblob", "'a'", "REPEAT('a', 256)", "REPEAT('a', 255)"),
        "t": ("datetime(6)", "datetime", f"'{DAY_1}'", f"'{PRECISE}'", f"'{PRECISE[:-7]}'"),
        "e": ("enum('a','b')", "enum('a')", "'a'", "'b'", "NULL"),
        "s": (UTF8, LATIN1, "'é€'", "'a😀'", "'a?'"),
    },
    "sqlite": {"i": ("REAL", "INT", "2.0", "2.5", "NULL"), "n": ("TEXT", "INT", "'7'", "'007'", "7")},
}


def remake(db, columns: str, **options) -> None:
    db.execute("DROP TABLE api_log")
    create(db, columns, **options)


def build(db, table: str, cases: dict, kind: int, *values: int) -> None:
    """A table with each case's old or new type, and a row a day for each of the given values."""
    if db.dialect == "postgresql" and not db.value("SELECT to_regtype('mood')"):
        db.execute("CREATE TYPE mood AS ENUM ('sad')")
    db.execute(f"DROP TABLE IF EXISTS {table}")
    create(db, ", ".join(f"{name} {case[kind]}" for name, case in cases.items()), table)
    for n, (day, value) in enumerate(zip((DAY_1, DAY_2), values, strict=False), 1):
        row = ", ".join(case[value] for case in cases.values())
        db.execute(f"{lenient(db)}INSERT INTO {table} VALUES ({n}, '{day}', {row})")


def lenient(db) -> str:
    return "SET sql_mode = '';" * (db.dialect == "mysql")


def test_widened_columns_get_what_the_database_itself_would_convert_to(db, project):
    cases = WIDER[db.dialect]
    build(db, "api_log", cases, 0, 2)
    build(db, "expected", cases, 1)
    db.execute(f"{lenient(db)}INSERT INTO expected SELECT * FROM api_log")
    archive(project)
    build(db, "api_log", cases, 1)
    assert as_previewed(project)["losses"] == {}
    assert db.difference("api_log", "expected") == 0
    assert counts(restore(project)) == {"identical": 1}


def test_narrowed_columns_need_consent_before_anything_is_written(db, project):
    cases = NARROWER[db.dialect]
    build(db, "api_log", cases, 0, 2, 3)
    copy = db.snapshot("api_log")
    archive(project)
    build(db, "api_log", cases, 1)
    build(db, "expected", cases, 1, 2, 4)
    stored = files(project)
    for mode in ((), ("--execute",)):
        refused = restore(project, *mode, code=2)
        assert set(refused["losses"]) == set(cases) and "--accept-loss i" in refused["problems"][0]["message"]
    assert (ids(db), files(project)) == ([], stored)
    assert counts(as_previewed(project, "--to", "2020-01-01")) == {"inserted": 1}
    as_previewed(project, *(f"--accept-loss={name}" for name in cases))
    assert db.difference("api_log", "expected") == 0
    as_previewed(project, "--into", "side")
    assert db.difference("side", copy) == 0


def test_columns_are_matched_by_name_and_new_ones_get_their_defaults(db, project):
    create(db, "a int, b int, empty int, gone int")
    db.insert("api_log", [(1, DAY_1, 10, 20, None, 5)])
    archive(project)
    remake(db, "spare int, b int, tag varchar(9) NOT NULL DEFAULT 'new', a int")
    preview = project.cli("restore", "api_log")
    assert preview.code == 2 and "has no column gone" in preview.out and "--accept-loss gone`" in preview.err
    assert list(as_previewed(project, "--accept-loss", "gone")["losses"]) == ["gone"]
    assert db.rows("SELECT a, b, spare, tag FROM api_log") == [(10, 20, None, "new")]


def test_no_value_is_made_up_for_a_column_that_cannot_be_null(db, project):
    create(db, "a int")
    db.insert("api_log", [(1, DAY_1, None), (2, DAY_1, 2), (3, DAY_1, 3)])
    archive(project)
    remake(db, "a int, needed int NOT NULL")
    for mode in ((), ("--execute",)):
        assert "api_log.needed" in restore(project, *mode, code=2)["problems"][0]["message"]
    remake(db, "a int NOT NULL")
    assert obstacles(as_previewed(project, code=3)) == [("api_log", 1)]
    assert ids(db) == [2, 3]


@only("sqlite")
def test_a_column_that_became_generated_or_a_child_no_longer_declared_is_a_loss(db, project):
    create(db, "a int")
    db.execute(f"CREATE TABLE note (id INT PRIMARY KEY, log_id INT); INSERT INTO api_log VALUES (1, '{DAY_1}', 5)")
    db.insert("note", [(1, 1)])
    archive(project, children={"note": {"join": {"log_id": "id"}}})
    remake(db, "a int GENERATED ALWAYS AS (id)")
    project.write({"api_log": {}})
    assert set(restore(project, "--execute", code=2)["losses"]) == {"a", "note"}
    as_previewed(project, "--accept-loss", "a", "--accept-loss", "note")
    assert (db.rows("SELECT id, a FROM api_log"), db.count("note")) == ([(1, 1)], 0)


def rename(db, table: str, **names: str) -> None:
    for old, new in names.items():
        db.execute(f"ALTER TABLE {table} RENAME COLUMN {old} TO {new}")


def test_renamed_keys_times_chains_and_children(db, project, monkeypatch):
    create(db, "a int")
    db.execute("CREATE TABLE note (id int PRIMARY KEY, log_id bigint, body text)")
    db.insert("api_log", [(1, DAY_1, 10)])
    db.insert("note", [(1, 1, "kept")])
    children = {"note": {"join": {"log_id": "id"}}}
    archive(project, children=children)
    rename(db, "api_log", a="b")
    db.insert("api_log", [(2, DAY_2, 20)])
    archive(project, children=children, renamed={"a": "b"})
    rename(db, "api_log", b="c", id="pk", created_at="made")
    rename(db, "note", body="words")
    stream = {"time": "made", "children": {"note": {"join": {"log_id": "pk"}}}}
    project.write({"api_log": stream})
    assert "`renamed`" in restore(project, "--execute", code=2)["problems"][0]["message"]
    stream["renamed"] = {"a": "b", "b": "c", "id": "pk", "created_at": "made"}
    project.write({"api_log": stream})
    assert list(restore(project, code=2)["losses"]) == ["note.body"]
    stream["children"]["note"]["renamed"] = {"body": "words"}
    archive(project, **stream)

    assert counts(as_previewed(project, "--where", "c IN (10, 20)")) == {"inserted": 2, "child_rows_inserted": 1}
    assert db.rows("SELECT pk, c FROM api_log ORDER BY pk") == [(1, 10), (2, 20)]
    assert db.rows("SELECT words FROM note") == [("kept",)]
    assert as_previewed(project, "--into", "side", "--where", "c = 10")["inserted"] == 1
    assert db.rows("SELECT pk, c, words FROM side, side_note") == [(1, 10, "kept")]
    let_pins_end(monkeypatch)
    assert (run(project)["rows_purged"], len(project.manifests("api_log"))) == (2, 2)


@pytest.mark.parametrize(
    ("old", "new", "renamed", "expected"),
    [
        ("a", "c", "ab bc", "ca"),
        ("a", "b", "ab bc", "ba"),
        ("a", "a", "ab", "aa"),
        ("a", "ab", "ab", "ba"),
        ("ab", "ab", "ab", "aa bb"),
        ("ab", "bc", "ab bc", "ba cb"),
        ("ab", "b", "ab", "ba"),
        ("b", "a", "ab ba", "ab"),
    ],
)
def test_which_old_column_feeds_which_new_one(old, new, renamed, expected):
    tables = (Definition("", "", "", tuple(Column(name, "", "") for name in names), ()) for names in (old, new))
    assert old_names(*tables, dict(map(tuple, renamed.split()))) == dict(map(tuple, expected.split()))


@only("sqlite")
def test_where_and_side_tables_span_columns_that_came_and_went(db, project):
    create(db, "gone int")
    db.insert("api_log", [(1, DAY_1, 1), (2, DAY_1, 0)])
    archive(project)
    remake(db, "came int")
    db.insert("api_log", [(3, DAY_2, 1), (4, DAY_2, 0)])
    run(project)
    as_previewed(project, "--into", "side", "--where", "gone = 1 OR came = 1")
    assert db.rows("SELECT id, gone, came FROM side ORDER BY id") == [(1, 1, None), (3, None, 1)]


def test_a_change_between_archive_and_purge_loses_nothing(db, project):
    create(db, "a smallint, b decimal(5, 2), gone int")
    db.insert("api_log", [(1, DAY_1, 1, Decimal("1.5"), 11), (2, DAY_1, 2, None, 12), (3, DAY_1, 3, None, 13)])
    archive(project, purge=False)
    remake(db, "came int, renamed decimal(9, 4), a bigint")
    db.insert("api_log", [(1, DAY_1, None, Decimal("1.5"), 1), (2, DAY_1, 7, None, 2**40)])
    copy = db.snapshot("api_log")
    archive(project, renamed={"b": "renamed"})
    assert ids(db) == []
    assert project.archived("api_log", "id, a") == [(1, 1), (2, 2**40), (3, 3)]
    assert counts(as_previewed(project, "--accept-loss", "gone")) == {"inserted": 3}
    assert db.difference("api_log", copy, "id < 3") == 0


@only("postgresql", "mysql")
def test_narrowing_between_archive_and_purge_archives_the_row_as_it_is_now(db, project):
    create(db, "d decimal(9, 4), v varchar(9)")
    db.insert("api_log", [(1, DAY_1, Decimal("1.2351"), "abcd"), (2, DAY_1, Decimal("2.2351"), "efgh")])
    archive(project, purge=False)
    remake(db, "d decimal(5, 2), v varchar(3)")
    db.insert("api_log", [(1, DAY_1, Decimal("1.24"), "abc")])
    archive(project)
    assert (ids(db), project.archived("api_log", "id, v")) == ([], [(1, "abc"), (2, "efgh")])
