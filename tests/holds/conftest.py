import pytest

pytest.register_assert_rewrite("tests.holds.scenes")

from tests.faults.killing import killer  # noqa: E402

__all__ = ["killer"]


@pytest.fixture(autouse=True)
def quick_answers(monkeypatch):
    monkeypatch.setattr("ebbtide.guards.holds._LOOK_EVERY_SECONDS", 0.05)
