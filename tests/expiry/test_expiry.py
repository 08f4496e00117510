import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.expiry.scenes import CHILDREN, DUE, archived_ids, assert_sound, configure, entries, expire, files, purged
from tests.faults.scenes import LOG, add_row, causes, lose_state, stored
from tests.faults.steps import at
from tests.forms.scenes import problem, report
from tests.support.databases import only
from tests.support.project import make_log

quick = only("sqlite")


@pytest.fixture
def set_clock(monkeypatch):
    return lambda moment: monkeypatch.setattr("ebbtide.lifecycle.expiring.choosing.now", lambda: moment)


def test_a_run_destroys_every_file_of_a_due_chunk_and_leaves_a_tombstone(project):
    purged(project, **CHILDREN)
    done = report(project, "run")
    assert [done["expired"][name] for name in ("chunks", "rows", "child_rows")] == [2, 6, 12]
    assert files(project) == [] and len(entries(project, "expiry_finished")) == 2
    first = entries(project, "expiry")[0]
    assert (first["chunk"]["id"], first["keep"]["for"]) == ("20200101-0001", "1y") and "bounds" not in str(first)
    again = report(project, "run")
    assert (again["expired"]["rows"], again["archived_before"]) == (0, done["archived_before"])
    assert_sound(project, 0)


def test_expired_rows_leave_an_archive_table(project):
    purged(project, format="table")
    assert expire(project, "--before", "2020-01-02")["rows"] == 3
    assert_sound(project, 3)
    assert project.db.rows("SELECT id FROM api_log_archive ORDER BY id") == [(4,), (5,), (6,)]


@quick
def test_a_preview_counts_the_same_and_changes_nothing(project):
    purged(project)
    before, foreseen = stored(project), report(project, "expire")
    assert "would destroy 6 expired rows" in project.cli("expire").out and stored(project) == before
    assert expire(project) == foreseen | {"executed": True}


@quick
def test_a_chunk_goes_only_when_its_whole_period_is_past_the_longest_keep(project, set_clock):
    purged(project)
    configure(project, keep=["1y", {"for": "100y", "basis": "compliance"}])
    set_clock(datetime(2120, 1, 2, tzinfo=UTC) - timedelta(microseconds=1))
    assert expire(project)["rows"] == 0
    set_clock(datetime(2120, 1, 2, tzinfo=UTC))
    assert (expire(project)["rows"], archived_ids(project)) == (3, [4, 5, 6])


@quick
@pytest.mark.parametrize("rule", [{"keep": "1y"}, DUE | {"keep": {"for": "7d", "from": "archived"}}])
def test_the_default_grace_and_a_keep_from_publication_protect_a_new_archive(project, set_clock, rule):
    make_log(project.db, 6, 2)
    configure(project, **rule)
    assert report(project, "run")["expired"]["rows"] == 0
    set_clock(datetime.now(UTC) + timedelta(days=6, hours=23))
    assert expire(project)["rows"] == 0
    set_clock(datetime.now(UTC) + timedelta(days=7))
    assert expire(project)["rows"] == 6


@quick
def test_switches_options_pauses_and_a_missing_approval_each_stop_it(project):
    purged(project)
    before = files(project)
    project.write({LOG: DUE}, purge=False)
    assert expire(project)["waiting"] == report(project, "run")["expired"]["waiting"] == {"purge_off": 2}
    project.write({LOG: DUE | {"purge": False}})
    assert expire(project)["waiting"] == report(project, "run")["expired"]["waiting"] == {"purge_off": 2}
    for change in ({"keep": "2y"}, {"expiry_grace": "1s"}):
        project.write({LOG: DUE | change})
        assert causes(expire(project, code=3)) == causes(report(project, "run", code=3)) == ["unapproved"]
    project.write({LOG: DUE})
    report(project, "run", "--finish-only")
    report(project, "run", "--before", "2020-01-01")
    project.cli("pause")
    assert causes(expire(project, code=3)) == causes(report(project, "run", code=3)) == ["paused"]
    assert files(project) == before


@quick
def test_a_longer_keep_that_is_approved_during_an_expiry_stops_it_at_the_next_chunk(project):
    purged(project)
    with at("after", "commit journal expiry_finished", lambda: configure(project, keep="100y")):
        assert causes(expire(project, code=3)) == ["unapproved"]
    assert archived_ids(project) == [4, 5, 6]


@quick
def test_an_unpurged_or_restored_chunk_stays(project):
    make_log(project.db, 6, 2)
    configure(project, {"purge": False})
    report(project, "run")
    configure(project)
    report(project, "run", "--before", "2020-01-02")
    report(project, "restore", LOG, "--to", "2020-01-01", "--execute")
    configure(project, **DUE)
    assert expire(project, code=3)["waiting"] == {"pinned": 1, "not_purged": 1}
    assert len(archived_ids(project)) == 6


@quick
def test_damaged_and_unknown_files_are_reported_and_never_deleted(project):
    purged(project)
    bad, good = project.data_files(LOG)
    bad.write_bytes(bad.read_bytes()[:-1])
    strangers = [good.with_name("notes.txt"), good.with_name("20200102-0001.r1.0123456789ab.parquet")]
    for path in strangers:
        shutil.copy(good, path)
    done = expire(project, code=5)
    assert (done["rows"], causes(done), len(done["stray"])) == (3, ["damaged"], 2)
    assert project.data_files(LOG) == sorted([bad, *strangers]) and len(entries(project, "expiry")) == 1


@quick
@pytest.mark.parametrize("ledger", ["kept", "rebuilt", "lost", "old"])
def test_no_ledger_brings_a_chunk_back_or_uses_its_id_again(project, ledger, tmp_path_factory):
    purged(project, rows=3, days=1)
    shutil.copytree(project.state_dir, old := tmp_path_factory.mktemp("old") / "state")
    expire(project)
    if ledger in ("lost", "old"):
        lose_state(project)
    if ledger == "old":
        shutil.copytree(old, project.state_dir)
    if ledger == "rebuilt":
        assert report(project, "ledger", "rebuild")["chunks"] == 0
    assert_sound(project, 0)
    configure(project, keep="1y")
    add_row(project, 9, "2020-01-01 10:00:00", "late")
    done = report(project, "run")
    assert (list(done["chunks"]), done["expired"]["waiting"]) == (["20200101-0002"], {"in_grace": 1})
    assert (archived_ids(project), project.db.count(LOG)) == ([9], 0)


@quick
def test_files_that_come_back_from_a_backup_are_strays_and_not_the_archive(project):
    purged(project, rows=3, days=1)
    backup = stored(project, LOG)
    expire(project)
    for path, data in backup.items():
        path.write_bytes(data)
    lose_state(project)
    report(project, "run")
    verified = report(project, "verify")
    assert (verified["rows"], len(verified["stray"])) == (0, len(backup))


def test_an_archive_expires_after_its_table_is_dropped(project):
    purged(project)
    project.db.execute(f"DROP TABLE {LOG}")
    assert expire(project, "--before", "2020-01-02")["rows"] == 3
    assert report(project, "run", code=2)["expired"]["rows"] == 3
    assert files(project) == []


@quick
def test_an_archive_expires_after_its_source_is_gone(project):
    purged(project)
    Path(project.db.url.removeprefix("sqlite:///")).unlink()
    assert (expire(project)["rows"], files(project)) == (6, [])


@quick
def test_restore_says_what_has_expired(project):
    purged(project)
    expire(project, "--before", "2020-01-02")
    assert "has expired" in problem(project, "restore", LOG, "--chunk", "20200101-0001", code=2)
    restored = report(project, "restore", LOG, "--execute")
    assert (restored["inserted"], restored["expired_rows"]) == (3, 3)
