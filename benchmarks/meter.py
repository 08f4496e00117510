"""Runs a command, then writes its exit code, seconds and peak memory to a file: `meter.py FILE COMMAND...`.

This is a small process of its own because a child's peak RSS starts at that of the process that launched it.
"""

import json
import os
import sys
import threading
import time
from pathlib import Path


def resident(pid: int | str) -> int:
    """Bytes in memory for a process and its descendants together; 0 where there is no /proc."""
    process = Path(f"/proc/{pid}")
    try:
        own = int((process / "statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
        children = [child for file in process.glob("task/*/children") for child in file.read_text().split()]
    except OSError:
        return 0
    return own + sum(map(resident, children))


def main(output: str, *command: str) -> None:
    samples = []

    # The kernel's figure is exact, but only for the largest single process; a pipeline needs the sum.
    def sample() -> None:
        while True:
            time.sleep(0.2)
            samples.append(resident(pid))

    started = time.perf_counter()
    pid = os.posix_spawnp(command[0], command, os.environ)
    threading.Thread(target=sample, daemon=True).start()
    _, status, usage = os.wait4(pid, 0)
    seconds = time.perf_counter() - started
    largest = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    Path(output).write_text(json.dumps([os.waitstatus_to_exitcode(status), seconds, max([largest, *samples])]))


if __name__ == "__main__":
    main(*sys.argv[1:])
