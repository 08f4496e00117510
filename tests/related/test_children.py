import pytest

from ebbtide.sources import base
from ebbtide.sources.mysql import session as mysql
from ebbtide.sources.sqlite import session as sqlite
from tests.related.tables import (
    SHOP,
    SHOP_TABLES,
    YOUNG,
    archived_children,
    ask,
    assert_restores,
    assert_same,
    create,
    day,
    ids,
    make_orders,
    make_shop,
    run_as_planned,
    snapshots,
    start,
)
from tests.support.databases import only

BY_ORDER = {"join": {"order_id": "id"}}


@pytest.mark.parametrize("keys", [True, False], ids=["foreign keys", "no foreign keys"])
def test_children_at_any_depth_go_and_come_back_with_their_parents(db, project, keys):
    make_shop(db, keys=keys)
    db.insert("item", [(99, None, "of no order")])
    copies = snapshots(db, SHOP_TABLES)
    start(project, SHOP)
    done = run_as_planned(project)["orders"]
    assert (done["rows_purged"], done["child_rows_purged"]) == (3, 9)
    assert [ids(db, table) for table in SHOP_TABLES] == [[4], [41, 42, 99], [411]]
    assert archived_children(project, "orders", "note", "id", "item_id") == [(111, 11), (211, 21), (311, 31)]
    assert_restores(project, "orders", copies)


def test_a_composite_key_that_ignores_case_joins_as_the_database_does(db, project):
    if db.dialect == "postgresql":
        db.execute("CREATE COLLATION nocase (provider = icu, locale = 'und-u-ks-level2', deterministic = false)")
    text = "varchar(20) COLLATE " + ("utf8mb4_general_ci" if db.dialect == "mysql" else "nocase")
    rows = [("Ann", 1, day(1)), ("Ann", 2, YOUNG), ("o'é\\", 1, day(2))]
    create(db, "doc", f"owner {text} NOT NULL, n integer NOT NULL, created_at TIME, PRIMARY KEY (owner, n)", rows)
    rows = [("a", "ANN", 1), ("b", "ann", 1), ("c", "ann", 2), ("d", "O'é\\", 1)]
    create(db, "page", f"id {text} PRIMARY KEY, owner {text}, n integer", rows, {"owner, n": "doc (owner, n)"})
    copies = snapshots(db, ["doc", "page"])
    start(project, {"doc": {"children": {"page": {"join": {"n": "n", "owner": "owner"}}}}})
    run_as_planned(project)
    assert (ids(db, "page"), db.count("doc")) == (["c"], 1)
    assert_restores(project, "doc", copies)


def test_siblings_that_refer_to_each_other_go_in_the_order_of_their_keys(db, project):
    make_orders(db, [day(1), day(1), YOUNG])
    columns, to_order = "id integer PRIMARY KEY, order_id integer", {"order_id": "orders (id)"}
    create(db, "payment", columns, [(1, 1), (2, 2)], to_order)
    rows = [(1, 1, 1), (2, 3, 2)]
    create(db, "refund", f"{columns}, payment_id integer", rows, to_order | {"payment_id": "payment (id)"})
    copies = snapshots(db, ["orders", "payment", "refund"])
    start(project, {"orders": {"children": {"payment": BY_ORDER, "refund": BY_ORDER}}})
    assert run_as_planned(project)["orders"]["online_before_boundary"] == {"referenced": 1}
    assert [ids(db, table) for table in copies] == [[2, 3], [2], [2]]
    assert_restores(project, "orders", copies)


def test_a_childs_second_key_to_the_root_holds_only_what_stays_referenced(db, project):
    make_orders(db, [day(1), day(2), day(3), day(3), YOUNG])
    refers = {"order_id": "orders (id)", "replaces": "orders (id) ON DELETE CASCADE"}
    rows = [(1, 1, 1), (2, 2, 3), (3, 5, 4)]
    create(db, "item", "id integer PRIMARY KEY, order_id integer, replaces integer", rows, refers)
    copies = snapshots(db, ["orders", "item"])
    start(project, {"orders": {"children": {"item": BY_ORDER}}})
    assert run_as_planned(project)["orders"]["online_before_boundary"] == {"referenced": 1}
    assert (ids(db, "orders"), ids(db, "item")) == ([4, 5], [3])
    assert_restores(project, "orders", copies)


def test_a_parent_that_refers_to_its_own_child_stays_whole(db, project):
    columns = "id integer PRIMARY KEY, created_at TIME, best integer"
    back = {"best": "item (id) ON DELETE SET NULL"}
    create(db, "orders", columns, [(1, day(1), 1), (2, day(1), None)], None if db.server else back)
    create(db, "item", "id integer PRIMARY KEY, order_id integer", [(1, 1), (2, 2)], {"order_id": "orders (id)"})
    if db.server:
        db.execute(f"ALTER TABLE orders ADD FOREIGN KEY (best) REFERENCES {back['best']}")
    copies = snapshots(db, ["orders", "item"])
    start(project, {"orders": {"children": {"item": BY_ORDER}}})
    assert run_as_planned(project)["orders"]["online_before_boundary"] == {"referenced": 1}
    assert (db.rows("SELECT id, best FROM orders"), ids(db, "item")) == ([(1, 1)], [1])
    assert_restores(project, "orders", copies)


def test_a_child_table_that_refers_to_itself_goes_deepest_first(db, project):
    make_orders(db, [day(1), day(1), day(1), YOUNG])
    refers = {"order_id": "orders (id)", "reply_to": "remark (id)"}
    rows = [(5, 1, None), (2, 1, 5), (9, 1, 2), (1, 1, 9), (20, 2, None), (21, 4, 20), (30, 3, None), (31, 3, 30)]
    create(db, "remark", "id integer PRIMARY KEY, order_id integer, reply_to integer", rows, refers)
    db.execute("UPDATE remark SET reply_to = 31 WHERE id = 30")
    copies = snapshots(db, ["orders", "remark"])
    start(project, {"orders": {"children": {"remark": BY_ORDER}}})
    assert run_as_planned(project)["orders"]["online_before_boundary"] == {"referenced": 2}
    assert (ids(db, "orders"), ids(db, "remark")) == ([2, 3, 4], [20, 21, 30, 31])
    assert_restores(project, "orders", copies)


def test_one_parent_takes_more_children_than_a_statement_may_name(db, project):
    make_orders(db, [day(1), day(1), YOUNG])
    rows = [(2 * n, 1) for n in range(51_000)] + [(1, 2), (3, 3)]
    create(db, "item", "id integer PRIMARY KEY, order_id integer", rows, index="order_id")
    start(project, {"orders": {"children": {"item": BY_ORDER}}})
    assert ask(project, "run")["orders"]["child_rows_purged"] == 51_001
    assert ids(db, "item") == [3]
    assert archived_children(project, "orders", "item", "id", "order_id") == sorted(rows[:-1])


def test_no_statement_names_more_keys_than_the_limit(db, project, monkeypatch):
    rows = [(1, day(1), None), *((n, day(2), 1 if n < 30 else n - 20) for n in range(2, 50))]
    create(db, "orders", "id integer PRIMARY KEY, created_at TIME, up integer", rows, {"up": "orders (id)"})
    rows = [(n, n) for n in range(1, 50)]
    create(db, "item", "id integer PRIMARY KEY, order_id integer", rows, {"order_id": "orders (id)"})
    copies, named, matching = snapshots(db, ["orders", "item"]), [], base.Session.matching
    start(project, {"orders": {"children": {"part": {"table": "orders", "join": {"up": "id"}}, "item": BY_ORDER}}})
    for kind in (base.Session, mysql.Connection, sqlite.Connection):
        monkeypatch.setattr(kind, "key_limit", lambda *_: 7)
    monkeypatch.setattr(base.Session, "matching", lambda *args: named.append(len(args[3])) or matching(*args))
    assert ask(project, "run")["orders"]["child_rows_purged"] == 97
    assert (db.count("orders"), db.count("item"), max(named)) == (0, 0, 7)
    monkeypatch.undo()
    assert_restores(project, "orders", copies)


def test_a_failure_at_the_parent_takes_the_childrens_deletes_back(db, project, monkeypatch):
    make_shop(db)
    copies, order = snapshots(db, SHOP_TABLES), []
    start(project, SHOP)
    for kind in (base.Session, mysql.Connection):

        def delete(session, table, condition, original=kind.delete):
            order.append(table.name)
            return 0 if table.name == "orders" else original(session, table, condition)

        monkeypatch.setattr(kind, "delete", delete)
    ask(project, "run", code=1)
    assert order == ["note", "item", "orders"]
    assert_same(db, copies)


@only("sqlite")
def test_a_child_with_no_key_value_keeps_its_parent_online(db, project):
    make_orders(db, [day(1), day(1)])
    create(db, "item", "id text PRIMARY KEY, order_id integer", [(None, 1), ("b", 2)])
    start(project, {"orders": {"children": {"item": BY_ORDER}}})
    assert run_as_planned(project, code=3)["orders"]["online_before_boundary"] == {"null_key": 1}
    assert (ids(db, "orders"), db.rows("SELECT * FROM item")) == ([1], [(None, 1)])


@only("sqlite")
@pytest.mark.parametrize(
    ("children", "complaint"),
    [
        ({"item": {"join": {"order_id": "created_at"}}}, "join item to a unique key"),
        ({"item": {"join": {"order": "id"}}}, "no column 'order'"),
        ({"item": BY_ORDER, "again": {"table": "item", **BY_ORDER}}, "declare it once"),
        ({"nowhere": BY_ORDER}, "no table 'nowhere'"),
    ],
)
def test_a_child_that_cannot_be_followed_is_refused(db, project, children, complaint):
    make_shop(db)
    start(project, {"orders": {"children": children}})
    result = project.cli("run")
    assert (result.code, db.count("orders"), project.data_files("orders")) == (2, 4, [])
    assert complaint in result.err


def test_plan_names_the_index_that_a_child_lacks(db, project):
    make_orders(db, [day(1)])
    create(db, "item", "id integer PRIMARY KEY, order_id integer")
    project.write({"orders": {"children": {"item": BY_ORDER}}})
    (statement,) = ask(project, "plan")["orders"]["missing_indexes"]
    assert statement in project.cli("plan").out
    db.execute(statement)
    assert ask(project, "plan")["orders"]["missing_indexes"] == []
