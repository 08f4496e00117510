"""Children that change between export and purge."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.related.tables import (
    SHOP,
    SHOP_TABLES,
    YOUNG,
    archived_children,
    ask,
    assert_restores,
    before_transaction,
    create,
    day,
    ids,
    make_orders,
    make_shop,
    snapshots,
    start,
)
from tests.support.databases import only

WAITING = {
    "postgresql": "SELECT count(*) FROM pg_locks WHERE NOT granted",
    "mysql": "SELECT variable_value + 0 FROM information_schema.global_status "
    "WHERE variable_name = 'INNODB_ROW_LOCK_CURRENT_WAITS'",
}


@pytest.mark.parametrize("keys", [True, False], ids=["foreign keys", "no foreign keys"])
def test_children_that_appear_change_or_move_bring_a_revision(db, project, monkeypatch, keys):
    make_shop(db, [day(1)] * 7 + [YOUNG], keys, "ON DELETE CASCADE")
    start(project, SHOP)
    copies = {}

    def change():
        db.execute(
            "INSERT INTO note VALUES (121, 12, 'new'); UPDATE item SET body = 'changed' WHERE id = 21;"
            "UPDATE item SET order_id = 4 WHERE id = 31; UPDATE item SET order_id = 8 WHERE id = 51;"
            "UPDATE item SET order_id = 6 WHERE id = 82"
        )
        copies.update(snapshots(db, SHOP_TABLES))

    before_transaction(monkeypatch, change)
    assert ask(project, "run")["orders"]["revisions"] == 1
    assert [ids(db, table) for table in SHOP_TABLES] == [[8], [51, 81], [511, 811]]
    assert len(archived_children(project, "orders", "item", "id")) == 14
    assert_restores(project, "orders", copies)


def test_a_child_that_the_application_deleted_stays_archived(db, project, monkeypatch):
    make_shop(db)
    start(project, SHOP)
    change = "UPDATE item SET body = 'changed' WHERE id = 21"
    copies = snapshots(db, SHOP_TABLES)
    db.execute(change.replace("item", copies["item"]))
    before_transaction(monkeypatch, lambda: db.execute(f"DELETE FROM item WHERE id IN (12, 22); {change}"))
    ask(project, "run")
    assert ids(db, "item") == [41, 42]
    assert_restores(project, "orders", copies)


@only("sqlite")
@pytest.mark.parametrize(
    "change",
    [
        "UPDATE item SET order_id = 1 WHERE id = 31",
        "UPDATE item SET order_id = 3 WHERE id = 11",
        "UPDATE item SET order_id = 2 WHERE order_id = 1; DELETE FROM orders WHERE id = 1",
    ],
    ids=["to an earlier chunk", "to a later chunk", "from a deleted parent"],
)
def test_a_child_that_moved_is_archived_once_under_its_new_parent(db, project, change):
    make_shop(db)
    start(project, SHOP, purge=False)
    ask(project, "run")
    copies = snapshots(db, ["orders"])
    db.execute(change)
    copies |= snapshots(db, ["item", "note"])
    project.write(SHOP)
    ask(project, "run", "--before", "2020-01-02")
    ask(project, "run")
    assert archived_children(project, "orders", "item", "id") == [(11,), (12,), (21,), (22,), (31,), (32,)]
    assert_restores(project, "orders", copies)


@only("mysql", "sqlite")
def test_a_childs_key_in_another_letter_case_is_the_same_child(db, project, monkeypatch):
    make_orders(db, [day(1)])
    text = "varchar(9) COLLATE " + ("utf8mb4_general_ci" if db.server else "nocase")
    create(db, "tag", f"id {text} PRIMARY KEY, order_id integer", [("red", 1), ("gone", 1)])
    start(project, {"orders": {"children": {"tag": {"join": {"order_id": "id"}}}}})
    change = "UPDATE tag SET id = 'RED' WHERE id = 'red'; DELETE FROM tag WHERE id = 'gone'"
    before_transaction(monkeypatch, lambda: db.execute(change))
    ask(project, "run")
    assert archived_children(project, "orders", "tag", "id") == [("RED",), ("gone",)]


@only("postgresql", "mysql")
@pytest.mark.parametrize(
    ("insert", "archived"),
    [
        ("INSERT INTO item VALUES (13, 1, 'late')", True),
        ("INSERT INTO note VALUES (121, 12, 'late')", True),
        ("INSERT INTO review VALUES (1, 1, 'late')", False),
    ],
    ids=["child", "grandchild", "undeclared"],
)
def test_an_insert_that_commits_while_the_purge_waits_is_not_cascaded_away(db, project, monkeypatch, insert, archived):
    make_shop(db, [day(1), day(1)], action="ON DELETE CASCADE")
    refers = {"order_id": "orders (id) ON DELETE CASCADE"}
    create(db, "review", "id integer PRIMARY KEY, order_id integer, body text", refers=refers)
    start(project, SHOP)
    table, over, waits = insert.split()[2], [], []
    with closing(db.connect()) as writer, ThreadPoolExecutor(1) as pool:

        def commit_once_awaited():
            while not (over or (awaited := db.value(WAITING[db.dialect]))):
                pass
            writer.cursor().execute("COMMIT")
            return awaited

        def begin():
            writer.cursor().execute("BEGIN")
            writer.cursor().execute(insert)
            waits.append(pool.submit(commit_once_awaited))

        before_transaction(monkeypatch, begin)
        result = project.cli("run")
        over.append(True)
    assert (result.code, waits[0].result()) == (0, 1)
    if archived:
        assert ("late",) in archived_children(project, "orders", table, "body")
        assert db.count("orders") == db.count(table) == 0
    else:
        assert (ids(db, "orders"), ids(db, "review"), project.archived("orders", "id")) == ([1], [1], [(2,)])
