"""What `status`, `verify --source` and `plan` say is so."""

import random
import shutil
from pathlib import Path

import pytest

from ebbtide.errors import SourceError
from tests.related.tables import (
    SHOP,
    YOUNG,
    ask,
    before_transaction,
    create,
    day,
    make_shop,
    run_as_planned,
    start,
)
from tests.support.databases import only
from tests.support.project import make_log


@only("sqlite")
def test_status_counts_each_chunks_rows_when_a_purge_stopped_halfway(db, project, monkeypatch):
    make_log(db, 3000, 1, young=1)
    start(project, {"api_log": {}})

    def fail():
        raise SourceError("The test stops here.")

    def counts():
        found = ask(project, "status", "--chunks")["api_log"]
        (chunk,) = found["chunks"]
        return *(chunk[name] for name in ("state", "expected", "verified", "deleted", "remaining")), found["backlog"][
            "rows"
        ]

    before_transaction(monkeypatch, fail, number=2)
    ask(project, "run", code=1)
    left = db.count("api_log") - 1
    assert 0 < left < 3000
    assert counts() == ("purging", 3000, 3000, 3000 - left, left, left)
    run_as_planned(project)
    assert counts() == ("purged", 3000, 3000, 3000, 0, 0)


def test_verify_source_compares_rows_and_their_children(db, project):
    make_shop(db)
    start(project, SHOP, purge=False)
    ask(project, "run")

    def counts(code):
        found = ask(project, "verify", "--source", code=code)["orders"]
        return found["online_identical"], found["online_different"]

    assert counts(0) == (3, 0)
    db.execute("UPDATE note SET body = 'As exported' WHERE id = 111; INSERT INTO item VALUES (23, 2, 'new')")
    assert counts(3) == (1, 2)
    project.write(SHOP)
    ask(project, "run")
    assert counts(0) == (0, 0)


def files(folder: Path) -> dict:
    return {path: path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*")}


@only("sqlite")
@pytest.mark.parametrize("stage", ["new", "approved", "archived", "no ledger", "old ledger"])
def test_plan_makes_and_changes_no_file_whatever_its_options(db, project, stage, tmp_path_factory):
    make_shop(db)
    project.write(SHOP, purge=False)
    if stage != "new":
        project.approve()
        old = shutil.copytree(project.state_dir, tmp_path_factory.mktemp("old") / "state")
    if stage not in ("new", "approved"):
        ask(project, "run", "--before", "2020-01-02")
    if stage.endswith("ledger"):
        shutil.rmtree(project.state_dir)
    if stage == "old ledger":
        shutil.copytree(old, project.state_dir)
    project.write(SHOP)
    before = files(project.folder)
    for command in (
        ["plan"],
        ["plan", "orders", "--finish-only", "--before", "2020-01-02"],
        ["run", "--dry-run", "--fail-fast", "--max-time", "1h"],
    ):
        assert project.cli(*command).code == 0
        after = files(project.folder)
        assert [path.name for path in before | after if before.get(path) != after.get(path)] == []


@only("sqlite")
@pytest.mark.parametrize("seed", range(8))
def test_plans_counts_are_those_of_the_run_that_follows(db, project, seed):
    chance = random.Random(seed)
    self_key = {"up": "post (id)"} if seed % 4 else None
    create(db, "post", "id integer PRIMARY KEY, created_at TIME, state text, up integer", refers=self_key)
    create(db, "tag", "id integer PRIMARY KEY, post_id integer, see integer", refers={"see": "post (id)"})
    create(db, "pin", "tag_id integer", refers={"tag_id": "tag (id)"})
    create(db, "log", "id integer PRIMARY KEY, created_at TIME")
    children = {"tag": {"join": {"post_id": "id"}}} if chance.random() < 0.7 else {}
    children |= {"reply": {"table": "post", "join": {"up": "id"}}} if seed % 4 == 1 else {}
    post = {
        "children": children,
        "where": chance.choice([None, "state <> 'open'"]),
        "blocked_by": chance.choice([None, None, "state = 'pending'"]),
        "archive": chance.random() < 0.8,
        "chunk_rows": chance.choice([3, 1000]),
    }
    streams, groups = {"post": post, "log": {}}, chance.choice([None, {"g": ["post", "log"]}, {"g": ["log", "post"]}])
    start(project, streams, groups=groups)
    for turn in range(3):
        for number in range(100 * turn + 1, 100 * turn + 9):
            posts = [row[0] for row in db.rows("SELECT id FROM post")]
            up, see = (chance.choice(posts) if posts and chance.random() < 0.3 else None for _ in range(2))
            time = chance.choice([day(1), day(2), day(2), day(3), day(3), YOUNG, None])
            db.execute(
                f"INSERT INTO post VALUES ({number}, %s, %s, %s)",
                [time, chance.choices(["done", "open", "pending"], [20, 3, 1])[0], up],
            )
            db.insert("tag", [(number, number, see)] * (chance.random() < 0.5))
            db.insert("pin", [(number,)] * (chance.random() < 0.1))
            db.insert("log", [(number, time)] * (chance.random() < 0.3))
        project.write(streams, groups=groups, purge=chance.random() < 0.7)
        options = chance.choice([[], [], [], ["--before", "2020-01-03"], ["--finish-only"], ["post"]])
        blocked = any(plan["blocked_period"] for plan in ask(project, "plan", *options).values())
        before = db.count("post")
        done = run_as_planned(project, *options, code=3 * blocked)["post"]
        assert before - db.count("post") in range(
            done["rows_purged"], done["rows_purged"] + done["child_rows_purged"] + 1
        )
