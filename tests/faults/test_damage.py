"""Damage to a store is found before anything is deleted or restored on the strength of it."""

import json
import shutil

import pytest

from tests.faults.killing import leftovers
from tests.faults.scenes import (
    CHUNK,
    LOG,
    add_row,
    approved_log,
    archive_only,
    assert_recovers,
    ids,
    journal_files,
    lose_state,
    needing_a_revision,
    run,
    stored,
)
from tests.faults.steps import Step
from tests.support.databases import only

pytestmark = only("sqlite")


def _change_a_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


HARM = {
    "one byte changed": _change_a_byte,
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-20]),
    "missing": lambda path: path.unlink(),
}
each_harm = pytest.mark.parametrize("harm", HARM)
each_file = pytest.mark.parametrize("files", ["data_files", "manifests"])


@each_harm
@each_file
def test_a_damaged_chunk_stops_its_purge_and_later_ones_until_it_is_put_back(project, files, harm):
    copy = approved_log(project)
    archive_only(project)
    path = getattr(project, files)(LOG)[0]
    good = path.read_bytes()
    HARM[harm](path)
    assert run(project, code=5)["archived_before"] is None
    assert project.db.difference(LOG, copy) == 0
    assert project.cli("verify", "--json").json["streams"][LOG]["damaged"] == [CHUNK]
    path.write_bytes(good)
    assert_recovers(project, copy)


@each_harm
@each_file
def test_damage_to_a_purged_chunk_is_reported_without_the_ledger_and_spares_the_rest(project, files, harm):
    approved_log(project)
    run(project)
    HARM[harm](getattr(project, files)(LOG)[0])
    lose_state(project)
    assert project.cli("verify").code == 5
    assert project.cli("restore", LOG, "--execute").code == 5
    assert ids(project) == {4, 5, 6}


def _edit_manifest(project, change):
    path = project.manifests(LOG)[0]
    manifest = json.loads(path.read_text())
    change(manifest)
    path.write_text(json.dumps(manifest))


@pytest.mark.parametrize("key", ["../outside.parquet", "outside.parquet", "{absolute}", "{own}/../../x"])
def test_a_manifest_that_points_outside_its_chunk_is_damage(project, key):
    copy = approved_log(project, rows=3, days=1)
    archive_only(project)
    own = project.data_files(LOG)[0]
    decoys = [shutil.copy(own, folder / "outside.parquet") for folder in (project.folder, project.store)]
    key = key.format(absolute=decoys[0], own=own.relative_to(project.store))
    _edit_manifest(project, lambda manifest: manifest["files"][0].update(key=key))
    lose_state(project)
    run(project, code=5)
    assert project.db.difference(LOG, copy) == 0
    assert all(decoy.exists() for decoy in decoys)


def test_a_manifest_first_seen_damaged_serves_once_it_is_put_back(project):
    copy = approved_log(project)
    archive_only(project)
    path = project.manifests(LOG)[0]
    good = path.read_bytes()
    path.write_bytes(b"{")
    lose_state(project)
    run(project, code=5)
    path.write_bytes(good)
    assert_recovers(project, copy)


def test_a_damaged_chunk_that_was_never_purged_can_be_exported_again(project):
    copy = approved_log(project)
    archive_only(project)
    for path in list((project.store / LOG).rglob(f"{CHUNK}.*")):
        path.unlink()
    assert project.cli("ledger", "rebuild").code == 0
    assert_recovers(project, copy)


@pytest.mark.parametrize("what", ["manifest", "store"])
def test_an_unknown_format_version_is_refused(project, what):
    copy = approved_log(project)
    archive_only(project)
    path = project.manifests(LOG)[0] if what == "manifest" else project.store / "_journal/store.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    lose_state(project)
    before = stored(project)
    assert "upgrade Ebbtide" in run(project, code=1)["problems"][0]["message"]
    assert (project.db.difference(LOG, copy), stored(project)) == (0, before)


def test_the_old_revision_stays_while_the_new_one_is_damaged(project, killer):
    needing_a_revision(project)
    killer.kill(project, Step("after", f"ledger superseded {CHUNK}.r1, published {CHUNK}.r2"), "run")
    old, new = project.data_files(LOG)
    _change_a_byte(new)
    run(project, code=5)
    assert old.exists()
    assert ids(project) == {1, 3}


def test_an_old_revision_that_a_backup_brought_back_is_removed_again(project):
    copy = needing_a_revision(project)
    backup = shutil.copytree(project.store / LOG, project.folder / "backup")
    run(project)
    shutil.copytree(backup, project.store / LOG, dirs_exist_ok=True)
    assert leftovers(project, LOG) == [CHUNK]
    assert_recovers(project, copy)


def test_files_of_others_are_reported_and_left_alone(project):
    approved_log(project)
    run(project)
    keys = [f"{LOG}/data/notes.txt", f"{LOG}/manifests/2020-13-45/20201345-0001.r1.0123456789ab.json"]
    for path in (project.store / key for key in keys):
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    run(project)
    assert project.cli("verify", "--json").json["streams"][LOG]["stray"] == keys


@each_harm
def test_a_damaged_journal_entry_is_found_by_verify_and_stops_a_new_ledger(project, harm):
    approved_log(project)
    run(project)
    add_row(project, 7, "2020-01-01 05:00:00", "late")
    HARM[harm](journal_files(project)[2])
    assert (project.cli("verify").code, project.cli("ledger", "rebuild").code) == (5, 5)
    lose_state(project)
    assert "Entry 3" in run(project, code=5)["problems"][0]["message"]
    assert ids(project) == {7}


def test_a_journal_that_was_cut_off_stops_runs_and_no_rebuild_hides_it(project):
    approved_log(project)
    run(project)
    add_row(project, 7, "2020-01-01 05:00:00", "late")
    for path in journal_files(project)[-2:]:
        path.unlink()
    for command in (("ledger", "rebuild"), ("run",), ("verify",)):
        assert project.cli(*command).code == 5, command
    assert ids(project) == {7}
