"""A ledger that is missing, damaged or old is made good from the store."""

import shutil
import threading

import pytest

from ebbtide import Ebbtide
from tests.faults.scenes import (
    COMMIT,
    LOG,
    add_row,
    approved_log,
    archive_only,
    assert_recovers,
    ids,
    lose_state,
    run,
    stored,
)
from tests.faults.steps import at
from tests.support.databases import Database, only

pytestmark = only("sqlite")


def _records(project):
    ledger = Database(None, project.state_dir / "ledger.sqlite3")
    queries = (
        "* FROM ebbtide_chunks ORDER BY id",
        "* FROM ebbtide_journal ORDER BY number",
        "name, archived_before, online_rows FROM ebbtide_boundaries",
    )
    return [ledger.rows(f"SELECT {query}") for query in queries]


HARM = {
    "sound": lambda file: None,
    "missing": lambda file: file.unlink(),
    "garbage": lambda file: file.write_bytes(b"not a database" * 100),
    "cut short": lambda file: file.write_bytes(file.read_bytes()[:9000]),
    "table dropped": lambda file: Database(None, file).execute("DROP TABLE ebbtide_chunks"),
    "wrong records": lambda file: Database(None, file).execute(
        "UPDATE ebbtide_chunks SET state = 'purged', rows = 9; UPDATE ebbtide_journal SET body = '?'"
    ),
}


@pytest.mark.parametrize("harm", HARM)
def test_a_rebuild_gives_the_same_records(project, harm):
    copy = approved_log(project)
    archive_only(project)
    run(project, "--before", "2020-01-02")
    records, before = _records(project), stored(project)
    HARM[harm](project.state_dir / "ledger.sqlite3")
    report = project.cli("ledger", "rebuild", "--json").json["streams"][LOG]
    assert (report["chunks"], report["unfinished"], report["archived_before"]) == (2, 1, "2020-01-02")
    assert (_records(project), stored(project)) == (records, before)
    assert_recovers(project, copy)


def test_a_damaged_ledger_stops_a_run_and_names_the_remedy(project):
    copy = approved_log(project)
    HARM["garbage"](project.state_dir / "ledger.sqlite3")
    result = project.cli("run")
    assert (result.code, "ebbtide ledger rebuild" in result.err) == (1, True)
    assert project.db.difference(LOG, copy) == 0


def test_a_container_with_an_empty_state_folder_every_night_exports_each_row_once(project):
    copy = approved_log(project, rows=6, days=3)
    for day in ("2020-01-02", "2020-01-03", "2020-01-04"):
        lose_state(project)
        report = run(project, "--before", day)
        assert (report["rows_archived"], report["rows_purged"], report["archived_before"]) == (2, 2, day)
    lose_state(project)
    assert_recovers(project, copy)


def _stop_in_the_middle_of_a_chunk(project):
    """The chunk needs several transactions, and the run is told to stop after the first."""
    stop = threading.Event()
    with at("after", COMMIT, stop.set):
        assert Ebbtide(project.policy).run(stop=stop).exit_code == 3
    assert 1 not in ids(project)
    assert 5000 in ids(project)


def _assert_it_knows_which_rows_were_purged(project):
    project.db.execute(f"UPDATE {LOG} SET status = 'updated' WHERE id = 5000")
    add_row(project, 1, "2020-01-01 00:00:01", "reused")
    run(project)
    archived = project.archived(LOG, "id, status")
    assert (archived[:2], archived[-1], len(archived)) == ([(1, "done"), (1, "reused")], (5000, "updated"), 5001)
    assert ids(project) == set()


def test_a_run_stopped_inside_a_chunk_leaves_its_checkpoint_in_the_store(project):
    approved_log(project, rows=5000, days=1)
    _stop_in_the_middle_of_a_chunk(project)
    lose_state(project)
    _assert_it_knows_which_rows_were_purged(project)


def test_a_ledger_backed_up_during_a_purge_is_not_trusted_over_the_store(project):
    approved_log(project, rows=5000, days=1)
    backup = project.folder / "backup"
    with at("before", "stage journal purge_begun", lambda: shutil.copytree(project.state_dir, backup)):
        _stop_in_the_middle_of_a_chunk(project)
    lose_state(project)
    backup.rename(project.state_dir)
    _assert_it_knows_which_rows_were_purged(project)


def test_last_weeks_ledger_neither_duplicates_nor_drops_nor_undoes_a_restore(project):
    approved_log(project)
    archive_only(project)
    backup = shutil.copytree(project.state_dir, project.folder / "backup")
    project.db.execute(f"UPDATE {LOG} SET status = 'updated' WHERE id = 2")
    run(project)
    assert project.cli("restore", LOG, "--from", "2020-01-02", "--execute").code == 0
    archived = project.archived(LOG, "id, status")
    add_row(project, 1, "2020-01-01 00:00:01", "reused")
    lose_state(project)
    backup.rename(project.state_dir)
    run(project)
    assert project.archived(LOG, "id, status") == sorted([*archived, (1, "reused")])
    assert ids(project) == {4, 5, 6}
