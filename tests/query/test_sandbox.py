"""SQL reads the declared streams and does nothing else."""

import duckdb
import pytest

from ebbtide import Ebbtide, EbbtideError, PolicyError
from ebbtide.query.engine import Engine
from tests.query.helpers import TOTALS, archived_log, ask, totals, tuples
from tests.support.databases import only

pytestmark = only("sqlite")


def test_anything_but_one_select_over_the_streams_is_refused(project):
    archived_log(project)
    project.db.execute("CREATE TABLE undeclared (id INTEGER PRIMARY KEY)")
    own, other, new = project.data_files("api_log")[0], project.folder / "other.csv", project.folder / "new"
    other.write_text("a\n1\n")
    library = Ebbtide(project.policy)
    for sql in [
        "",
        "SELECT 1; SELECT 2",
        "DELETE FROM api_log",
        "WITH gone AS (DELETE FROM api_log RETURNING id) FROM gone",
        f"COPY api_log TO '{new}'",
        f"ATTACH '{new}'",
        "INSTALL no_such_extension",
        "SET enable_external_access = true",
        "PRAGMA version",
        "EXPLAIN ANALYZE FROM api_log",
        "SHOW ALL TABLES",
        "FROM undeclared",
        "FROM temp.main.api_log",
        "FROM _ebbtide_1, api_log",
        f"FROM '{other}'",
        f"FROM api_log, '{own}'",
        f"FROM api_log WHERE id IN (SELECT id FROM read_parquet('{own}'))",
        f'WITH "{own}" AS (FROM \'{own}\') FROM api_log, "{own}"',
        "FROM pg_settings, (WITH pg_settings AS (SELECT 1) FROM pg_settings)",
        "FROM query('SELECT 1')",
        "FROM duckdb_secrets()",
        "SELECT current_setting('temp_directory')",
        "SELECT getenv('HOME')",
        "SELECT " + "(" * 3000 + "1" + ")" * 3000,
        "SELECT 1" + " " * 2**20,
    ]:
        with pytest.raises(PolicyError):
            library.query(sql)
    assert not new.exists()
    assert tuples(library.query(TOTALS)) == totals(45)


def test_the_engine_itself_reaches_no_other_file_and_cannot_be_unlocked(project):
    (other := project.folder / "other.csv").write_text("a\n1\n")
    assert duckdb.connect().execute(f"FROM read_csv('{other}')").fetchall() == [(1,)]
    with Engine.start("UTC", [f"{project.store}/"]) as engine:
        engine.lock()
        for sql in (f"FROM read_csv('{other}')", f"FROM read_csv('{project.store}/../other.csv')", "SET threads = 1"):
            with pytest.raises(EbbtideError):
                engine.run(sql)


def test_reading_statements_of_every_shape_pass(project):
    archived_log(project)
    counting = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 3)"
    assert ask(project, f"{counting} SELECT count(*) FROM n JOIN api_log ON id = i, range(2);") == [(6,)]
    assert [row[0] for row in ask(project, "DESCRIBE api_log")] == ["id", "created_at", "status", "body", "amount"]
    assert ask(project, "SELECT count FROM (SUMMARIZE api_log) LIMIT 1") == [(45,)]


def test_errors_are_one_sentence_and_quote_no_row(project):
    archived_log(project)
    for sql, hint in {
        "SELECT body::int FROM api_log": "Conversion Error",
        "SELECT error(body) FROM api_log": "Invalid Input Error",
        "SELECT stauts FROM api_log": "status",
        "SELECT * FROM api_lgo": "api_log",
        "SELECT now() AT TIME ZONE 'Asia/Shanghia'": "time zone",
        "SELEC 1": "syntax error",
    }.items():
        result = project.cli("query", sql)
        assert (result.code, result.out, result.err.count("\n")) == (2, "", 1), result
        assert hint in result.err
        assert "request" not in result.err
