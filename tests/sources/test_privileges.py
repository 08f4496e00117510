"""The grants in docs/privileges.md suffice, and less is refused."""

import pytest

from tests.sources.trips import assert_refused, assert_same, declare, round_trip, succeed
from tests.support.databases import only
from tests.support.project import make_log

servers = only("postgresql", "mysql")


def let_see_foreign_keys(account) -> None:
    if account.db.dialect == "mysql":
        account.grant("PROCESS ON *.*")


@servers
def test_each_job_needs_only_its_documented_grants(db, project, account):
    postgresql = db.dialect == "postgresql"
    make_log(db, 6, 2, "t")
    db.execute(
        "ALTER TABLE t ALTER id ADD GENERATED ALWAYS AS IDENTITY"
        if postgresql
        else "ALTER TABLE t MODIFY id bigint AUTO_INCREMENT"
    )
    copy = db.snapshot("t")

    account.grant("SELECT ON t")
    declare(project, "t", account.top, purge=False)
    assert succeed(project, "run")["rows_archived"] == 6

    account.grant("DELETE ON t")
    let_see_foreign_keys(account)
    declare(project, "t", account.top)
    assert succeed(project, "check")["warnings"] == []
    assert succeed(project, "run")["rows_purged"] == 6

    account.grant("INSERT ON t", *["SELECT, UPDATE ON SEQUENCE t_id_seq"] * postgresql)
    succeed(project, "restore", "s", "--execute")
    assert_same(db, "t", copy)
    db.execute("INSERT INTO t (created_at, status) VALUES ('2999-01-01', 'new')")
    assert db.value("SELECT max(id) FROM t") == 7

    account.grant("CREATE ON SCHEMA public" if postgresql else f"CREATE, SELECT, INSERT ON {db.name}.side")
    succeed(project, "restore", "s", "--into", "side", "--execute")
    assert_same(db, "side", copy)


@servers
def test_related_tables_need_only_their_documented_grants(db, project, account):
    make_log(db, 3, 1, "t")
    for table in ("child", "outsider"):
        db.execute(f"CREATE TABLE {table} (id int PRIMARY KEY, t_id bigint, FOREIGN KEY (t_id) REFERENCES t (id))")
    db.execute("INSERT INTO child VALUES (1, 1)")
    account.grant("SELECT, DELETE, INSERT ON t", "SELECT, DELETE, INSERT ON child", "SELECT ON outsider")
    let_see_foreign_keys(account)
    children = {"child": {"join": {"t_id": "id"}}}
    if db.dialect == "postgresql":
        declare(project, "t", account.top, children=children)
        assert_refused(project, "t", "UPDATE on any one column")
        account.grant("UPDATE (id) ON t", "UPDATE (id) ON child")
    assert round_trip(project, "t", top=account.top, children=children)["child_rows_purged"] == 1
    assert db.rows("SELECT * FROM child") == [(1, 1)]


@servers
@pytest.mark.parametrize(
    ("grant", "words"),
    [
        ("SELECT ON t", "DELETE"),
        ("SELECT (id, created_at) ON t", "SELECT"),
        ("SELECT (id, created_at), DELETE ON t", "SELECT"),
        ("DELETE ON t", "SELECT"),
    ],
)
def test_a_missing_right_is_named(db, project, account, grant, words):
    make_log(db, 3, 1, "t")
    account.grant(grant)
    let_see_foreign_keys(account)
    declare(project, "t", account.top)
    assert_refused(project, "t", f"grant it {words}")


@only("mysql")
def test_a_missing_right_is_named_whatever_language_the_server_speaks(db, project, account, set_default):
    make_log(db, 3, 1, "t")
    account.grant("SELECT ON t", "PROCESS ON *.*")
    set_default("lc_messages", "de_DE")
    declare(project, "t", account.top)
    assert_refused(project, "t", "grant it DELETE")


@only("postgresql")
def test_row_level_security_is_refused_unless_the_role_bypasses_it(db, project, account):
    make_log(db, 3, 1, "t")
    db.execute("ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON t USING (id > 2)")
    account.grant("SELECT, DELETE, INSERT ON t")
    declare(project, "t", account.top)
    assert_refused(project, "t", "Row-level security")
    db.execute(f"ALTER ROLE {account.sql} BYPASSRLS")
    round_trip(project, "t", top=account.top)


@only("postgresql")
def test_row_level_security_on_a_referring_table_is_refused(db, project, account):
    make_log(db, 3, 1, "t")
    db.execute(
        """CREATE TABLE other (t_id bigint REFERENCES t ON DELETE CASCADE); INSERT INTO other VALUES (1);
        ALTER TABLE other ENABLE ROW LEVEL SECURITY"""
    )
    account.grant("ALL ON t, other")
    declare(project, "t", account.top)
    assert_refused(project, "t", "row-level security")


@only("postgresql")
def test_a_schema_that_the_role_may_not_use_is_refused(db, project, account):
    make_log(db, 3, 1, "t")
    db.execute("CREATE SCHEMA closed; ALTER TABLE t SET SCHEMA closed")
    account.grant("ALL ON closed.t")
    declare(project, "closed.t", account.top)
    assert_refused(project, "closed.t", "USAGE")


@only("mysql")
def test_a_trigger_is_seen_without_the_right_to_manage_it(db, project, account):
    make_log(db, 3, 1, "t")
    db.execute("CREATE TRIGGER noting AFTER DELETE ON t FOR EACH ROW SET @n = 1")
    account.grant("SELECT, DELETE ON t", "PROCESS ON *.*")
    declare(project, "t", account.top)
    assert_refused(project, "t", "trigger")


@pytest.fixture
def hidden_child(db):
    """A table in another schema, into which a delete from `t` would cascade."""
    make_log(db, 3, 1, "t")
    schema = f"{db.name}-隐"
    db.execute(
        f"""CREATE DATABASE `{schema}`;
        CREATE TABLE `{schema}`.`a-b` (t_id bigint, FOREIGN KEY (t_id) REFERENCES {db.name}.t (id) ON DELETE CASCADE);
        INSERT INTO `{schema}`.`a-b` VALUES (1)"""
    )
    yield f"{schema}.a-b"
    db.execute(f"DROP DATABASE `{schema}`")


@only("mysql")
def test_foreign_keys_that_the_account_cannot_see_stop_the_purge(db, project, account, hidden_child):
    account.grant(f"ALL ON {db.name}.*")
    declare(project, "t", account.top)
    assert_refused(project, "t", "cannot see all foreign keys", "PROCESS", "no_hidden_foreign_keys")
    account.grant("PROCESS ON *.*")
    assert_refused(project, "t", "a-b", "grant it SELECT")
    account.grant(f"SELECT ON {'.'.join(map(db.quote, hidden_child.split('.')))}")
    assert succeed(project, "plan")["stays"] == {"referenced": 1}


@only("mysql")
def test_global_select_shows_every_foreign_key(db, project, account, hidden_child):
    account.grant("DELETE ON t", "SELECT ON *.*")
    declare(project, "t", account.top)
    project.cli("run")
    assert (db.rows("SELECT id FROM t"), db.count(hidden_child)) == ([(1,)], 1)


@only("mysql")
def test_the_policy_may_vouch_that_no_foreign_key_is_hidden(db, project, account):
    make_log(db, 3, 1, "t")
    account.grant("SELECT, DELETE, INSERT ON t")
    round_trip(project, "t", top={"source": account.top["source"] | {"no_hidden_foreign_keys": True}})
