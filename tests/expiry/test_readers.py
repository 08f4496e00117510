from datetime import date
from unittest.mock import patch

from ebbtide import Ebbtide
from ebbtide.query.archived import Archived
from tests.expiry.scenes import expire, hold, purged
from tests.faults.scenes import LOG
from tests.support.databases import only

pytestmark = only("sqlite")
SQL = f"SELECT id FROM {LOG} ORDER BY id"


def test_a_query_says_how_far_back_the_data_is_whole_and_still_finds_held_rows(project):
    purged(project)
    library = Ebbtide(project.policy)
    assert (library.query(SQL).row_count, library.query(SQL).since) == (6, None)
    hold(project, "--match", "id=2")
    expire(project, "--before", "2020-01-02")
    answer = library.query(SQL)
    assert (answer.table()["id"].to_pylist(), answer.since) == ([2, 4, 5, 6], date(2020, 1, 2))
    assert [library.get(LOG, {"id": key}).row_count for key in (1, 2)] == [0, 1]


def test_a_query_that_loses_a_chunk_after_listing_it_is_not_silently_shorter(project):
    purged(project)
    listing = Archived.__init__

    def list_then_expire(*args):
        listing(*args)
        expire(project, "--before", "2020-01-02")

    with patch.object(Archived, "__init__", list_then_expire):
        answer = Ebbtide(project.policy).query(SQL)
    assert (answer.table()["id"].to_pylist(), answer.since) == ([4, 5, 6], date(2020, 1, 2))
