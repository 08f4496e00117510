"""A process that has imported everything, and forks a child for each command. See `killing`."""

import gc
import json
import os
import pkgutil
import re
import signal
import sys
import traceback
from importlib import import_module
from pathlib import Path

from tests.faults.steps import Step, watching


def _preload() -> None:
    import pyarrow

    import ebbtide

    for module in pkgutil.walk_packages(ebbtide.__path__, "ebbtide."):
        if not re.search(r"__main__|\.migrations", module.name):
            import_module(module.name)
    for name in ("rich.console", "rich.table"):
        import_module(name)
    pyarrow.array([1])  # The first conversion looks for pandas.
    gc.freeze()


def _be_the_command(request: dict) -> int:
    from ebbtide.cli import main

    os.environ.clear()
    os.environ.update(request["environment"])
    output = os.open(request["output"], os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    for descriptor in (1, 2):
        os.dup2(output, descriptor)
    steps, target = [], isinstance(request["step"], list) and Step(*request["step"])

    def hook(step: Step) -> None:
        steps.append(step)
        if step == target or len(steps) == request["step"]:
            signal.raise_signal(request["signal"])

    with watching(hook):
        code = main(request["arguments"])
    Path(request["trace"]).write_text(json.dumps(steps))
    return code


def serve() -> None:
    """Answers each request with the child's id, and then with its exit code, or null if it has frozen."""
    _preload()
    for line in sys.stdin:
        request = json.loads(line)
        if child := request.get("wake"):
            os.kill(child, signal.SIGCONT)
        elif not (child := os.fork()):
            code = 70
            try:
                code = _be_the_command(request)
            except BaseException:
                traceback.print_exc()
            sys.stdout.flush()
            os._exit(code)
        print(child, flush=True)
        status = os.waitpid(child, os.WUNTRACED)[1]
        print("null" if os.WIFSTOPPED(status) else os.waitstatus_to_exitcode(status), flush=True)


if __name__ == "__main__":
    serve()
