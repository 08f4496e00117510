"""What each database offers as a home for archived rows: column types, their limits, and durable commits."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from ebbtide.errors import RefusedError
from ebbtide.sources.arrays import only_where
from ebbtide.sources.base import Session
from ebbtide.sources.tables import Column

# For each kind of value, the SQL type and the kind that it reads as. Types are wide, so that a source column may grow.
_TYPES = {
    "postgresql": {
        "bool": ("boolean", "bool"),
        "int": ("bigint", "int64"),
        "uint64": ("numeric(38,0)", "decimal(38,0)"),
        "float": ("double precision", "float64"),
        "string": ("text", "string"),
        "binary": ("bytea", "binary"),
        **{kind: (kind, kind) for kind in ("timestamp", "timestamptz", "date", "time")},
    },
    "mysql": {
        "bool": ("boolean", "int8"),
        "int": ("bigint", "int64"),
        "uint64": ("bigint unsigned", "uint64"),
        "float": ("double", "float64"),
        "string": ("longtext COLLATE utf8mb4_bin", "string"),
        "binary": ("longblob", "binary"),
        "timestamp": ("datetime(6)", "timestamp"),
        "timestamptz": ("datetime(6)", "timestamp"),
        "date": ("date", "date"),
        "time": ("time(6)", "time"),
    },
    "sqlite": {
        **dict.fromkeys(("bool", "int", "uint64"), ("INTEGER", "int64")),
        "float": ("REAL", "float64"),
        "string": ("TEXT", "string"),
        "binary": ("BLOB", "binary"),
    },
}
_GREATEST_SCALE = {"postgresql": 38, "mysql": 30, "sqlite": -1}
# Every PostgreSQL has these, and prints them as they were read.
_OWN_TYPES = re.compile(r"uuid|jsonb?|inet|cidr|macaddr|interval|(smallint|integer|bigint|text|uuid)\[\]")
_SYSTEM_COLUMNS = ("tableoid", "xmin", "xmax", "cmin", "cmax", "ctid")
_FIRST_DAYS = {"timestamp": -62_135_510_400_000_000, "date32": -719_162}  # 0001-01-02 and 0001-01-01


def column_for(column: Column, origin: str, dialect: str) -> Column:
    """A column in `dialect` for the values of one that comes from `origin`."""
    types = _TYPES[dialect]
    if origin == dialect == "postgresql" and _OWN_TYPES.fullmatch(column.sql_type):
        return Column(column.name, column.sql_type, "string")
    if column.kind.startswith("decimal") and (scale := column.type.scale) <= _GREATEST_SCALE[dialect]:
        return Column(column.name, f"decimal(38,{scale})", f"decimal(38,{scale})")
    family = "int" if column.is_integer else "float" if column.kind.startswith("float") else "string"
    return Column(column.name, *types.get(column.kind, types[family]))


def can_serve(existing: Column, wanted: Column, source: Column, dialect: str) -> bool:
    """Whether a column that the table already has takes the source's values as well as the wanted one would."""
    if dialect == "postgresql" and existing.kind == "string" and existing.sql_type not in ("text", wanted.sql_type):
        return False
    return existing.kind == wanted.kind or (source.is_integer and existing.kind == "int64")


def allows_name(name: str, dialect: str) -> bool:
    if dialect == "postgresql":
        return 0 < len(name.encode()) <= 63 and name not in _SYSTEM_COLUMNS
    return dialect == "sqlite" or (0 < len(name) <= 64 and not name[-1].isspace() and max(name) <= "\uffff")


def folded(name: str, dialect: str) -> str:
    """Equal for two names that the database takes for one column."""
    return name if dialect == "postgresql" else name.lower()


def nearest(values: pa.Array, kind: pa.DataType, dialect: str) -> tuple[pa.Array, pa.Array | None]:
    """The nearest values that a column of this kind holds, or NULL; and which are not the values themselves."""
    if pa.types.is_floating(kind):
        return _nearest_floats(values, dialect)
    if dialect == "postgresql" and kind == pa.string():
        has_nul = pc.match_substring(values, "\0")
        return pc.replace_substring(values, "\0", "\ufffd") if has_nul.true_count else values, has_nul
    if values.type == pa.uint64() and kind == pa.int64():
        beyond = pc.greater(values, pa.scalar(2**63 - 1, pa.uint64()))
    elif dialect == "postgresql" and (first := _FIRST_DAYS.get(str(kind).partition("[")[0])):
        beyond = pc.less(values, pa.scalar(first, kind))
    else:
        return values.cast(kind), None
    return only_where(pc.invert(beyond), values).cast(kind), beyond


def _nearest_floats(values: pa.Array, dialect: str) -> tuple[pa.Array, pa.Array]:
    wide = values.cast(pa.float64())
    if dialect == "postgresql":
        near = pc.if_else(pc.is_nan(wide), float("nan"), wide)
    else:
        held = pc.is_finite(wide) if dialect == "mysql" else pc.invert(pc.is_nan(wide))
        near = pc.add(only_where(held, wide), 0.0)  # Adding zero turns -0 into 0.
    bits = pa.int64() if values.type == pa.float64() else pa.int32()
    differs = pc.not_equal(near.cast(values.type).view(bits), values.view(bits))
    return near, pc.coalesce(differs, pc.is_valid(values))


def commit_durably(session: Session, beside_source: bool) -> None:
    """Have commits outlast a power cut. On the source's own server, a delete cannot outlast an earlier commit."""
    if session.dialect == "postgresql":
        session.execute(
            "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"
        )
    elif session.dialect == "sqlite":
        session.execute("PRAGMA synchronous = EXTRA")
    elif not beside_source and session.value("SELECT @@innodb_flush_log_at_trx_commit") in ("0", "2"):
        raise RefusedError(
            "The archive table's server could lose committed rows in a crash; set innodb_flush_log_at_trx_commit = 1."
        )
