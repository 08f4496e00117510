"""A table of the values that exporters damage, for each database. Every row is from 1 to 3 January 2020, in UTC.

Each column lists its own values as SQL, and row n takes the nth of each; the last row is all NULL.
"""

from tests.support.databases import Database

_POSTGRESQL_TYPES = """
CREATE TYPE tide AS ENUM ('ebb', '', 'slack, "high"', 'NULL');
CREATE TYPE reading AS (depth real, note text, state tide);
CREATE DOMAIN metres AS numeric(8, 3) CHECK (VALUE >= 0);
CREATE DOMAIN moment AS timestamptz;
"""
_POSTGRESQL = {
    '"select" text': ["''", r"E'a\tb\r\n\\.\n,\"c\"\\'", r"E'\\N'", r"E'\\.'", "'NULL'", r"U&'\FEFF e\0301 '"],
    '"潮汐" varchar(12)': ["'退潮🌊'", "' '", "''''", "'%s {0} $1'"],
    "padded char(5)": ["''", "'a'", "' a b '"],
    "raw bytea": ["''", r"'\x00fffefd0a5c'", "decode(repeat('fe00', 300000), 'hex')", r"'\x5c78'"],
    "flag boolean": ["true", "false"],
    "small smallint": ["-32768", "32767"],
    "big bigint": ["-9223372036854775808", "9223372036854775807", "9007199254740993", "0"],
    "f4 real": ["'-0'", "'NaN'", "7.654321", "16777215", "1e-45", "'-Infinity'"],
    "f8 double precision": ["'-0'", "'NaN'", "0.30000000000000004", "5e-324", "1.7976931348623157e308", "'Infinity'"],
    "free numeric": ["2.500", "'NaN'", "1e60", "-1e-60", "'-Infinity'", "0.000"],
    "fixed numeric(12, 4)": ["'NaN'", "-99999999.9999", "0", "0.0001"],
    "fine numeric(38, 37)": ["1e-37", "0", "-9.9999999999999999999999999999999999999"],
    "wide numeric(60, 25)": ["1e34", "1e-25", "1.5"],
    "cash money": ["'-92233720368547758.08'", "'1234.50'"],
    "depth metres": ["0", "12345.678"],
    "ts timestamp": ["'infinity'", "'294276-12-31 23:59:59.999999'", "'0001-01-01'", "'1969-12-31 23:59:59.999999'"],
    "tstz moment": ["'-infinity'", "'4713-01-01 00:00+00 BC'", "'1883-11-18 12:00-04:56:02'", "'9999-12-31 23:59+00'"],
    "d date": ["'-infinity'", "'0001-12-31 BC'", "'0001-01-01'", "'5874897-12-31'", "'1582-10-10'"],
    "t time": ["'24:00'", "'00:00'", "'23:59:59.999999'"],
    "ttz timetz": ["'00:00+15:59'", "'24:00-03:30:15'"],
    "span interval": ["'1 mon'", "'30 days'", "'720 hours'", "'-1 year +2 days -00:00:00.000003'", "'-1 day -1 hour'"],
    "uid uuid": ["'00000000-0000-0000-0000-000000000000'", "'ffffffff-ffff-ffff-ffff-ffffffffffff'"],
    "j json": ["'null'", """' {"k":1,   "k":2.0} '""", r"""'"\u0000"'"""],
    "jb jsonb": ["'null'", "'[1.10, 123456789012345678901234567890]'", """'""'"""],
    "ints int[]": ["'{}'", "'{{1,2},{3,NULL}}'", "'[-2:-1]={7,8}'"],
    "texts text[]": ["""'{NULL,"NULL",""}'""", r"""'{"a,b","c\"d\\"}'"""],
    "floats float8[]": ["'{-0,NaN,0.30000000000000004}'"],
    "state tide": ["''", """'slack, "high"'""", "'NULL'"],
    "pair reading": ["'(,,)'", """ROW(7.654321, 'x,"y"', '')"""],
    "address inet": ["'192.0.2.1/8'", "'2001:db8::1'"],
    "bits varbit": ["''", "'0010'"],
    "three bit(3)": ["'001'"],
    "during tstzrange": ["'empty'", "'(,2020-01-01 00:00+05]'", "'[-infinity,infinity]'"],
    "words tsvector": ["''", "'a:1A b:2'"],
    "spot point": ["'(-0,NaN)'", "'(0.1,-2e-300)'"],
    'letter "char"': ["''", "'a'"],
    "label name": ["''", "'Name'"],
    "object oid": ["4294967295"],
}
_MYSQL = {
    "`select` longtext": ["''", r"'a\tb\r\n,\"c\"\\\0d\Z'", r"'\\N'", "'NULL '", "x'eda080'", "REPEAT('é', 150000)"],
    "`潮汐` varchar(12)": ["'退潮🌊'", "' '", "''''", "'%s {0} ?'"],
    "padded char(5)": ["''", "' a'"],
    "latin varchar(9) CHARACTER SET latin1": ["x'818d8fe9fdfeff'", "''"],
    "gbk varchar(9) CHARACTER SET gbk": ["'支付'", "x'955c'", "x'a140'"],
    "sjis varchar(9) CHARACTER SET cp932": ["x'ed40'", "x'fa5c'", "x'5c'"],
    "sixteen varchar(9) CHARACTER SET utf16": ["'a🌊'", "''"],
    "seven varchar(9) CHARACTER SET ascii": ["x'80'", "'?'"],
    "raw longblob": ["''", "x'00fffefd0a5c27'", "REPEAT(x'fe00', 300000)", "x'fe'"],
    "fixed_raw binary(4)": ["''", "x'61202020'", "x'ffffffff'"],
    "tiny tinyint(1)": ["-128", "2"],
    "zeros int(6) unsigned zerofill": ["0", "42", "4294967295"],
    "big bigint": ["-9223372036854775808", "9223372036854775807", "9007199254740993", "0"],
    "huge bigint unsigned": ["18446744073709551615", "9223372036854775808"],
    "f4 float": ["7.654321", "16777215", "1e-45", "-3.4028234e38", "-1e-60"],
    "f8 double": ["0.30000000000000004", "5e-324", "1.7976931348623157e308", "-0e0", "1e15"],
    "rounded float(7, 3)": ["1234.567", "-0.001"],
    "rounded8 double(20, 10)": ["0.1", "1234567890.0123456789"],
    "fine decimal(20, 12)": ["0", "-0.000000000001", "99999999.999999999999"],
    "wide decimal(65, 30)": [f"{'9' * 35}.{'9' * 30}", f"-0.{'0' * 29}1", "1.5"],
    "dt datetime(6)": ["'0000-00-00'", "'9999-12-31 23:59:59.999999'", "'2020-02-30 01:02:03'", "'0000-01-01'"],
    "ts timestamp(6) NULL": ["'0000-00-00'", "'1970-01-01 00:00:01'", "'2038-01-19 03:14:07.999999'"],
    "d date": ["'2020-00-15'", "'0001-01-01'", "'0000-00-00'", "'2021-02-29'"],
    "t time(6)": ["'-838:59:59'", "'24:00:00'", "'-00:00:00.000001'", "'23:59:59.999999'", "'100:00:00'"],
    "y year": ["0", "1901", "2155"],
    "bits bit(64)": ["b'0'", "x'ffffffffffffffff'", "b'100000001'"],
    "e enum('b', 'a', '')": ["''", "'not a member'", "'a'"],
    "digits enum('2', '1', 'it''s')": ["'1'", "'it''s'", "0"],
    "s set('x', 'y', '1')": ["''", "'x,y'", "4"],
    "j json": ["'null'", """'{"b": 1.5, "n": 123456789012345678}'""", "'[]'"],
    "g geometry": ["ST_GeomFromText('POINT(10 20)', 4326)", "ST_GeomFromText('LINESTRING(0 0,0.1 1)')"],
    "stamped timestamp NULL DEFAULT CURRENT_TIMESTAMP ON UPDATE CURRENT_TIMESTAMP COMMENT 'Generated by us'": [
        "'2019-06-01 12:00:00'"
    ],
    "unseen int DEFAULT 3 INVISIBLE": ["7", "0"],
}
_SQLITE = {
    '"select" TEXT': ["''", "'a' || char(9, 13, 10) || ',\"c\"\\'", r"'\N'", "CAST(x'61fffe62' AS TEXT)", "x'61'"],
    '"潮汐" VARCHAR(12)': ["'退潮🌊'", "CAST(x'610062' AS TEXT)", "'NULL'", "''''", "CAST(x'fe' AS TEXT)"],
    "mixed INTEGER": ["-9223372036854775808", "1.5", "'text'", "x'01'", "1e19", "''"],
    "untyped": ["1", "1.0", "'1'", "x'31'", "-0.0", "'integer:1'"],
    "f8 REAL": ["0.1 + 0.2", "9e999", "-9e999", "5e-324", "'NaN'", "3"],
    "amount DECIMAL(10, 2)": ["1.10", "3", "'n/a'", "9007199254740993", "1e300"],
    "flag BOOLEAN": ["1", "'true'", "0.5"],
    "seen DATETIME": ["'2020-01-01'", "1577836800", "2458849.5"],
    "raw BLOB": ["x''", "x'00fffefd0a5c'", "'text in a blob column'", "zeroblob(600000)", "7"],
}
# Types that the table needs; its key and time; the other columns; and one that is generated.
_TABLES = {
    "postgresql": (
        _POSTGRESQL_TYPES,
        "id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, created_at timestamptz NOT NULL",
        _POSTGRESQL,
        "doubled numeric GENERATED ALWAYS AS (big::numeric * 2) STORED",
    ),
    "mysql": (
        "SET sql_mode = 'ALLOW_INVALID_DATES,NO_AUTO_VALUE_ON_ZERO';",
        "id bigint unsigned AUTO_INCREMENT PRIMARY KEY, created_at datetime(6) NOT NULL",
        _MYSQL,
        "doubled decimal(30, 0) AS (CAST(big AS decimal(30, 0)) * 2) STORED",
    ),
    "sqlite": ("", "id INTEGER PRIMARY KEY, created_at TEXT NOT NULL", _SQLITE, "doubled AS (id * 2) STORED"),
}
_TIMES = [
    "2020-01-01 00:00:00",
    "2020-01-01 23:59:59.999999",
    "2020-01-02 00:00:00",
    "2020-01-02 08:00:00.123",
    "2020-01-02 12:00:00",
    "2020-01-03 00:00:00",
    "2020-01-03 00:00:01",
]
HARD_ROWS = len(_TIMES)


def make_hard_values(db: Database, table: str = "hard_values") -> str:
    """Makes the table, with ids from 0, a `created_at` time column and `HARD_ROWS` rows, and returns its name."""
    preamble, key_and_time, columns, generated = _TABLES[db.dialect]
    names = ", ".join(column.split()[0] for column in columns)
    overriding = "OVERRIDING SYSTEM VALUE" if db.dialect == "postgresql" else ""
    script = [preamble, f"CREATE TABLE {db.quote(table)} ({key_and_time}, {', '.join(columns)}, {generated});"]
    for n, time in enumerate(_TIMES):
        values = ", ".join(values[n] if n < len(values) else "NULL" for values in columns.values())
        script.append(
            f"INSERT INTO {db.quote(table)} (id, created_at, {names}) {overriding} VALUES ({n}, '{time}', {values});"
        )
    db.execute("\n".join(script))
    return table
