"""Connection options, from the URL."""

from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from ebbtide.policy import Address


def connection_options(address: Address) -> dict[str, Any]:
    url = urlsplit(address.url)
    query = dict(parse_qsl(url.query))
    return {
        "host": url.hostname,
        "port": url.port or 3306,
        "user": unquote(url.username or "") or None,
        "password": unquote(url.password or "").encode(),
        "database": unquote(url.path[1:]) or None,
        "unix_socket": query.get("unix_socket") or query.get("socket"),
    }
