import pytest

from tests.support.project import Project, make_log


@pytest.fixture
def site(tmp_path, sqlite):
    """Ten rows a day on 1 to 6 January 2020, every fifth `failed`, and five from now. No policy yet."""
    make_log(sqlite, 60, 6, young=5)
    return Project(tmp_path, sqlite)
