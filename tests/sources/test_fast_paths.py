"""The quick ways to read, name and delete rows give what the plain ways would."""

import sqlite3
from contextlib import closing

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ebbtide.sources.id_ranges import among_integers
from tests.faults.steps import watching
from tests.support.databases import only
from tests.support.project import make_log

RUNS = st.tuples(st.integers(-300, 300) | st.sampled_from([-(2**63), 2**62, 2**63 - 41]), st.integers(1, 40))


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(RUNS, min_size=1, max_size=6))
def test_a_condition_of_ranges_names_exactly_the_given_ids(runs):
    ids = [start + step for start, length in runs for step in range(length)]
    condition = among_integers("id", pa.array(ids), lambda sql, rest: f"{sql} IN ({str(rest.to_pylist())[1:-1]})")
    nearby = {min(max(each + step, -(2**63)), 2**63 - 1) for each in ids for step in (-1, 0, 1)}
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE t (id INTEGER)")
        database.executemany("INSERT INTO t VALUES (?)", [(each,) for each in nearby])
        assert {row[0] for row in database.execute(f"SELECT id FROM t WHERE {condition}")} == set(ids)


@only("postgresql")
@pytest.mark.parametrize(
    "row",
    [("a\x1fb", 1), ("\x1e", 1), ("a", -(2**63) + 0x5EED), ("x" * 5000, 1)],
    ids=["separator", "null text", "null number", "large"],
)
def test_values_that_look_like_the_packing_survive(db, project, row):
    db.execute("CREATE TABLE t (id int PRIMARY KEY, created_at timestamptz NOT NULL, words text, number bigint)")
    db.insert("t", [(1, "2020-01-01", *row), (2, "2020-01-01", None, None), (3, "2020-01-01", "", 0)])
    copy = db.snapshot("t")
    project.write({"t": {}})
    project.approve()
    assert (project.cli("run").code, db.count("t")) == (0, 0)
    assert project.cli("restore", "t", "--execute").code == 0
    assert db.difference("t", copy) == 0


@pytest.mark.parametrize(
    "change",
    [
        "INSERT INTO api_log VALUES (10, '2999-01-01', 'done', 'in a gap', 1)",
        "UPDATE api_log SET body = 'changed' WHERE id = 11",
        "DELETE FROM api_log WHERE id = 11; INSERT INTO api_log VALUES (10, '2020-01-01', 'done', 'in a gap', 1)",
    ],
    ids=["young row in a gap", "update", "one row for another"],
)
def test_ids_with_gaps_are_purged_only_as_they_were_exported(db, project, change):
    make_log(db, 60, 1)
    db.execute("DELETE FROM api_log WHERE id % 5 = 0")
    project.write({"api_log": {}})
    project.approve()
    changed = []

    def interfere(step):
        if step == ("after", "commit journal purge_begun", 1):
            db.execute(change)
            changed.extend(db.rows("SELECT id, body FROM api_log"))

    with watching(interfere):
        assert project.cli("run").code == 0
    online, archived = db.rows("SELECT id, body FROM api_log"), project.archived("api_log", "id, body")
    assert online == ([(10, "in a gap")] if "2999" in change else [])
    assert set(changed) <= {*online, *archived}
    assert len({row[0] for row in archived}) == len(archived)


def test_pages_whose_ends_are_guessed_list_each_row_once_through_bursts_and_lulls(db, project, monkeypatch):
    monkeypatch.setattr("ebbtide.sources.listing.PAGE_ROWS", 100)
    make_log(db, 1500, 5)
    db.execute("DELETE FROM api_log WHERE id BETWEEN 500 AND 800")
    db.insert("api_log", [(2000 + n, "2020-01-04 12:00:00", "done", None, 0) for n in range(400)])
    ids = sorted(db.rows("SELECT id FROM api_log"))
    project.write({"api_log": {}}, purge=False)
    project.approve()
    assert project.cli("run").code == 0
    assert project.archived("api_log", "id") == ids


def test_a_day_larger_than_chunk_bytes_is_cut_into_chunks_of_like_size(db, project):
    make_log(db, 1000, 1)
    copy = db.snapshot("api_log")
    project.write({"api_log": {"chunk_bytes": "20kB"}})
    project.approve()
    assert (project.cli("run").code, db.count("api_log")) == (0, 0)
    sizes = [
        chunk["expected"] for chunk in project.cli("status", "--chunks", "--json").json["streams"]["api_log"]["chunks"]
    ]
    assert sum(sizes) == 1000
    assert 3 <= len(sizes) <= 6
    assert max(sizes) < 2 * min(sizes)
    assert project.cli("restore", "api_log", "--execute").code == 0
    assert db.difference("api_log", copy) == 0
