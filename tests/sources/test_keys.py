from uuid import UUID

import pytest

from ebbtide.sources import listing
from tests.sources.trips import TIME, assert_refused, assert_same, declare, round_trip, succeed
from tests.support.databases import only

WORDS = ["", "a", "B", "it's", '"', "\\", "\\'", "%s", "{x}", "a,b", "NULL", " lead", "退潮🌊", "x\ny", "?", "$1"]
BYTES = [b"", b"\0", b"\0\0", b"'", b"\\", b"\xff", b"\xfe", b"\xfd", b"a", b"A", b"a ", b"\xe4\\"]
INT64 = [-(2**63), -(2**63) + 1, -1, 0, *range(5, 45), 2**53 + 1, 2**63 - 2, 2**63 - 1]
UUIDS = [str(UUID(int=n * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128, version=4)) for n in range(9)]
KEYS = [
    ("postgresql", "text", WORDS),
    ("postgresql", "char(6)", WORDS),
    ("postgresql", "uuid", UUIDS),
    ("postgresql", "bytea", BYTES),
    ("postgresql", "bigint", INT64),
    ("postgresql", "numeric", ["1.10", "NaN", "1e40", "2e40", "1e-30", "2e-30", "-Infinity"]),
    ("postgresql", "timestamptz", ["-infinity", "infinity", "2020-01-01 00:00:00.000001+08", "0001-01-01 BC"]),
    ("postgresql", "text[]", ["{}", "{a,b}", '{"a,b"}', "{NULL}"]),
    ("mysql", "varchar(9) COLLATE utf8mb4_general_ci", [*WORDS, "a\0b"]),
    ("mysql", "varchar(9) CHARACTER SET gbk", ["支付", b"\x95\x5c", b"\xa1\x40", b"\xa1\x41", "a"]),
    ("mysql", "varbinary(9)", BYTES),
    ("mysql", "binary(16)", [UUID(text).bytes for text in UUIDS]),
    ("mysql", "bigint", INT64),
    ("mysql", "bigint unsigned", [0, 1, 2**63 - 1, *range(2**63, 2**63 + 40), 2**64 - 1]),
    ("mysql", "tinyint", range(-128, 128)),
    ("mysql", "decimal(65, 30)", ["1e30", "1000000000000000000000000000001", "1e-30", "2e-30"]),
    ("mysql", "enum('z', 'a', 'm', 'b')", ["z", "a", "m", "b"]),
    ("mysql", "bit(64)", [0, 1, 2, 2**63, 2**64 - 1]),
    ("mysql", "datetime(6)", ["0000-00-00", "2020-00-01", "2020-01-01 00:00:00.000001", "9999-12-31"]),
    ("sqlite", "TEXT COLLATE NOCASE", [*WORDS, "a\0b"]),
    ("sqlite", "BLOB", BYTES),
    ("sqlite", "INTEGER", INT64),
    ("sqlite", "INT", [1, 1.5, 1.75, "one", b"1", 1e19]),
    ("sqlite", "NUMERIC", [1, 0.1, 2**53 + 1, 2**53 + 2, 2**53, "x"]),
    ("sqlite", "", [1, "1", b"1", 1.5, "real:1.5"]),
]


@pytest.mark.parametrize(
    ("db", "kind", "keys"), KEYS, indirect=["db"], ids=[f"{dialect}-{kind}" for dialect, kind, _ in KEYS]
)
def test_keys_name_exactly_their_rows(db, project, monkeypatch, kind, keys):
    """Alone and in a composite key, with a young row in between, and listed along the key in several pages."""
    real = listing.pages
    monkeypatch.setattr(listing, "pages", lambda *args: real(*args[:3], max(1, len(keys) // 4)))
    time = f"created_at {TIME[db.dialect]} NOT NULL"
    db.execute(f"CREATE TABLE one (id {kind} PRIMARY KEY, {time})")
    db.execute(f"CREATE TABLE two (id {kind} NOT NULL, part int NOT NULL, {time}, PRIMARY KEY (id, part))")
    db.insert("one", [(key, "2999-01-01" if n == 2 else "2020-01-01") for n, key in enumerate(keys)])
    db.insert("two", [(key, part, f"{year}-01-01") for key in keys for part, year in enumerate([2020, 2999])])
    copies = {table: db.snapshot(table) for table in ("one", "two")}
    project.write({"s": {"table": "one"}, "two": {}})
    project.approve()

    succeed(project, "run")
    assert (db.count("one"), db.count("two"), db.count("two", "part = 1")) == (1, len(keys), len(keys))
    for stream, table in [("s", "one"), ("two", "two")]:
        assert project.cli("restore", stream, "--execute").code == 0
        assert_same(db, table, copies[table])


@only("mysql")
@pytest.mark.parametrize("key", ["tenant, url(8)", "url(8), tenant"])
def test_a_primary_key_with_a_prefix_part(db, project, key):
    db.execute(f"CREATE TABLE t (tenant int, url text, `order` int, created_at datetime, PRIMARY KEY ({key}))")
    db.insert("t", [(n % 3, f"{n // 3}/a/long/path/{n}", n, "2020-01-01") for n in range(12)])
    round_trip(project, "t")


def test_a_unique_index_without_nulls_serves_as_the_key(db, project):
    db.execute(
        f"""CREATE TABLE t (maybe int UNIQUE, a int NOT NULL, b varchar(9) NOT NULL, created_at {TIME[db.dialect]},
                            UNIQUE (b, a));
        INSERT INTO t VALUES (NULL, 1, 'x', '2020-01-01'), (NULL, 2, 'x', '2020-01-01'), (1, 1, 'y', '2999-01-01')"""
    )
    round_trip(project, "t", stay=1)
    assert succeed(project, "check")["key"] == ["b", "a"]


def test_a_table_without_a_key_is_refused_with_what_to_add(db, project):
    partial = "" if db.dialect == "mysql" else "; CREATE UNIQUE INDEX some_rows ON t (n) WHERE n > 5"
    db.execute(
        f"""CREATE TABLE t (n int NOT NULL, maybe int UNIQUE, created_at {TIME[db.dialect]});
        CREATE INDEX plain ON t (n); INSERT INTO t VALUES (1, NULL, '2020-01-01'), (1, NULL, '2020-01-01'){partial}"""
    )
    declare(project, "t")
    assert_refused(project, "t", "add a primary key")


def test_any_name_is_only_a_name(db, project):
    table = "潮 %s {0}.\"o'd`d\\"
    key, time = "select", "when.%(x)s {}"
    others = [".dot", "a.b", "名字", "q\"u`o'te", "back\\slash", "a:b ?", "$1", "Mixed Case", "rowid", "k0", "f", "1"]
    columns = ", ".join(f"{db.quote(name)} date" for name in others)
    db.execute(
        f"""CREATE TABLE t ({db.quote(key)} int, {db.quote(time)} {TIME[db.dialect]} NOT NULL, {columns},
                            PRIMARY KEY ({db.quote(key)}, {db.quote(".dot")}));
        INSERT INTO t VALUES (1, '2020-01-01', {", ".join(f"'2001-01-{n + 10}'" for n in range(len(others)))})"""
    )
    copy = db.snapshot("t")
    db.execute(f"ALTER TABLE t RENAME TO {db.quote(table)}")
    declare(project, table, time=time)

    # The advice must itself be SQL that works.
    db.execute(succeed(project, "plan")["index"]["advice"])
    assert succeed(project, "plan")["index"]["indexed"]
    assert succeed(project, "run")["rows_purged"] == 1
    assert db.value(f"SELECT count(*) FROM {db.quote(table)}") == 0
    succeed(project, "restore", "s", "--execute")
    db.execute(f"ALTER TABLE {db.quote(table)} RENAME TO t")
    assert_same(db, "t", copy)


def test_many_rows_with_one_time_are_neither_skipped_nor_repeated(db, project, monkeypatch):
    real = listing.pages
    monkeypatch.setattr(listing, "pages", lambda *args: real(*args[:3], 700))
    keys = sorted(str(UUID(int=n * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128)) for n in range(5000))
    kind = "uuid" if db.dialect == "postgresql" else "char(36)"
    db.execute(
        f"CREATE TABLE t (id {kind} PRIMARY KEY, created_at {TIME[db.dialect]}); CREATE INDEX i ON t (created_at)"
    )
    db.insert("t", [(key, "2020-01-01 12:00:00") for key in keys])

    round_trip(project, "t", chunk_rows=500)
    assert (project.archived("s", "id"), len(project.data_files("s"))) == ([(key,) for key in keys], 10)


@only("postgresql", "sqlite")
def test_an_index_that_is_stricter_than_its_column_is_no_key(db, project):
    """The condition that names the old row would name the young one too."""
    loose, strict = ("loose", '"C"') if db.dialect == "postgresql" else ("NOCASE", "BINARY")
    if db.dialect == "postgresql":
        db.execute("CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false)")
    db.execute(
        f"""CREATE TABLE t (id text COLLATE {loose} NOT NULL, created_at date);
        CREATE UNIQUE INDEX strict ON t (id COLLATE {strict});
        INSERT INTO t VALUES ('a', '2020-01-01'), ('A', '2999-01-01')"""
    )
    declare(project, "t")
    assert_refused(project, "t", "add a primary key")
    db.execute("UPDATE t SET id = 'b' WHERE created_at > '2021-01-01'; CREATE UNIQUE INDEX usual ON t (id)")
    round_trip(project, "t", stay=1)
