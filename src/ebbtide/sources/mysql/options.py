"""PyMySQL's connection options, from the URL and the option file."""

import os
import ssl
from typing import Any

import pymysql

from ebbtide.errors import PolicyError
from ebbtide.policy import Address
from ebbtide.policy.mysql import mysql_settings
from ebbtide.policy.servers import split_server_url

_TLS_FILES = ("ssl_ca", "ssl_capath", "ssl_cert", "ssl_key")


class Driver(pymysql.Connection):
    """Where TLS is only preferred, PyMySQL verifies nothing, yet would load all of the system's certificates."""

    def forget_result(self) -> None:
        """Or it stays in memory until the next statement."""
        self._result = None

    def _create_ssl_ctx(self, sslp: Any) -> Any:
        if sslp != {}:
            return super()._create_ssl_ctx(sslp)  # type: ignore[misc]
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context


def connection_options(address: Address) -> dict[str, Any]:
    settings = mysql_settings(split_server_url(address.url.partition("://")[2]))
    return {
        "host": settings["host"],
        "port": int(settings["port"]),
        "unix_socket": settings.get("unix_socket"),
        "user": settings.get("user"),
        "password": settings.get("password", "").encode(errors="surrogateescape"),
        "database": settings.get("database"),
        "connect_timeout": int(settings["connect_timeout"]),
        **_tls(settings),
    }


def _tls(settings: dict[str, str]) -> dict[str, Any]:
    mode = settings["ssl_mode"]
    if mode == "disabled" or (mode == "preferred" and "unix_socket" in settings):
        return {"ssl_disabled": True}
    if mode == "preferred" and not settings.keys() & {"ssl_cert", "ssl_cipher"}:
        return {}
    authority, folder, certificate, key = (
        os.path.expanduser(settings[name]) if name in settings else None  # noqa: PTH111
        for name in _TLS_FILES
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = mode == "verify_identity"
    try:
        if not mode.startswith("verify"):
            context.verify_mode = ssl.CERT_NONE
        elif authority or folder:
            context.load_verify_locations(authority, folder)
        else:
            context.load_default_certs()
        if certificate:
            # With no password at all, OpenSSL would prompt for one and hang a scheduled run.
            context.load_cert_chain(certificate, key, password="")
        if "ssl_cipher" in settings:
            context.set_ciphers(settings["ssl_cipher"])
    except OSError as error:
        named = ", ".join(name for name in (*_TLS_FILES, "ssl_cipher") if name in settings)
        raise PolicyError(f"The TLS settings cannot be loaded ({error.strerror or error}); check {named}.") from None
    return {"ssl": context}
