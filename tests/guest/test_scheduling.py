import threading

import pytest

from ebbtide import Ebbtide
from tests.guest.helpers import ROWS, prepare
from tests.support.databases import only
from tests.support.project import make_log

NAMES = ("a", "b", "c", "d")


@pytest.mark.parametrize("parallel", [1, 2])
def test_streams_run_side_by_side_up_to_the_sources_limit(project, db, parallel):
    prepare(project, streams=NAMES, parallel=parallel)
    together, started, active, most = threading.Barrier(parallel), set(), set(), []

    def watch(name, so_far):
        if name not in started:
            started.add(name)
            active.add(name)
            most.append(len(active))
            together.wait(30)
        if so_far.rows_purged == ROWS:
            active.discard(name)

    assert Ebbtide(project.policy).run(progress=watch).exit_code == 0
    assert max(most) == parallel and [db.count(name) for name in NAMES] == [0] * 4


@only("sqlite")
def test_streams_on_one_table_take_turns(project, db):
    make_log(db, ROWS, 3)
    streams = {status: {"table": "api_log", "where": f"status = '{status}'"} for status in ("done", "failed")}
    project.write(streams, source={"parallel": 2})
    project.approve()
    order = []
    assert Ebbtide(project.policy).run(progress=lambda name, _: order.append(name)).exit_code == 0
    assert order == sorted(order) and db.count("api_log") == 0
