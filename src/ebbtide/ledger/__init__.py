"""Ebbtide's own records: the ledger, and the journal that it indexes."""

from ebbtide.ledger.chunks import Chunk, State
from ebbtide.ledger.entries import Entry, Kind, timestamp
from ebbtide.ledger.journal import Journal
from ebbtide.ledger.ledger import Lease, Ledger

__all__ = ["Chunk", "Entry", "Journal", "Kind", "Lease", "Ledger", "State", "timestamp"]
