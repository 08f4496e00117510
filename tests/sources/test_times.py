from datetime import UTC, datetime

import pytest

from tests.sources.trips import assert_refused, declare, periods, round_trip, succeed
from tests.support.databases import only

MIDNIGHT = int(datetime(2020, 1, 2, tzinfo=UTC).timestamp())
TICKS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
NEW_YORK = {"timezone": "America/New_York"}


def make(db, kind: str, times: list, indexed: bool = True) -> None:
    db.execute(f"CREATE TABLE t (id int PRIMARY KEY, created_at {kind})")
    if indexed:
        db.execute("CREATE INDEX i ON t (created_at)")
    db.insert("t", enumerate(times))


def archive(project, top: dict | None = None, code: int = 0, **keys) -> dict:
    declare(project, "t", top, **keys)
    return succeed(project, "run", code=code)


@pytest.mark.parametrize(
    ("db", "kind", "unit"),
    [
        ("postgresql", "integer", "s"),
        ("postgresql", "numeric", "ms"),
        ("postgresql", "double precision", "s"),
        ("postgresql", "bigint", "ns"),
        ("mysql", "int unsigned", "s"),
        ("mysql", "bigint unsigned", "us"),
        ("mysql", "decimal(20, 0)", "ns"),
        ("sqlite", "INTEGER", "ms"),
        ("sqlite", "REAL", "s"),
        ("sqlite", "DATETIME", "ns"),
    ],
    indirect=["db"],
)
def test_epoch_numbers_are_cut_at_the_very_tick(db, project, kind, unit):
    midnight = MIDNIGHT * TICKS[unit]
    make(db, kind, [midnight - 1, midnight, 0, None, 2_140_000_000 * TICKS[unit]])
    run = archive(project, time={"column": "created_at", "unit": unit})
    assert periods(project) == {"2020-01-01": [0], "2020-01-02": [1]}
    assert (db.count("t"), run["unreadable_time"]) == (3, 2)


@pytest.mark.parametrize(("actual", "declared"), [("s", "ms"), ("ms", "s")])
def test_a_wrong_epoch_unit_is_refused(db, project, actual, declared):
    make(db, "bigint", [0, MIDNIGHT * TICKS[actual]])
    declare(project, "t", time={"column": "created_at", "unit": declared})
    assert_refused(project, "t", "correct `unit`")


@only("postgresql")
@pytest.mark.parametrize(
    ("kind", "value", "time", "words"),
    [
        ("bigint", 1, "created_at", "give their unit"),
        ("date", "2020-01-01", {"column": "created_at", "unit": "s"}, "remove `unit`"),
        ("text", "2020-01-01", "created_at", "needs a timestamp"),
        ("date", "2020-01-01", "made_at", "no column 'made_at'"),
    ],
)
def test_a_column_that_is_no_time_is_refused(db, project, kind, value, time, words):
    make(db, kind, [value])
    declare(project, "t", time=time)
    assert_refused(project, "t", words)


def test_a_date_is_that_day_in_the_policys_zone(db, project):
    make(db, "date", ["2020-01-01", "2020-01-02", "2999-01-01"])
    round_trip(project, "t", stay=1, top=NEW_YORK)
    assert periods(project) == {"2020-01-01": [0], "2020-01-02": [1]}


@pytest.mark.parametrize(
    ("db", "kind", "time"),
    [
        ("postgresql", "timestamptz", "created_at"),
        ("postgresql", "timestamp", {"column": "created_at", "timezone": "UTC"}),
        ("mysql", "timestamp(6) NULL", "created_at"),
        ("sqlite", "TEXT", {"column": "created_at", "timezone": "UTC"}),
    ],
    indirect=["db"],
)
def test_days_have_23_and_25_hours_when_clocks_change(db, project, kind, time):
    spring = ["03-08 04:59:59.999999", "03-08 05:00:00", "03-09 03:59:59.999999", "03-09 04:00:00"]
    autumn = ["11-01 04:00:00", "11-02 04:59:59.999999", "11-02 05:00:00"]
    make(db, kind, [f"2020-{at}" for at in spring + autumn])
    archive(project, NEW_YORK, time=time)
    expected = {"03-07": [0], "03-08": [1, 2], "03-09": [3], "11-01": [4, 5], "11-02": [6]}
    assert periods(project) == {f"2020-{day}": ids for day, ids in expected.items()}


def test_a_wall_time_that_was_skipped_or_came_twice_belongs_to_its_date(db, project):
    walls = ["2020-03-08 02:30:00", "2020-11-01 01:30:00", "2020-11-01 23:59:59", "2020-11-02 00:00:00"]
    make(db, "timestamp" if db.dialect == "postgresql" else "datetime", walls)
    declare(project, "t", NEW_YORK)
    succeed(project, "run", "--before", "2020-11-02")
    assert (periods(project), db.count("t")) == ({"2020-03-08": [0], "2020-11-01": [1, 2]}, 1)


@only("sqlite")
@pytest.mark.parametrize("indexed", [True, False])
@pytest.mark.parametrize("kind", ["TEXT", "DATETIME"])
def test_text_times_are_compared_as_instants(db, project, kind, indexed):
    first = ["2020-01-01", "2020-01-01 23:59", "2020-01-01T23:59:59.999999999Z", "2020-01-02T07:59:59+08:00"]
    first += ["2020-01-02 05:00:00.5 +0530", "2019-12-31 20:00:00-04"]
    young = ["2020-01-01T19:00:00-05:00", "2020-01-02 00:00:00"]
    junk = [None, "", "yesterday", "now", "2019-02-30", "01/01/2020", "2019-01-01 25:00", 1577836800, b"2020-01-01"]
    make(db, kind, [*first, *young, *junk], indexed)
    declare(project, "t")

    planned = succeed(project, "plan", "--before", "2020-01-02")
    run = succeed(project, "run", "--before", "2020-01-02")
    assert periods(project) == {"2020-01-01": list(range(len(first)))}
    assert (planned["unreadable_time"], run["unreadable_time"]) == (len(junk), len(junk))
    assert db.count("t") == len(young + junk)


@only("sqlite")
@pytest.mark.parametrize("indexed", [True, False])
def test_text_among_epoch_numbers_stays_and_is_counted(db, project, indexed):
    make(db, "", [MIDNIGHT, MIDNIGHT + 0.5, str(MIDNIGHT), "junk", b"1"], indexed)
    run = archive(project, time={"column": "created_at", "unit": "s"})
    assert (periods(project), run["unreadable_time"]) == ({"2020-01-02": [0, 1]}, 3)


@pytest.mark.parametrize("indexed", [True, False])
@pytest.mark.parametrize(
    ("db", "kind", "unreadable"),
    [
        ("postgresql", "timestamptz", [None, "-infinity", "0044-03-15 BC"]),
        ("mysql", "datetime", [None, "0000-00-00", "2019-00-10"]),
        ("mysql", "date NOT NULL", ["0000-00-00"]),
        ("mysql", "timestamp NULL", [None, "0000-00-00"]),
    ],
    indirect=["db"],
)
def test_rows_without_a_real_time_stay_and_are_counted(db, project, kind, unreadable, indexed):
    make(db, kind, ["2020-01-01", *unreadable], indexed)
    run = archive(project)
    assert periods(project) == {"2020-01-01": [0]}
    assert (run["unreadable_time"], db.count("t")) == (len(unreadable), len(unreadable))


@only("postgresql", "mysql")
def test_the_servers_zone_may_change_between_archive_and_purge(db, project, set_default):
    postgresql = db.dialect == "postgresql"
    make(db, "timestamptz" if postgresql else "timestamp NULL", ["2020-01-01 23:30:00", "2020-01-02 00:30:00"])
    for purge, zone in [(False, "+13:00"), (True, "-11:00")]:
        set_default("TimeZone" if postgresql else "time_zone", zone)
        declare(project, "t", purge=purge)
        succeed(project, "run", "--before", "2020-01-02")
    assert (periods(project), db.rows("SELECT id FROM t")) == ({"2020-01-01": [0]}, [(1,)])


@only("sqlite")
def test_a_datetime_column_full_of_numbers_needs_its_unit(db, project):
    make(db, "DATETIME", [MIDNIGHT, None])
    declare(project, "t")
    assert_refused(project, "t", "give their unit")


def test_the_time_may_be_a_generated_column(db, project):
    kind = "date GENERATED ALWAYS AS (made) " + ("STORED" if db.dialect == "postgresql" else "VIRTUAL")
    db.execute(
        f"""CREATE TABLE t (id int PRIMARY KEY, made date, created_at {kind}); CREATE INDEX i ON t (created_at);
        INSERT INTO t (id, made) VALUES (1, '2020-01-01'), (2, '2999-01-01')"""
    )
    round_trip(project, "t", stay=1)
