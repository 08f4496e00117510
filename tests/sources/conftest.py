import itertools
from collections.abc import Iterator

import pytest

pytest.register_assert_rewrite("tests.sources.trips")
_serial = itertools.count(1)


class Account:
    """A login with no rights but those that a test grants."""

    def __init__(self, db):
        self.db, self.name = db, f"archiver_{next(_serial)}"
        self.sql = self.name if db.dialect == "postgresql" else f"{self.name}@'127.0.0.1'"
        self.top = {"source": {"url": db.url.replace(f"//{db.server.user}@", f"//{self.name}@")}}

    def grant(self, *rights: str) -> None:
        for right in rights:
            self.db.execute(f"GRANT {right} TO {self.sql}")


@pytest.fixture
def account(db) -> Iterator[Account]:
    account = Account(db)
    db.execute(f"CREATE USER {account.sql}")
    yield account
    if db.dialect == "mysql":
        db.execute(f"DROP USER {account.sql}")


@pytest.fixture
def set_default(db):
    """Changes a setting that new connections start with, until the test ends."""
    before = {}

    def change(name: str, value: str | int) -> None:
        if db.dialect == "postgresql":
            db.execute(f"ALTER DATABASE {db.name} SET {name} = '{value}'")
        else:
            before.setdefault(name, db.value(f"SELECT @@GLOBAL.{name}"))
            db.execute(f"SET GLOBAL {name} = %s", [value])

    yield change
    for name, value in before.items():
        db.execute(f"SET GLOBAL {name} = %s", [value])
