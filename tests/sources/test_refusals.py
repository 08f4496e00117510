import pytest

from tests.sources.trips import assert_refused, declare, round_trip, succeed
from tests.support.databases import only
from tests.support.project import make_log

PARTITIONED = """
CREATE TABLE whole (id int, created_at date, PRIMARY KEY (id, created_at)) PARTITION BY RANGE (created_at);
CREATE TABLE piece PARTITION OF whole DEFAULT; INSERT INTO whole VALUES (1, '2020-01-01')
"""
UNSAFE = [
    ("mysql", "ALTER TABLE t ENGINE = MyISAM", "MyISAM"),
    ("mysql", "ALTER TABLE t ENGINE = Aria", "Aria"),
    ("mysql", "ALTER TABLE t ADD SYSTEM VERSIONING", "system-versioned"),
    ("postgresql", "CREATE TABLE heir () INHERITS (t)", "inherit"),
    ("postgresql", "CREATE RULE r AS ON DELETE TO t DO INSTEAD NOTHING", "rule on DELETE"),
    ("postgresql", "CREATE PUBLICATION p FOR TABLE t; ALTER TABLE t REPLICA IDENTITY NOTHING", "replica identity"),
    (
        "postgresql",
        "CREATE PUBLICATION p FOR ALL TABLES; ALTER TABLE t DROP CONSTRAINT t_pkey, ADD UNIQUE (id)",
        "replica identity",
    ),
    ("postgresql", "CREATE PUBLICATION p FOR TABLE t WHERE (status = 'done')", "replica identity"),
    ("sqlite", "ALTER TABLE t ADD Archive_Period", "rename it"),
    ("sqlite", "ALTER TABLE t ADD _ebbtide_exact", "rename it"),
]


@pytest.mark.parametrize(("db", "change", "words"), UNSAFE, indirect=["db"])
def test_unsafe_tables_are_refused(db, project, change, words):
    make_log(db, 3, 1, "t")
    declare(project, "t")
    db.execute(change)
    assert_refused(project, "t", words)


def test_views_and_missing_tables_are_refused(db, project):
    make_log(db, 3, 1, "t")
    db.execute("CREATE VIEW v AS SELECT * FROM t")
    for name, words in [("v", "is a view"), ("absent", "no table 'absent'")]:
        declare(project, name)
        assert_refused(project, "t", words)


def test_a_delete_trigger_is_refused_by_name(db, project):
    make_log(db, 3, 1, "t")
    db.execute(
        {
            "postgresql": "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';"
            "CREATE TRIGGER noting AFTER DELETE ON t EXECUTE FUNCTION f()",
            "mysql": "CREATE TRIGGER noting AFTER DELETE ON t FOR EACH ROW SET @n = 1",
            "sqlite": 'create  trigger if not exists main."noting" /* insert */ delete on T begin select 1; end',
        }[db.dialect]
    )
    declare(project, "t")
    assert_refused(project, "t", "accept_triggers: [noting]")


def test_a_filter_that_is_not_one_condition_is_refused(db, project):
    make_log(db, 3, 1, "t")
    for where in ["stauts = 'done'", "id = 1) OR (1 = 1", "id = 1; DELETE FROM t"]:
        declare(project, "t", where=where)
        assert_refused(project, "t", "`where` does not work")


@only("postgresql")
def test_a_protected_table_is_refused_under_any_name(db, project):
    db.execute(PARTITIONED)
    for table, protected in [("WHOLE", "public.whole"), ("piece", "whole"), ("whole", "pie*")]:
        project.write({"s": {"table": table}})
        project.approve()
        project.write({"s": {"table": table}}, source={"protected": [protected]})
        for command in ("check", "plan", "run"):
            result = project.cli(command)
            assert (result.code, "protected" in result.out + result.err) == (2, True), result
    assert db.count("whole") == 1


@only("postgresql")
def test_streams_on_a_table_and_on_its_partition_are_refused(db, project):
    db.execute(PARTITIONED)
    project.write({"s": {"table": "whole"}, "piece": {}})
    project.approve()
    assert_refused(project, "whole", "shares rows with", "piece")


@only("sqlite")
def test_two_streams_may_share_a_table_but_no_row(db, project):
    make_log(db, 10, 1, "t")
    project.write({"s": {"table": "t", "where": "id <= 6"}, "other": {"table": "T", "where": "id >= 5"}})
    project.approve()
    assert "match two streams" in succeed(project, "check", code=2)["problems"][0]["message"]
    assert succeed(project, "run", code=2)["online_before_boundary"]["two_streams"] == 2
    assert db.rows("SELECT id FROM t") == [(5,), (6,)]
    assert project.archived("s", "id") == [(1,), (2,), (3,), (4,)]


@only("postgresql")
def test_more_columns_than_a_statement_can_read_are_refused(db, project):
    make_log(db, 1, 1, "t")
    db.execute("ALTER TABLE t " + ", ".join(f"ADD c{n} date" for n in range(900)))
    declare(project, "t")
    assert_refused(project, "t", "too many columns")


@only("postgresql")
def test_check_warns_of_what_only_a_purge_would_refuse(db, project):
    make_log(db, 3, 1, "t")
    db.execute("CREATE PUBLICATION p FOR TABLE t; ALTER TABLE t REPLICA IDENTITY NOTHING")
    declare(project, "t", purge=False)
    assert "replica identity" in succeed(project, "check")["warnings"][0]
    db.execute("ALTER TABLE t REPLICA IDENTITY DEFAULT")
    round_trip(project, "t")


@only("mysql")
def test_a_packet_limit_that_could_blank_values_is_refused(db, project, set_default):
    make_log(db, 3, 1, "t")
    set_default("max_allowed_packet", 1 << 20)
    declare(project, "t")
    assert_refused(project, "t", "max_allowed_packet")
