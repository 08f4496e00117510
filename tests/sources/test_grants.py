"""The grants in docs/privileges.md for partitions and archive tables suffice."""

import pytest

from tests.sources.test_privileges import let_see_foreign_keys
from tests.sources.trips import declare, round_trip, succeed
from tests.support.databases import only
from tests.support.project import make_log

pytestmark = only("postgresql", "mysql")


@pytest.mark.parametrize("action", ["truncate", "drop"])
def test_emptying_a_partition_needs_only_its_documented_grants(db, project, account, action):
    if db.dialect == "postgresql":
        db.execute(
            """CREATE TABLE t (id int, created_at timestamp, PRIMARY KEY (id, created_at))
            PARTITION BY RANGE (created_at);
            CREATE TABLE p0 PARTITION OF t FOR VALUES FROM ('2020-01-01') TO ('2020-02-01')"""
        )
        if action == "drop":
            db.execute(f"ALTER TABLE p0 OWNER TO {account.sql}")
        account.grant("TRUNCATE ON p0")
    else:
        db.execute(
            """CREATE TABLE t (id int, created_at datetime, PRIMARY KEY (id, created_at))
            PARTITION BY RANGE COLUMNS (created_at)
            (PARTITION p0 VALUES LESS THAN ('2020-02-01'), PARTITION p1 VALUES LESS THAN (MAXVALUE))"""
        )
        account.grant("ALTER, DROP ON t", f"LOCK TABLES ON {db.name}.*")
    db.execute("INSERT INTO t VALUES (1, '2020-01-01'), (2, '2020-01-02')")
    account.grant("SELECT, DELETE ON t")
    let_see_foreign_keys(account)
    declare(project, "t", account.top, partitions=action)
    report = succeed(project, "run")
    assert (report["partitions_emptied"], db.count("t")) == (["p0"], 0), report["notes"]


def test_an_archive_table_needs_only_its_documented_grants(db, project, account):
    make_log(db, 3, 1, "t")
    account.grant("SELECT, DELETE, INSERT ON t")
    let_see_foreign_keys(account)
    if db.dialect == "postgresql":
        account.grant("CREATE ON SCHEMA public")
    else:
        account.grant(f"CREATE, ALTER, SELECT, INSERT, DELETE ON {db.name}.*")
    assert round_trip(project, "t", top=account.top, format="table")["rows_purged"] == 3
