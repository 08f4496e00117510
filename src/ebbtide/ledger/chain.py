"""Walks a store's whole journal without a ledger, a few entries at a time, going on past whatever is broken."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

from ebbtide.errors import DamageError, MissingObjectError
from ebbtide.ledger.entries import Entry
from ebbtide.ledger.journal import broken, entry_keys, parse
from ebbtide.stores import Store

_READERS = 8
_AT_ONCE = 256


def read_all(store: Store, keys: Sequence[str]) -> Iterator[bytes | None]:
    """Each object in turn; None for one that has gone since it was listed."""

    def read(key: str) -> bytes | None:
        try:
            return store.read(key)
        except MissingObjectError:
            return None

    with ThreadPoolExecutor(_READERS) as pool:
        for start in range(0, len(keys), _AT_ONCE):
            yield from pool.map(read, keys[start : start + _AT_ONCE])


def walk(store: Store, complain: Callable[[DamageError], None]) -> Iterator[Entry]:
    """Every intact entry, oldest first."""
    listed = entry_keys(store)
    if listed and len({number for number, _ in listed}) < listed[-1][0]:
        # A listing made while others write can show an entry and miss the one before it.
        listed = [item for item in entry_keys(store) if item[0] <= listed[-1][0]]
    fetched, last = read_all(store, [key for _, key in listed]), 0
    # None after a fault, which would otherwise be told again by the entry that follows it.
    head: set[str] | None = set()
    for number, items in groupby(listed, key=lambda item: item[0]):
        if number > last + 1:
            complain(broken(last + 1, "is missing" + f", with all up to {number - 1}" * (number > last + 2)))
            head = None
        hashes, whole = set(), True
        for _, key in items:
            try:
                entry, previous = parse(number, key, next(fetched) or b"")
            except DamageError as error:
                complain(error)
                whole = False
                continue
            if head is not None and not (set(previous) <= head and (previous or not last)):
                complain(broken(last, "is not the one that the next entry follows"))
            hashes.add(entry.sha256)
            yield entry
        head, last = hashes if whole else None, number
