"""Parts of every Arrow kind, and a form to keep them in."""

import itertools
import struct
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal

import pyarrow as pa
from hypothesis import strategies as st

from ebbtide.archive.forms import Form
from ebbtide.archive.layout import Attempt
from ebbtide.archive.manifest import Part
from ebbtide.sources.tables import Column, Definition, arrow_type
from ebbtide.stores import Store
from tests.support.databases import Database

_YEAR_0, _YEAR_10000 = -719_528, 2_932_897  # in days from 1970
_DAY = 86_400_000_000
_TEXTS = ["", "\0", 'a\0"b\0,' * 5, "\r", "\r\n", "\n\n", '"', '""', "\\", "\\.", "\\N", "null", "NULL", "NaN", " a "]
_TEXTS += [
    "\ufeff",
    "\u2028\x7f\x85",
    "".join(map(chr, range(32))),
    "退潮🌊",
    "=1+1",
    "{}",
    "'",
    "\\u0000",
    "007",
    "%s",
]
_FLOATS = [0.0, -0.0, 1.0, 0.1, 1e15, 1e16, 1e21, 1e22, 1e-7, 7.654321, 16777215.0, float("inf"), float("-inf")]


def _floats(code: str, bits_code: str, *bits: int) -> list[int]:
    return [*(struct.unpack(bits_code, struct.pack(code, value))[0] for value in _FLOATS), *bits]


def _integers(low: int, high: int, *more: int):
    return [low, high, 0, *more], st.integers(low, high)


# For each kind, its hardest values and a strategy for all of them. Floats are given as bits, to keep every NaN.
KINDS = {
    "bool": ([True, False], st.booleans()),
    **{f"int{n}": _integers(-(2 ** (n - 1)), 2 ** (n - 1) - 1) for n in (8, 16, 32, 64)},
    **{f"uint{n}": _integers(0, 2**n - 1, 2 ** (n - 1)) for n in (8, 16, 32, 64)},
    "float32": _integers(
        0, 2**32 - 1, *_floats("f", "I", 1, 0x7F7FFFFF, 0x7FC00000, 0xFFC00000, 0x7F800001, 0x15AE43FD)
    ),
    "float64": _integers(0, 2**64 - 1, *_floats("d", "Q", 1, 0x7FF8 << 48, 0xFFF8 << 48, (0x7FF << 52) - 1)),
    **{f"decimal({p},{s})": _integers(1 - 10**p, 10**p - 1, 1, -1) for p, s in [(10, 2), (38, 0), (38, 18), (38, 38)]},
    "string": (_TEXTS, st.text() | st.text('\0\n\r",\\ a')),
    "binary": ([b"", b"\0", bytes(range(256)), b"\xfe", b"\xff\xfd"], st.binary()),
    "timestamp": _integers(_YEAR_0 * _DAY, _YEAR_10000 * _DAY - 1, -1, -719_162 * _DAY, -719_161 * _DAY),
    "timestamptz": _integers(_YEAR_0 * _DAY, _YEAR_10000 * _DAY - 1, -1),
    "date": _integers(_YEAR_0, _YEAR_10000 - 1, _YEAR_0 + 59, -719_162, -719_163),
    "time": _integers(0, _DAY - 1),
}
EVERYDAY = {
    "id": ("int64", [1, 2**63 - 1, None]),
    "at": ("timestamptz", [datetime(2020, 1, 2, 3, 4, 5, 6), datetime(1999, 12, 31), None]),
    "day": ("date", [date(2020, 1, 2), date(1999, 12, 31), None]),
    "hour": ("time", [time(3, 4, 5, 6), time(0), None]),
    "paid": ("bool", [True, False, None]),
    "amount": ("decimal(10,2)", [Decimal("12.30"), Decimal("-0.01"), None]),
    "ratio": ("float64", [2.0, float("inf"), None]),
    "note": ("string", ['say "hi",\r\n\\ 🌊', "", None]),
    "raw": ("binary", [b"\x00\xff", b"", None]),
}
_attempts = itertools.count(1)


def _array(kind: str, values: list) -> pa.Array:
    wanted = arrow_type(kind)
    if kind.startswith("float"):
        return pa.array(values, kind.replace("float", "uint")).view(wanted)
    if kind.startswith("decimal"):
        return pa.array([None if value is None else Decimal(f"{value}e-{wanted.scale}") for value in values], wanted)
    return pa.array(values, wanted)


def rows_of(columns: dict[str, tuple[str, list]], exact: dict[str, list] | None = None, child: str = "", **links):
    """A table from each column's kind and plain values, and a new part for it."""
    return _with_part({n: (k, pa.array(v, arrow_type(k))) for n, (k, v) in columns.items()}, exact or {}, child, links)


def every_kind(values: dict[str, list], exact: list):
    length = len(exact)
    columns = {kind: (kind, _array(kind, (values[kind] + [None] * length)[:length])) for kind in KINDS}
    return _with_part(columns, {"float64": exact, "string": exact[::-1], "date": [None] * length}, "", {})


def _with_part(columns: dict, exact: dict, child: str, links: dict) -> tuple[Part, pa.Table]:
    described = tuple(Column(name, kind, kind, exact=name in exact) for name, (kind, _) in columns.items())
    part = Part(child=child, key="", table=Definition("sqlite", "main", "log", described, ()), links=tuple(links))
    arrays = [array for _, array in columns.values()] + [exact[name] for name in columns if name in exact]
    return part, pa.table([*arrays, *links.values()], schema=part.arrow_schema)


def image(rows: pa.Table) -> list:
    """Python values that are equal only if the tables are the same, bit for bit."""

    def plain(values: pa.ChunkedArray) -> list:
        as_bits = pa.types.is_floating(values.type) or pa.types.is_temporal(values.type)
        return (values.combine_chunks().view(f"int{values.type.bit_width}") if as_bits else values).to_pylist()

    return [(field.name, field.type, plain(values)) for field, values in zip(rows.schema, rows.columns, strict=True)]


@dataclass
class Keeper:
    """`db` has the archive table, if the form is that."""

    form: Form
    store: Store
    db: Database

    def name(self, part: Part) -> tuple[Part, str]:
        attempt = Attempt("log", "20200101-0001", 1, f"{next(_attempts):012x}")
        return part.model_copy(update={"key": attempt.part(part.child, self.form.suffix)}), attempt.staged(1)

    def keep(self, part: Part, rows: pa.Table) -> Part:
        part, staging = self.name(part)
        part = self.form.stage(part, rows, staging)
        self.form.commit(part, staging)
        return Part.model_validate_json(part.model_dump_json())
