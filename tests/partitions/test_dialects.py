"""What only one of the databases has to say about partitions."""

import pytest

from tests.partitions.test_partitions import assert_round_trip, make_events, run
from tests.support.databases import only


@only("mysql")
@pytest.mark.parametrize("function", ["TO_DAYS", "TO_SECONDS"])
def test_bounds_are_read_through_the_partitioning_function(project, db, function):
    copy = make_events(db, by=f"({function}(created_at))", limit=function + "('{}')")
    assert run(project)["partitions_emptied"] == ["p0", "p1"]
    assert_round_trip(project, copy)


@only("mysql")
@pytest.mark.parametrize(
    ("kind", "by", "limit", "old", "time"),
    [
        ("date", "YEAR(at)", "2021", "'2020-12-31'", "at"),
        ("timestamp", "UNIX_TIMESTAMP(at)", "1609459200", "'2020-12-31 12:00'", "at"),
        ("bigint", "at", "1609459200000", "1609459199999", {"column": "at", "unit": "ms"}),
    ],
)
def test_years_and_epochs_are_bounds_too(project, db, kind, by, limit, old, time):
    db.execute(
        f"CREATE TABLE events (id int, at {kind} NOT NULL, PRIMARY KEY (id, at)) PARTITION BY RANGE ({by}) "
        f"(PARTITION p0 VALUES LESS THAN ({limit}), PARTITION p1 VALUES LESS THAN MAXVALUE);"
        f"INSERT INTO events VALUES (1, {old})"
    )
    copy = db.snapshot("events")
    assert run(project, keys={"time": time})["partitions_emptied"] == ["p0"]
    assert_round_trip(project, copy, online=0)


@only("postgresql")
@pytest.mark.parametrize(
    ("setup", "why"),
    [
        ("CREATE PUBLICATION feed FOR TABLE events WITH (publish_via_partition_root)", "logical replication"),
        (
            "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';"
            "CREATE TRIGGER t AFTER TRUNCATE ON p0 EXECUTE FUNCTION f()",
            "trigger on TRUNCATE",
        ),
        ("CREATE TABLE notes (id bigint, at timestamptz, FOREIGN KEY (id, at) REFERENCES events)", "foreign keys"),
    ],
)
def test_where_truncating_is_not_the_same_as_deleting_rows_go_one_by_one(project, db, setup, why):
    copy = make_events(db)
    db.execute(setup)
    outcome = run(project)
    assert outcome["partitions_emptied"] == []
    assert why in outcome["notes"][0]
    assert_round_trip(project, copy)


@only("postgresql")
def test_a_role_that_may_delete_but_not_truncate_purges_row_by_row(project, db):
    copy, role = make_events(db), f"{db.name}_archiver"
    db.execute(f"CREATE ROLE {role} LOGIN; GRANT SELECT, INSERT, DELETE ON events TO {role}")
    outcome = run(project, source={"url": db.url.replace(f"//{db.server.user}", f"//{role}")})
    assert outcome["partitions_emptied"] == []
    assert "permission denied" in outcome["notes"][0]
    assert_round_trip(project, copy)
