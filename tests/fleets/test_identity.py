"""An archive is read only together with the database that its rows came from."""

import shutil

import pytest

from ebbtide import Ebbtide
from ebbtide.errors import UnapprovedError
from tests.fleets.test_shards import ALL
from tests.service.scenes import JANUARY, Served
from tests.support.databases import Database, only
from tests.support.project import make_log


@only("sqlite")
def test_a_shard_at_an_unapproved_url_is_not_read_with_its_archive(fleet):
    fleet.approve()
    fleet.ok("run")
    fleet.shards["a"] = Database(None, shutil.copy(fleet.shards["b"].name, fleet.folder / "other.db"))
    fleet.write({"api_log": {}})
    for command in (("query", ALL), ("query", "FROM api_log LIMIT 1"), ("get", "api_log", "id=7")):
        refused = fleet.cli(*command)
        assert (refused.code, refused.out) == (3, "") and "approve api_log@a" in refused.err
    partial = fleet.cli("query", ALL, "--allow-partial", "--json")
    assert (partial.code, fleet.rows_of(partial)) == (3, [("a", "a", 6), ("b", "b", 8)])
    assert len(fleet.rows("get", "api_log", "id=7", "_shard=b")) == 1
    with Served(fleet) as served:
        reader = served.client("dana", "reader")
        assert "approve api_log@a" in str(reader.post("/v1/streams/api_log@a/search", JANUARY, 409))
        cold = reader.post("/v1/streams/api_log@a/search", JANUARY | {"tier": "cold"})
        assert [row["values"]["body"] for row in cold["rows"]] == ["a"] * 6
    fleet.approve("@a")
    assert fleet.rows("query", ALL) == [("a", "a", 6), ("a", "b", 2), ("b", "b", 8)]


@only("sqlite")
def test_a_plain_source_is_read_with_its_archive_only_at_the_approved_address(project):
    def counted(*options):
        result = project.cli("query", "SELECT count(*) AS n FROM api_log", "--json", *options)
        return result.code or result.json["rows"][0]["n"]

    make_log(project.db, 6, 2, young=2)
    make_log(other := Database(None, project.folder / "other.db"), 0, 1, young=1)
    project.write({"api_log": {}})
    project.approve()
    project.write({"api_log": {}}, {"url": other.url})
    assert counted() == 1  # There is no archive to mix it with.
    project.write({"api_log": {}})
    assert project.cli("run").code == 0
    project.write({"api_log": {"hot": "60d"}})
    assert counted() == 8
    outdated = Ebbtide(project.policy)
    assert len(outdated.search("api_log", {"id": 7}).table()) == 1
    project.write({"api_log": {}}, {"url": other.url})
    assert [counted(), counted("--tier", "hot"), counted("--tier", "cold")] == [3, 1, 6]
    project.approve()
    assert counted() == 7
    for read in (outdated.get, outdated.search):
        with pytest.raises(UnapprovedError, match="another database"):
            read("api_log", {"id": 7})


@only("sqlite")
def test_a_folder_that_was_copied_whole_is_read_until_a_url_in_it_changes(fleet, tmp_path_factory):
    fleet.write({"api_log": {}}, {"url": "sqlite:///{shard}.db", "shards": ["a", "b"]})
    fleet.approve()
    fleet.ok("run")
    copy = shutil.copytree(fleet.folder, tmp_path_factory.mktemp("elsewhere") / "copy")
    fleet.policy = copy / fleet.policy.name
    assert fleet.rows("query", ALL) == [("a", "a", 8), ("b", "b", 8)]
    shutil.copy(copy / "b.db", copy / "other.db")
    fleet.write({"api_log": {}}, {"shards": {"a": "sqlite:///other.db", "b": "sqlite:///b.db"}})
    assert fleet.cli("query", ALL).code == 3


@only("postgresql", "mysql")
def test_a_pattern_may_change_under_a_reader_but_not_its_address(fleet):
    fleet.approve()
    fleet.ok("run")
    fleet.write({"api_log": {}}, {"except": "none#"})
    assert fleet.rows("query", ALL) == [("a", "a", 8), ("b", "b", 8)]
    fleet.write({"api_log": {}}, {"url": fleet.db.url.replace("127.0.0.1", "localhost")})
    assert fleet.cli("query", ALL).code == 3
    fleet.approve()
    assert fleet.rows("query", ALL) == [("a", "a", 8), ("b", "b", 8)]


@only("postgresql", "mysql")
def test_an_address_that_is_declared_as_a_replica_is_read_but_not_purged(project):
    make_log(project.db, 6, 2, young=2)
    project.write({"api_log": {}})
    project.approve()
    assert project.cli("run").code == 0
    replica = project.db.url.replace("127.0.0.1", "localhost")
    project.write({"api_log": {}}, {"url": replica, "throttle": {"replicas": [replica]}})
    assert project.cli("query", "SELECT count(*) AS n FROM api_log", "--json").json["rows"] == [{"n": 8}]
    assert project.cli("run").code == 3


def remake(fleet, short):
    fleet.drop(short)
    return fleet.add(short, rows=0)


@only("postgresql")
def test_a_schema_made_again_between_runs_gets_the_archive_only_when_named(fleet):
    fleet.approve()
    fleet.ok("run")
    newcomer, name = remake(fleet, "a"), fleet.on("api_log", "a")
    for command in (("query", ALL), ("restore", name, "--execute"), ("run",)):
        refused = fleet.cli(*command)
        assert refused.code and f"approve @{fleet.name('a')}" in refused.err
    assert newcomer.count("api_log") == 2
    fleet.ok("run", fleet.on("api_log", "b"))
    remake(fleet, "b")
    fleet.approve()
    shutil.rmtree(fleet.state_dir)
    assert fleet.cli("get", name, "id=1").code == 1
    fleet.approve(f"@{fleet.name('a')}", f"@{fleet.name('b')}")
    fleet.ok("run")
    assert fleet.rows("query", ALL) == [("a", "a", 8), ("b", "b", 8)]


@only("postgresql")
def test_a_restore_of_the_whole_database_stops_nothing(fleet):
    fleet.approve()
    fleet.ok("run")
    for short in "ab":
        remake(fleet, short)
    fleet.ok("run")
    # A new database at the old address, in which only one schema has the number that it had.
    server, name = fleet.db.server, fleet.db.name
    (admin := Database(server, "postgres")).execute(f"ALTER DATABASE {name} RENAME TO {name}_old")
    admin.execute(f"CREATE DATABASE {name} TEMPLATE {name}_old")
    admin.execute(f"DROP DATABASE {name}_old")
    remake(fleet, "a")
    fleet.ok("run")
    remake(fleet, "a")
    assert fleet.cli("run").code == 1
