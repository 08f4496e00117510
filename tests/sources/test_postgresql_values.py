import pytest

from tests.sources.trips import assert_refused, declare, round_trip, succeed
from tests.support.databases import Database, only

pytestmark = only("postgresql")


def make_in_encoding(db, encoding: str, stored: bytes) -> None:
    Database(db.server, "postgres").execute(f"DROP DATABASE {db.name} WITH (FORCE)")
    Database(db.server, "postgres").execute(f"CREATE DATABASE {db.name} TEMPLATE template0 ENCODING '{encoding}'")
    db.execute(
        f"""CREATE TABLE t (id int PRIMARY KEY, created_at date, v text);
        INSERT INTO t VALUES (1, '2020-01-01', convert_from(decode('{stored.hex()}', 'hex'), '{encoding}'))"""
    )


def test_a_latin1_database_is_archived_as_unicode(db, project):
    make_in_encoding(db, "LATIN1", b"\xe9\x81\xff")
    round_trip(project, "t")
    assert project.archived("s", "v") == [("é\x81ÿ",)]


@pytest.mark.parametrize(("encoding", "stored"), [("SQL_ASCII", b"\xff"), ("WIN1252", b"\x81")])
def test_bytes_that_are_no_text_stop_the_export(db, project, encoding, stored):
    make_in_encoding(db, encoding, stored)
    declare(project, "t")
    assert "encoding" in succeed(project, "run", code=1)["problems"][0]["message"]
    assert (db.count("t"), project.data_files("s")) == (1, [])


def test_an_encoding_that_converts_with_loss_is_refused(db, project):
    make_in_encoding(db, "EUC_JP", b"a")
    declare(project, "t")
    assert_refused(project, "t", "EUC_JP")


def test_rarer_types_travel_as_the_servers_text(db, project):
    values = {
        "xml": 'text <a b="&quot;"/>',
        "regclass": "pg_class",
        "jsonpath": "$.a ? (@ > 1.10)",
        "tsquery": "a & !b:*",
        "int4multirange": "{[1,3),[7,)}",
        "polygon": "((0.1,0),(1e300,1),(2,-0))",
        "macaddr8": "08:00:2b:01:02:03:04:05",
        "pg_lsn": "FFFFFFFF/0",
        "numeric(5, -2)": "12300",
        "numeric(2, 5)": "0.00012",
        "bytea[]": "{abc,NULL}",
        "interval day to second(2)": "-1 day +00:00:00.25",
    }
    db.execute(
        f"CREATE TABLE t (id int PRIMARY KEY, created_at date, {', '.join(f'c{n} {k}' for n, k in enumerate(values))})"
    )
    db.insert("t", [(1, "2020-01-01", *values.values())])
    round_trip(project, "t")
