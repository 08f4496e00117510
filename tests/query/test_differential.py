"""Seeded statements get the answer that plain DuckDB gives over the rows as they were inserted."""

import random
from collections import Counter
from datetime import UTC, datetime, timedelta

import duckdb
import pytest

from ebbtide import Ebbtide
from tests.query.helpers import run

# New York's clocks go forward on 8 March.
START, HOURS = datetime(2020, 2, 27), 24 * 16
TAGS = ["ab", "AB", "ab ", "é", "e", "", "it's", "7", "07", None]
TYPES = {"postgresql": "timestamptz", "mysql": "datetime(6)", "sqlite": "TEXT"}
IN_DUCKDB = {"timestamptz": "timestamptz", "TEXT": "varchar"}
TIMES = [
    *("{}", "{}", "{}::date", "{}::timestamp", "{}::timestamptz", "{}::date::timestamp", "{}::date::timestamptz"),
    *("date_trunc('day', {})", "date_trunc('month', {})", "date_trunc('week', {})::date", "{} + INTERVAL 30 hours"),
    *("({} AT TIME ZONE 'Pacific/Kiritimati')", "({} AT TIME ZONE 'America/New_York')::date", "{}::timestamp_s"),
]
SHAPES = [
    *["SELECT id, tag, n, created_at::text FROM log WHERE {a}"] * 4,
    "SELECT count(*) FROM log WHERE {a}",
    "SELECT tag, count(n), sum(id) FROM log WHERE {a} GROUP BY ROLLUP (tag)",
    "SELECT id FROM log WHERE {a} ORDER BY id DESC LIMIT 7 OFFSET 3",
    "SELECT count(*) FROM (FROM log LIMIT 90 OFFSET 40)",
    "SELECT 1 FROM log LIMIT {k}",
    "SELECT x.id, y.id FROM (FROM log WHERE {a}) x FULL JOIN (FROM log WHERE {b}) y ON x.n = y.id",
    "WITH w AS (FROM log WHERE {a}) SELECT id FROM w WHERE {b} UNION ALL SELECT -id FROM w WHERE id < {k}",
    "SELECT id FROM log WHERE {a} AND n NOT IN (SELECT id FROM log WHERE {b})",
    "SELECT id FROM log o WHERE {a} AND EXISTS (FROM log WHERE id = o.id + 40 AND {b})",
    "SELECT id, r FROM (SELECT *, rank() OVER (PARTITION BY tag ORDER BY id) r FROM log) WHERE {a}",
    "SELECT id FROM (SELECT DISTINCT ON (tag) * FROM log ORDER BY tag, id) WHERE {a}",
    "SELECT id FROM (FROM log WHERE {a} EXCEPT ALL FROM log WHERE {b}) WHERE id > 5",
    "SELECT id, note FROM log LEFT JOIN item ON log_id = id AND log_id < {k} WHERE {a}",
    "SELECT note, tag FROM item LEFT JOIN (FROM log WHERE {a}) ON log_id = id WHERE log_id IN ({k}, 3) OR item_id > 90",
    "SELECT count(*) FILTER ({a}), (SELECT count(*) FROM item WHERE log_id >= {k}) FROM log",
]
JOINS = [
    *(f"SELECT id, item_id FROM log {how} JOIN item ON log_id = id WHERE {{a}}" for how in ("", "LEFT", "FULL")),
    *(f"SELECT id, note FROM item {how} JOIN (FROM log WHERE {{a}}) ON log_id = id" for how in ("LEFT", "RIGHT", "")),
    *(f"SELECT note FROM item {how} JOIN (FROM log WHERE {{a}}) ON log_id = id" for how in ("SEMI", "ANTI")),
    "SELECT id, note, (SELECT count(*) FROM item) FROM log JOIN item ON log_id = id WHERE {a}",
    "SELECT id, note FROM log JOIN item ON log_id = n WHERE {a}",
    "SELECT id, note FROM log JOIN item ON log_id = id + 1 WHERE {a}",
    "SELECT id, note FROM log JOIN (FROM item ORDER BY item_id LIMIT 50) ON log_id = id WHERE {a}",
    "SELECT id, x.note, y.note FROM log JOIN item x ON x.log_id = id LEFT JOIN item y ON y.log_id = id WHERE {a}",
    "SELECT id, note FROM log LEFT JOIN item ON log_id = id WHERE n = ANY([9, 18, NULL, {k}]) AND ({a} OR n > 0)",
    "SELECT id, note FROM log LEFT JOIN item ON log_id = id WHERE log_id = ANY([3, 4, 5, 6, {k}])",
    "SELECT id FROM log WHERE NOT (id = ANY([3, {k}])) AND (tag = ANY(['ab', 'é']) OR {a})",
    "SELECT id FROM log WHERE tag = ANY(['ab', 'é']) AND id > ANY([3, {k}])",
]


def condition(dice: random.Random, is_text: bool, depth: int = 2) -> str:
    if depth and dice.random() < 0.45:
        left, right = (condition(dice, is_text, depth - 1) for _ in "lr")
        return dice.choice(["({} AND {})", "({} OR {})", "(NOT ({}) AND {})", "NOT ({} OR {})"]).format(left, right)

    def moment() -> str:
        at = START + timedelta(hours=dice.randrange(HOURS))
        return dice.choice([f"'{at}'", f"DATE '{at.date()}'", f"TIMESTAMP '{at}'", f"TIMESTAMPTZ '{at}-11'"])

    def text_moment() -> str:
        return repr(str(START + timedelta(hours=dice.randrange(HOURS)))[: dice.choice([7, 9, 10, 13, 19])])

    def number() -> str:
        return dice.choice([*["{}"] * 5, "{}.5", "{}e0", "-{}", "{}::hugeint", "NULL"]).format(dice.randrange(130))

    def tag() -> str:
        return "NULL" if (value := dice.choice(TAGS)) is None else "'" + value.replace("'", "''") + "'"

    time = dice.choice(TIMES).format("created_at::timestamp" if is_text else "created_at")
    operand, value = dice.choice(
        [
            *[(time, moment)] * 3,
            ("created_at", text_moment if is_text else moment),
            (dice.choice(["id", "n", "n", "id::double", "id + 3", "n::decimal(9, 1)", "coalesce(n, 5)"]), number),
            (dice.choice(["tag", "tag", "lower(tag)", "tag COLLATE NOCASE", "tag COLLATE NOACCENT"]), tag),
        ]
    )
    tests = ["= {}", "< {}", "<= {}", "> {}", ">= {}", "<> {}", "IN ({}, {}, {})", "NOT IN ({}, {})"]
    tests += ["BETWEEN {} AND {}", "IS NOT DISTINCT FROM {}", "IS NULL", *["LIKE 'a%'", "ILIKE {}"] * (value is tag)]
    return f"{operand} {dice.choice(tests).format(value(), value(), value())}"


def build(project, form: str, zone: str, kind: str) -> duckdb.DuckDBPyConnection:
    """Some rows purged, some restored, some archived but still online, and some only online. Gives the oracle."""
    db, dice, duck = project.db, random.Random(1), duckdb.connect()
    logs = [
        (n, START + timedelta(hours=n * HOURS // 120), dice.choice(TAGS), dice.choice([None, *range(0, 120, 9)]))
        for n in range(120)
    ]
    items = [(n, dice.randrange(120), f"note {n}") for n in range(100)]
    tables = (
        "CREATE TABLE log (id bigint PRIMARY KEY, created_at {} NOT NULL, tag varchar(9) {}, n integer);"
        "CREATE TABLE item (item_id integer PRIMARY KEY, log_id bigint NOT NULL, note varchar(9));"
    )
    db.execute(tables.format(kind, "COLLATE NOCASE" * (db.dialect == "sqlite")))
    db.execute("CREATE INDEX log_time ON log (created_at); CREATE INDEX item_log ON item (log_id)")
    if kind == "timestamptz":
        logs = [(n, at.replace(tzinfo=UTC), *rest) for n, at, *rest in logs]
    duck.execute(f"SET TimeZone = '{zone}';" + tables.format(IN_DUCKDB.get(kind, "timestamp"), ""))
    for name, rows in (("log", logs), ("item", items)):
        db.insert(name, rows)
        spelled = (", ".join("NULL" if v is None else f"$${v}$$" for v in row) for row in rows)
        duck.execute(f"INSERT INTO {name} VALUES ({'), ('.join(spelled)})")
    streams = {"log": {"lookup": ["tag", "n"], "format": form, "children": {"item": {"join": {"log_id": "id"}}}}}
    project.write(streams, timezone=zone)
    run(project, "--before", "2020-03-09")
    assert project.cli("restore", "log", "--from", "2020-03-03", "--to", "2020-03-03", "--execute").code == 0
    project.write(streams, timezone=zone, purge=False)
    run(project, "--before", "2020-03-11")
    assert 30 < db.count("log") < 60
    return duck


def disagreements(project, duck: duckdb.DuckDBPyConnection, seed: str, shapes: list[str]) -> list[str]:
    """An empty shape stands for a random one."""
    library, dice, wrong = Ebbtide(project.policy), random.Random(seed), []
    for shape in shapes:
        a, b = (condition(dice, project.db.dialect == "sqlite") for _ in "ab")
        sql = (shape or dice.choice(SHAPES)).format(a=a, b=b, k=dice.randrange(130))
        columns = (column.to_pylist() for column in library.query(sql).table().columns)
        if Counter(zip(*columns, strict=True)) != Counter(duck.execute(sql).fetchall()):
            wrong.append(sql)
    return wrong


@pytest.mark.parametrize(
    ("db", "form", "zone"),
    [("postgresql", "parquet", "UTC"), ("mysql", "csv", "America/New_York"), ("sqlite", "parquet", "Asia/Shanghai")],
    indirect=["db"],
)
def test_random_statements_agree_with_duckdb_over_an_untouched_copy(project, form, zone):
    with build(project, form, zone, TYPES[project.db.dialect]) as duck:
        assert disagreements(project, duck, zone, [""] * 20 + JOINS) == []
