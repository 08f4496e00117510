"""A disk that fills up, fails or lies stops the run with a reason, and costs no row."""

import errno
import itertools
import os
import shutil

import pytest

from ebbtide.errors import LedgerError
from tests.faults.killing import leftovers, saved
from tests.faults.scenes import (
    LOG,
    approved_log,
    assert_recovers,
    causes,
    ids,
    lose_state,
    needing_a_revision,
    run,
    stored,
)
from tests.faults.steps import at, watching
from tests.support.databases import only

pytestmark = only("sqlite")


def _fail(number):
    def fail(*_):
        raise OSError(number, os.strerror(number))

    return fail


FAULTS = {
    "full disk": ("write", _fail(errno.ENOSPC)),
    "failed fsync": ("fsync", _fail(errno.EIO)),
    "failed rename": ("rename", _fail(errno.EIO)),
    "wrong bytes read back": ("pread", lambda _, size, __: bytes(size - 1)),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_any_call_to_the_disk_fails_the_run_and_the_next_finishes(project, monkeypatch, fault):
    copy, (name, faulty) = approved_log(project, rows=3, days=1), FAULTS[fault]
    put_back, real = saved(project), getattr(os, name)
    for nth in itertools.count():
        put_back()
        calls = itertools.count()
        with monkeypatch.context() as patch:
            patch.setattr(os, name, lambda *args, n=nth, calls=calls: (faulty if next(calls) == n else real)(*args))
            result = project.cli("run", "--json")
        if next(calls) <= nth:
            break
        assert (result.code, causes(result)) == (1, ["store"]), nth
        assert_recovers(project, copy)
    assert nth >= 5


def test_a_disk_that_stays_full_deletes_nothing_and_gathers_nothing(project, monkeypatch):
    copy = approved_log(project)
    before = stored(project)
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", _fail(errno.ENOSPC))
        for _ in range(3):
            assert "free some space" in run(project, code=1)["problems"][0]["message"]
    assert stored(project) == before
    assert project.db.difference(LOG, copy) == 0
    assert_recovers(project, copy)


@pytest.mark.parametrize("state", ["staging", "verified", "published", "purging", "purged"])
def test_a_ledger_that_cannot_be_written_during_a_revision_costs_no_row(project, state):
    copy = needing_a_revision(project)

    def fail():
        raise LedgerError("The ledger cannot be used (database or disk is full).")

    with at("before", f"^ledger.* {state} .*r2", fail):
        assert causes(run(project, code=1)) == ["ledger"]
    assert_recovers(project, copy)


def test_no_delete_is_committed_before_its_chunk_and_announcement_are_synced(project, monkeypatch):
    approved_log(project, rows=3, days=1)
    synced, real, checked = set(), os.fsync, []
    monkeypatch.setattr(os, "fsync", lambda descriptor: (real(descriptor), synced.add(os.fstat(descriptor).st_ino)))
    older = set(stored(project))

    def check():
        new = [path for path in set(stored(project)) - older if "index" not in path.parts]
        checked.extend(path.suffix for path in new)
        assert {each.stat().st_ino for path in new for each in (path, path.parent, path.parent.parent)} <= synced

    with at("before", "source COMMIT", check):
        run(project)
    assert sorted(checked) == [".json", ".json", ".parquet"]


@pytest.mark.parametrize("mount_point_stays", [False, True])
def test_an_unmounted_store_is_an_error_and_is_not_made_anew(project, mount_point_stays):
    copy = approved_log(project)
    away = project.store.rename(project.folder / "elsewhere")
    if mount_point_stays:
        project.store.mkdir()
    approve = ("approve", "--by", "tester", "--reason", "test")
    for command in (("run",), ("verify",), ("ledger", "rebuild"), ("restore", LOG, "--execute"), approve):
        result = project.cli(*command, "--json")
        assert (result.code, causes(result)) == (1, ["store"]), command
    lose_state(project)
    assert (project.cli("run").code, project.cli("verify").code) == (3, 3)
    assert project.store.exists() == mount_point_stays
    assert stored(project) == {}
    shutil.copytree(away, project.store, dirs_exist_ok=True)
    assert_recovers(project, copy)


def test_a_store_unmounted_after_publication_stops_the_purge(project):
    copy = approved_log(project, rows=3, days=1)
    with at("after", "ledger purging", lambda: project.store.rename(project.folder / "elsewhere")):
        assert project.cli("run").code in (1, 5)
    assert project.db.difference(LOG, copy) == 0
    assert not project.store.exists()


def test_a_source_url_that_now_points_at_a_clone_is_refused(project):
    approved_log(project)
    clone = shutil.copy(project.db.name, project.folder / "clone.db")
    project.write({LOG: {}}, source={"url": f"sqlite:///{clone}"})
    before = stored(project), clone.read_bytes()
    assert causes(run(project, code=3)) == ["unapproved"]
    assert (stored(project), clone.read_bytes()) == before


def test_a_journal_entry_swept_from_under_its_writer_is_staged_again(project):
    copy = approved_log(project, rows=3, days=1)
    with at("before", "commit journal purge_begun", lambda: shutil.rmtree(project.store / "_journal/staging")):
        run(project)
    assert (ids(project), leftovers(project, LOG)) == (set(), [])
    assert_recovers(project, copy)


def test_an_idle_run_writes_nothing_to_the_store(project):
    approved_log(project)
    run(project)
    steps = []
    with watching(steps.append):
        run(project)
    assert {step.label for step in steps} == {"ledger lease", "ledger progress"}
