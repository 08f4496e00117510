"""Refuses a pooler that could give each transaction another server connection."""

from typing import Any

import psycopg

from ebbtide.errors import RefusedError


def refuse_pooler(connection: psycopg.Connection[Any], conninfo: str, vouched: bool) -> None:
    """Call before any SET, which such a pooler would pass on to other programs."""
    first = _backend(connection)
    # A pooler makes up the process id that it announces.
    if first == connection.info.backend_pid:
        return
    if not vouched:
        raise RefusedError(
            "The source is behind a pooler such as PgBouncer, where transaction mode would lose Ebbtide's lock "
            "and settings; connect directly, or set `pooler: session` on the source if it is in session mode."
        )
    with psycopg.connect(conninfo, autocommit=True) as other:
        if _backend(other) == first or _backend(connection) != first:
            raise RefusedError(
                "The source says `pooler: session`, but its pooler shares server connections between clients; "
                "connect directly, or through a pool in session mode."
            )


def _backend(connection: psycopg.Connection[Any]) -> int:
    return int(connection.execute("SELECT pg_backend_pid()", prepare=False).fetchall()[0][0])
