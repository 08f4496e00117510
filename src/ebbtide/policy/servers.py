"""URLs of database servers. urllib cannot split them: they list hosts, and their passwords are rarely escaped."""

import configparser
import getpass
import os
import re
from dataclasses import dataclass
from urllib.parse import quote, unquote, unquote_to_bytes

from ebbtide.policy.faults import Fault

_HOST = re.compile(r"(\[[\w:.%]+\]|[\w.%-]*)(?::([0-9]{0,5}))?")
_SEARCH_PATH = re.compile(r"search[_-]path=((?:\\.|\S)*)", re.IGNORECASE)
_UNCLEAR = (
    "the URL is not of the form user:password@host:port/database?option=value; "
    "percent-encode special characters in passwords and options (@ is %40, / is %2F, ? is %3F, % is %25)"
)


@dataclass(frozen=True, repr=False)
class ServerUrl:
    text: str  # everything after the scheme, with the credentials escaped
    user: str
    password: str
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
        password=unquote(credentials.partition(":")[2], errors="surrogateescape"),
        hosts=[unquote(host[1]).strip("[]") for host in hosts if host],
        ports=[host[2] or "" for host in hosts if host],
        database=unquote(path[1:]),
        options={unquote(key): unquote(value) for key, _, value in options},
    )


def postgresql_identity(url: ServerUrl) -> str:
    service = url.options.get("service") or os.environ.get("PGSERVICE", "")
    filed = _service_settings(service) if service else {}

    def setting(option: str, variable: str, written: str = "") -> str:
        return url.options.get(option) or written or filed.get(option) or os.environ.get(variable, "")

    hosts = setting("host", "PGHOST", ",".join(url.hosts)).split(",")
    ports = setting("port", "PGPORT", ",".join(url.ports)).split(",")
    database = setting("dbname", "PGDATABASE", url.database)
    if not database and (filed or not service):
        # libpq then connects to the database that is named like the user.
        database = setting("user", "PGUSER", url.user) or _login_name()
    ports += [ports[0] if len(ports) == 1 else ""] * (len(hosts) - len(ports))
    places = ",".join(place(host, port or "5432") for host, port in zip(hosts, ports, strict=False))
    extras = {
        "hostaddr": setting("hostaddr", "PGHOSTADDR"),
        "service": service,
        "search_path": "".join(_SEARCH_PATH.findall(setting("options", "PGOPTIONS"))[-1:]),
    }
    return identity(f"postgresql://{places}/{database}", extras)


def _service_settings(service: str) -> dict[str, str]:
    """A service's entry in the files that libpq reads first."""
    files = [os.environ.get("PGSERVICEFILE") or os.path.expanduser("~/.pg_service.conf")]  # noqa: PTH111
    files += [f"{folder}/pg_service.conf"] if (folder := os.environ.get("PGSYSCONFDIR")) else []
    for file in files:
        parser = configparser.RawConfigParser(delimiters="=", strict=False, allow_no_value=True)
        try:
            parser.read(file, "utf-8")
        except (configparser.Error, UnicodeError):
            raise Fault(f"the service file {file} cannot be understood; check its syntax") from None
        if parser.has_section(service):
            return dict(parser[service])
    return {}


def place(host: str, port: str) -> str:
    if host.startswith("/"):
        return f"{quote(host.rstrip('/'), safe='')}:{port}"
    return f"[{host.lower()}]:{port}" if ":" in host else f"{host.lower()}:{port}"


def identity(base: str, extras: dict[str, str]) -> str:
    query = "&".join(f"{key}={value}" for key, value in extras.items() if value)
    return f"{base}?{query}" if query else base


def _login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        raise Fault("the URL names no database and no user; add the database") from None
