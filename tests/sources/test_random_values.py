"""Random tables through a session, Parquet and back. Each strategy gives a value as SQL."""

from dataclasses import replace

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from ebbtide.archive.forms.parquet import Parquet
from ebbtide.archive.manifest import Part
from ebbtide.sources.arrays import identical
from ebbtide.sources.base import Select
from ebbtide.sources.mysql import packing
from ebbtide.sources.sqlite import packing as sqlite_packing
from tests.sources.trips import assert_same, connected

ROWS = 6


def quoted(values):
    return values.map(lambda value: "'" + str(value).replace("'", "''") + "'")


def hexed(values, form="x'{}'"):
    return values.map(lambda value: form.format((value.encode() if isinstance(value, str) else value).hex()))


def integers(bits, signed=True):
    low = -(2 ** (bits - 1)) if signed else 0
    return (st.integers(low, low + 2**bits - 1) | st.sampled_from([low, low + 2**bits - 1])).map(str)


def decimals(precision, scale):
    return st.integers(1 - 10**precision, 10**precision - 1).map(
        lambda n: f"{'-' * (n < 0)}{abs(n) // 10**scale}.{abs(n) % 10**scale:0{scale}d}"
    )


def spelled(form, *ranges):
    return st.tuples(*(st.integers(*bounds) for bounds in ranges)).map(lambda parts: form.format(*parts))


def finite(width):
    return st.floats(width=width, allow_nan=False, allow_infinity=False).map("{:.17e}".format)


texts = st.text(max_size=12) | st.text("\\'\",\n\r\t .N{}\0\x1a\ufeff\uffffÿþ", max_size=6)
no_nul = texts.map(lambda text: text.replace("\0", ""))
blobs = st.binary(max_size=12) | st.lists(st.sampled_from(b"\xff\xfe\xfd\0\\'\xe4"), max_size=4).map(bytes)
clock = ((0, 23), (0, 59), (0, 999_999))

POSTGRESQL = {
    "smallint": quoted(integers(16)),
    "bigint": quoted(integers(64)),
    "real": quoted(st.floats(width=32)),
    "double precision": quoted(st.floats()),
    "numeric": quoted(st.decimals(places=3) | spelled("{}e{}", (-(10**40), 10**40), (-70, 70))).filter(
        lambda text: "NaN" not in text or text == "'NaN'"
    ),
    "numeric(38, 0)": decimals(38, 0),
    "numeric(38, 38)": decimals(38, 38),
    "numeric(9, 8)": decimals(9, 8) | st.just("'NaN'"),
    "numeric(50, 20)": decimals(50, 20),
    "text": quoted(no_nul),
    "char(12)": quoted(no_nul),
    "text[]": st.lists(quoted(no_nul) | st.just("NULL"), max_size=3).map(lambda v: f"ARRAY[{','.join(v)}]::text[]"),
    "jsonb": quoted(no_nul).map("to_jsonb({}::text)".format),
    "bytea": hexed(blobs, "'\\x{}'"),
    "timestamp": quoted(st.datetimes()),
    "timestamptz": quoted(st.datetimes()) | spelled("'{:04d}-01-01 {}:{}:07.{}-11'", (1, 200_000), *clock),
    "date": quoted(st.dates()) | spelled("'{:04d}-02-03 BC'", (1, 4000)),
    "time": quoted(st.times()),
    "interval": spelled("'{} mons {} days {} microseconds'", (-999, 999), (-999, 999), (-(10**15), 10**15)),
    "money": quoted(decimals(18, 2)),
}
MYSQL = {
    "tinyint": integers(8),
    "mediumint unsigned": integers(24, signed=False),
    "bigint": integers(64),
    "bigint unsigned zerofill": integers(64, signed=False),
    "bit(64)": integers(64, signed=False),
    "float": finite(32),
    "double": finite(64),
    "float(12, 4)": decimals(12, 4),
    "double(22, 12)": decimals(22, 12),
    "decimal(38, 0)": decimals(38, 0),
    "decimal(30, 30)": decimals(30, 30),
    "decimal(12, 9) zerofill": decimals(12, 9),
    "decimal(65, 30)": decimals(65, 30),
    "decimal(65, 0)": decimals(65, 0),
    "text": hexed(texts),
    "char(12)": hexed(texts),
    "blob": hexed(blobs),
    "binary(12)": hexed(blobs),
    **{
        f"varchar(12) CHARACTER SET {charset}": hexed(blobs)
        for charset in ("latin1", "utf8mb3", "cp1251", "sjis", "big5", "ujis", "ucs2", "utf16", "swe7")
    },
    "datetime(6)": spelled("'{:04d}-{}-{} {}:{}:07.{}'", (0, 9999), (0, 12), (0, 31), *clock),
    "timestamp(3) NULL": spelled("FROM_UNIXTIME({}.{})", (0, 2**31 - 2), (0, 999)),
    "date": spelled("'{:04d}-{}-{}'", (0, 9999), (0, 12), (0, 31)),
    "time(6)": spelled("'{}:{}:07.{}'", (-838, 838), *clock[1:]) | quoted(st.times()),
    "year": spelled("{}", (1900, 2155)),
    "enum('1', '0', 'a b')": spelled("{}", (0, 3)),
    "enum('a', 'é', '')": spelled("{}", (0, 3)),
    "set('2', '1', 'x')": spelled("{}", (0, 7)),
}
_text = hexed(texts, "CAST(x'{}' AS TEXT)")
_real = finite(64) | st.sampled_from(["9e999", "-9e999"])
_anything = integers(64) | _real | _text | hexed(blobs) | hexed(blobs, "CAST(x'{}' AS TEXT)")
SQLITE = {"INTEGER": integers(64), "REAL": _real, "NUMERIC": _real | integers(54), "TEXT": _text, "BLOB": hexed(blobs)}
SQLITE_MIXED = dict.fromkeys([*SQLITE, "", "BOOLEAN", "DATETIME"], _anything)


def tables(types: dict):
    def column(kind):
        def of(declared, values):
            return st.tuples(st.just(declared), st.lists(values, min_size=ROWS, max_size=ROWS))

        return of(kind, types[kind] | st.just("NULL")) | of(f"{kind.removesuffix(' NULL')} NOT NULL", types[kind])

    return st.lists(st.sampled_from(list(types)).flatmap(column), min_size=6, max_size=12)


TABLES = {"postgresql": tables(POSTGRESQL), "mysql": tables(MYSQL), "sqlite": tables(SQLITE) | tables(SQLITE_MIXED)}


def test_random_tables_survive_both_ways_of_reading(db, project, monkeypatch):
    packed, parquet = [], Parquet(store=None)
    for module, name in [(packing, "unpack"), (sqlite_packing, "split")]:
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *args, real=real: packed.append(real(*args)) or packed[-1])

    @settings(
        max_examples=30,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(TABLES[db.dialect])
    def survives(columns):
        lenient = "SET sql_mode = 'ALLOW_INVALID_DATES';" if db.dialect == "mysql" else ""
        types = ", ".join(f"c{n} {kind}" for n, (kind, _) in enumerate(columns))
        rows = ", ".join(f"({n}, {', '.join(values[n] for _, values in columns)})" for n in range(ROWS))
        db.execute(f"{lenient} DROP TABLE IF EXISTS t; CREATE TABLE t (id int PRIMARY KEY, {types})")
        db.execute(f"{lenient} INSERT INTO t VALUES {rows}")
        copy, table = db.snapshot("t"), session.describe(session.find("t"))
        select = Select(table, session.picks(table, table.names), f"FROM {session.by_key(table)}")
        fast, slow = session.read(select), session.read(replace(select, few=True))
        assert identical(fast, slow)

        part = Part(child="", key="", table=table.definition)
        archived = parquet.decode(bytes(parquet.encode(fast, part)), part)
        with session.transaction():
            session.delete(table, "1 = 1")
            session.insert(table, table.columns, archived)
            session.commit()
        assert_same(db, "t", copy)

    with connected(project, writable=True) as session:
        survives()
    assert db.dialect == "postgresql" or (packed and all(result is not None for result in packed))
