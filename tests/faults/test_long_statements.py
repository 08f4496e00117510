"""A command that stops cleanly on a signal does so during a DuckDB statement too, whichever thread made it."""

import subprocess
import sys
import threading

import pytest

from ebbtide import Ebbtide
from ebbtide.ledger import Kind
from ebbtide.lifecycle.restoring import selection
from ebbtide.lifecycle.workspace import Workspace
from tests.adoption.scenes import empty_log, saved
from tests.mirrors.scenes import in_parallel
from tests.restore.scenes import archive
from tests.support.databases import only
from tests.support.project import make_log

pytestmark = only("sqlite")
ENDLESS = "(SELECT sum(hash(range)) FROM range(1000000000000000))"
# Only a `--where` can be endless by itself. The signal comes once the main thread has had time to begin its wait, and
# to another thread, as the system may choose.
SIGNALLING = f"""
import signal, sys, threading
from ebbtide import Ebbtide
from ebbtide.adoption.importing import json_lines
from ebbtide.cli import start
from ebbtide.lifecycle.restoring import selection
from ebbtide.mirrors import comparing, pairing

def signalled(call):
    def signalling(*args, **options):
        threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
        return call(*args, **options)
    return signalling

def computed(select, *args, original=json_lines.computed, **columns):
    return original("{ENDLESS}", *args, **columns)

def read_new_side(comparison, reach, side):
    return side == comparing.NEW and signalled(comparison.scratch.run)("SELECT {ENDLESS}")

selection._matching, json_lines.computed = signalled(selection._matching), signalled(computed)
pairing.Pairing.judge = signalled(lambda pairing: pairing._scratch.run("SELECT {ENDLESS}"))
signal.signal(signal.SIGINT, signal.default_int_handler)
"""
IN_THE_SECOND_THREAD = "comparing.Comparison._read = read_new_side\n"


def interrupted(program: str, *arguments) -> tuple[int, str]:
    command = [sys.executable, "-c", SIGNALLING + program, *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    return process.returncode, process.stderr


def assert_command_stops(project, *arguments, setting: str = "") -> None:
    code, errors = interrupted(f"{setting}start()", *arguments, "--policy", project.policy)
    assert code == 3 and "Stopped on request" in errors, errors


def assert_call_raises(project, call: str, setting: str = "") -> None:
    program = f"{setting}try: Ebbtide(sys.argv[1]).{call}\nexcept KeyboardInterrupt: sys.exit(130)"
    assert interrupted(program, project.policy) == (130, "")


@pytest.mark.parametrize("execute", [False, True], ids=["preview", "execution"])
def test_a_restore_stops_during_its_condition(db, project, execute):
    make_log(db, 4, 1)
    archive(project)
    assert_command_stops(project, "restore", "api_log", "--where", f"id < {ENDLESS}", *["--execute"] * execute)
    assert_call_raises(project, f"restore('api_log', where='id < {ENDLESS}', execute={execute})")
    assert db.count("api_log") == 0
    assert project.cli("restore", "api_log", "--where", "id < 3", "--execute").code == 0
    assert db.count("api_log") == 2


def test_a_restore_that_is_stopped_in_a_later_chunks_condition_records_what_it_did(db, project, monkeypatch):
    make_log(db, 4, 2)
    archive(project)
    stop, inserted, matching = threading.Event(), threading.Event(), selection._matching
    # Each of the two chunks is rehearsed first.
    ordinary = iter(range(3))

    def endless_at_last(rows, condition, timezone):
        if next(ordinary, None) is None:
            assert inserted.wait(30)
            stop.set()
            condition = f"id < {ENDLESS}"
        return matching(rows, condition, timezone)

    monkeypatch.setattr(selection, "_matching", endless_at_last)
    ebbtide = Ebbtide(project.policy)
    result = ebbtide.restore("api_log", where="id > 0", execute=True, stop=stop, progress=lambda *_: inserted.set())
    assert (result.exit_code, result.streams["api_log"].inserted, db.count("api_log")) == (3, 2, 2)
    with Workspace(ebbtide.policy) as workspace:
        entry = workspace.journal(workspace.stream("api_log")).latest("api_log", Kind.RESTORE)
    assert (entry.body["inserted"], entry.body["failure"]) == (2, "stopped")


def test_an_import_stops_while_it_splits_json(project):
    empty_log(project)
    file = saved(project, '{"id": 1, "created_at": "2020-01-01 10:00:00"}\n', "old.jsonl")
    assert_command_stops(project, "import", "log", file, "--execute")
    assert_call_raises(project, f"import_files('log', {str(file)!r}, execute=True)")
    assert not project.manifests("log")


@pytest.mark.parametrize("setting", ["", IN_THE_SECOND_THREAD], ids=["pairing", "second side"])
def test_a_comparison_stops(project, setting):
    in_parallel(project)
    assert_command_stops(project, "reconcile", "api_log", "events", setting=setting)
    assert_call_raises(project, "reconcile('api_log', 'events')", setting)


def test_a_run_stops_during_a_mirrors_comparison_and_purges_nothing(db, project):
    in_parallel(project)
    project.approve()
    assert_command_stops(project, "run", "api_log")
    assert_call_raises(project, "run('api_log')")
    assert db.count("api_log") == 12
    assert (project.cli("run", "api_log").code, db.count("api_log")) == (0, 0)
