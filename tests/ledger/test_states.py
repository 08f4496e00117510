from dataclasses import replace
from datetime import date
from functools import reduce

import pytest

from ebbtide.ledger import Chunk, State

PLANNED = Chunk("log", "20200101-0001", 1, "a" * 12, date(2020, 1, 1), 0, 1, "basis", "run")


def _leading_to(target: State) -> set[str]:
    def allows(state: State) -> bool:
        try:
            return replace(PLANNED, state=state).become(target).state is target
        except ValueError:
            return False

    return set(filter(allows, State))


def test_a_chunk_goes_through_every_state_in_order():
    path = [State.STAGING, State.VERIFIED, State.PUBLISHED, State.PURGING, State.PURGED, State.EXPIRING, State.EXPIRED]
    assert reduce(Chunk.become, path, PLANNED).state is State.EXPIRED


@pytest.mark.parametrize(
    ("target", "origins"),
    [
        (State.PLANNED, set()),
        (State.PUBLISHED, {"verified", "needs_recovery"}),
        (State.PURGING, {"published", "purging", "needs_recovery"}),
        (State.PURGED, {"purging"}),
        (State.EXPIRING, {"purged"}),
        (State.EXPIRED, {"expiring"}),
        # A failed attempt's files are removed, so nothing that rows were deleted for may fail.
        (State.FAILED, {"planned", "staging", "verified"}),
    ],
)
def test_no_step_can_be_skipped_or_taken_back(target, origins):
    assert _leading_to(target) == origins
