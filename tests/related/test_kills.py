"""SIGKILL at each step of a run with children, and of one with a group."""

from tests.faults.killing import killer, leftovers, published  # noqa: F401
from tests.related.tables import (
    SHOP,
    SHOP_TABLES,
    YOUNG,
    archived_children,
    ask,
    create,
    day,
    ids,
    make_shop,
    start,
)


def steps(db):
    """The store's and the ledger's steps are the same on every database, so a server is killed only at its commits."""
    return "^source COMMIT" if db.server else ""


def test_a_family_is_online_whole_or_archived_whole_after_any_kill(db, project, killer):  # noqa: F811
    make_shop(db, [day(1), day(1), YOUNG])
    start(project, SHOP)
    everything = [[1, 2, 3], [11, 12, 21, 22, 31, 32], [111, 211, 311]]
    young = [[3], [31, 32], [311]]
    for _ in killer.at_every_step(project, "run", tables=SHOP_TABLES, matching=steps(db)):
        if (online := [ids(db, table) for table in SHOP_TABLES]) != everything:
            archived = [published(project, "orders", child=child) for child in ("", "item", "note")]
            assert (online, archived) == (young, [{1, 2}, {11, 12, 21, 22}, {111, 211}])
        ask(project, "run")
        assert [ids(db, table) for table in SHOP_TABLES] == young
        assert archived_children(project, "orders", "item", "id", "order_id") == [(11, 1), (12, 1), (21, 2), (22, 2)]
        assert archived_children(project, "orders", "note", "id") == [(111,), (211,)]
        assert (project.archived("orders", "id"), leftovers(project, "orders")) == ([(1,), (2,)], [])


def test_no_member_loses_rows_before_all_are_published_whenever_a_group_is_killed(db, project, killer):  # noqa: F811
    names = ["events", "calls"]
    for name in names:
        create(db, name, "id integer PRIMARY KEY, created_at TIME", [(1, day(1)), (2, YOUNG)])
    start(project, {name: {} for name in names}, groups={"audit": names})
    for _ in killer.at_every_step(project, "run", tables=names, matching=steps(db)):
        online = [ids(db, name) for name in names]
        assert online in ([[1, 2], [1, 2]], [[2], [1, 2]], [[2], [2]])
        assert online[0] == [1, 2] or all(published(project, name) == {1} for name in names)
        assert all(run["archived_before"] == run["cutoff"] for run in ask(project, "run").values())
        for name in names:
            assert (ids(db, name), project.archived(name, "id"), leftovers(project, name)) == ([2], [(1,)], [])
