"""URLs of database servers. urllib cannot split them: they list hosts, and their passwords are rarely escaped."""

import getpass
import os
import re
from dataclasses import dataclass
from urllib.parse import quote, unquote, unquote_to_bytes

from ebbtide.policy.faults import Fault

_HOST = re.compile(r"(\[[\w:.%]+\]|[\w.%-]*)(?::([0-9]{0,5}))?")
_SEARCH_PATH = re.compile(r"search[_-]path=((?:\\.|\S)*)", re.IGNORECASE)
_MYSQL_PLACES = ("unix_socket", "socket", "read_default_file", "read_default_group")
_UNCLEAR = (
    "the URL is not of the form user:password@host:port/database?option=value; "
    "percent-encode special characters in passwords and options (@ is %40, / is %2F, ? is %3F, % is %25)"
)


@dataclass(frozen=True, repr=False)
class ServerUrl:
    text: str  # everything after the scheme, with the credentials escaped
    user: str
    hosts: list[str]
    ports: list[str]
    database: str
    options: dict[str, str]


def escape(credential: str) -> str:
    """Percent-encodes what is not encoded yet."""
    return quote(unquote_to_bytes(os.fsencode(credential)), safe="")


def split_server_url(text: str) -> ServerUrl:
    authority = re.split(r"[/?]", text, maxsplit=1)[0]
    tail = text[len(authority) :]
    credentials, at, places = authority.rpartition("@")
    path, _, query = tail.partition("?")
    hosts = [_HOST.fullmatch(place) for place in places.split(",")]
    options = [option.partition("=") for option in query.split("&") if option]
    # After a later '@', what looks like the host and database could be the start of a password.
    if re.search(r"[@\r\n]|%(?![0-9A-Fa-f]{2})", tail) or not all(hosts) or not all(sign for _, sign, _ in options):
        raise Fault(_UNCLEAR)
    if re.search(r"[;&=]", path):
        raise Fault(_UNCLEAR)
    return ServerUrl(
        text=":".join(escape(part) for part in credentials.split(":", 1)) + at + places + tail,
        user=unquote(credentials.partition(":")[0]),
        hosts=[unquote(host[1]).strip("[]") for host in hosts if host],
        ports=[host[2] or "" for host in hosts if host],
        database=unquote(path[1:]),
        options={unquote(key): unquote(value) for key, _, value in options},
    )


def postgresql_identity(url: ServerUrl) -> str:
    def setting(option: str, variable: str, written: str = "") -> str:
        return url.options.get(option) or written or os.environ.get(variable, "")

    service = setting("service", "PGSERVICE")
    hosts = setting("host", "PGHOST", ",".join(url.hosts)).split(",")
    ports = setting("port", "PGPORT", ",".join(url.ports)).split(",")
    database = setting("dbname", "PGDATABASE", url.database)
    if not database and not service:
        # libpq then connects to the database that is named like the user.
        database = setting("user", "PGUSER", url.user) or _login_name()
    ports += [ports[0] if len(ports) == 1 else ""] * (len(hosts) - len(ports))
    places = ",".join(_place(host, port or "5432") for host, port in zip(hosts, ports, strict=False))
    extras = {
        "hostaddr": setting("hostaddr", "PGHOSTADDR"),
        "service": service,
        "search_path": "".join(_SEARCH_PATH.findall(setting("options", "PGOPTIONS"))[-1:]),
    }
    return _identity(f"postgresql://{places}/{database}", extras)


def mysql_identity(url: ServerUrl) -> str:
    if len(url.hosts) > 1:
        raise Fault("a MySQL URL names one host")
    host = url.options.get("host") or url.hosts[0] or "localhost"
    port = url.options.get("port") or url.ports[0] or "3306"
    database = url.options.get("database") or url.options.get("db") or url.database
    extras = {option: url.options.get(option, "") for option in _MYSQL_PLACES}
    return _identity(f"mysql://{_place(host, port)}/{database}", extras)


def _place(host: str, port: str) -> str:
    if host.startswith("/"):
        return f"{quote(host.rstrip('/'), safe='')}:{port}"
    return f"[{host.lower()}]:{port}" if ":" in host else f"{host.lower()}:{port}"


def _identity(base: str, extras: dict[str, str]) -> str:
    query = "&".join(f"{key}={value}" for key, value in extras.items() if value)
    return f"{base}?{query}" if query else base


def _login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        raise Fault("the URL names no database and no user; add the database") from None
