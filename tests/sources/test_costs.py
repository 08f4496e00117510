"""How many rows the server reads, by its own counters, and what a connection costs the client."""

import gc
import ssl
import tracemalloc
from datetime import datetime, timedelta

import pytest

from ebbtide.lifecycle.export import spool, surveying
from ebbtide.sources import listing
from ebbtide.sources.base import Select, Session
from tests.sources.trips import TIME, connected, declare, periods, succeed
from tests.support.databases import only
from tests.support.project import make_log

OLD, DAYS, YOUNG = 120, 12, 20_000


def rows_read(db) -> int:
    if db.dialect == "mysql":
        return sum(int(value) for _, value in db.rows("SHOW GLOBAL STATUS LIKE 'Handler_read%'"))
    # A backend reports its counts before it leaves this list.
    others = "datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()"
    while db.count("pg_stat_activity", others):
        pass
    return db.value(
        "SELECT seq_tup_read + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes) FROM pg_stat_user_tables"
    )


def cost_of_run(db, project) -> int:
    db.execute("ANALYZE t" if db.dialect == "postgresql" else "ANALYZE TABLE t")
    before = rows_read(db)
    succeed(project, "run")
    return rows_read(db) - before


def make_scattered(db, young: int) -> dict[str, list[int]]:
    """Each day's old rows lie all along the key. Gives their ids."""
    step = (young + OLD) // OLD
    days = {n * step: datetime(2020, 1, 1) + timedelta(days=n * 5 % DAYS) for n in range(OLD)}
    db.execute(f"CREATE TABLE t (id bigint PRIMARY KEY, created_at {TIME[db.dialect]} NOT NULL)")
    db.insert("t", ((n, days.get(n, "2999-01-01")) for n in range(young + OLD)))
    return {str(day.date()): [n for n in days if days[n] == day] for day in days.values()}


@only("postgresql", "mysql")
def test_an_unindexed_time_column_costs_one_pass_not_one_a_period(db, project):
    expected = make_scattered(db, YOUNG)
    declare(project, "t")
    # Along the key once to find where a page ends, and once to read the page.
    assert YOUNG <= cost_of_run(db, project) < 2.5 * YOUNG
    assert periods(project) == expected


@pytest.mark.parametrize("indexed", [False, True])
def test_many_pages_and_keys_spilled_to_disk_lose_no_row(db, project, monkeypatch, indexed):
    expected = make_scattered(db, 200)
    if indexed:
        db.execute("CREATE INDEX i ON t (created_at)")
    real_pages, real_file, files = listing.pages, spool.tempfile.TemporaryFile, []
    monkeypatch.setattr(listing, "pages", lambda *args: real_pages(*args[:3], 17))
    monkeypatch.setattr(spool.tempfile, "TemporaryFile", lambda **options: files.append(1) or real_file(**options))
    for module in (spool, surveying):
        monkeypatch.setattr(module, "MEMORY_BYTES", 100)
    declare(project, "t")
    succeed(project, "run")
    assert (periods(project), db.count("t")) == (expected, 200)
    assert files


@only("postgresql", "mysql")
@pytest.mark.parametrize("key", ["a, b, c", "b"])
def test_small_chunks_of_a_large_table_read_about_as_many_rows_as_are_old(db, project, key):
    db.execute(
        f"""CREATE TABLE t (a int, b varchar(36), c int, created_at {TIME[db.dialect]} NOT NULL, PRIMARY KEY ({key}));
        CREATE INDEX i ON t (created_at)"""
    )
    db.insert("t", ((n % 2, f"k{n}", n, "2999-01-01" if n % 2001 else "2020-01-01") for n in range(YOUNG)))
    declare(project, "t", chunk_rows=4)
    # MySQL's counters include what is read from its catalog.
    assert cost_of_run(db, project) < YOUNG / 20
    assert db.count("t") == YOUNG - 10


@only("postgresql", "mysql")
def test_plan_repeats_no_question_about_a_table(db, project, monkeypatch):
    make_log(db, 2, 1)
    declare(project, "api_log")
    asked, rows = [], Session.rows
    monkeypatch.setattr(Session, "rows", lambda session, sql: asked.append(sql) or rows(session, sql))
    succeed(project, "plan")
    about = [sql for sql in asked if "api_log" in sql]
    assert 5 < len(about) == len(set(about))


@only("mysql")
def test_tls_that_verifies_nothing_loads_no_certificates(db, project, monkeypatch):
    make_log(db, 2, 1)
    project.write({"api_log": {}}, ledger=db.url)
    loaded = []
    monkeypatch.setattr(ssl.SSLContext, "load_default_certs", lambda *args: loaded.append(args))
    project.approve()
    assert not loaded


def test_plan_shows_the_databases_verdict_and_the_index_to_add(db, project):
    make_log(db, 10, 2, indexed=False, young=2000)
    declare(project, "api_log")
    scan, search = {"postgresql": ("Seq Scan", "Index"), "mysql": ("ALL", "range"), "sqlite": ("SCAN", "SEARCH")}[
        db.dialect
    ]
    before = succeed(project, "plan")["index"]
    assert (before["indexed"], scan in before["explain"]) == (False, True)
    assert before["advice"] in succeed(project, "check")["warnings"][0]

    db.execute(before["advice"])
    db.execute("ANALYZE TABLE api_log" if db.dialect == "mysql" else "ANALYZE api_log")
    after = succeed(project, "plan")["index"]
    assert (after["indexed"], search in after["explain"], after["advice"]) == (True, True, None)


@only("postgresql", "sqlite")
def test_plan_names_the_index_that_a_referring_table_lacks(db, project):
    """InnoDB makes that index by itself."""
    make_log(db, 2, 1)
    db.execute("CREATE TABLE note (id int PRIMARY KEY, log_id bigint REFERENCES api_log (id))")
    declare(project, "api_log")
    (statement,) = succeed(project, "plan")["missing_indexes"]
    assert statement.endswith('"note" ("log_id");')
    db.execute(statement)
    assert succeed(project, "plan")["missing_indexes"] == []


@only("mysql")
def test_ten_old_rows_among_200_000_with_a_three_column_key_cost_no_scan(db, project):
    db.execute(
        """CREATE TABLE t (a int, b varchar(36), c int, created_at datetime NOT NULL, PRIMARY KEY (a, b, c),
        KEY (created_at));
        INSERT INTO t WITH RECURSIVE d (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM d WHERE n < 499)
        SELECT x.n % 2, CONCAT('k', x.n), y.n, IF(x.n % 50 = 0 AND y.n = 7, '2020-01-01', '2999-01-01')
        FROM d AS x, d AS y WHERE y.n < 400"""
    )
    declare(project, "t")
    # Most of the count is what is read from the catalog.
    assert cost_of_run(db, project) < 1000
    assert db.count("t") == 199_990


@only("postgresql")
def test_scattered_keys_are_found_by_their_times_not_by_a_scan_for_each_chunk(db, project):
    db.execute(
        "CREATE TABLE t (id uuid PRIMARY KEY, created_at timestamptz NOT NULL); CREATE INDEX i ON t (created_at);"
        "INSERT INTO t SELECT md5(n::text)::uuid, timestamptz '2020-01-01 UTC' + n * interval '1 min' "
        "FROM generate_series(0, 14399) AS n"
    )
    declare(project, "t")
    # Each row is listed, exported and deleted; a second pass finds the dead entries.
    assert cost_of_run(db, project) < 6 * 14_400
    assert (db.count("t"), len(project.archived("s"))) == (0, 14_400)


@pytest.mark.parametrize("way", ["rows", "read"])
def test_a_connection_keeps_no_list_of_keys_that_it_has_sent(project, db, way):
    make_scattered(db, young=0)
    padding = "x" * 100_000
    with connected(project) as session:
        table = session.describe(session.find("t"))

        def found(key: int) -> int:
            tail = f"FROM t WHERE id = {key} AND '{padding}' <> ''"
            if way == "rows":
                return len(session.rows(f"SELECT id {tail}"))
            return len(session.read(Select(table, session.picks(table, ["id"]), tail)))

        assert found(0) == 1
        tracemalloc.start()
        try:
            assert sum(map(found, range(1, 41))) == 40
            gc.collect()
            kept = tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()
    assert kept < 10 * len(padding)
