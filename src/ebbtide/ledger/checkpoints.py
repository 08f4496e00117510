"""An unfinished purge's marks in the journal, for a next run that does not have this ledger."""

from base64 import b64decode, b64encode
from dataclasses import replace
from typing import Any

from ebbtide.ledger.chunks import Chunk, State
from ebbtide.ledger.entries import Entry
from ebbtide.ledger.marks import Marks


def body_of(chunk: Chunk, as_of: int) -> dict[str, Any]:
    """The marks cover every purge that began up to entry `as_of`. Rows in doubt count as purged."""
    assert chunk.marks
    marks = Marks.unpack(chunk.marks)
    marks.settle(committed=True)
    return {"chunk": chunk.facts(), "as_of": as_of, "deleted": chunk.deleted, "marks": b64encode(marks.pack()).decode()}


def chunk_in(entry: Entry) -> Chunk:
    chunk = Chunk.from_facts(entry.stream, entry.body["chunk"])
    return replace(chunk, state=State.PURGING, deleted=entry.body["deleted"], marks=b64decode(entry.body["marks"]))
