"""Foreign keys that the policy does not declare."""

from contextlib import closing

import pytest

from tests.related.tables import (
    SHOP,
    YOUNG,
    ask,
    assert_same,
    before_transaction,
    create,
    day,
    ids,
    make_orders,
    make_shop,
    run_as_planned,
    snapshots,
    start,
)
from tests.support.databases import fresh_database, only

POINTER = "id integer PRIMARY KEY, target integer"


def test_referenced_rows_stay_whatever_the_key_would_do_and_free_ones_go(db, project):
    make_orders(db, [day(1)] * 5 + [YOUNG])
    actions = {"cascading": "CASCADE", "nulling": "SET NULL", "restricting": "RESTRICT"}
    for target, (name, action) in enumerate(actions.items(), 1):
        create(db, name, POINTER, [(1, target), (2, None)], {"target": f"orders (id) ON DELETE {action}"})
    copies = snapshots(db, actions)
    start(project, {"orders": {}})
    assert ask(project, "plan")["orders"]["stays"] == {"referenced": 3}
    done = run_as_planned(project)["orders"]
    assert (done["online_before_boundary"], done["archived_before"]) == ({"referenced": 3}, done["cutoff"])
    assert (ids(db, "orders"), project.archived("orders", "id")) == ([1, 2, 3, 6], [(4,), (5,)])
    assert_same(db, copies)
    db.execute("DELETE FROM nulling")
    assert run_as_planned(project)["orders"]["online_before_boundary"] == {"referenced": 2}
    assert ids(db, "orders") == [1, 3, 6]


def test_a_reference_to_a_grandchild_keeps_its_whole_family(db, project):
    make_shop(db)
    create(db, "flag", POINTER, [(1, 211)], {"target": "note (id) ON DELETE CASCADE"})
    start(project, SHOP)
    assert run_as_planned(project)["orders"]["online_before_boundary"] == {"referenced": 1}
    assert [ids(db, table) for table in ("orders", "item", "note", "flag")] == [
        [2, 4],
        [21, 22, 41, 42],
        [211, 411],
        [1],
    ]


@only("sqlite")
def test_plan_sees_a_reference_that_came_after_the_archive(db, project):
    make_shop(db)
    create(db, "flag", POINTER, refers={"target": "note (id)"})
    start(project, SHOP, purge=False)
    run_as_planned(project)
    db.insert("flag", [(1, 211)])
    project.write(SHOP)
    assert run_as_planned(project)["orders"]["rows_purged"] == 2
    assert project.archived("orders", "id") == [(1,), (3,)]


@only("postgresql")
def test_a_reference_from_another_schema_counts(db, project):
    make_orders(db, [day(1), day(1)])
    db.execute(f"CREATE SCHEMA other; CREATE TABLE other.orders ({POINTER} REFERENCES public.orders ON DELETE CASCADE)")
    db.insert("other.orders", [(1, 1)])
    start(project, {"orders": {}})
    run_as_planned(project)
    assert (ids(db, "orders"), ids(db, "other.orders")) == ([1], [1])


@only("mysql")
def test_a_cascade_from_a_schema_that_the_account_cannot_see_stops_the_purge(db, project):
    make_orders(db, [day(1), day(1)])
    user = f"narrow_{db.name}"
    with fresh_database(db.server) as other, closing(db.connect()) as admin:
        create(other, "hidden", POINTER, [(1, 1)], {"target": f"{db.name}.orders (id) ON DELETE CASCADE"})
        admin.cursor().execute(f"CREATE USER {user}@'127.0.0.1'")
        db.execute(f"GRANT ALL ON {db.name}.* TO {user}@'127.0.0.1'")
        start(project, {"orders": {}}, source={"url": f"mysql://{user}@{db.url.partition('@')[2]}"})
        result = project.cli("run")
        assert (result.code, ids(db, "orders")) == (2, [1, 2])
        assert "cannot see all foreign keys" in result.err
        db.execute(f"GRANT PROCESS ON *.* TO {user}@'127.0.0.1'")
        result = project.cli("run")
        assert (result.code, ids(db, "orders")) == (2, [1, 2])
        assert "hidden" in result.err
        db.execute(f"GRANT SELECT ON {other.name}.hidden TO {user}@'127.0.0.1'")
        run_as_planned(project)
        assert (ids(db, "orders"), ids(other, "hidden")) == ([1], [1])


@pytest.mark.parametrize(("target", "action"), [("orders", "CASCADE"), ("orders", "RESTRICT"), ("item", "SET NULL")])
def test_a_foreign_key_added_during_a_run_is_obeyed(db, project, monkeypatch, target, action):
    (make_shop if target == "item" else make_orders)(db, [day(1), day(1)])
    start(project, SHOP if target == "item" else {"orders": {}})
    row, refers = (1, 11 if target == "item" else 1), {"target": f"{target} (id) ON DELETE {action}"}
    before_transaction(monkeypatch, lambda: create(db, "newcomer", POINTER, [row], refers))
    assert ask(project, "run")["orders"]["online_before_boundary"] == {"referenced": 1}
    assert (ids(db, "orders"), db.rows("SELECT * FROM newcomer")) == ([1], [row])
    assert project.archived("orders", "id") == [(2,)]
