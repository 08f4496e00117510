from tests.related.tables import (
    SHOP,
    SHOP_TABLES,
    ask,
    assert_restores,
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
from tests.support.databases import only


def add_trigger(db, name, table, body, when="AFTER"):
    head = f"CREATE TRIGGER {name} {when} DELETE ON {table} FOR EACH ROW"
    if db.dialect == "postgresql":
        function = f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; RETURN OLD; END $$"
        db.execute(f"{function}; {head} EXECUTE FUNCTION {name}()")
    else:
        db.execute(f"{head} BEGIN {body}; END")


def accepting(*names):
    return {"orders": SHOP["orders"] | {"accept_triggers": list(names)}}


def test_triggers_are_listed_and_refused_until_each_is_accepted_by_name(db, project):
    make_shop(db)
    create(db, "history", "id integer")
    add_trigger(db, "log_order", "orders", "INSERT INTO history VALUES (OLD.id)")
    add_trigger(db, "log_note", "note", "INSERT INTO history VALUES (OLD.id)")
    copies = snapshots(db, SHOP_TABLES)
    start(project, accepting("log_order"))
    assert sorted(ask(project, "plan", code=2)["orders"]["delete_triggers"]) == ["log_note", "log_order"]
    assert "accept_triggers: [log_note]" in ask(project, "run", code=2)["orders"]["problems"][0]["message"]
    assert_same(db, copies)
    start(project, accepting("log_order", "log_note"))
    run_as_planned(project)
    assert ids(db, "history") == [1, 2, 3, 111, 211, 311]
    assert_restores(project, "orders", copies)


def test_a_trigger_that_cancels_a_delete_stops_the_run_and_keeps_the_family(db, project):
    make_shop(db, keys=False)
    cancel = {
        "postgresql": "IF OLD.id = 2 THEN RETURN NULL; END IF",
        "mysql": "IF OLD.id = 2 THEN SIGNAL SQLSTATE '45000'; END IF",
        "sqlite": "SELECT RAISE(IGNORE) WHERE OLD.id = 2",
    }
    add_trigger(db, "spare", "orders", cancel[db.dialect], "BEFORE")
    copies = snapshots(db, SHOP_TABLES)
    start(project, accepting("spare"))
    done = ask(project, "run", code=1)["orders"]
    assert (done["rows_purged"], done["archived_before"]) == (0, None)
    assert db.dialect == "mysql" or "trigger that cancels" in done["problems"][0]["message"]
    assert_same(db, copies)


def test_a_trigger_cannot_add_children_for_a_cascade_to_take_unarchived(db, project):
    make_shop(db, action="ON DELETE CASCADE")
    add_trigger(db, "leave_word", "item", "INSERT INTO word VALUES (OLD.id, OLD.order_id)")
    refers = {"order_id": "orders (id) ON DELETE CASCADE"}
    create(db, "word", "id integer PRIMARY KEY, order_id integer", refers=refers)
    copies, streams = snapshots(db, [*SHOP_TABLES, "word"]), accepting("leave_word")
    streams["orders"]["children"] = {"word": {"join": {"order_id": "id"}}} | SHOP["orders"]["children"]
    start(project, streams)
    assert "trigger" in ask(project, "run", code=1)["orders"]["problems"][0]["message"]
    assert_same(db, copies)


@only("sqlite")
def test_a_row_that_a_trigger_changes_is_archived_as_changed(db, project):
    create(db, "orders", "id integer PRIMARY KEY, created_at TIME, seen integer", [(1, day(1), 0), (2, day(2), 0)])
    add_trigger(db, "tell", "orders", "UPDATE orders SET seen = seen + 1")
    start(project, {"orders": {"accept_triggers": ["tell"]}})
    ask(project, "run")
    assert (db.count("orders"), project.archived("orders", "id, seen")) == (0, [(1, 0), (2, 1)])


def test_a_trigger_added_during_a_run_is_refused(db, project, monkeypatch):
    make_orders(db, [day(1)])
    create(db, "history", "id integer")
    start(project, {"orders": {}})
    before_transaction(monkeypatch, lambda: add_trigger(db, "late", "orders", "INSERT INTO history VALUES (OLD.id)"))
    assert "late" in ask(project, "run", code=2)["orders"]["problems"][0]["message"]
    assert (db.count("orders"), db.count("history")) == (1, 0)
