"""Small related tables, and the steps that these tests share."""

import threading
from collections.abc import Callable
from datetime import UTC, datetime

import pyarrow.parquet as pq

from ebbtide.sources.base import Session

YOUNG = datetime.now(UTC).replace(tzinfo=None, microsecond=0)
SHOP = {
    "orders": {"children": {"item": {"join": {"order_id": "id"}, "children": {"note": {"join": {"item_id": "id"}}}}}}
}
SHOP_TABLES = ["orders", "item", "note"]


def day(number: int, hour: int = 12) -> datetime:
    return datetime(2020, 1, number, hour)


def create(db, name: str, columns: str, rows=(), refers: dict[str, str] | None = None, index: str = "") -> None:
    """`TIME` in `columns` is the dialect's type for one. `refers` maps columns to what follows REFERENCES."""
    time = {"postgresql": "timestamp", "mysql": "datetime(6)", "sqlite": "TEXT"}[db.dialect]
    keys = "".join(f", FOREIGN KEY ({own}) REFERENCES {target}" for own, target in (refers or {}).items())
    indexed = [*(refers or {}), *filter(None, [index, "created_at" if "created_at" in columns else ""])]
    indexes = "".join(f"; CREATE INDEX {name}_{n} ON {name} ({parts})" for n, parts in enumerate(indexed))
    db.execute(f"CREATE TABLE {name} ({columns.replace('TIME', time)}{keys}){indexes}")
    db.insert(name, rows)


def make_orders(db, times) -> None:
    create(db, "orders", "id integer PRIMARY KEY, created_at TIME", enumerate(times, 1))


def make_shop(db, times=(), keys: bool = True, action: str = "") -> None:
    """Order N has items N1 and N2, and item N1 has note N11. Without `times`, three are old and the fourth is young."""
    times = times or [day(1), day(1), day(2), YOUNG]
    make_orders(db, times)
    orders = range(1, len(times) + 1)
    for table, link, parent, rows in (
        ("item", "order_id", "orders", [(10 * n + k, n, "as exported") for n in orders for k in (1, 2)]),
        ("note", "item_id", "item", [(100 * n + 11, 10 * n + 1, "as exported") for n in orders]),
    ):
        refers = {link: f"{parent} (id) {action}"} if keys else None
        create(db, table, f"id integer PRIMARY KEY, {link} integer, body text", rows, refers, "" if keys else link)


def ids(db, table: str) -> list:
    return sorted(row[0] for row in db.rows(f"SELECT id FROM {table}"))


def start(project, streams: dict, **top) -> None:
    project.write(streams, **top)
    project.approve()


def ask(project, *args, code: int = 0) -> dict:
    """Runs a command and gives each stream's part of its result."""
    result = project.cli(*args, "--json")
    assert result.code == code, result.err
    return result.json["streams"]


def run_as_planned(project, *args, code: int = 0) -> dict:
    planned = ask(project, "plan", *args)
    done = ask(project, "run", *args, code=code)
    assert {
        name: (plan["rows_to_archive"], plan["child_rows_to_archive"], plan["rows_to_purge"])
        for name, plan in planned.items()
    } == {name: (run["rows_archived"], run["child_rows_archived"], run["rows_purged"]) for name, run in done.items()}
    return done


def snapshots(db, tables) -> dict[str, str]:
    return {table: db.snapshot(table) for table in tables}


def assert_same(db, copies: dict[str, str]) -> None:
    assert {table: db.difference(table, copy) for table, copy in copies.items()} == dict.fromkeys(copies, 0)


def assert_restores(project, stream: str, copies: dict[str, str]) -> None:
    ask(project, "restore", stream, "--execute")
    assert_same(project.db, copies)


def archived_children(project, stream: str, child: str, *columns: str) -> list[tuple]:
    files = (project.store / stream / "children" / child).rglob("*.parquet")
    return sorted(tuple(row.values()) for path in files for row in pq.ParquetFile(path).read(columns).to_pylist())


def before_transaction(monkeypatch, action: Callable[[], None], number: int = 1) -> None:
    """Acts once, just before a purge transaction: the first, unless `number` names a later one."""
    original, seen, turn = Session.transaction, [], threading.Lock()

    def transaction(session):
        with turn:
            seen.append(session)
            if len(seen) == number:
                action()
        return original(session)

    monkeypatch.setattr(Session, "transaction", transaction)
