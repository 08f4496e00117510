"""The marks that a ledger keeps for an unfinished purge."""

import zlib

import pyarrow as pa

from ebbtide.ledger.marks import Mark, Marks


def test_each_mark_keeps_the_byte_that_ledgers_hold():
    marks = Marks.unpack(zlib.compress(bytes([1, 0, 0, 0, 0])))
    marks.doubt(pa.array([0, 1]))
    marks.doubt(pa.array([2, 4]), Mark.ALSO_IN_DOUBT)
    assert list(zlib.decompress(marks.pack())) == [1, 2, 3, 0, 3]


def test_two_transactions_are_settled_apart_or_together():
    apart, together = Marks(bytes([0, 2, 3])), Marks(bytes([0, 2, 3]))
    apart.settle(committed=True, only=Mark.IN_DOUBT)
    assert apart.array().to_pylist() == [0, 1, 3]
    together.settle(committed=True)
    assert together.array().to_pylist() == [0, 1, 1]
