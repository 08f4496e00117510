"""JSON Lines: one object a row, in strict JSON."""

import pyarrow as pa
import pyarrow.compute as pc

from ebbtide.archive.forms.lines import LineForm
from ebbtide.archive.forms.spelling import json_objects, json_strings, parse, read_json, spell
from ebbtide.archive.manifest import Part
from ebbtide.sources.arrays import flat, only_where
from ebbtide.sources.tables import EXACT, RESERVED

# JSON has no NaN or infinity, and a string in their place would turn the whole column into text for most readers.
_FLOAT = f"{RESERVED}float."


class JsonLines(LineForm):
    suffix = ".jsonl.gz"

    def lines(self, rows: pa.Table, part: Part) -> pa.Array:
        members, extras = {}, {}
        for name, values in zip(rows.schema.names, rows.columns, strict=True):
            if name.startswith(EXACT):
                if values.null_count < len(values):
                    extras[name] = json_strings(flat(values))
                continue
            text = spell(values)
            if not _is_bare(values.type):
                text = json_strings(text)
            elif pa.types.is_floating(values.type) and (finite := pc.is_finite(flat(values))).false_count:
                extras[_FLOAT + name] = json_strings(only_where(pc.invert(finite), text))
                text = only_where(finite, text)
            members[name] = pc.fill_null(text, "null")
        return json_objects(members | extras, len(rows))

    def parse(self, block: bytes, part: Part, wanted: pa.Schema) -> pa.Table:
        written = [field if _is_bare(field.type) else field.with_type(pa.string()) for field in wanted]
        written += [pa.field(_FLOAT + field.name, pa.string()) for field in wanted if pa.types.is_floating(field.type)]
        found, columns = read_json(block, pa.schema(written)), []
        for field in wanted:
            values = found[field.name] if _is_bare(field.type) else parse(found[field.name], field.type)
            if pa.types.is_floating(field.type) and (odd := found[_FLOAT + field.name]).null_count < len(odd):
                values = pc.coalesce(flat(values), parse(odd, field.type))
            columns.append(values)
        return pa.Table.from_arrays(columns, schema=wanted)


def _is_bare(kind: pa.DataType) -> bool:
    """Decimals are not: most readers would make floats of them."""
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind == pa.bool_())
