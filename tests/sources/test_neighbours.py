"""InnoDB locks the row after a range that it walks. A purge leaves that row alone, whatever its ids are like."""

from contextlib import closing

import pytest

from tests.support.databases import only

IDS = {
    "consecutive": lambda n: n,
    "negative": lambda n: n - 10_000,
    "huge": lambda n: n + 2**63,
    "every other": lambda n: n * 2,
    "in bursts": lambda n: n + (n + 25) // 50 * 10_000,
}


@only("mysql")
@pytest.mark.parametrize("ids", IDS)
def test_a_lock_on_the_row_after_the_last_is_not_waited_for(project, db, monkeypatch, ids):
    monkeypatch.setattr("ebbtide.sources.mysql.session.LOCK_TIMEOUT_SECONDS", 0)
    key, kind = IDS[ids], "bigint unsigned" if ids == "huge" else "bigint"
    db.execute(f"CREATE TABLE log (id {kind} PRIMARY KEY, created_at datetime NOT NULL, KEY (created_at))")
    db.insert("log", [(key(n), "2020-01-01" if n <= 200 else "2099-01-01") for n in range(1, 1001)])
    project.write({"log": {}})
    project.approve()
    with closing(db.connect()) as writer:
        writer.begin()
        writer.cursor().execute("SELECT 1 FROM log WHERE id = %s FOR UPDATE", [key(201)])
        report = project.cli("run", "--json").json["streams"]["log"]
    assert (report["rows_purged"], report["retries"], db.count("log")) == (200, 0, 800)
