import re
import sqlite3
from datetime import datetime

import pytest

from ebbtide.policy import load_policy
from ebbtide.sources.base import Session
from tests.support.databases import only
from tests.support.project import make_log


def draft(project, monkeypatch):
    result = project.cli("init", project.db.url, "--json")
    assert result.code == 0, result
    if variable := result.json["variable"]:
        monkeypatch.setenv(variable, project.db.url)
    return {each["table"]: each for each in result.json["tables"]}


def uncomment(project):
    text = re.sub(r"(?m)^  # ", "  ", project.policy.read_text("utf-8")).replace("purge: false", "purge: true")
    project.policy.write_text(text, "utf-8")


def test_a_draft_touches_nothing_until_uncommented_and_then_passes_check(db, project, monkeypatch):
    make_log(db, 60, 6)
    for name in ("invoices", "audit_log", "users"):
        make_log(db, 1, 1, table=name)
    make_log(db, 4, 2, table="orders", indexed=False)
    db.execute("CREATE TABLE order_items (id int PRIMARY KEY, o bigint, FOREIGN KEY (o) REFERENCES orders (id))")
    db.execute("CREATE TABLE pings (id int PRIMARY KEY, ts bigint NOT NULL)")
    db.execute("CREATE TABLE keyless (created_at date)")
    db.execute("CREATE TABLE people (id int PRIMARY KEY, birth_date date)")
    db.insert("order_items", [(1, 1)])
    db.insert("pings", [(1, 1_600_000_000_000)])
    found = draft(project, monkeypatch)
    log = found["api_log"]
    assert (log["rows"], log["oldest"], log["rows_a_day"], log["indexed"]) == (60, "2020-01-01", 10, True)
    assert {name: each["protected"] for name, each in found.items() if each["protected"]} == {
        "invoices": "financial",
        "audit_log": "audit",
        "users": "state",
    }
    assert (found["order_items"]["child_of"], found["pings"]["unit"]) == ("orders", "ms")
    text = project.policy.read_text()
    assert "keyless has no key" in text and "people: No column" in text and re.search(r"## .*CREATE INDEX", text)
    refused = project.cli("run")
    assert refused.code == 2 and "uncomment" in refused.err
    uncomment(project)
    assert project.cli("check").code == 0
    project.approve()
    assert project.cli("run").code == 0
    left = [db.count(name) for name in ("api_log", "orders", "order_items", "pings", "invoices", "audit_log", "users")]
    assert left == [0, 0, 0, 0, 1, 1, 1]


def test_names_stay_text_whatever_they_hold(db, project, monkeypatch):
    offered = ["null", "a: b #c", "x\npurge: true", "日志", 'it\'s "so"', "_hid", "a b", "a_b", "*s", "n\u2028l", "a.b"]
    protected = ["invoice, [old]", "${HOME} tax", "old.payments", "refund\nx"]
    column = db.quote("at: #1")
    for name in [*offered, *protected, "${HOME}"]:
        db.execute(f"CREATE TABLE {db.quote(name)} (id int PRIMARY KEY, {column} date)")
    found = draft(project, monkeypatch)
    assert "cannot be written" in found["${HOME}"]["refusal"]
    uncomment(project)
    policy = load_policy(project.policy)
    assert sorted(stream.table for stream in policy.streams.values()) == sorted(offered)
    assert {stream.time.column for stream in policy.streams.values()} == {"at: #1"}
    assert all(policy.is_protected("app", name) for name in protected)
    assert project.cli("check").code == 0


@only("sqlite")
def test_a_large_table_is_probed_and_never_scanned(db, project, monkeypatch):
    db.execute("CREATE TABLE hits (id INTEGER PRIMARY KEY, created_at TEXT)")
    db.execute(
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 300000) "
        "INSERT INTO hits SELECT i, datetime('2020-01-01', i || ' minutes') FROM n"
    )
    steps, connect = [], sqlite3.connect

    def counting(*args, **options):
        connection = connect(*args, **options)
        connection.set_progress_handler(lambda: steps.append(1), 1000)
        return connection

    monkeypatch.setattr(sqlite3, "connect", counting)
    hits = draft(project, monkeypatch)["hits"]
    assert (hits["rows"], hits["rows_a_day"], hits["oldest"]) == (300_000, 1440, "2020-01-01")
    assert 0 < len(steps) < 300


@only("postgresql", "mysql")
def test_a_server_is_asked_only_for_estimates_and_bounded_reads(db, project, monkeypatch):
    make_log(db, 3, 1)
    db.insert("api_log", ((n, datetime(2021, 1, 1), "done", None, None) for n in range(4, 20_001)))
    db.execute("ANALYZE api_log" if db.dialect == "postgresql" else "ANALYZE TABLE api_log")
    asked, rows = [], Session.rows
    monkeypatch.setattr(Session, "rows", lambda self, sql: asked.append(sql) or rows(self, sql))
    assert 15_000 < draft(project, monkeypatch)["api_log"]["rows"] < 25_000
    reads = [sql for sql in asked if re.match(r'SELECT .* FROM ["`]\w+["`]\.["`]api_log', sql)]
    assert reads and [sql for sql in reads if " LIMIT " not in sql] == []


@only("postgresql")
@pytest.mark.parametrize("secret", [":hunter2@", "?sslpassword=hunter2"])
def test_a_password_becomes_a_variable(db, project, monkeypatch, secret):
    monkeypatch.setenv("DATABASE_URL", "sqlite:///another.db")
    url = db.url + secret if secret[0] == "?" else re.sub(r"(//\w+)(:[^@]*)?@", rf"\1{secret}", db.url)
    result = project.cli("init", url)
    assert result.code == 0 and "set DATABASE_URL_2" in result.out
    assert "hunter2" not in project.policy.read_text() + result.out + result.err
    assert 'url: "${DATABASE_URL_2}"' in project.policy.read_text()


def test_a_file_is_never_overwritten_and_a_failure_leaves_none(site):
    assert site.cli("init", f"sqlite:///{site.folder}/absent.db").code != 0
    assert site.cli("init", "oracle://me:hunter2@db/app").code == 2
    assert not site.policy.exists() and not (site.folder / "absent.db").exists()
    site.policy.write_text("mine")
    result = site.cli("init", site.db.url)
    assert (result.code, site.policy.read_text()) == (2, "mine") and "never overwrites" in result.err
