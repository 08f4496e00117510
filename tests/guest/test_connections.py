import socket
import subprocess
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import quote

import psycopg
import pytest

from ebbtide.policy.addresses import database_address
from ebbtide.sources.mysql.options import Driver, connection_options
from tests.guest.clusters import PASSWORD, on
from tests.guest.helpers import ROWS, eventually, prepare
from tests.support.databases import only
from tests.support.project import make_log
from tests.support.servers import HOST, free_port, require, unprivileged

pytestmark = pytest.mark.xdist_group("clusters")


@contextmanager
def pgbouncer(db, mode):
    port = free_port()
    with tempfile.TemporaryDirectory(prefix="ebbtide-pgbouncer-") as name:
        (folder := Path(name)).chmod(0o755)
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host={HOST} port={db.server.port} user=postgres\n[pgbouncer]\nlisten_addr = {HOST}\n"
            f"listen_port = {port}\nunix_socket_dir =\nauth_type = any\npool_mode = {mode}\n"
        )
        command = [require("pgbouncer", "pgbouncer"), "-q", folder / "pgbouncer.ini"]

        def listening():
            with closing(socket.socket()) as client:
                return client.connect_ex((HOST, port)) == 0

        with subprocess.Popen(command, **unprivileged()) as process:
            try:
                eventually(listening)
                yield f"postgresql://postgres@{HOST}:{port}/{db.name}"
            finally:
                process.kill()


@only("postgresql")
@pytest.mark.parametrize("pooler", [None, "session"])
def test_pgbouncer_in_transaction_mode_is_refused_before_any_setting_leaks(project, db, pooler):
    with pgbouncer(db, "transaction") as url:
        prepare(project, url=url, pooler=pooler)
        done = project.cli("run")
        with psycopg.connect(url) as next_client:
            assert next_client.execute("SHOW lock_timeout").fetchone() == ("0",)
    assert done.code == 2 and "connect directly" in done.err and db.count("api_log") == ROWS


@only("postgresql")
def test_pgbouncer_in_session_mode_works_but_not_with_an_origin(project, db):
    with pgbouncer(db, "session") as url:
        prepare(project, url=url, pooler="session", skip_cdc=True)
        assert "next client" in project.cli("run").err
        project.write({"api_log": {}}, source={"url": url, "pooler": "session"})
        project.approve()
        assert project.cli("run").code == 0
    assert db.count("api_log") == 0 and len(project.archived("api_log")) == ROWS


def purge_through(site, url) -> str:
    """Archives everything, and gives the identity that was approved."""
    make_log(site.db, ROWS, 1)
    if site.db.dialect == "postgresql":
        site.db.execute("GRANT ALL ON api_log TO keeper")
    site.write({"api_log": {}}, source={"url": url})
    changes = site.cli("approve", "--by", "me", "--reason", "test", "--json").json["streams"]["api_log"]["changes"]
    done = site.cli("run")
    assert done.code == 0 and site.db.count("api_log") == 0, done
    for path in [*site.store.rglob("*"), *site.state_dir.rglob("*")]:
        assert path.is_dir() or b"s3cr" not in path.read_bytes()
    return next(change["after"] for change in changes if change["key"] == "source")


@on("postgresql")
def test_pgpass_and_variables_fill_in_a_bare_url(site, cluster, monkeypatch):
    port, certificate = cluster.primary.port, cluster.certificates / "server.crt"
    (site.folder / ".pgpass").write_text(f"{HOST}:{port}:*:keeper:" + PASSWORD.replace(":", "\\:"))
    (site.folder / ".pgpass").chmod(0o600)
    variables = {"HOST": HOST, "PORT": port, "USER": "keeper", "SSLMODE": "verify-full", "SSLROOTCERT": certificate}
    for name, value in (variables | {"DATABASE": site.db.name}).items():
        monkeypatch.setenv(f"PG{name}", str(value))
    assert purge_through(site, "postgresql://") == f"postgresql://{HOST}:{port}/{site.db.name}"


@on("postgresql")
def test_a_service_that_is_pointed_elsewhere_needs_a_new_approval(site, cluster):
    service = site.folder / ".pg_service.conf"
    service.write_text(f"[app]\nhost={HOST}\nport={cluster.primary.port}\nuser=postgres\ndbname={site.db.name}\n")
    assert f":{cluster.primary.port}/{site.db.name}" in purge_through(site, "postgresql://?service=app")
    service.write_text(service.read_text().replace(str(cluster.primary.port), str(cluster.replica.port)))
    assert "has changed since it was approved (source)" in site.cli("run").err


def test_a_unix_socket_works(site, cluster):
    server = cluster.primary
    place = f"host={server.folder}&port={server.port}" if cluster.is_postgresql else f"unix_socket={server.socket}"
    url = f"{server.dialect}://keeper:{quote(PASSWORD, safe='')}@/{site.db.name}?{place}"
    assert server.folder.name in purge_through(site, url)


@on("mysql")
@pytest.mark.parametrize("names_host", [True, False])
def test_the_option_file_lends_its_account_but_never_moves_a_named_host(site, cluster, names_host):
    primary = cluster.primary
    socket_path = cluster.replica.socket if names_host else primary.socket
    (site.folder / "secret.cnf").write_text(f'[client]\npassword = "{PASSWORD}"  # rotated in May\n')
    (site.folder / ".my.cnf").write_text(
        f"[client]\nuser=keeper\nsocket={socket_path}\n[mysqld]\nuser=mysql\n!include {site.folder}/secret.cnf\n"
    )
    url = f"mysql://{f'{HOST}:{primary.port}' if names_host else ''}/{site.db.name}"
    by_socket = f"mysql://localhost:3306/{site.db.name}?unix_socket={primary.socket}"
    assert purge_through(site, url) == (url if names_host else by_socket)


@pytest.mark.parametrize(
    ("host", "authority", "checks_name", "accepted"),
    [
        (HOST, "server", True, True),
        (HOST, "stranger", False, False),
        ("localhost", "server", True, False),
        ("localhost", "server", False, True),
    ],
)
def test_tls_checks_the_servers_certificate(site, cluster, host, authority, checks_name, accepted):
    folder = cluster.certificates
    if cluster.is_postgresql:
        user = f"keeper:{quote(PASSWORD, safe='')}"
        options = f"hostaddr={HOST}&sslmode=verify-{'full' if checks_name else 'ca'}&sslrootcert="
    else:
        user, options = "certified", f"ssl_cert={folder}/client.crt&ssl_key={folder}/client.key&"
        options += "ssl_mode=verify_identity&ssl_ca=" if checks_name else "ssl_ca="
    url = f"{site.db.dialect}://{user}@{host}:{cluster.primary.port}/{site.db.name}?{options}{folder}/{authority}.crt"
    if accepted:
        purge_through(site, url)
    else:
        prepare(site, url=url)
        done = site.cli("check")
        assert done.code == 1 and "certificate" in done.err and "s3cr" not in done.err


@on("mysql")
def test_tls_is_used_by_default_wherever_the_server_offers_it(cluster, tmp_path):
    for server, offered in ((cluster.primary, True), (cluster.replica, False)):
        options = connection_options(database_address(server.url("mysql"), tmp_path))
        with Driver(**options) as connection, connection.cursor() as cursor:
            cursor.execute("SHOW SESSION STATUS LIKE 'Ssl_cipher'")
            assert bool(cursor.fetchone()[1]) == offered


@on("mysql")
def test_required_tls_never_falls_back_to_plain_text(site, cluster):
    prepare(site, url=f"{cluster.replica.url('mysql')}?ssl_mode=required")
    done = site.cli("check")
    assert done.code == 1 and "SSL is required" in done.err


@only("sqlite")
@pytest.mark.parametrize(
    ("url", "advice"),
    [
        ("postgresql://me:hunter2@{}/app?sslmod=require", "check its options"),
        ("mysql://me:hunter2@{}/app?ssl_mod=required", "the nearest is 'ssl_mode'"),
        ("mysql://me:hunter2@{}/app?ssl_mode=require", "is one of"),
        ("mysql://me:hunter2@{}/app?ssl_ca=/missing.crt", "check ssl_ca"),
        ("mysql://me:hunter2@{}/app?read_default_file=/missing.cnf", "cannot be read"),
        ("mysql://me:hunter2@{}/app?port=0", "whole number"),
    ],
)
def test_a_bad_url_option_is_refused(project, url, advice):
    project.write({"api_log": {}}, source={"url": url.format(f"{HOST}:{free_port()}")})
    done = project.cli("check")
    assert done.code == 2 and advice in done.err and "hunter2" not in done.err


@only("mysql")
def test_a_misspelt_database_says_what_to_check(db, project):
    project.write({"api_log": {}}, source={"url": f"{db.url}x"})
    result = project.cli("plan")
    assert (result.code, "Unknown database" in result.err, "check the URL" in result.err) == (1, True, True)
