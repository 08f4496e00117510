"""What every kind of ledger does."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import date

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import NullPool, create_engine

import ebbtide
from ebbtide.errors import LedgerError, LockedError
from ebbtide.ledger import Chunk, Entry, Kind, Ledger, State, schema
from ebbtide.ledger.database import LAYOUT, VERSION_TABLE, Database
from tests.faults.scenes import LOG, approved_log, assert_recovers, drop_connections, run
from tests.support.databases import only
from tests.support.project import Project

CHUNK = Chunk("log", "20200101-0001", 1, "a" * 12, date(2020, 1, 1), -(2**62), 2**62, "basis", "run")


@pytest.fixture
def open_database(project):
    opened, db = [], project.db
    project.write({LOG: {}}, ledger=db.url if db.server else None)
    address = ebbtide.Ebbtide(project.policy).policy.ledger_address()

    def open_database():
        opened.append(Database.on_server(address) if address else Database.in_file(db.name))
        return opened[-1]

    yield open_database
    for database in opened:
        database.close()


@pytest.fixture
def ledger(open_database):
    database = open_database()
    database.migrate()
    return Ledger(database)


def test_migrations_started_side_by_side_make_the_schema(db, open_database):
    assert open_database().layout() is None
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(Database.migrate, [open_database() for _ in range(3)]))
    assert open_database().layout() == LAYOUT
    driver = {"sqlite": "sqlite", "postgresql": "postgresql+psycopg", "mysql": "mysql+pymysql"}[db.dialect]
    with create_engine(f"{driver}://", creator=db.connect, poolclass=NullPool).connect() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, schema.metadata) == []


def test_a_newer_layout_is_refused(db, ledger, open_database):
    db.execute(f"UPDATE {VERSION_TABLE} SET version_num = '9999'")
    with pytest.raises(LedgerError, match="upgrade Ebbtide"):
        open_database().migrate()


def test_chunks_come_back_as_they_were_saved(ledger):
    lease = ledger.take_lease("log", "run")
    later = replace(CHUNK, id="20200102-0001", period=date(2020, 1, 2), state=State.FAILED, cause="store")
    changed = replace(CHUNK, state=State.PURGING, marks=bytes(range(256)) * 1000, size=2**40)
    ledger.save(lease, later, CHUNK)
    ledger.save(lease, changed, durable=True)
    assert ledger.chunks("log") == [changed, later]
    assert ledger.chunks("log", (later.period, later.period)) == [later]
    assert ledger.chunks("LOG") == []
    ledger.drop_attempts(lease, [State.FAILED])
    assert ledger.chunks("log") == [changed]


def test_a_lease_that_was_taken_over_records_nothing(ledger, open_database):
    first, apart = ledger.take_lease("log", "one"), ledger.take_lease("other", "one")
    second = Ledger(open_database()).take_lease("log", "two")
    assert second.fence > first.fence
    for stale in (first, replace(first, fence=second.fence)):
        with pytest.raises(LockedError):
            ledger.save(stale, CHUNK)
    ledger.renew(apart)
    assert ledger.chunks("log") == []


def test_entries_are_found_by_stream_kind_and_number(ledger):
    kinds = [Kind.APPROVAL, Kind.PIN, Kind.PIN, Kind.PIN]
    entries = [Entry(n, str(n) * 64, str(kind), "log", "now", {"by": "赵 🙂 ?%s"}) for n, kind in enumerate(kinds, 1)]
    twin = replace(entries[-1], sha256="f" * 64, stream="other")
    ledger.index("store", entries)
    ledger.index("store", [entries[0], twin])
    assert ledger.entries("store", None) == [*entries, twin]
    assert ledger.entries("store", "log", [Kind.PIN], after=2) == entries[2:]
    assert ledger.entries("store", "log", [Kind.APPROVAL], last=1) == entries[:1]
    assert (ledger.head("store"), ledger.head("another")) == ((4, ["4" * 64, "f" * 64]), (0, []))


def test_the_view_gives_a_group_the_boundary_that_all_its_members_have_reached(db, ledger):
    def reach(name, day, online, members):
        ledger.register(name, "store", "both", members)
        ledger.note_progress(ledger.take_lease(name, "run"), 1, date(2020, 1, day), online)

    def view():
        rows = db.rows("SELECT kind, name, archived_before, online_rows FROM ebbtide_boundaries")
        return {(kind, name): (day and str(day), online) for kind, name, day, online in rows}

    reach("a", 9, 2, ["a", "b"])
    assert (view()["stream", "a"], view()["group", "both"][0]) == (("2020-01-09", 2), None)
    assert ledger.stream("b") is None
    reach("b", 5, 1, ["a", "b"])
    assert view()["group", "both"] == ("2020-01-05", 3)
    ledger.register("a", "store", "both", ["a"])
    assert view()["group", "both"] == ("2020-01-09", 2)


@only("postgresql", "mysql")
def test_a_connection_that_the_server_ended_is_opened_again(db, ledger):
    lease = ledger.take_lease("log", "run")
    drop_connections(db)
    ledger.save(lease, CHUNK)
    assert ledger.chunks("log") == [CHUNK]


@only("postgresql", "mysql")
def test_a_run_keeps_its_records_on_a_server_and_a_rebuild_makes_them_again(db, sqlite, tmp_path):
    project = Project(tmp_path, sqlite)
    copy = approved_log(project, top={"ledger": db.url})
    expected = [(LOG, date.fromisoformat(run(project)["archived_before"]))]
    assert db.rows("SELECT name, archived_before FROM ebbtide_boundaries") == expected
    db.execute(f"DROP TABLE {VERSION_TABLE}; DROP TABLE ebbtide_chunks")
    assert project.cli("ledger", "rebuild").code == 0
    assert db.rows("SELECT name, archived_before FROM ebbtide_boundaries") == expected
    assert db.count("ebbtide_chunks", "state = 'purged'") == 2
    assert not list(project.state_dir.glob("ledger*"))
    assert_recovers(project, copy)


@only("postgresql", "mysql")
def test_a_ledger_that_refuses_the_login_is_reported_without_the_password(db, sqlite, tmp_path):
    project = Project(tmp_path, sqlite)
    scheme, _, place = db.url.partition("://")
    project.write({LOG: {}}, ledger=f"{scheme}://nobody:hunter2@{place.rpartition('@')[2]}")
    result = project.cli("run")
    assert result.code == 1
    assert "ledger cannot be used" in result.err
    assert "hunter2" not in result.out + result.err


@only("sqlite")
def test_finding_the_last_approval_does_not_walk_the_journal(ledger, monkeypatch):
    query, plans = ledger.database.query, []
    monkeypatch.setattr(
        ledger.database, "query", lambda sql, *values: plans.extend(query(f"EXPLAIN QUERY PLAN {sql}", *values)) or []
    )
    ledger.entries("store", "log", [Kind.APPROVAL], last=1)
    assert ["ebbtide_journal_by_kind" in plan[-1] for plan in plans] == [True]
