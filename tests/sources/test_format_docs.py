from dataclasses import fields
from pathlib import Path

from ebbtide.archive.manifest import Manifest, Part, Predecessor, Time
from ebbtide.ledger.entries import Kind
from ebbtide.sources.tables import Column, Definition


def test_every_stored_field_and_kind_of_entry_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "archive-format.md").read_text("utf-8")
    names = [name for model in (Manifest, Part, Predecessor, Time) for name in model.model_fields]
    names += [field.name for record in (Column, Definition) for field in fields(record)]
    assert [name for name in [*names, *Kind] if f"`{name}`" not in page] == []
