"""A purge on MariaDB takes a second connection only where nobody would be the worse for it."""

import pytest

from tests.faults.pairs import deleting_connections, in_twos
from tests.faults.steps import watching
from tests.guest.clusters import on
from tests.support.databases import Database, only
from tests.support.project import make_log


@pytest.fixture(autouse=True)
def _looking_each_time(monkeypatch):
    for name in ("_FIRST_LOOK_SECONDS", "_LOOK_EVERY_SECONDS"):
        monkeypatch.setattr(f"ebbtide.lifecycle.purge.following.{name}", 0)
    # Earlier tests have left their own deletes to be cleaned up.
    monkeypatch.setattr("ebbtide.sources.mysql.operations._LONGEST_HISTORY", 10**9)
    monkeypatch.setattr("ebbtide.lifecycle.purge.following._PATIENCE_SECONDS", 30)
    with in_twos():
        yield


def connections_used(project, **source) -> int:
    db = project.db
    make_log(db, rows=10, days=1)
    project.write({"api_log": {}}, source=source)
    project.approve()
    with deleting_connections() as connections:
        done = project.cli("run")
    assert (done.code, db.count("api_log")) == (0, 0), done
    return len(set(connections))


def test_only_mariadb_has_a_use_for_it(project, db):
    assert connections_used(project) == (2 if db.dialect == "mysql" and db.server.is_mariadb else 1)


@only("mysql")
@pytest.mark.parametrize("throttle", [{"delete_connections": 1}, {"rows_per_second": 10_000}], ids=str)
def test_a_throttle_keeps_to_one(project, throttle):
    assert connections_used(project, throttle=throttle) == 1


@only("mysql")
def test_another_writer_keeps_it_to_one(project, db):
    db.execute("CREATE TABLE busy (n integer)")
    with watching(lambda step: step.label == "source COMMIT" and db.insert("busy", [(n,) for n in range(1000)])):
        assert connections_used(project) == 1


@only("mysql")
def test_a_backlog_of_clean_up_keeps_it_to_one(project, monkeypatch):
    monkeypatch.setattr("ebbtide.sources.mysql.operations._LONGEST_HISTORY", 0)
    assert connections_used(project) == 1


@only("mysql")
def test_an_account_with_a_limit_on_connections_keeps_to_one(project, db):
    db.execute("CREATE USER sparing@localhost WITH MAX_USER_CONNECTIONS 20; GRANT ALL ON *.* TO sparing@localhost")
    try:
        assert connections_used(project, url=db.url.replace("root@", "sparing@")) == 1
    finally:
        db.execute("DROP USER sparing@localhost")


@pytest.mark.xdist_group("clusters")
@on("mysql")
def test_a_replica_that_nobody_watches_keeps_it_to_one(site, cluster):
    cluster.catch_up()
    assert connections_used(site) == 1


@pytest.mark.xdist_group("clusters")
@on("mysql")
def test_with_the_replica_watched_both_connections_mark_their_deletes(site, cluster):
    replica = cluster.admin(cluster.replica)
    reader = "STOP SLAVE; SET GLOBAL replicate_events_marked_for_skip = {}; START SLAVE"
    replica.execute(reader.format("FILTER_ON_MASTER"))
    try:
        cluster.catch_up()
        assert connections_used(site, skip_cdc=True, throttle={"replicas": [replica.url]}) == 2
        site.db.execute("CREATE TABLE after_the_purge (n integer)")
        cluster.catch_up()
        assert Database(cluster.replica, site.db.name).count("api_log") == 10
    finally:
        replica.execute(reader.format("REPLICATE"))
