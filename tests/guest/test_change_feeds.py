import subprocess
import threading

import pytest

from ebbtide import Ebbtide
from tests.guest.clusters import PASSWORD, on
from tests.guest.helpers import ROWS, prepare
from tests.support.databases import Database, only
from tests.support.servers import require

pytestmark = pytest.mark.xdist_group("clusters")


def rows_on_replica(site, cluster) -> int:
    cluster.catch_up()
    return Database(cluster.replica, site.db.name).count("api_log")


@on("postgresql")
@pytest.mark.parametrize("skip_cdc", [False, True])
def test_a_logical_slot_can_leave_purges_out_while_the_standby_gets_them(site, cluster, skip_cdc):
    db, both_at_work, started = site.db, threading.Barrier(2), set()
    prepare(site, streams=("api_log", "jobs"), skip_cdc=skip_cdc, parallel=2)
    db.execute("SELECT pg_create_logical_replication_slot('feed', 'test_decoding')")

    def watch(name, _):
        if name not in started:
            started.add(name)
            both_at_work.wait(10)

    def changes(kind, only_local):
        feed = f"pg_logical_slot_peek_changes('feed', NULL, NULL, 'only-local', '{only_local}')"
        return db.value(f"SELECT count(*) FROM {feed} WHERE data ~ ': {kind}:'")

    try:
        db.execute("DELETE FROM api_log WHERE id = 1")
        assert Ebbtide(site.policy).run(progress=watch).exit_code == 0
        assert rows_on_replica(site, cluster) == 0
        assert changes("DELETE", False) == 2 * ROWS
        assert changes("DELETE", True) == (1 if skip_cdc else 2 * ROWS)
        assert site.cli("restore", "jobs", "--execute").code == 0
        assert changes("INSERT", True) == ROWS
    finally:
        db.execute("SELECT pg_drop_replication_slot('feed')")


@on("postgresql")
def test_an_account_without_origins_is_told_what_to_grant(site, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    prepare(site, skip_cdc=True, url=site.db.url.replace("postgres@", "keeper@"))
    site.db.execute("GRANT ALL ON api_log TO keeper")
    done = site.cli("run")
    assert done.code == 2 and "grant EXECUTE" in done.err and site.db.count("api_log") == ROWS
    functions = ", ".join(f"pg_replication_origin_{name}" for name in ("oid", "create", "session_setup"))
    site.db.execute(f"GRANT EXECUTE ON FUNCTION {functions} TO keeper")
    assert site.cli("run").code == 0


@on("mysql")
@pytest.mark.parametrize(("skip_cdc", "filtering"), [(False, True), (True, False), (True, True)])
def test_only_a_binlog_reader_that_asks_is_spared_the_purge(site, cluster, skip_cdc, filtering):
    def reader(mode):
        sql = f"STOP SLAVE; SET GLOBAL replicate_events_marked_for_skip = {mode}; START SLAVE"
        cluster.admin(cluster.replica).execute(sql)

    prepare(site, skip_cdc=skip_cdc)
    file, position, *_ = site.db.rows("SHOW MASTER STATUS")[0]
    reader("FILTER_ON_MASTER" if filtering else "REPLICATE")
    try:
        assert site.cli("run").code == 0
        site.db.execute("CREATE TABLE after_the_purge (n integer)")
        assert rows_on_replica(site, cluster) == (ROWS if skip_cdc and filtering else 0)
    finally:
        reader("REPLICATE")
    command = [require("mariadb-binlog", "mariadb-server"), "--no-defaults", "-v", f"--start-position={position}"]
    binlog = subprocess.run([*command, cluster.primary.data / file], capture_output=True, check=True).stdout
    assert binlog.count(b"### DELETE FROM") == ROWS and b"DELETE /* ebbtide purge */" in binlog
    assert (b"skip_replication=1" in binlog) == skip_cdc


@only("sqlite")
def test_sqlite_has_no_feed_to_skip(project, db):
    prepare(project, skip_cdc=True)
    done = project.cli("run")
    assert done.code == 2 and "remove `skip_cdc`" in done.err and db.count("api_log") == ROWS
