from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow.parquet as pq
import pytest

from tests.sources.trips import TIME, assert_same, declare, round_trip, succeed
from tests.support.databases import only
from tests.support.hard_values import HARD_ROWS, make_hard_values

EXACT = {
    "postgresql": {
        "free": ["2.500", "NaN", "1" + "0" * 60],
        "fixed": ["NaN", None, None],
        "ts": ["infinity", "294276-12-31 23:59:59.999999", "0001-01-01 00:00:00"],
        "t": ["24:00:00", None, None],
    },
    "mysql": {
        "d": ["2020-00-15", None, "0000-00-00"],
        "t": ["-838:59:59.000000", "24:00:00.000000", "-00:00:00.000001"],
        "seven": ["80", None, None],
        "wide": [f"{'9' * 35}.{'9' * 30}", f"-0.{'0' * 29}1", f"1.5{'0' * 29}"],
    },
    "sqlite": {"mixed": [None, "real:1.5", "text:text"], "untyped": ["integer:1", "real:1.0", None]},
}


def test_hard_values_survive_and_odd_ones_are_kept_beside_native_columns(db, project):
    round_trip(project, make_hard_values(db))

    for name, expected in EXACT[db.dialect].items():
        assert [row[1] for row in project.archived("s", f"id, _ebbtide_exact.{name}")[:3]] == expected
    # The last file has almost nothing but NULL, and the first is full of odd values.
    first, *others = (pq.read_schema(path) for path in project.data_files("s"))
    assert others == [first, first]
    assert first.names == [*db.columns("hard_values"), "_ebbtide_exact"]


def test_hard_values_survive_one_row_at_a_time(db, project):
    """One odd or large value sends a whole statement down the slow path; alone, each row takes its own."""
    round_trip(project, make_hard_values(db), chunk_rows=1)
    assert len(project.data_files("s")) == HARD_ROWS


def test_hard_values_go_into_a_side_table_unchanged(db, project):
    copy = db.snapshot(make_hard_values(db))
    declare(project, "hard_values")
    succeed(project, "run")
    succeed(project, "restore", "s", "--into", "side", "--execute")
    assert_same(db, "side", copy)


def test_hard_values_archived_earlier_are_recognised_by_a_later_purge(db, project):
    declare(project, make_hard_values(db), purge=False)
    succeed(project, "run")
    declare(project, "hard_values")
    run = succeed(project, "run")
    assert (run["rows_archived"], run["revisions"], run["rows_purged"]) == (0, 0, HARD_ROWS)


NOON = datetime(2020, 1, 1, 12)
NATIVE = {
    "postgresql": [
        ("boolean", "true", "BOOLEAN", True),
        ("smallint", "-2", "SMALLINT", -2),
        ("real", "1.5", "FLOAT", 1.5),
        ("numeric(10, 2)", "1.10", "DECIMAL(10,2)", Decimal("1.10")),
        ("numeric", "1.10", "DECIMAL(38,18)", Decimal("1.1")),
        ("timestamp", f"'{NOON}'", "TIMESTAMP", NOON),
        ("timestamptz", f"'{NOON}'", "TIMESTAMP WITH TIME ZONE", NOON.replace(tzinfo=UTC)),
        ("date", "'2020-01-01'", "DATE", date(2020, 1, 1)),
        ("time", "'12:00'", "TIME", time(12)),
        ("bytea", r"'\x00ff'", "BLOB", b"\0\xff"),
        ("jsonb", "'[1]'", "VARCHAR", "[1]"),
    ],
    "mysql": [
        ("tinyint", "-2", "TINYINT", -2),
        ("bigint unsigned", str(2**64 - 1), "UBIGINT", 2**64 - 1),
        ("float", "1.5", "FLOAT", 1.5),
        ("decimal(10, 2)", "1.10", "DECIMAL(10,2)", Decimal("1.10")),
        ("datetime", f"'{NOON}'", "TIMESTAMP", NOON),
        ("timestamp NULL", f"'{NOON}'", "TIMESTAMP WITH TIME ZONE", NOON.replace(tzinfo=UTC)),
        ("date", "'2020-01-01'", "DATE", date(2020, 1, 1)),
        ("time", "'12:00'", "TIME", time(12)),
        ("blob", "x'00ff'", "BLOB", b"\0\xff"),
        ("text CHARACTER SET gbk", "'支付'", "VARCHAR", "支付"),
        ("enum('b', 'a')", "'a'", "VARCHAR", "a"),
    ],
    "sqlite": [
        ("INTEGER", "-2", "BIGINT", -2),
        ("REAL", "1.5", "DOUBLE", 1.5),
        ("DECIMAL(10, 2)", "3", "DOUBLE", 3.0),
        ("BLOB", "x'00ff'", "BLOB", b"\0\xff"),
        ("VARCHAR(9)", "'支付'", "VARCHAR", "支付"),
    ],
}


def make_one_row(db, *columns: tuple[str, str]) -> None:
    """The table `t`, with a column c0, c1... for each type and value."""
    types = ", ".join(f"c{n} {kind}" for n, (kind, _) in enumerate(columns))
    db.execute(
        f"CREATE TABLE t (id int PRIMARY KEY, created_at {TIME[db.dialect]}, {types});"
        f"INSERT INTO t VALUES (1, '2020-01-01', {', '.join(value for _, value in columns)})"
    )


def test_plain_duckdb_sees_native_types(db, project):
    cases = NATIVE[db.dialect]
    make_one_row(db, *(case[:2] for case in cases))
    declare(project, "t")
    succeed(project, "run")

    names = [f"c{n}" for n in range(len(cases))]
    assert project.archived("s", ", ".join(f"typeof({n})" for n in names)) == [tuple(case[2] for case in cases)]
    assert project.archived("s", ", ".join(names)) == [tuple(case[3] for case in cases)]


def test_three_hundred_columns(db, project):
    kinds = [("int", "7"), ("date", "'2020-02-29'"), ("double precision", "0.1"), ("text", "'x'")]
    make_one_row(db, *(kinds[n % 4] for n in range(298)))
    round_trip(project, "t")


@only("postgresql")
def test_postgresql_settings_change_no_value(db, project, set_default):
    copy = db.snapshot(make_hard_values(db))
    odd = {"DateStyle": "SQL, DMY", "IntervalStyle": "sql_standard", "TimeZone": "Asia/Kathmandu"}
    odd |= {"extra_float_digits": -5, "bytea_output": "escape", "standard_conforming_strings": "off"}
    odd |= {"client_encoding": "LATIN1", "array_nulls": "off", "search_path": "pg_catalog"}
    for name, value in odd.items():
        set_default(name, value)
    declare(project, "public.hard_values")
    assert succeed(project, "run")["rows_purged"] == HARD_ROWS
    for name, value in {"DateStyle": "Postgres, MDY", "IntervalStyle": "iso_8601", "TimeZone": "America/Adak"}.items():
        set_default(name, value)
    succeed(project, "restore", "s", "--execute")
    db.execute(f"ALTER DATABASE {db.name} RESET ALL")
    assert_same(db, "hard_values", copy)


@only("mysql")
@pytest.mark.parametrize(
    "mode", ["ANSI,NO_BACKSLASH_ESCAPES,ONLY_FULL_GROUP_BY", "TRADITIONAL,PAD_CHAR_TO_FULL_LENGTH,HIGH_NOT_PRECEDENCE"]
)
def test_mysql_settings_change_no_value(db, project, set_default, mode):
    copy = db.snapshot(make_hard_values(db))
    odd = {"sql_mode": mode, "time_zone": "+05:45", "group_concat_max_len": 4, "sql_safe_updates": 1}
    for name, value in (odd | {"max_allowed_packet": 4 << 20, "sql_quote_show_create": 0}).items():
        set_default(name, value)
    declare(project, "hard_values")
    assert succeed(project, "run")["rows_purged"] == HARD_ROWS
    set_default("time_zone", "-09:30")
    succeed(project, "restore", "s", "--execute")
    set_default("sql_mode", "")
    assert_same(db, "hard_values", copy)
