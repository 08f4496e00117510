"""Makes a purge on MariaDB go two rows a transaction, and two transactions at once, however busy the server is.

As a program, this is `forking` under those conditions.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

from tests.faults.forking import serve


@contextmanager
def in_twos() -> Iterator[None]:
    with (
        patch("ebbtide.lifecycle.purge.deleting._FIRST_ROWS", 2),
        patch("ebbtide.lifecycle.purge.deleting.Deleter._adapt"),
    ):
        yield


@contextmanager
def in_pairs() -> Iterator[None]:
    def look(follower):
        if not (follower._session or follower._join()):
            follower._rest()

    with (
        in_twos(),
        patch("ebbtide.lifecycle.purge.following.Follower._look", look),
        patch("ebbtide.lifecycle.purge.following._PATIENCE_SECONDS", 30),
    ):
        yield


@contextmanager
def deleting_connections() -> Iterator[list]:
    """Gives the connection of each purge transaction that commits, in order."""
    from ebbtide.sources import Session

    commit, seen = Session.commit, []

    def counted(session):
        commit(session)
        seen.append(session)

    with patch.object(Session, "commit", counted):
        yield seen


if __name__ == "__main__":
    with in_pairs():
        serve()
