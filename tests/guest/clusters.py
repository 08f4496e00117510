"""A primary that has TLS, passwords and a change feed, and a real replica of it."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.guest.helpers import eventually
from tests.support.databases import Database, fresh_database
from tests.support.project import Project
from tests.support.servers import PostgreSQLServer, Server, require, start_mysql, start_postgresql

PASSWORD = "s3cr#t pä:ss"


@dataclass
class Cluster:
    primary: Server
    replica: Server
    certificates: Path

    @property
    def is_postgresql(self) -> bool:
        return self.primary.dialect == "postgresql"

    def admin(self, server: Server) -> Database:
        return Database(server, "postgres" if self.is_postgresql else "mysql")

    def catch_up(self) -> None:
        primary, replica = self.admin(self.primary), self.admin(self.replica)
        if self.is_postgresql:
            position = primary.value("SELECT pg_current_wal_flush_lsn()::text")
            streaming = "EXISTS (SELECT FROM pg_stat_wal_receiver WHERE status = 'streaming')"
            eventually(lambda: replica.value(f"SELECT pg_last_wal_replay_lsn() >= '{position}' AND {streaming}"))
        else:
            file, position, *_ = primary.rows("SHOW MASTER STATUS")[0]
            assert replica.value("SELECT MASTER_POS_WAIT(%s, %s, 30)", [file, position]) >= 0
            eventually(lambda: replica.rows("SHOW SLAVE STATUS")[0][10:12] == ("Yes", "Yes"))


@pytest.fixture(scope="session")
def certificates() -> Iterator[Path]:
    """Self-signed, for 127.0.0.1: the server's, a client's and a stranger's."""
    with tempfile.TemporaryDirectory(prefix="ebbtide-tls-") as name:
        (folder := Path(name)).chmod(0o755)
        for party in ("server", "client", "stranger"):
            request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -days 2"
            subject = f"-subj /CN={party} -addext subjectAltName=IP:127.0.0.1 -keyout {party}.key -out {party}.crt"
            command = [require("openssl", "openssl"), *request.split(), *subject.split()]
            subprocess.run(command, cwd=folder, check=True, capture_output=True)
        yield folder


@contextmanager
def _postgresql(certificates: Path) -> Iterator[Cluster]:
    with start_postgresql({"wal_level": "logical", "synchronous_commit": "on"}) as primary:
        for name in ("server.crt", "server.key"):
            copy = shutil.copy(certificates / name, primary.data)
            os.chown(copy, primary.data.stat().st_uid, -1)
        rules = primary.data / "pg_hba.conf"
        own = "hostssl all keeper all scram-sha-256\nhost all keeper all reject\nlocal all keeper scram-sha-256\n"
        rules.write_text(own + rules.read_text())
        with tempfile.TemporaryDirectory(prefix="ebbtide-standby-") as folder:
            cluster = Cluster(primary, replica := PostgreSQLServer(Path(folder), {}, False), certificates)
            for sql in ("ALTER SYSTEM SET ssl = on", "SELECT pg_reload_conf()"):
                cluster.admin(primary).execute(sql)
            cluster.admin(primary).execute(f"CREATE ROLE keeper LOGIN PASSWORD '{PASSWORD}'")
            backup = ("-d", primary.url("postgres"), "-D", replica.data, "-R", "--no-sync", "--checkpoint=fast")
            replica.call(replica.bin / "pg_basebackup", *backup)
            try:
                replica.start()
                yield cluster
            finally:
                replica.stop()


@contextmanager
def _mysql(certificates: Path) -> Iterator[Cluster]:
    tls = {"ssl_cert": "server.crt", "ssl_key": "server.key", "ssl_ca": "client.crt"}
    settings = {"log_bin": "binlog", "binlog_format": "ROW", "server_id": 1}
    settings |= {key: certificates / name for key, name in tls.items()}
    with start_mysql(settings) as primary, start_mysql({"server_id": 2}) as replica:
        cluster = Cluster(primary, replica, certificates)
        file, position, *_ = cluster.admin(primary).rows("SHOW MASTER STATUS")[0]
        cluster.admin(replica).execute(
            f"CHANGE MASTER TO MASTER_HOST = '{primary.host}', MASTER_PORT = {primary.port}, MASTER_USER = 'root', "
            f"MASTER_LOG_FILE = '{file}', MASTER_LOG_POS = {position}; START SLAVE"
        )
        cluster.admin(primary).execute(
            f"CREATE USER keeper@localhost IDENTIFIED BY '{PASSWORD}'; GRANT ALL ON *.* TO keeper@localhost;"
            "CREATE USER certified@localhost REQUIRE X509; GRANT ALL ON *.* TO certified@localhost"
        )
        yield cluster


@pytest.fixture(scope="session")
def postgresql_cluster(certificates: Path) -> Iterator[Cluster]:
    with _postgresql(certificates) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def mysql_cluster(certificates: Path) -> Iterator[Cluster]:
    with _mysql(certificates) as cluster:
        yield cluster


@pytest.fixture(params=["postgresql", "mysql"])
def cluster(request: pytest.FixtureRequest) -> Cluster:
    return request.getfixturevalue(f"{request.param}_cluster")


def on(dialect: str) -> pytest.MarkDecorator:
    return pytest.mark.parametrize("cluster", [dialect], indirect=True)


@pytest.fixture
def site(cluster: Cluster, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Project]:
    """A project on the primary, with a home folder of its own."""
    monkeypatch.setenv("HOME", str(tmp_path))
    with fresh_database(cluster.primary) as database:
        yield Project(tmp_path, database)
