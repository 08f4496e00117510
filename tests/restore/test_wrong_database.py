"""Archived rows go back only into a database that was approved for their stream."""

import shutil
from contextlib import nullcontext
from pathlib import Path

import pytest

from tests.restore.scenes import archive, counts, files, restore
from tests.support.databases import Database, fresh_database, only
from tests.support.project import Project, make_log


@pytest.fixture
def other(db, project, monkeypatch):
    """Six rows are archived from `db`, and then the URL's variable names this empty database."""
    make_log(db, 6, 2)
    monkeypatch.setenv("APP_URL", db.url)
    archive(project, {"source": {"url": "${APP_URL}"}})
    with fresh_database(db.server) if db.server else nullcontext(Database(None, project.folder / "other.db")) as other:
        make_log(other, 0, 1)
        monkeypatch.setenv("APP_URL", other.url)
        yield other


@pytest.mark.parametrize("into", [(), ("--into", "side")], ids=["own table", "side table"])
def test_nothing_is_written_at_another_address_until_it_is_approved(project, other, into):
    stored = files(project)
    refused = project.cli("restore", "api_log", "--execute", *into)
    assert refused.code == 3 and "`ebbtide approve api_log --by" in refused.err
    assert (other.count("api_log"), files(project)) == (0, stored)
    other.execute("CREATE TABLE side (id int); DROP TABLE side")  # Fails if the restore has made one.
    assert counts(restore(project, *into)) == {"inserted": 6}
    project.approve()
    restore(project, "--execute", *into)
    assert other.count("side" if into else "api_log") == 6


@only("sqlite")
def test_the_refusal_outlives_the_ledger(project, other):
    shutil.rmtree(project.state_dir)
    restore(project, "--execute", code=3)
    assert other.count("api_log") == 0


@only("postgresql")
def test_being_listed_as_a_replica_opens_no_database_to_writes(project, other):
    project.write({"api_log": {}}, {"url": other.url, "throttle": {"replicas": [other.url]}})
    restore(project, "--execute", code=3)
    assert other.count("api_log") == 0


def test_a_new_database_can_be_approved_for_a_side_table_though_it_lacks_the_streams(project, other):
    other.execute("DROP TABLE api_log")
    project.approve()
    restore(project, "--execute", "--into", "side")
    assert other.count("side") == 6


def test_a_table_rebuilt_at_the_same_address_needs_no_approval_even_of_a_changed_rule(db, project):
    make_log(db, 6, 2)
    copy = db.snapshot("api_log")
    archive(project)
    db.execute("DROP TABLE api_log")
    make_log(db, 0, 1)
    project.write({"api_log": {"hot": "60d"}})
    restore(project, "--execute")
    assert db.difference("api_log", copy) == 0


@only("sqlite")
def test_a_folder_that_was_copied_whole_needs_no_approval(db, project, tmp_path_factory):
    make_log(db, 6, 2)
    archive(project, {"source": {"url": f"sqlite:///{(name := Path(db.name).name)}"}})
    folder = shutil.copytree(project.folder, tmp_path_factory.mktemp("elsewhere") / "copy")
    restore(copy := Project(folder, Database(None, folder / name)), "--execute")
    assert (copy.db.count("api_log"), db.count("api_log")) == (6, 0)
