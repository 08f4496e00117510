"""Every decision is in the journal's chain, and no change to the chain goes unnoticed."""

import hashlib
import json
import shutil
from datetime import UTC, datetime, timedelta

import pytest

from tests.faults.scenes import LOG, approved_log
from tests.holds.scenes import hold, release, trail
from tests.related.tables import ask, start
from tests.support.databases import only
from tests.support.project import make_log

pytestmark = only("sqlite")


def files(project):
    return sorted((project.store / "_journal/entries").rglob("*.json"))


def rewrite(path, rename: bool):
    data = json.dumps(json.loads(path.read_bytes()) | {"stream": "forged"}).encode()
    path.unlink()
    name = f"{path.name[:9]}.{hashlib.sha256(data).hexdigest()[:16]}.json" if rename else path.name
    path.with_name(name).write_bytes(data)


@pytest.fixture
def head(project):
    """After a hold, its release and a purge."""
    approved_log(project)
    hold(project)
    release(project)
    ask(project, "run")
    result = project.cli("audit", "verify", "--json")
    assert result.code == 0 and result.json["stores"]["cold"]["entries"] == len(files(project))
    return result.json["stores"]["cold"]["head"]


def test_every_kind_of_decision_is_in_the_chain(project, head):
    ask(project, "restore", LOG, "--to", "2020-01-01", "--execute")
    export = project.cli("query", f"SELECT * FROM {LOG}", "--output", project.folder / "out.csv")
    assert export.code == 0, export.err
    entries = trail(project)
    wanted = ["approval", "hold", "hold_release", *["purge_begun", "purge_finished"] * 2, "restore", "export"]
    assert [entry["kind"] for entry in entries if entry["kind"] in wanted] == wanted
    assert [entry["sha256"] for entry in entries] == [
        hashlib.sha256(path.read_bytes()).hexdigest() for path in files(project)
    ]
    assert project.cli("audit", "verify", "--head", head[:16]).code == 0
    assert len(project.cli("audit", "list").out.splitlines()) == len(entries)


def test_entries_are_chosen_by_stream_kind_and_day(project):
    for table in "ab":
        make_log(project.db, 2, 1, table)
    start(project, {"a": {}, "b": {}})
    hold(project, stream="b")
    project.write({"a": {}})
    today = datetime.now(UTC).date()
    assert [entry["kind"] for entry in trail(project, "b")] == ["approval", "hold"]
    assert [entry["stream"] for entry in trail(project, "--kind", "approval")] == ["a", "b"]
    assert len(trail(project, "--from", today - timedelta(1), "--to", today)) == 3
    assert trail(project, "--from", today + timedelta(1)) == trail(project, "--to", today - timedelta(2)) == []
    for wrong in (["c"], ["--kind", "holds"]):
        result = project.cli("audit", "list", *wrong, "--json")
        assert result.code == result.json["exit_code"] == 2


DAMAGE = {
    "edited": (lambda paths: rewrite(paths[1], rename=False), "Entry 2 of the store's journal was altered"),
    "edited and renamed": (lambda paths: rewrite(paths[1], rename=True), "Entry 2 of the store's journal is not"),
    "removed": (lambda paths: paths[1].unlink(), "Entry 2 of the store's journal is missing"),
    "first removed": (lambda paths: paths[0].unlink(), "Entry 1 of the store's journal is missing"),
    "cut off": (lambda paths: [path.unlink() for path in paths[1:]], "Entry 2 of the store's journal is missing"),
    "emptied": (lambda paths: [path.unlink() for path in paths], "Entry 1 of the store's journal is missing"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_noticed_with_the_ledger_and_without(project, head, damage):
    spoil, message = DAMAGE[damage]
    spoil(files(project))
    for _ in range(2):
        result = project.cli("audit", "verify")
        assert result.code == 5 and message in result.err and head not in result.out
        shutil.rmtree(project.state_dir, ignore_errors=True)


@pytest.mark.parametrize("spoil", [lambda path: path.unlink(), lambda path: rewrite(path, rename=True)])
def test_a_change_to_the_last_entry_needs_the_ledger_or_a_noted_head(project, head, spoil):
    spoil(files(project)[-1])
    assert project.cli("audit", "verify").code == 5
    shutil.rmtree(project.state_dir)
    result = project.cli("audit", "verify", "--head", head)
    assert result.code == 5 and "No journal has the entry" in result.err


def test_a_broken_chain_is_listed_as_far_as_it_is_intact(project, head):
    files(project)[1].unlink()
    result = project.cli("audit", "list", "--json")
    assert result.code == result.json["exit_code"] == 5 and len(result.json["entries"]) == len(files(project))


def test_a_missing_store_is_not_a_pass(project, head):
    shutil.rmtree(project.store)
    assert project.cli("audit", "verify").code == project.cli("audit", "list").code == 3
    assert project.cli("audit", "verify", "--head", "xyz").code == 2


def test_an_expiry_spares_held_rows_and_is_in_the_chain(project):
    approved_log(project, rows=3, days=1)
    ask(project, "run")
    hold(project, "--match", "id=2")
    start(project, {LOG: {"keep": "1y", "expiry_grace": "none"}})
    ask(project, "expire", "--execute")
    assert project.archived(LOG, "id") == [(2,)]
    release(project)
    ask(project, "expire", "--execute")
    assert project.archived(LOG, "id") == []
    assert [entry["body"]["chunk"]["rows"] for entry in trail(project, "--kind", "expiry")] == [2, 1]
    assert project.cli("audit", "verify").code == 0
