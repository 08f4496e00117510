"""Splits JSON Lines into columns of text. Numbers and nested documents keep the file's own spelling."""

import json
import re
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from ebbtide.adoption.importing.delimited import LONGEST_ROW_BYTES, too_long
from ebbtide.adoption.importing.shapes import Shape, UnreadableError
from ebbtide.interrupting import interruptibly
from ebbtide.sources.arrays import flat, only_where, split

if TYPE_CHECKING:
    import duckdb

_DEEPEST = 32
_STRING = r'"(?:[^"\\]|\\.)*"'
_RESPELLED = pa.array(["DOUBLE", "OBJECT", "ARRAY"])


@cache
def _engine() -> "duckdb.DuckDBPyConnection":
    import duckdb

    switched_off = ("autoinstall_known_extensions", "autoload_known_extensions", "enable_external_access")
    return duckdb.connect(config={**dict.fromkeys(switched_off, False), "threads": 1, "temp_directory": ""})


def computed(select: str, parameters: list[object] | None = None, **columns: pa.Array) -> list[pa.Array]:
    """DuckDB's functions over these columns, row for row."""
    with _engine().cursor() as cursor:
        cursor.register("given", pa.table(columns))
        sql = f"SELECT {select} FROM given"
        found = interruptibly(lambda: pa.table(cursor.sql(sql, params=parameters)), cursor.interrupt)
        return [flat(values) for values in found.columns]


class JsonLines:
    """A member that an object lacks is NULL."""

    format = "jsonl"

    def __init__(self, blocks: Iterator[bytes], shape: Shape) -> None:
        self._blocks = blocks
        self._shape = shape
        self._rows = 0

    def __iter__(self) -> Iterator[dict[str, pa.Array]]:
        rest = b""
        for block in self._blocks:
            rest += block
            if rest.endswith(b"\n"):
                yield from self._members(rest)
                rest = b""
            elif len(rest) > LONGEST_ROW_BYTES:
                raise too_long()
        yield from self._members(rest)

    def _members(self, text: bytes) -> Iterator[dict[str, pa.Array]]:
        lines = pc.ascii_trim_whitespace(split(text, b"\n").view(pa.string()))
        if not len(lines := lines.filter(pc.not_equal(lines, ""))):
            return
        objects = only_where(pc.starts_with(lines, "{"), lines)
        (keys,) = computed("try(json_keys(line))", line=objects)
        self._refuse(pc.is_null(keys), "is not a JSON object; it may be cut off, or the file may not be JSON Lines")
        coded = keys.flatten().dictionary_encode()
        names = coded.dictionary.to_pylist()
        matched = self._shape.match(names)
        places = pc.add(pc.multiply(pc.list_parent_indices(keys), len(names)), coded.indices)
        if pc.count_distinct(places).as_py() < len(places):
            raise UnreadableError("has an object with one member twice, and which counts is unknown")
        paths = ["/" + name.replace("~", "~0").replace("/", "~1") for name in matched]
        texts, types = computed("json_extract_string(line, $1), json_type(line, $1)", [paths], line=lines)
        members = {}
        for place, (name, column) in enumerate(matched.items()):
            values, kinds = pc.list_element(texts, place), pc.list_element(types, place)
            if not column.kind.startswith("float") and (respelled := pc.is_in(kinds, _RESPELLED)).true_count:
                values = pc.replace_with_mask(values, respelled, _as_written(lines.filter(respelled), name))
                self._refuse(pc.and_(respelled, pc.is_null(values)), f"nests values more than {_DEEPEST} deep")
            members[name] = values
        self._rows += len(lines)
        yield members

    def _refuse(self, rows: pa.Array, fault: str) -> None:
        if rows.true_count:
            raise UnreadableError(fault, self._rows + pc.index(rows, True).as_py())


def _as_written(lines: pa.Array, name: str) -> pa.Array:
    """DuckDB would pass numbers through a float, and so round long ones."""
    piece = rf'[^"\[\]{{}}]|{_STRING}'
    spellings = "|".join(re.escape(json.dumps(name, ensure_ascii=escaped)) for escaped in (True, False))
    found = pa.nulls(len(lines), pa.string())
    # A shallow pattern is much quicker, and serves most files.
    for depth in (1, 4, _DEEPEST):
        nested = rf"[\[{{](?:{piece})*[\]}}]"
        for _ in range(depth - 1):
            nested = rf"[\[{{](?:{piece}|{nested})*[\]}}]"
        pattern = rf"^\{{(?:{piece}|{nested})*?(?:{spellings})\s*:\s*(?P<value>{nested}|[-+.\w]+)"
        found = pc.coalesce(found, pc.extract_regex(only_where(pc.is_null(found), lines), pattern).flatten()[0])
        if not found.null_count:
            break
    return found
