import re
from contextlib import contextmanager
from pathlib import Path

import pytest

from ebbtide.sources.mysql.session import Connection
from tests.guest.clusters import on
from tests.guest.helpers import ROWS, eventually, first_pause, prepare, run_with
from tests.support.databases import Database
from tests.support.servers import free_port

pytestmark = pytest.mark.xdist_group("clusters")


@pytest.fixture
def watched(site, cluster):
    prepare(site, {"replicas": [cluster.admin(cluster.replica).url], "max_lag": "1s"})
    cluster.catch_up()
    return site


@contextmanager
def standby_setting(replica, name, value):
    earlier = replica.value(f"SHOW {name}")

    def change(to):
        replica.execute(f"ALTER SYSTEM SET {name} = '{to.replace(chr(39), chr(39) * 2)}'")
        replica.execute("SELECT pg_reload_conf()")
        eventually(lambda: replica.value(f"SHOW {name}") == to)

    change(value)
    try:
        yield
    finally:
        change(earlier)


@contextmanager
def lagging(cluster, db):
    replica = cluster.admin(cluster.replica)
    if cluster.is_postgresql:
        with standby_setting(replica, "recovery_min_apply_delay", "1h"):
            db.execute("CREATE TABLE late (n integer)")
            age = "SELECT now() - pg_last_xact_replay_timestamp() > '1 s'"
            eventually(lambda: replica.value(age))
            yield
        return
    replica.execute("STOP SLAVE; CHANGE MASTER TO MASTER_DELAY = 3600; START SLAVE")
    try:
        db.execute("SET timestamp = UNIX_TIMESTAMP() - 600; CREATE TABLE late (n integer)")
        eventually(lambda: replica.rows("SHOW SLAVE STATUS")[0][32])
        yield
    finally:
        replica.execute("STOP SLAVE; CHANGE MASTER TO MASTER_DELAY = 0; START SLAVE")


def test_a_lagging_replica_pauses_the_run_until_it_has_caught_up(watched, cluster):
    with lagging(cluster, watched.db):
        reason = first_pause(watched)
        assert "s behind" in watched.cli("status").out
    assert re.fullmatch(rf"replica 127.0.0.1:{cluster.replica.port}/\w+ is \d+ s behind \(max_lag is 1s\)", reason)
    assert watched.db.count("api_log") == ROWS
    assert watched.cli("run", "--max-time", "30s").code == 0
    cluster.catch_up()
    assert Database(cluster.replica, watched.db.name).count("api_log") == 0


@on("postgresql")
def test_an_idle_primary_is_not_lag(watched, cluster):
    age = "SELECT now() - pg_last_xact_replay_timestamp() > '1.1 s'"
    eventually(lambda: cluster.admin(cluster.replica).value(age))
    assert first_pause(watched) is None and watched.db.count("api_log") == 0


def test_a_replica_that_stops_replaying_holds_a_running_job(watched, cluster):
    replica, seen = cluster.admin(cluster.replica), []
    stop, start = ("SELECT pg_wal_replay_pause()", "SELECT pg_wal_replay_resume()")
    if not cluster.is_postgresql:
        stop, start = "STOP SLAVE SQL_THREAD", "START SLAVE"

    def when_paused(reason):
        seen.append((reason.split(maxsplit=2)[2], watched.db.count("api_log")))
        replica.execute(start)

    assert run_with(watched, lambda: replica.execute(stop), when_paused, max_time="30s").exit_code == 0
    assert seen[0] == ("has stopped replaying", ROWS - 20) and watched.db.count("api_log") == 0


@on("postgresql")
def test_a_standby_that_has_stopped_receiving_pauses_though_it_has_replayed_all(watched, cluster):
    replica = cluster.admin(cluster.replica)
    with standby_setting(replica, "primary_conninfo", ""):
        eventually(lambda: not replica.count("pg_stat_wal_receiver"))
        assert first_pause(watched).endswith("has stopped receiving")
    cluster.catch_up()


@on("mysql")
@pytest.mark.parametrize("newer_names", [False, True])
def test_status_columns_are_read_under_either_name(watched, cluster, monkeypatch, newer_names):
    named_rows, replica = Connection.named_rows, cluster.admin(cluster.replica)

    def renamed(session, sql):
        return [
            {name.replace("Slave", "Replica").replace("Master", "Source"): value for name, value in row.items()}
            for row in named_rows(session, sql)
        ]

    if newer_names:
        monkeypatch.setattr(Connection, "named_rows", renamed)
    replica.execute("STOP SLAVE IO_THREAD")
    reason = first_pause(watched)
    replica.execute("START SLAVE")
    assert reason.endswith("has stopped receiving")
    assert watched.cli("run", "--max-time", "30s").code == 0


def test_the_documented_account_and_probe_are_enough(site, cluster):
    probes = re.findall(r"^select .*", (Path(__file__).parents[2] / "docs/production.md").read_text(), re.MULTILINE)
    account = "CREATE ROLE watcher LOGIN"
    if not cluster.is_postgresql:
        account = "CREATE USER watcher@localhost; GRANT SLAVE MONITOR ON *.* TO watcher@localhost"
    site.db.execute(account)
    replica = f"{site.db.dialect}://watcher@127.0.0.1:{cluster.replica.port}/{'postgres' * cluster.is_postgresql}"
    prepare(site, {"replicas": [replica], "probe": probes[not cluster.is_postgresql]})
    cluster.catch_up()
    assert first_pause(site) is None and site.db.count("api_log") == 0


def test_an_unreachable_replica_and_one_that_is_none_both_pause(site, cluster):
    prepare(site, {"replicas": [f"{site.db.dialect}://me:hunter2@127.0.0.1:{free_port()}/app"]})
    reason = first_pause(site)
    assert "could not be checked" in reason and "refused" in reason and "hunter2" not in reason
    site.write({"api_log": {}}, source={"throttle": {"replicas": [site.db.url]}})
    assert re.search("is not a (standby|replica)$", first_pause(site))
    assert site.db.count("api_log") == ROWS
