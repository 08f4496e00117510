"""Archive, purge and restore in every form, compared inside the database with an untouched copy."""

import pytest

from tests.forms.scenes import ARCHIVE, LOG, approved_log, assert_comes_back, configure, report
from tests.support.databases import DIALECTS, Database, only
from tests.support.hard_values import HARD_ROWS, make_hard_values
from tests.support.project import make_log


@pytest.mark.parametrize("form", ["jsonl", "csv", "table"])
def test_hard_values_come_back_with_children_through_a_revision(project, form):
    db = project.db
    make_hard_values(db, LOG)
    key = "bigint unsigned" if db.dialect == "mysql" else "bigint"
    db.execute(
        f"CREATE TABLE item (id int PRIMARY KEY, log_id {key}, note text, FOREIGN KEY (log_id) REFERENCES {LOG} (id))"
    )
    db.insert("item", [(1, 1, ""), (2, 1, None), (3, 0, 'a,"\n'), (4, 5, "x")])
    children = {"item": {"join": {"log_id": "id"}}}
    configure(project, form, {"purge": False}, children=children)
    report(project, "run")
    db.execute(f"UPDATE {LOG} SET {db.quote('潮汐')} = 'changed' WHERE id = 1")
    db.insert("item", [(5, 0, "late")])
    copies = {table: db.snapshot(table) for table in (LOG, "item")}
    configure(project, form, children=children)
    assert report(project, "run")["revisions"] == 1
    if form == "table":
        assert (db.count(ARCHIVE), db.count(f"{ARCHIVE}_item")) == (HARD_ROWS, 5)
    assert_comes_back(project, copies)


@pytest.mark.parametrize(
    ("db", "dialect"), [(one, other) for one in DIALECTS for other in DIALECTS if one != other], indirect=["db"]
)
def test_hard_values_come_back_from_a_table_in_another_dialect(project, dialect, request):
    vault: Database = request.getfixturevalue(dialect)
    if dialect == "mysql":
        vault.execute("SET GLOBAL innodb_flush_log_at_trx_commit = 1")
        request.addfinalizer(lambda: vault.execute("SET GLOBAL innodb_flush_log_at_trx_commit = 0"))
    copy = project.db.snapshot(make_hard_values(project.db, LOG))
    sources = {"app": {"url": project.db.url}, "vault": {"url": vault.url}}
    configure(project, "table", {"sources": sources}, archive_table={"source": "vault", "table": "old_log"})
    report(project, "run")
    assert vault.rows("SELECT id FROM old_log ORDER BY id") == [(n,) for n in range(HARD_ROWS)]
    assert_comes_back(project, {LOG: copy})


def test_the_format_may_change_between_runs(project):
    db = project.db
    make_log(db, 8, 4)
    for day, form in enumerate(["csv", "table", "parquet", "jsonl"], 2):
        configure(project, form, {"purge": False})
        assert report(project, "run", "--before", f"2020-01-0{day}")["rows_archived"] == 2
    db.execute(f"UPDATE {LOG} SET status = 'changed' WHERE id IN (1, 3)")
    copy = db.snapshot(LOG)
    configure(project, "jsonl")
    assert report(project, "run")["revisions"] == 2
    assert [path.suffixes[-1] for path in project.data_files(LOG)] == [".gz", ".gz", ".parquet", ".gz"]
    assert db.count(ARCHIVE) == 0
    assert_comes_back(project, {LOG: copy})


@only("sqlite")
@pytest.mark.parametrize("form", ["jsonl", "csv"])
def test_one_changed_byte_stops_the_purge(project, form):
    approved_log(project, form, top={"purge": False})
    report(project, "run")
    path = project.data_files(LOG)[0]
    data = bytearray(path.read_bytes())
    data[4] ^= 1  # in gzip's own timestamp, which no decoder checks
    path.write_bytes(data)
    configure(project, form)
    report(project, "verify", code=5)
    report(project, "run", code=5)
    assert project.db.count(LOG) == 6
