"""Random writes, kills and lost ledgers, against a model that only remembers which rows Ebbtide took."""

import random

import pytest

from tests.faults.killing import leftovers, published
from tests.faults.scenes import LOG, add_row, approved_log, lose_state, run, second_host
from tests.support.databases import only

STREAM = {"on_conflict": "archive_both", "chunk_rows": 3}


@only("sqlite")
@pytest.mark.parametrize("seed", range(4))
def test_every_version_that_left_the_source_is_archived_exactly_once(project, killer, seed):
    db, chance = project.db, random.Random(seed)
    approved_log(project, rows=8, days=2, **STREAM)
    # Each version of a row has a status of its own.
    db.execute(f"UPDATE {LOG} SET status = 'first ' || id")
    hosts, taken = [project, second_host(project, **STREAM)], set()

    def online():
        return {status for (status,) in db.rows(f"SELECT status FROM {LOG}")}

    for turn in range(20):
        for write in range(chance.randint(0, 3)):
            key, status = chance.randint(1, 10), f"{turn}.{write}"
            time = f"2020-01-0{chance.randint(1, 2)} {chance.choice(['00', '06', '12'])}:00:00"
            if not db.count(LOG, f"id = {key}"):
                add_row(project, key, time, status)
                continue
            update = f"UPDATE {LOG} SET status = '{status}'"
            change = chance.choice([update, update, f"{update}, created_at = '{time}'", f"DELETE FROM {LOG}"])
            db.execute(f"{change} WHERE id = {key}")
        host, before = chance.choice(hosts), online()
        if host.state_dir.exists() and chance.random() < 0.1:
            lose_state(host)
        assert killer.kill_if_it_lasts(host, chance.randint(3, 45), "run") in (0, -9), killer.output
        taken |= before - online()
        assert taken <= published(project, LOG, "status"), turn
    taken |= online()
    run(project)
    archived = [status for (status,) in project.archived(LOG, "status")]
    assert taken <= set(archived)
    assert len(archived) == len(set(archived))
    assert (online(), leftovers(project, LOG), project.cli("verify").code) == (set(), [], 0)
