"""The comparison of a Parquet file with the rows that it was written from."""

import pytest

from ebbtide.archive.forms.parquet import Parquet
from tests.forms.samples import rows_of

COLUMNS = {"id": ("int64", [1, 2]), "a.b": ("string", ["x", None]), "ratio": ("float64", [0.0, 1.0])}


@pytest.mark.parametrize("at_once", [0, 20, 1 << 20])
def test_a_difference_in_any_field_is_seen_however_the_columns_are_grouped(monkeypatch, at_once):
    monkeypatch.setattr("ebbtide.archive.forms.parquet._COMPARED_BYTES", at_once)
    form, (part, rows) = Parquet(None), rows_of(COLUMNS, {"a.b": [None, "ff"]})
    data = bytes(form.encode(rows, part))
    assert form.decodes_to(data, part, rows)
    for place, field in enumerate(rows.schema):
        assert not form.decodes_to(data, part, rows.set_column(place, field, rows[place].take([1, 0]))), field
    assert not form.decodes_to(data, part, rows[:1])
    assert not form.decodes_to(data, part, rows.remove_column(3))
