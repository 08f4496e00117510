"""A filter that is handed down never changes an answer, and keeps a narrow question narrow."""

import json
from datetime import UTC, datetime, timedelta
from uuid import UUID

import duckdb
import pytest

from ebbtide import Ebbtide, PolicyError
from ebbtide.sources import snapshots
from tests.query.helpers import TOTALS, archived_log, ask, run, totals, tuples
from tests.support.databases import only
from tests.support.hard_values import HARD_ROWS, make_hard_values
from tests.support.project import make_log

CONDITIONS = [
    "created_at >= '2020-01-04' AND created_at < '2020-01-07'",
    "created_at > '2020-01-05 12:00:00' AND created_at <= '2020-01-06 12:00:00'",
    "created_at::date = '2020-01-05' OR created_at::date BETWEEN '2020-01-08' AND '2020-01-09'",
    "created_at::timestamptz AT TIME ZONE 'America/New_York' < '2020-01-03 02:00'",
    "date_trunc('week', created_at::timestamp) = '2019-12-30' AND id > 3.5",
    "created_at::timestamptz < now() - INTERVAL 1 day AND id >= 95",
    "id IN (1, 50, 51, 103, 1000) OR body = 'request 8'",
    "id = 5 OR status = 'failed'",
    "NOT (id > 10) AND body IN ('request 2', 'REQUEST 3', 'it''s \\ 😀')",
    "body = 'REQUEST 90' COLLATE NOCASE OR 2 > id",
    "body IS NULL AND id::tinyint BETWEEN 7 AND 70",
    "id IN (SELECT max(id) FROM api_log WHERE body = 'request 60' UNION SELECT min(id) FROM api_log)",
]
STATEMENTS = [
    *(f"SELECT id, status FROM api_log WHERE {condition}" for condition in CONDITIONS),
    "SELECT a.id, b.body FROM api_log a LEFT JOIN api_log b ON b.id = a.id + 48 AND b.id < 52 WHERE a.id < 6",
    "WITH early AS MATERIALIZED (FROM api_log WHERE id < 60) "
    "SELECT a.id, b.amount FROM early a, early b WHERE a.id = 1 AND b.id > 57",
    "WITH api_log AS (SELECT id + 1 AS id FROM api_log) SELECT * FROM api_log WHERE id = 2",
    "SELECT * FROM (SELECT id, row_number() OVER (ORDER BY id) AS n FROM api_log) WHERE id = 70",
    "SELECT * FROM (SELECT id FROM API_LOG ORDER BY id DESC LIMIT 9) WHERE id < 99",
    "SELECT id, (SELECT count(*) FROM api_log i WHERE i.id < o.id) FROM api_log o WHERE id = 55",
    "SELECT l.body, l::text IS NULL, COLUMNS('am.*') FROM api_log l WHERE id = 1",
    "SELECT * FROM (SELECT status, id FROM api_log) PIVOT (sum(id) FOR status IN ('done', 'failed'))",
]


def test_answers_equal_those_over_the_whole_table(project):
    make_log(project.db, 100, 10, young=5)
    project.write({"api_log": {"lookup": ["body"]}}, timezone="Asia/Shanghai")
    library = Ebbtide(project.policy)
    whole = library.query("FROM api_log", tier="hot").table()
    assert len(whole) == project.db.count("api_log")
    run(project, "--before", "2020-01-06")
    assert 50 < project.db.count("api_log") < 60
    with duckdb.connect() as duck:
        duck.execute("SET TimeZone = 'Asia/Shanghai'")
        duck.from_arrow(whole).create("api_log")
        for sql in STATEMENTS:
            expected = duck.execute(sql).fetchall()
            assert expected, sql
            assert sorted(tuples(library.query(sql)), key=repr) == sorted(expected, key=repr), sql


@only("postgresql")
def test_a_date_compared_with_a_time_keeps_its_whole_day(project):
    archived_log(project)
    for test in ("<= TIMESTAMP '2020-01-02 01:00'", "< TIMESTAMPTZ '2020-01-03 01:00Z' - INTERVAL 1 day"):
        for date in ("created_at::date", "created_at::date::timestamp"):
            assert ask(project, f"{TOTALS} WHERE {date} {test}") == totals(20)


def test_a_narrow_question_reads_few_rows_and_chunks(project):
    make_log(project.db, 200, 20, young=5)
    project.write({"api_log": {"lookup": ["body"]}})
    run(project, "--before", "2020-01-11")
    library = Ebbtide(project.policy)
    for condition, cost in {
        "WHERE created_at >= '2020-01-03' AND created_at < '2020-01-04'": (10, 0, 1),
        "WHERE created_at >= '2020-01-13' AND created_at < '2020-01-14'": (10, 10, 0),
        "WHERE id IN (5, 150)": (2, 1, 1),
        "WHERE body = 'request 25' OR body = 'request 155'": (2, 1, 1),
        "a JOIN api_log b USING (id) WHERE a.id = 5": (1, 0, 1),
        "WHERE id = ANY([5, 150, NULL])": (2, 1, 1),
        "WHERE body = ANY(['request 25', 'request 155'])": (2, 1, 1),
        "LIMIT 3": (3, 3, 0),
        "LIMIT 3 OFFSET 4": (3, 7, 0),
        "LIMIT 110": (110, 105, 1),
    }.items():
        answer = library.query(f"SELECT id FROM api_log {condition}")
        reach = answer.streams["api_log"]
        assert (answer.row_count, reach.online_rows_read, reach.chunks_read) == cost, condition


def test_only_needed_columns_are_asked_of_the_source_which_cannot_be_written_to(project, monkeypatch):
    archived_log(project)
    pages, asked = snapshots.pages, []

    def watching(session, select, *rest):
        asked.extend(pick.column.name for pick in select.content)
        yield from pages(session, select, *rest)
        with pytest.raises(Exception, match=r"(?i)read.?only"):
            session.execute("DELETE FROM api_log")

    monkeypatch.setattr(snapshots, "pages", watching)
    assert ask(project, "SELECT count(status) FROM api_log") == [(45,)]
    assert asked == ["id", "status"]


def test_a_table_read_in_pages_is_read_as_of_one_instant(project, monkeypatch):
    if project.db.dialect == "sqlite":
        project.db.execute("PRAGMA journal_mode = WAL")
    make_log(project.db, 60, 6)
    project.write({"api_log": {}})
    project.approve()
    monkeypatch.setattr(snapshots, "_FIRST_PAGE_ROWS", 7)
    monkeypatch.setattr(snapshots, "_MOST_PAGE_ROWS", 7)
    pages = snapshots.pages

    def disturbed(*arguments):
        for page in pages(*arguments):
            assert len(page) < 10
            yield page
            project.db.execute("UPDATE api_log SET created_at = %s WHERE id IN (1, 60)", [datetime(2020, 1, 4, 1)])

    monkeypatch.setattr(snapshots, "pages", disturbed)
    assert ask(project, f"{TOTALS} WHERE created_at >= '2020-01-01'") == totals(60)
    assert ask(project, TOTALS) == totals(60)


@only("sqlite")
def test_sqlite_s_other_spellings_and_storage_classes_are_not_filtered_away(project):
    project.db.execute(
        "CREATE TABLE api_log (id INTEGER PRIMARY KEY, created_at DATETIME, code INT, tag);"
        "INSERT INTO api_log VALUES (1, '2020/01/05', 5.5, 7),"
        "(2, '2020-01-04T23:00:00-08:00', 5, '7'), (3, 'junk', 6, 8)"
    )
    project.write({"api_log": {"lookup": ["code", "tag"]}})
    project.approve()
    for _ in ("online", "partly archived"):
        for condition in ("TRY_CAST(created_at AS timestamptz)::date = '2020-01-05'", "code = 5", "tag = '7'"):
            assert ask(project, f"SELECT id FROM api_log WHERE {condition} ORDER BY id") == [(1,), (2,)], condition
        project.cli("run")
    assert project.db.count("api_log") == 2


@only("sqlite")
def test_short_column_names_and_the_least_integer_are_found(project):
    project.db.execute(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, created_at TEXT, f1 INT, f0 INT);"
        f"INSERT INTO t VALUES (1, '2020-01-01', {-(2**63)}, 0), (2, '2999-01-01', {-(2**63)}, 0)"
    )
    project.write({"t": {"lookup": ["f1"]}})
    run(project)
    assert (
        ask(project, "SELECT sum(id) FROM t") == ask(project, f"SELECT sum(id) FROM t WHERE f1 = {-(2**63)}") == [(3,)]
    )


def test_get_by_composite_uuid_binary_and_text_values_on_an_epoch_table(project):
    uuid, blob = {"postgresql": ("uuid", "bytea"), "mysql": ("uuid", "varbinary(9)"), "sqlite": ("TEXT", "BLOB")}[
        project.db.dialect
    ]
    project.db.execute(
        f"CREATE TABLE event (tenant varchar(9), n bigint, at bigint NOT NULL, trace {uuid}, token {blob},"
        "PRIMARY KEY (tenant, n))"
    )
    start, traces = 1_577_836_800_000, [str(UUID(int=n * 7919 + (1 << 78) + (1 << 63))) for n in range(6)]
    project.db.insert(
        "event",
        [
            ("é'\\" if n % 2 else "b", n * 10**12, start + n * 86_400_000, traces[n], bytes([n, 255, 39]))
            for n in range(6)
        ],
    )
    project.write({"event": {"time": {"column": "at", "unit": "ms"}, "lookup": ["trace", "token"]}})
    run(project, "--before", "2020-01-04")
    library = Ebbtide(project.policy)
    for n in (1, 5):
        for match in ({"tenant": "é'\\", "n": n * 10**12}, {"trace": UUID(traces[n])}, {"token": f"0{n}ff27"}):
            answer = library.get("event", match)
            assert answer.table()["trace"].to_pylist() == [traces[n]], match
            assert answer.streams["event"].chunks_read + answer.streams["event"].online_rows_read == 1
        assert ask(project, "SELECT n FROM event WHERE token = ?", bytes([n, 255, 39])) == [(n * 10**12,)]
        assert ask(project, 'SELECT n FROM event WHERE "at" = ?', start + n * 86_400_000) == [(n * 10**12,)]
    assert library.get("event", {"trace": "not a uuid \0😀"}).row_count == 0
    for match in ({"n": "x"}, {"at": 1}, {"nope": 1}, {}):
        with pytest.raises(PolicyError):
            library.get("event", match)


@only("postgresql")
def test_parameters_stay_values(project):
    archived_log(project)
    library, day = Ebbtide(project.policy), datetime(2020, 1, 2, tzinfo=UTC)
    sql = "SELECT 'é?', count(*) FROM api_log WHERE created_at >= $day AND created_at < $end AND status <> $status"
    answer = library.query(sql, {"day": day, "end": day + timedelta(days=1), "status": "' OR 1=1 --\0"})
    assert (tuples(answer), answer.streams["api_log"].chunks_read) == ([("é?", 10)], 1)
    assert ask(project, "SELECT 1 -?, ?, ?", -1, 0.1, [None, "a"]) == [(2, 0.1, [None, "a"])]
    with pytest.raises(PolicyError, match="parameters"):
        library.query("SELECT ?")


@only("sqlite")
def test_chunks_cut_by_month_or_by_another_column_are_still_found(project):
    archived_log(project, rows=40, days=20, period="month")
    project.write({"api_log": {}})
    project.approve()
    assert ask(
        project, "SELECT id FROM api_log WHERE created_at >= '2020-01-20' AND created_at < '2020-01-21' ORDER BY id"
    ) == [(39,), (40,)]


def test_hard_values_read_the_same_from_every_tier_and_can_be_exported(project):
    project.write({make_hard_values(project.db): {}})
    library, sql = Ebbtide(project.policy), "SELECT COLUMNS(*)::text FROM hard_values ORDER BY id::int"
    online = tuples(library.query(sql, tier="hot"))
    run(project)
    assert (project.db.count("hard_values"), len(online)) == (0, HARD_ROWS)
    # With provenance, Ebbtide reads the files in place of DuckDB.
    assert [row[:-2] for row in tuples(library.query(sql, provenance=True))] == tuples(library.query(sql)) == online
    answer = library.query("FROM hard_values")
    for form in ("csv", "jsonl", "parquet"):
        assert answer.export(project.folder / f"out.{form}").rows == HARD_ROWS
    lines = (project.folder / "out.jsonl").read_bytes().splitlines()
    assert sorted(json.loads(line)["id"] for line in lines) == list(range(HARD_ROWS))


@only("mysql")
def test_a_question_mark_finds_bytes_that_read_as_one(project):
    project.db.execute(
        "CREATE TABLE t (id int PRIMARY KEY, created_at datetime NOT NULL, tag varchar(9) CHARACTER SET cp1250);"
        "INSERT INTO t VALUES (1, '2020-01-01', _cp1250 x'6181'), (2, '2020-01-01', 'a?'), (3, '2020-01-01', 'ab')"
    )
    project.write({"t": {"lookup": ["tag"]}})
    assert ask(project, "SELECT id FROM t WHERE tag = 'a?' ORDER BY id", tier="hot") == [(1,), (2,)]


@only("postgresql")
def test_get_finds_a_value_that_only_an_earlier_type_holds(project):
    project.db.execute(
        "CREATE TABLE t (id bigint PRIMARY KEY, created_at date NOT NULL, code text);"
        "INSERT INTO t VALUES (100000, '2020-01-01', 'abc'), (2, '2999-01-01', '7')"
    )
    project.write({"t": {"lookup": ["code"]}})
    run(project)
    project.db.execute("ALTER TABLE t ALTER id TYPE smallint, ALTER code TYPE integer USING code::integer")
    library = Ebbtide(project.policy)
    for match in ({"id": 100000}, {"code": "abc"}):
        assert library.get("t", match).table()["code"].to_pylist() == ["abc"]
    with pytest.raises(PolicyError, match="can hold"):
        library.get("t", {"id": "abc"})
