"""Rows as text. DuckDB spells each line, so no value passes through Python."""

import json
import re
from collections.abc import Iterator

import pyarrow as pa

from ebbtide.query.answer import Answer
from ebbtide.query.engine import Engine, literal
from ebbtide.query.spill import Feed, alias
from ebbtide.sources.arrays import joined

# What a spreadsheet would run as a formula, or turn into another number. An apostrophe is here to keep this reversible.
_NOT_TEXT = r"^[\t\r\n']|^[\s\x{a0}\x{feff}]*[=+\-@＝＋－＠]|^\s*(0\d+|\d{12,}|\d*\.\d*0|\d+(\.\d*)?[eE][+-]?\d+)\s*$"
_MONTH = (
    "(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|(nov|dec)(ember)?)"
)
_CLOCK = r"\d+(:\d+){1,2}([.,]\d+)?\s*([ap]m?|z|[+-][\d:]+)?|\d+\s*[ap]m"
_DATE = (
    r"\d{1,4}([-/]\d{1,4}){1,2}|\d{1,4}\.\d{1,2}\.\d{0,4}|\d+年\d+月(\d+日)?|\d+月\d+日"
    rf"|\d{{1,4}}[-/. ]*{_MONTH}([-/., ]*\d{{1,4}})?|{_MONTH}[-/. ]*\d{{1,4}}([-/, ]+\d{{1,4}})?"
)
# What it would turn into a date or a time.
_LIKE_TIME = rf"(?i)^\s*(({_DATE})([\sT,]+({_CLOCK}))?|{_CLOCK})\s*$"


def _selected(answer: Answer, zone: str, columns: str, limit: int | None = None) -> Iterator[pa.RecordBatch]:
    with Engine.start(zone) as engine:
        # With more threads, keeping the order would mean holding rows back.
        engine.run("SET threads = 1")
        feed = engine.feed(Feed(answer.schema, answer.reader))
        yield from engine.batches(f"SELECT {columns} FROM {feed}" + (f" LIMIT {limit}" if limit else ""))


def _text(sql: str, kind: pa.DataType) -> str:
    return f"('0x' || lower(hex({sql})))" if pa.types.is_binary(kind) else f"{sql}::VARCHAR"


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_decimal(kind) or pa.types.is_boolean(kind))


def _lines(answer: Answer, zone: str, parts: list[str]) -> Iterator[bytes]:
    for batch in _selected(answer, zone, f"concat({', '.join(parts)}, chr(10))"):
        yield joined(batch.column(0), b"")


def cells(answer: Answer, zone: str, limit: int) -> list[tuple[str | None, ...]]:
    columns = ", ".join(_text(alias(place), kind) for place, kind in enumerate(answer.schema.types))
    batches = _selected(answer, zone, columns, limit)
    return [row for batch in batches for row in zip(*(values.to_pylist() for values in batch.columns), strict=True)]


def json_lines(answer: Answer, zone: str) -> Iterator[bytes]:
    parts = []
    for place, field in enumerate(answer.schema):
        sql = alias(place)
        if _is_number(field.type):
            value = (
                f"regexp_replace({sql}::VARCHAR, '^(-?)\\.', '\\10.')"
                if pa.types.is_decimal(field.type)
                else f"{sql}::VARCHAR"
            )
        elif pa.types.is_floating(field.type):
            value = f"CASE WHEN isfinite({sql}) THEN {sql}::VARCHAR ELSE '\"' || {sql}::VARCHAR || '\"' END"
        else:
            value = f"to_json({sql if pa.types.is_nested(field.type) else _text(sql, field.type)})::VARCHAR"
        name = json.dumps(field.name, ensure_ascii=False)
        parts += [literal(f"{',' if place else '{'}{name}:"), f"coalesce({value}, 'null')"]
    return _lines(answer, zone, [*parts, "'}'"])


def csv_lines(answer: Answer, zone: str) -> Iterator[bytes]:
    """NULL is an empty field, and text is always in quotes."""
    headings = [_csv_text(literal(name)) for name in answer.schema.names]
    with Engine.start(zone) as engine:
        yield engine.value(f"SELECT concat_ws(',', {', '.join(headings)}) || chr(10)").encode()
    # Readers skip a blank line, so a NULL that is alone on its line is "", and empty text there gets the apostrophe.
    parts, is_alone = [], len(headings) == 1
    for place, kind in enumerate(answer.schema.types):
        sql = alias(place)
        if _is_number(kind) or pa.types.is_time(kind):
            value = f"{sql}::VARCHAR"
        elif pa.types.is_floating(kind) or pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            value = f"CASE WHEN isfinite({sql}) THEN {sql}::VARCHAR ELSE {_csv_text(_text(sql, kind))} END"
        else:
            value = _csv_text(_text(sql, kind), guards_empty=is_alone)
        parts += ["','"] * bool(place) + [f"coalesce({value}, '\"\"')" if is_alone else value]
    yield from _lines(answer, zone, parts)


def _csv_text(sql: str, guards_empty: bool = False) -> str:
    risky = "^$|" * guards_empty + f"{_NOT_TEXT}|{_LIKE_TIME}"
    guard = f"CASE WHEN regexp_matches({sql}, {literal(risky)}) THEN '\"''' ELSE '\"' END"
    return f"({guard} || replace({sql}, '\"', '\"\"') || '\"')"


def parquet_batches(answer: Answer, zone: str) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    """Parquet has no intervals as Arrow knows them, so those become text."""
    odd = [bool(re.search("interval|union", str(kind))) for kind in answer.schema.types]
    if not any(odd):
        return answer.schema, iter(answer.reader())
    schema = pa.schema(
        field.with_type(pa.string()) if text else field for field, text in zip(answer.schema, odd, strict=True)
    )
    columns = ", ".join(alias(place) + "::VARCHAR" * text for place, text in enumerate(odd))
    return schema, (batch.rename_columns(schema.names).cast(schema) for batch in _selected(answer, zone, columns))
