"""Throwaway database servers: on 127.0.0.1, on a free port, in a temporary folder, stopped by process id."""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import SkipTest

import psycopg
import pymysql

HOST = "127.0.0.1"


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


def require(program: str, package: str) -> str:
    """The path of a program, or a skip that says what to install."""
    # Debian keeps servers off an ordinary user's PATH.
    versions = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: -float(path.parent.name))
    found = shutil.which(program, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin", *map(str, versions)]))
    if not found:
        raise SkipTest(f"{program} is not installed: apt-get install {package}")
    return found


def unprivileged() -> dict:
    """Arguments for `subprocess` that drop root, under which PostgreSQL and PgBouncer refuse to run."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


class Server:
    """A server process and its folder. It can be stopped and started again on the same port and data."""

    dialect: str
    user: str
    stop_signal: signal.Signals

    def __init__(self, folder: Path, settings: dict, durable: bool):
        self.folder, self.settings, self.durable = folder, settings, durable
        self.host, self.port = HOST, free_port()
        self.data, self.log = folder / "data", folder / "server.log"
        self.process: subprocess.Popen | None = None
        self.account: dict = {}

    def url(self, database: str) -> str:
        return f"{self.dialect}://{self.user}@{self.host}:{self.port}/{database}"

    def connect(self, database: str | None = None):
        """An autocommit connection as the superuser, in UTC."""
        raise NotImplementedError

    def initialise(self) -> None:
        raise NotImplementedError

    def command(self) -> list[str]:
        raise NotImplementedError

    def start(self) -> None:
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self.command(), stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=self.folder, **self.account
            )
        deadline = time.monotonic() + 120
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                self.connect().close()
                return
            except (psycopg.OperationalError, pymysql.OperationalError):
                time.sleep(0.05)
        raise RuntimeError(f"{self.dialect} did not start:\n{self.log.read_text(errors='replace')[-3000:]}")

    def stop(self) -> None:
        if self.process is None:
            return
        self.process.send_signal(self.stop_signal)
        try:
            self.process.wait(300 if self.durable else 30)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        self.process = None

    def call(self, *command: str | Path) -> str:
        """Runs one of the server's own tools under the server's account."""
        done = subprocess.run(command, capture_output=True, text=True, cwd=self.folder, **self.account)
        if done.returncode:
            raise RuntimeError(f"{command[0]} failed:\n{done.stdout}{done.stderr}")
        return done.stdout


class PostgreSQLServer(Server):
    dialect, user = "postgresql", "postgres"
    stop_signal = signal.SIGINT  # SIGTERM would wait for every client to leave

    def __init__(self, folder: Path, settings: dict, durable: bool):
        super().__init__(folder, settings, durable)
        self.bin = Path(require("postgres", "postgresql")).resolve().parent
        self.socket = folder / f".s.PGSQL.{self.port}"
        self.account = unprivileged()
        if self.account:
            os.chown(folder, self.account["user"], self.account["group"])

    def connect(self, database: str | None = None) -> psycopg.Connection:
        options = "-c TimeZone=UTC -c extra_float_digits=3"
        return psycopg.connect(self.url(database or "postgres"), autocommit=True, options=options, connect_timeout=30)

    def initialise(self) -> None:
        self.call(self.bin / "initdb", "-D", self.data, "-U", self.user, "-Atrust", "-EUTF8", "--no-locale", "-N")

    def command(self) -> list[str]:
        settings = {"listen_addresses": HOST, "port": self.port, "unix_socket_directories": self.folder}
        settings |= {"timezone": "UTC"}
        if not self.durable:
            settings |= {"fsync": "off", "synchronous_commit": "off", "full_page_writes": "off"}
        options = [f"--{name}={value}" for name, value in (settings | self.settings).items()]
        return [str(self.bin / "postgres"), "-D", str(self.data), *options]


class MySQLServer(Server):
    """MariaDB, or MySQL where that is the `mysqld` on PATH."""

    dialect, user = "mysql", "root"
    stop_signal = signal.SIGTERM

    def __init__(self, folder: Path, settings: dict, durable: bool):
        super().__init__(folder, settings, durable)
        self.program = shutil.which("mysqld") or shutil.which("mariadbd") or require("mariadbd", "mariadb-server")
        self.is_mariadb = "MariaDB" in self.call(self.program, "--no-defaults", "--version")
        self.socket = folder / "mysql.sock"

    def connect(self, database: str | None = None) -> pymysql.Connection:
        return pymysql.connect(
            host=self.host,
            port=self.port,
            user=self.user,
            database=database,
            charset="utf8mb4",
            autocommit=True,
            ssl_disabled=True,
            client_flag=pymysql.constants.CLIENT.MULTI_STATEMENTS,
            init_command="SET time_zone = '+00:00'",
        )

    def _basics(self) -> list[str]:
        # Servers that share a tmpdir delete each other's temporary tables as they start.
        options = ["--no-defaults", f"--datadir={self.data}", f"--tmpdir={self.folder}"]
        return [*options, "--user=root"] if os.geteuid() == 0 else options

    def initialise(self) -> None:
        if self.is_mariadb:
            options = ["--auth-root-authentication-method=normal", "--skip-test-db", "--innodb-log-file-size=32M"]
            self.call(require("mariadb-install-db", "mariadb-server"), *self._basics(), *options)
        else:
            self.call(self.program, *self._basics(), "--initialize-insecure")

    def command(self) -> list[str]:
        """A setting whose value is None becomes a bare flag."""
        settings = {"bind_address": HOST, "port": self.port, "socket": self.socket, "pid_file": self.folder / "pid"}
        settings |= {"character_set_server": "utf8mb4", "default_time_zone": "+00:00"}
        if not self.is_mariadb:
            settings |= {"mysqlx": "OFF"}  # it would listen on a fixed port
        if not self.durable:
            settings |= {"innodb_flush_log_at_trx_commit": 0, "innodb_doublewrite": 0, "sync_binlog": 0}
        if not self.durable and self.is_mariadb:
            settings |= {"debug_no_sync": None, "innodb_flush_method": "nosync", "innodb_log_file_size": "32M"}
        settings |= self.settings
        options = [f"--{name}" if value is None else f"--{name}={value}" for name, value in settings.items()]
        return [self.program, *self._basics(), *options]


@contextmanager
def _running(kind: type[Server], settings: dict | None, durable: bool) -> Iterator[Server]:
    # Not under pytest's tmp_path: that is closed to other users, and too long for a socket's name.
    with tempfile.TemporaryDirectory(prefix=f"ebbtide-{kind.dialect}-") as folder:
        server = kind(Path(folder), settings or {}, durable)
        try:
            server.initialise()
            server.start()
            yield server
        finally:
            server.stop()


def start_postgresql(settings: dict | None = None, *, durable: bool = False):
    """`with start_postgresql({"wal_level": "logical"}) as server:`. Unless durable, it never syncs."""
    return _running(PostgreSQLServer, settings, durable)


def start_mysql(settings: dict | None = None, *, durable: bool = False):
    """`with start_mysql({"log_bin": "binlog", "server_id": 1}) as server:`. Unless durable, it never syncs."""
    return _running(MySQLServer, settings, durable)
