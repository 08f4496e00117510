"""A part's rows as an archive table holds them, and their hash."""

import hashlib
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from ebbtide.archive.forms.spelling import json_objects, json_strings, parse, read_json, spell, value_bytes
from ebbtide.sources.archive_tables import nearest
from ebbtide.sources.arrays import flat, joined, only_where
from ebbtide.sources.tables import EXACT, Column


def to_stored(rows: pa.Table, homes: dict[str, Column], dialect: str) -> pa.Table:
    """Each field of `homes` in its column there, then one JSON object a row for all that those cannot hold."""
    stored, exact = {}, {}
    for name, values in zip(rows.schema.names, map(flat, rows.columns), strict=True):
        if name not in homes:
            left_out = values
        elif homes[name].kind == "string" and values.type != pa.string():
            stored[homes[name].name] = spell(values)
            continue
        else:
            stored[homes[name].name], inexact = nearest(values, homes[name].type, dialect)
            if inexact is None or not inexact.true_count:
                continue
            left_out = spell(only_where(inexact, values))
        if left_out.null_count < len(rows):
            exact[name] = json_strings(left_out)
    objects = json_objects(exact, len(rows)).view(pa.string())
    return pa.table(stored | {EXACT: only_where(pc.not_equal(objects, "{}"), objects)})


def from_stored(stored: pa.Table, homes: dict[str, Column], schema: pa.Schema) -> pa.Table:
    objects, exact, columns = stored[EXACT], None, []
    if objects.null_count < len(objects):
        texts = pa.schema((name, pa.string()) for name in schema.names)
        exact = read_json(joined(pc.fill_null(objects, "{}"), b"\n") + b"\n", texts)
    for field in schema:
        if field.name not in homes:
            values = pa.nulls(len(stored), field.type)
        elif homes[field.name].kind == "string":
            values = parse(stored[homes[field.name].name], field.type)
        else:
            values = flat(stored[homes[field.name].name]).cast(field.type)
        if exact is not None and exact[field.name].null_count < len(exact):
            values = pc.coalesce(parse(exact[field.name], field.type), values)
        columns.append(values)
    return pa.Table.from_arrays(columns, schema=schema)


def digest(stored: pa.Table) -> dict[str, int | str]:
    """The size and SHA-256 of the values themselves, which docs/forms.md defines. Never change it."""
    hashed, size = hashlib.sha256(), 0
    for values in stored.columns:
        for piece in _canonical(flat(values)):
            hashed.update(piece)
            size += len(piece)
    return {"size": size, "sha256": hashed.hexdigest()}


def _canonical(values: pa.Array) -> Iterator[memoryview]:
    yield _fixed(pc.is_valid(values))
    values = values.drop_null()
    if values.type in (pa.string(), pa.binary()):
        yield _fixed(pc.binary_length(values))
        yield value_bytes(values)
    else:
        yield _fixed(values)


def _fixed(values: pa.Array) -> memoryview:
    values = values.cast(pa.uint8()) if values.type == pa.bool_() else values
    width = values.type.byte_width
    return memoryview(values.buffers()[1] or b"")[values.offset * width : (values.offset + len(values)) * width]
