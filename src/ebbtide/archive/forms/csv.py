"""CSV with a header. Text and bytes are always quoted, so an empty field without quotes is NULL."""

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ebbtide.archive.forms.lines import LineForm
from ebbtide.archive.forms.spelling import parse, spell
from ebbtide.archive.manifest import Part
from ebbtide.sources.arrays import concatenate, joined

# Arrow's vectorised search for a quote can stop at a NUL, so it is given a byte that UTF-8 never has instead.
_NUL, _STAND_IN = b"\0", b"\xff"


class Csv(LineForm):
    suffix = ".csv.gz"

    def header(self, schema: pa.Schema) -> bytes:
        return joined(_quoted(pa.array(schema.names)), b",") + b"\n"

    def lines(self, rows: pa.Table, part: Part) -> pa.Array:
        fields = [
            _quoted(spell(values)) if values.type in (pa.string(), pa.binary()) else spell(values).view(pa.binary())
            for values in rows.columns
        ]
        return pc.binary_join_element_wise(*fields, b",", null_handling="replace")

    def whole_lines(self, block: bytes) -> int:
        end = super().whole_lines(block)
        quotes = block.count(b'"', 0, end)
        # After an odd number of quotes, a line feed is part of a value.
        while quotes % 2:
            earlier = block.rfind(b"\n", 0, block.rfind(b'"', 0, end)) + 1
            quotes -= block.count(b'"', earlier, end)
            end = earlier
        return end

    def parse(self, block: bytes, part: Part, wanted: pa.Schema) -> pa.Table:
        has_nul = _NUL in block
        found = pyarrow.csv.read_csv(
            pa.BufferReader(block.replace(_NUL, _STAND_IN) if has_nul else block),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(block) + 1, column_names=part.arrow_schema.names),
            pyarrow.csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(wanted.names, pa.binary()),
                include_columns=wanted.names,
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )
        texts = (pc.replace_substring(text, _STAND_IN, _NUL) if has_nul else text for text in found.columns)
        columns = [parse(text.cast(pa.string()), field.type) for text, field in zip(texts, wanted, strict=True)]
        return pa.Table.from_arrays(columns, schema=wanted)


def _quoted(text: pa.Array) -> pa.Array:
    return concatenate(b'"', pc.replace_substring(text, '"', '""'), b'"')
