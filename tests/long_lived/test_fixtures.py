"""Stores and ledgers that earlier versions wrote. If one of these fails, mend the product, never the fixture."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest
import yaml

from ebbtide.sources import schemas
from tests.long_lived.story import FORMS, TENANTS, WHO, do, schema_numbers
from tests.support.databases import Database, only
from tests.support.hard_values import HARD_ROWS
from tests.support.project import Project

FIXTURES = {path.stem: json.loads(path.read_text()) for path in sorted(Path(__file__).parent.glob("fixtures/*.json"))}
every_fixture = pytest.mark.parametrize("name", FIXTURES)


def fixtures_with(fact: str) -> pytest.MarkDecorator:
    return pytest.mark.parametrize("name", [name for name, facts in FIXTURES.items() if fact in facts])


@pytest.fixture
def copy(name, tmp_path, monkeypatch) -> Path:
    with tarfile.open(Path(__file__).parent / f"fixtures/{name}.tar.xz") as tar:
        tar.extraction_filter = getattr(tarfile, "data_filter", None)
        tar.extractall(tmp_path / name)
    monkeypatch.delenv("EBBTIDE_CHUNK_KEYS", raising=False)
    monkeypatch.delenv("EBBTIDE_KEYS", raising=False)
    if (keys := tmp_path / name / "throwaway.keys").exists():
        monkeypatch.setenv("EBBTIDE_KEYS", str(keys))
    return tmp_path / name


@pytest.fixture
def shop(copy) -> Project:
    return Project(copy / "shop", Database(None, copy / "shop/app.db"))


def with_its_tables(folder: Path, db: Database, monkeypatch) -> Project:
    monkeypatch.setenv("APP_URL", db.url)
    db.execute((folder / "tables.sql").read_text("utf-8"))
    return Project(folder, db)


def approve_the_move(project: Project) -> None:
    """Only the URLs differ from what was approved. Anything else would make every user approve again."""
    for stream in do(project, "approve", *WHO, "--no-count")["streams"].values():
        assert {change["key"] for change in stream["changes"]} - {"archive_table"} == {"source", "store"}


def queried(project: Project, table: str, where: str = "true") -> list[list]:
    return [list(row.values()) for row in do(project, "query", f"FROM {table} WHERE {where} ORDER BY id")["rows"]]


def online(project: Project, tables) -> dict[str, list[list]]:
    return {table: [list(row) for row in project.db.rows(f"SELECT * FROM {table} ORDER BY id")] for table in tables}


def ids_online(project: Project, tables) -> dict[str, list[int]]:
    return {table: [row[0] for row in rows] for table, rows in online(project, set(tables) - {"item"}).items() if rows}


def end_the_grace(shop: Project, facts: dict) -> None:
    if erasure := facts.get("erasure"):
        user, ticket = erasure["in_grace"]
        assert queried(shop, "orders", f"user_id = {user}") == []
        do(shop, "erasures", "cancel", ticket, *WHO)
        assert shop.db.count("users", "deleted_at IS NOT NULL") == 0


def test_no_fixture_is_missing():
    assert {"1-first-release", "2-erasure", "3-two-connections"} <= FIXTURES.keys()


@every_fixture
@pytest.mark.parametrize("ledger", ["kept", "lost"])
def test_it_verifies_answers_and_restores(name, shop, ledger):
    facts = FIXTURES[name]
    if ledger == "lost":
        shutil.rmtree(shop.state_dir)
    else:
        assert do(shop, "status", "--offline")["streams"]["orders"]["last_run"]
    do(shop, "verify")
    do(shop, "audit", "verify")
    assert [list(row.values()) for row in do(shop, "get", "orders", "user_id=1")["rows"]] == [
        row for row in facts["rows"]["orders"] if row[2] == 1
    ]
    approve_the_move(shop)
    end_the_grace(shop, facts)
    assert {table: queried(shop, table) for table in facts["rows"]} == facts["rows"]
    for stream in facts["rows"].keys() - {"item"}:
        do(shop, "restore", stream, "--execute")
    assert online(shop, facts["rows"]) == facts["rows"]


@every_fixture
def test_runs_go_on_from_it(name, shop):
    facts = FIXTURES[name]
    approve_the_move(shop)
    end_the_grace(shop, facts)
    shop.db.insert("calls", [late := [99, "2020-01-01 12:00:00", 1, "late"]])
    # Only the checkpoint shows that this row was not purged, and so needs a revision and is no conflict.
    shop.db.execute("UPDATE mails SET body = 'changed' WHERE id = 3")
    do(shop, "run")
    assert ids_online(shop, facts["rows"]) == facts["stay"]
    assert queried(shop, "visits") == facts["rows"]["visits"]
    for hold in facts["holds"]:
        do(shop, "hold", "release", hold, *WHO)
    do(shop, "run")
    assert ids_online(shop, facts["rows"]) == facts["pinned"]
    mails = [[*row[:3], "changed"] if row[0] == 3 else row for row in facts["rows"]["mails"]]
    expected = facts["rows"] | {"visits": [], "calls": [*facts["rows"]["calls"], late], "mails": mails}
    assert {table: queried(shop, table) for table in expected} == expected
    assert not any(stream["stray"] for stream in do(shop, "verify")["streams"].values())
    do(shop, "audit", "verify")


@fixtures_with("erasure")
def test_its_erasure_still_binds_and_its_receipt_verifies(name, shop):
    user, ticket = FIXTURES[name]["erasure"]["erased"]
    do(shop, "receipt", "verify", shop.folder / "receipt.json", "--key", shop.folder / "public.pem")
    do(shop, "receipt", "show", ticket, "--output", shown := shop.folder / "again.json")
    assert shown.read_bytes() == (shop.folder / "receipt.json").read_bytes()
    approve_the_move(shop)
    shop.db.insert("sealed_csv", [(50, "2020-01-01 12:00:00", user, "back after a failover")])
    assert queried(shop, "sealed_csv", "id = 50") == []
    run = do(shop, "run", "sealed_csv")["streams"]["sealed_csv"]
    assert (run["rows_archived"], shop.db.count("sealed_csv")) == (0, 0)
    do(shop, "erase", "user", "user_id=1", "--execute", "--accept-only", *WHO)
    assert queried(shop, "sealed_parquet", "user_id = 1") == []


@every_fixture
def test_every_hard_value_comes_back_from_every_form(copy, db, monkeypatch):
    project, tables = with_its_tables(copy / db.dialect, db, monkeypatch), [f"as_{form}" for form in FORMS]
    untouched = db.snapshot(tables[0])
    db.execute("; ".join(f"DELETE FROM {table}" for table in tables))
    do(project, "verify")
    approve_the_move(project)
    for table in tables:
        do(project, "restore", table, "--execute")
        assert (db.count(table), db.difference(table, untouched)) == (HARD_ROWS, 0), table


@pytest.mark.parametrize("name", [name for name in FIXTURES if name not in ("1-first-release", "2-erasure")])
@pytest.mark.parametrize("ledger", ["kept", "lost"])
def test_its_tickets_still_say_how_their_ids_were_defined(shop, ledger):
    if ledger == "lost":
        shutil.rmtree(shop.state_dir)
    # Before any command that would record the policy's ids for tickets that lack them.
    written = shop.policy.read_text()
    policy = yaml.safe_load(written)
    policy["subjects"]["user"]["ids"]["user_id"]["ignore_case"] = True
    shop.policy.write_text(yaml.safe_dump(policy))
    refused = shop.cli("query", "FROM orders")
    assert refused.code == 2 and "ignore_case: false" in refused.err
    shop.policy.write_text(written)
    assert queried(shop, "orders", "user_id = 2") == []


@only("mysql")
@fixtures_with("pair")
@pytest.mark.parametrize("second", ["committed", "rolled back"])
def test_each_of_two_transactions_in_doubt_is_judged_by_its_own_rows(copy, db, monkeypatch, second):
    """The ledger is the same whether the kill came just before the second commit or just after it."""
    project = with_its_tables(copy / "pair", db, monkeypatch)
    db.execute("DELETE FROM log WHERE id = 2" + " OR id = 3" * (second == "committed"))
    # In place of a purged row this is an impostor, and otherwise an update.
    db.execute("UPDATE log SET body = 'later' WHERE id IN (1, 4)")
    do(project, "verify")
    approve_the_move(project)
    assert [problem["cause"] for problem in do(project, "run", code=3)["streams"]["log"]["problems"]] == ["conflict"]
    last, conflicts = ("first", [1, 4]) if second == "committed" else ("later", [1])
    assert project.archived("log", "id, body") == [(1, "first"), (2, "first"), (3, "first"), (4, last)]
    assert ids_online(project, ["log"]) == {"log": conflicts}


@only("mysql")
@fixtures_with("pair")
@pytest.mark.parametrize("ledger", ["kept", "lost"])
def test_a_purge_killed_between_two_commits_is_finished_and_undone(copy, db, monkeypatch, ledger):
    project = with_its_tables(copy / "pair", db, monkeypatch)
    untouched = db.snapshot("log")
    db.execute("DELETE FROM log WHERE id <= 2")
    if ledger == "lost":
        shutil.rmtree(project.state_dir)
    approve_the_move(project)
    assert (do(project, "run")["streams"]["log"]["rows_purged"], db.count("log")) == (2, 0)
    do(project, "audit", "verify")
    do(project, "restore", "log", "--execute")
    assert db.difference("log", untouched) == 0


@only("postgresql")
@fixtures_with("serials")
@pytest.mark.parametrize("ledger", ["kept", "lost"])
@pytest.mark.parametrize("database", ["the same", "another"])
def test_its_schemas_numbers_tell_a_remade_tenant_only_in_their_own_database(
    name, copy, db, monkeypatch, ledger, database
):
    project, (kept, remade) = with_its_tables(copy / "tenants", db, monkeypatch), TENANTS
    untouched = {tenant: db.rows(f"SELECT * FROM {tenant}.log ORDER BY id") for tenant in TENANTS}
    db.execute("; ".join(f"DELETE FROM {tenant}.log" for tenant in TENANTS))
    if ledger == "lost":
        shutil.rmtree(project.state_dir)
    if database == "the same":
        # No server can be given the system identifier of the one that wrote the fixture.
        now, then, ask = schema_numbers(db), FIXTURES[name]["serials"], schemas.serials
        numbers = {now[kept]: then[kept], now[remade]: f"{then[remade]}0"}
        monkeypatch.setattr(schemas, "serials", lambda session: {k: numbers.get(v, v) for k, v in ask(session).items()})
    project.cli("approve", *WHO)
    do(project, "run", f"@{kept}")
    if database == "the same":
        refused = project.cli("run")
        assert refused.code == 1 and f"approve @{remade}" in refused.err
        do(project, "approve", f"@{remade}", *WHO)
    for command in (("run",), ("verify",), ("audit", "verify")):
        do(project, *command)
    for tenant in TENANTS:
        do(project, "restore", f"log@{tenant}", "--execute")
        assert db.rows(f"SELECT * FROM {tenant}.log ORDER BY id") == untouched[tenant]
