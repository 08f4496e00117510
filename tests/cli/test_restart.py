"""With glibc, `run` starts itself again to tune the allocator. Nothing else about the process may change."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.databases import only
from tests.support.project import make_log

pytestmark = [only("sqlite"), pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs Linux with glibc")]
SCRIPT = str(Path(sys.executable).with_name("ebbtide"))
MODULE = [sys.executable, "-P", "-m", "ebbtide"]
OFF = "glibc.malloc.tcache_count=0"
# Python runs this at each start.
WITNESS = """
import atexit, os
def tell(*facts):
    with open(os.environ["TOLD"], "a") as file:
        print(*facts, file=file)
tell(os.getpid(), os.environ.get("GLIBC_TUNABLES"))
atexit.register(lambda: tell(open("/proc/self/comm").read().strip(), [n for n in os.environ if "STARTED" in n]))
"""


def starts(project, *command, witness=WITNESS, **variables) -> list[str]:
    """The tunables at each start of a command that succeeds, under one id and with the name that it began with."""
    (project.folder / "sitecustomize.py").write_text(witness)
    told = project.folder / "told"
    environment = {name: value for name, value in os.environ.items() if name != "GLIBC_TUNABLES"}
    environment |= {"PYTHONPATH": str(project.folder), "TOLD": str(told), **variables}
    subprocess.run([*command, "--policy", project.policy], env=environment, check=True, timeout=60)
    *begun, ended = told.read_text().splitlines()
    ids, tunables = zip(*map(str.split, begun), strict=True)
    assert len(set(ids)) == 1 and ended == f"{Path(command[0]).name} []"
    return list(tunables)


@pytest.fixture(autouse=True)
def due(db, project):
    make_log(db, 6, 2)
    project.write({"api_log": {}})
    project.approve()


@pytest.mark.parametrize("program", [[SCRIPT], MODULE], ids=["script", "module"])
def test_a_run_starts_once_more_and_does_its_work(db, project, program):
    assert starts(project, *program, "run") == ["None", OFF]
    assert db.count("api_log") == 0


def test_other_commands_start_once(project):
    assert starts(project, SCRIPT, "plan") == ["None"]


def test_other_tunables_are_kept(project):
    theirs = "glibc.malloc.perturb=0"
    assert starts(project, SCRIPT, "run", GLIBC_TUNABLES=theirs) == [theirs, f"{OFF}:{theirs}"]


def test_a_chosen_cache_size_is_left_alone(project):
    theirs = "glibc.malloc.tcache_count=7"
    assert starts(project, SCRIPT, "run", GLIBC_TUNABLES=theirs) == [theirs]


def test_tunables_that_are_hidden_from_the_process_cause_no_loop(project):
    hiding = WITNESS + "os.environ.pop('GLIBC_TUNABLES', None)"
    assert starts(project, SCRIPT, "run", witness=hiding) == ["None", OFF]


def test_a_run_goes_on_if_it_cannot_start_again(db, project):
    assert starts(project, SCRIPT, "run", witness=WITNESS + "import sys; sys.executable = '/no/python'") == ["None"]
    assert db.count("api_log") == 0


def test_a_program_that_calls_the_command_line_is_not_run_twice(db, project):
    wrapper = project.folder / "nightly.py"
    wrapper.write_text("import runpy; runpy.run_module('ebbtide', run_name='__main__')")
    assert starts(project, sys.executable, wrapper, "run") == ["None"]
    assert db.count("api_log") == 0
