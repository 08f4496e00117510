"""The work that the database does follows the old rows, and not the size of the tables."""

import sqlite3

import pytest

from tests.related.tables import YOUNG, ask, create, day, make_orders, start
from tests.support.databases import only

ROWS = 20_000


@pytest.fixture
def work(db, monkeypatch):
    """Gives the rows that the server has read so far, or SQLite's instructions in tens."""
    ticks, connect = [], sqlite3.connect

    def counting(*args, **options):
        connection = connect(*args, **options)
        if db.name in str(args[0]):
            connection.set_progress_handler(lambda: ticks.append(1), 10)
        return connection

    def so_far():
        if db.dialect == "mysql":
            return int(db.rows("SHOW GLOBAL STATUS LIKE 'Rows_read'")[0][1])
        if db.dialect == "sqlite":
            return len(ticks)
        # A backend hands in its counts as it ends.
        while db.count("pg_stat_activity", "backend_type = 'client backend' AND datname = current_database()") > 1:
            pass
        return db.value("SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_user_tables")

    monkeypatch.setattr(sqlite3, "connect", counting)
    return so_far


def test_ten_old_rows_with_a_three_column_key_cost_no_scan(db, project, work):
    key, refers = "a integer, b varchar(8), c integer", {"a, b, c": "big (a, b, c)"}
    rows = ((n // 100, str(n % 10), n, YOUNG if n % (ROWS // 10) else day(1)) for n in range(ROWS))
    create(db, "big", f"{key}, created_at TIME NOT NULL, PRIMARY KEY (a, b, c)", rows)
    create(db, "part", f"{key}, n integer, PRIMARY KEY (n, a)", refers=refers)
    create(db, "pointer", f"{key}, id integer PRIMARY KEY", refers=refers)
    db.execute(
        "INSERT INTO part SELECT a, b, c, c FROM big; INSERT INTO pointer SELECT a, b, c, c FROM big WHERE c % 2 = 1;"
        + ("ANALYZE TABLE big, part, pointer" if db.dialect == "mysql" else "ANALYZE")
    )
    start(project, {"big": {"children": {"part": {"join": {"a": "a", "b": "b", "c": "c"}}}}})
    before = work()
    assert ask(project, "run")["big"]["child_rows_purged"] == 10
    assert 10 < work() - before < ROWS // 10


@only("sqlite")
@pytest.mark.parametrize("collation", ["binary", "nocase"])
def test_a_key_that_starts_with_one_tenants_name_is_searched_in_full(db, project, work, collation):
    columns = (
        f"tenant text COLLATE {collation}, n integer COLLATE {collation}, created_at TIME, PRIMARY KEY (tenant, n)"
    )
    create(db, "big", columns, (("acme", n, YOUNG if n % (ROWS // 10) else day(1)) for n in range(ROWS)))
    start(project, {"big": {}})
    before = work()
    assert ask(project, "run")["big"]["rows_purged"] == 10
    assert work() - before < ROWS // 10


@only("sqlite", "postgresql")
def test_plan_does_not_scan_an_unindexed_table_once_a_row(db, project, work):
    rows = 2000
    make_orders(db, [day(1)] * rows)
    create(db, "item", "id integer PRIMARY KEY, order_id integer", [(n, n) for n in range(1, rows)])
    create(db, "pointer", "id integer PRIMARY KEY, target integer REFERENCES orders", [(n, 1) for n in range(rows)])
    db.execute("ANALYZE")
    project.write({"orders": {"children": {"item": {"join": {"order_id": "id"}}}}})
    before = work()
    planned = ask(project, "plan")["orders"]
    assert (len(planned["missing_indexes"]), planned["stays"]) == (2, {"referenced": 1})
    assert work() - before < 100 * rows
