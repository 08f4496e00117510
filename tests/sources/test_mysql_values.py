import pytest

from tests.sources.trips import assert_same, declare, round_trip, succeed
from tests.support.databases import only

pytestmark = only("mysql")


def make(db, kind: str, *values: str) -> None:
    rows = ", ".join(f"({n}, '2020-01-01', {value})" for n, value in enumerate(values))
    db.execute(
        f"SET sql_mode = ''; CREATE TABLE t (id int PRIMARY KEY, created_at datetime NOT NULL, v {kind});"
        f"INSERT INTO t VALUES {rows}"
    )


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("varchar(9) CHARACTER SET ucs2", ["x'0061d800'", "'a'", "NULL"]),
        ("varchar(9) CHARACTER SET utf32", ["x'0000dfff'", "'a'"]),
        ("uuid", ["'ffffffff-0000-1000-8000-000000000001'", "NULL"]),
        ("inet6", ["'::ffff:192.0.2.1'", "'2001:db8::1'"]),
        ("text COMPRESSED", ["REPEAT('é', 999)", "''"]),
        ("set('é', '🌊')", ["1", "2", "3"]),
        ("enum('a\\\\b', 'c\\nd', 'e,f')", ["1", "2", "3"]),
        ("enum(x'ff', x'fe') CHARACTER SET binary", ["1", "2"]),
    ],
)
def test_rarer_types_and_text_that_unicode_would_blur(db, project, kind, values):
    make(db, kind, *values)
    round_trip(project, "t")


@pytest.mark.parametrize("kind", ["enum('e', 'é')", "enum('e', 'E')", "set('e', 'é')"])
def test_labels_that_the_collation_takes_for_one_stay_apart(db, project, kind):
    """The server's own copy of such a table merges them, so there is no snapshot to compare with."""
    make(db, kind, "1", "2")
    declare(project, "t")
    assert succeed(project, "run")["rows_purged"] == 2
    succeed(project, "restore", "s", "--execute")
    assert db.rows("SELECT v + 0 FROM t ORDER BY id") == [(1,), (2,)]


def test_batches_larger_than_a_packet(db, project, set_default):
    make(db, "mediumblob", *[f"REPEAT(x'27{n:02x}', 50000)" for n in range(60)])
    set_default("max_allowed_packet", 4 << 20)
    round_trip(project, "t")


def test_a_value_larger_than_a_packet_is_archived_whole_and_restore_says_what_to_raise(db, project, set_default):
    make(db, "longtext CHARACTER SET ascii", "CONCAT(REPEAT(x'61', 4300000), x'80')")
    copy = db.snapshot("t")
    set_default("max_allowed_packet", 4 << 20)
    declare(project, "t")
    assert succeed(project, "run")["rows_purged"] == 1

    result = project.cli("restore", "s", "--execute")
    assert result.code == 1
    assert "raise max_allowed_packet" in " ".join((result.out + result.err).split())
    set_default("max_allowed_packet", 16 << 20)
    succeed(project, "restore", "s", "--execute")
    assert_same(db, "t", copy)
