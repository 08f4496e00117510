"""What a MySQL URL comes to, once the client's option file has filled its gaps."""

import re
from pathlib import Path

from ebbtide.policy.faults import Fault, unknown
from ebbtide.policy.servers import ServerUrl, identity, place

SSL_MODES = ("disabled", "preferred", "required", "verify_ca", "verify_identity")
_PLACE = ("host", "port", "unix_socket")
_TLS = ("ssl_mode", "ssl_ca", "ssl_capath", "ssl_cert", "ssl_key", "ssl_cipher")
# Other clients' ways to say `ssl_mode`, the strictest first.
_TLS_SWITCHES = {
    "ssl_verify_identity": "verify_identity",
    "ssl_verify_server_cert": "verify_identity",
    "ssl_verify_cert": "verify_ca",
    "ssl": "required",
    "ssl_disabled": "disabled",
    "skip_ssl": "disabled",
}
_SETTINGS = (*_PLACE, *_TLS, *_TLS_SWITCHES, "user", "password", "database", "connect_timeout")
_ONLY_IN_URLS = ("read_default_file", "read_default_group", "charset")
_ALIASES = {"socket": "unix_socket", "db": "database", "sslmode": "ssl_mode"}
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_VALUE = re.compile(r"""(["'])((?:\\.|[^\\])*?)\1\s*(?:#.*)?|()([^#]*?)\s*(?:#.*)?""")
_ESCAPES = {"b": "\b", "t": "\t", "n": "\n", "r": "\r", "s": " ", "\\": "\\", '"': '"', "'": "'"}
_DEEPEST_INCLUDE = 10


def mysql_settings(url: ServerUrl) -> dict[str, str]:
    """The file never moves a URL that names a host or a socket, and lends its password only to its own user."""
    own = _from_url(url)
    filed = _from_file(own.get("read_default_file"), own.get("read_default_group"))
    if "host" in own or "unix_socket" in own:
        filed = {key: value for key, value in filed.items() if key not in _PLACE}
    elif "port" in own or filed.get("host", "localhost") != "localhost":
        filed.pop("unix_socket", None)
    if "user" in own and filed.get("user", own["user"]) != own["user"]:
        filed.pop("password", None)
    filed, own = _with_mode(filed), _with_mode(own)
    if own.keys() & set(_TLS) and filed.get("ssl_mode") != "verify_identity":
        # Nor does the file weaken TLS that the URL asks for.
        filed.pop("ssl_mode", None)
    settings = {"host": "localhost", "port": "3306", "connect_timeout": "10"} | filed | own
    settings.setdefault("ssl_mode", "verify_ca" if settings.keys() & {"ssl_ca", "ssl_capath"} else "preferred")
    if "unix_socket" in settings and settings["host"].lower() not in _LOOPBACK:
        raise Fault("the URL names both a host and a socket; keep one")
    for key in ("port", "connect_timeout"):
        if not (re.fullmatch(r"[0-9]{1,5}", settings[key]) and 0 < int(settings[key]) < 65536):
            raise Fault(f"'{key}' is a whole number from 1 to 65535")
    return settings


def mysql_identity(url: ServerUrl) -> str:
    settings = mysql_settings(url)
    server = f"mysql://{place(settings['host'], settings['port'])}/{settings.get('database', '')}"
    return identity(server, {"unix_socket": settings.get("unix_socket", "")})


def _key(written: str) -> str:
    key = written.strip().lower().replace("-", "_").removeprefix("loose_")
    return _ALIASES.get(key, key)


def _from_url(url: ServerUrl) -> dict[str, str]:
    if len(url.hosts) > 1:
        raise Fault("a MySQL URL names one host")
    options = {_key(key): value for key, value in url.options.items() if value}
    for key in options.keys() - {*_SETTINGS, *_ONLY_IN_URLS}:
        raise Fault(unknown("option of a MySQL URL", key, (*_SETTINGS, *_ONLY_IN_URLS)))
    if not options.get("charset", "utf8mb4").lower().startswith("utf8"):
        raise Fault("Ebbtide always connects in utf8mb4, whatever its tables use; remove 'charset'")
    parts = {"host": url.hosts[0], "port": url.ports[0], "user": url.user, "password": url.password}
    return {key: value for key, value in (parts | {"database": url.database}).items() if value} | options


def _with_mode(settings: dict[str, str]) -> dict[str, str]:
    switches = {key: settings[key].lower() for key in _TLS_SWITCHES if key in settings}
    for key, value in switches.items():
        if value not in ("", "1", "true", "on", "yes", "0", "false", "off", "no"):
            raise Fault(f"'{key}' is true or false")
    asked = [_TLS_SWITCHES[key] for key, value in switches.items() if value not in ("0", "false", "off", "no")]
    if asked[:1] == ["required"] and settings.keys() & {"ssl_ca", "ssl_capath"}:
        asked = ["verify_ca"]
    if not (mode := settings.get("ssl_mode", "").lower().replace("-", "_") or next(iter(asked), None)):
        return settings
    if mode not in SSL_MODES:
        raise Fault(f"'ssl_mode' is one of {', '.join(SSL_MODES)}")
    return settings | {"ssl_mode": mode}


def _from_file(name: str | None, group: str | None) -> dict[str, str]:
    groups = {"client", "client-server", "client-mariadb", "ebbtide", (group or "client").lower()}
    try:
        path = Path(name or "~/.my.cnf").expanduser()
    except RuntimeError:
        path = Path(name or "~/.my.cnf")
    try:
        found = _read(path, groups, 0) if name or path.exists() else {}
    except (OSError, ValueError):
        raise Fault(f"the option file {path}, or one that it includes, cannot be read; check its rights") from None
    return {key: value for key, value in found.items() if key in _SETTINGS and (value or key in _TLS_SWITCHES)}


def _read(path: Path, groups: set[str], depth: int) -> dict[str, str]:
    """configparser cannot read these files: they have includes, escapes, and comments after values."""
    found: dict[str, str] = {}
    wanted = False
    for line in map(str.strip, path.read_text("utf-8", "surrogateescape").splitlines()):
        if include := re.fullmatch(r"!include(dir)?\s+(.+)", line):
            target = path.parent / include[2]
            for each in sorted(target.glob("*.cnf")) if include[1] else [target]:
                found |= _read(each, groups, depth + 1) if depth < _DEEPEST_INCLUDE else {}
        elif line.startswith("["):
            wanted = line[1:].partition("]")[0].strip().lower() in groups
        elif wanted and line and line[0] not in "#;":
            key, _, written = line.partition("=")
            match = _VALUE.fullmatch(written.strip())
            value = (match[2] or match[4] or "") if match else ""
            found[_key(key.partition("#")[0])] = re.sub(r"\\(.)", lambda m: _ESCAPES.get(m[1], m[0]), value)
    return found
