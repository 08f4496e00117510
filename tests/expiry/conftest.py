import pytest

pytest.register_assert_rewrite("tests.expiry.scenes")

from tests.faults.conftest import impatient, killer  # noqa: E402

__all__ = ["impatient", "killer"]
