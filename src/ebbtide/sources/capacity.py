"""What a table's columns can hold, beyond what their Arrow types say: lengths, digits, labels and character sets."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from ebbtide.sources.arrays import only_where
from ebbtide.sources.base import Session
from ebbtide.sources.tables import Column, Table

_COLUMNS = "FROM pg_attribute JOIN pg_type t ON t.oid = atttypid {more} WHERE attrelid = {{whole}}::regclass"
_REQUIRED = {
    "postgresql": f"SELECT attname::text {_COLUMNS.format(more='')} AND (attnotnull OR typnotnull) "
    "AND NOT atthasdef AND attidentity = '' AND typdefault IS NULL",
    "mysql": "SELECT column_name FROM information_schema.columns WHERE table_schema = {schema} AND table_name = {name} "
    "AND is_nullable = 'NO' AND column_default IS NULL AND extra NOT RLIKE 'auto_increment|generated'",
    "sqlite": 'SELECT name FROM pragma_table_xinfo({name}) WHERE "notnull" AND dflt_value IS NULL AND hidden < 2',
}
_LABELS = f"SELECT attname::text, enumlabel::text {_COLUMNS.format(more='JOIN pg_enum ON enumtypid = t.oid')}"
_LARGE_BYTES = {"tiny": 2**8 - 1, "": 2**16 - 1, "medium": 2**24 - 1}
# The characters that each of MySQL's common smaller sets lacks. Its latin1 is Windows-1252.
_LACKING = {
    "ascii": r"[^\x00-\x7f]",
    "latin1": r"[^\x00-\x7f\xa0-\xff\x81\x8d\x8f\x90\x9d" + bytes(range(0x80, 0xA0)).decode("cp1252", "ignore") + "]",
    **dict.fromkeys(("utf8", "utf8mb3", "ucs2"), r"[\x{10000}-\x{10ffff}]"),
}


@dataclass(frozen=True)
class Capacity:
    """`required` columns get no value unless an insert gives one; `labels` are those of PostgreSQL's enum columns."""

    dialect: str
    required: frozenset[str] = frozenset()
    labels: dict[str, list[str]] = field(default_factory=dict)

    @classmethod
    def of(cls, session: Session, table: Table) -> "Capacity":
        if not table.signature:  # It is yet to be made.
            return cls(table.dialect)
        names = {"schema": table.schema, "name": table.name, "whole": session.quote(*table.place)}
        literals = {part: session.literal(name) for part, name in names.items()}
        labels = defaultdict(list)
        for column, label in session.rows(_LABELS.format(**literals)) if table.dialect == "postgresql" else ():
            labels[column].append(label)
        # A trigger may fill in any column.
        required = [] if table.has_insert_triggers else session.rows(_REQUIRED[table.dialect].format(**literals))
        return cls(table.dialect, frozenset(row[0] for row in required), dict(labels))

    def nearest(self, column: Column, values: pa.Array) -> tuple[pa.Array, bool]:
        """The values cut to fit, or NULL where nothing is near, and whether they are all still what they were."""
        size = int(found[1]) if (found := re.match(r"[a-z ]+\((\d+)\)", column.sql_type)) else None
        if column.name in self.labels:
            fitting = _among(values, self.labels[column.name])
        elif self.dialect == "sqlite":
            fitting = values
        elif column.kind.startswith("time"):
            digits = size if size is not None else 0 if self.dialect == "mysql" else 6
            fitting = pc.floor_temporal(values, 10 ** (6 - digits), "microsecond")
        elif self.dialect == "mysql":
            fitting = _for_mysql(column.sql_type, size, values)
        elif column.codec == "bpchar" and size:
            # Padding means nothing in this type.
            fitting = pc.utf8_rpad(pc.utf8_slice_codeunits(values, 0, size), size)
            return fitting, bool(pc.utf8_rtrim(fitting, " ").equals(pc.utf8_rtrim(values, " ")))
        else:
            fitting = pc.utf8_slice_codeunits(values, 0, size) if column.codec == "varchar" and size else values
        return fitting, fitting is values or bool(fitting.equals(values))


def _among(values: pa.Array, labels: list[str]) -> pa.Array:
    return only_where(pc.is_in(values, pa.array(labels, pa.string())), values)


def _for_mysql(sql_type: str, size: int | None, values: pa.Array) -> pa.Array:
    name = re.split(r"\W", sql_type)[0]
    if name == "enum":
        labels = [label.replace("''", "'") for label in re.findall(r"'((?:[^']|'')*)'", sql_type)]
        # The catalog escapes some characters and shows '?' for others. An invalid value reads as ''.
        return values if re.search(r"[?\\]", sql_type) else _among(values, [*labels, ""])
    if name == "mediumint":
        low = 0 if "unsigned" in sql_type else -(2**23)
        return only_where(pc.and_(pc.greater_equal(values, low), pc.less(values, low + 2**24)), values)
    if name in ("binary", "varbinary") and size:
        return pc.binary_slice(values, 0, size)
    if (charset := re.search(r" COLLATE ([a-z0-9]+)_\w+$", sql_type)) and charset[1] in _LACKING:
        values = pc.replace_substring_regex(values, _LACKING[charset[1]], "?")
    if name in ("char", "varchar") and size:
        return pc.utf8_slice_codeunits(values, 0, size)
    if name.endswith(("text", "blob")) and (most := _LARGE_BYTES.get(name[:-4])):
        if name.endswith("blob"):
            return pc.binary_slice(values, 0, most)
        if charset and charset[1].startswith("utf8"):
            too_long = pc.greater(pc.binary_length(values), most)
            return pc.if_else(too_long, pc.utf8_slice_codeunits(values, 0, most // 4), values)
        return pc.utf8_slice_codeunits(values, 0, most)
    return values
