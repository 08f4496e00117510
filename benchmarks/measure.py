"""Times one process from start to exit."""

import json
import os
import shlex
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path


class JobNotDone(Exception):
    """A contender failed, or left the wrong rows behind, so its time means nothing."""


@dataclass(frozen=True)
class Measurement:
    seconds: float
    rows: int = 0
    peak_bytes: int = 0
    writer_p50_ms: float = 0
    writer_p99_ms: float = 0


def measure(command: list[str] | str, folder: Path, rows: int = 0) -> Measurement:
    """Runs a command, or a line of shell, in a folder."""
    if isinstance(command, str):
        command = ["bash", "-e", "-o", "pipefail", "-c", command]
    figures, output = folder / "meter.json", folder / "output.log"
    meter = [sys.executable, "-I", "-S", Path(__file__).with_name("meter.py"), figures, *command]
    with output.open("wb") as log:
        process = subprocess.Popen(meter, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=0)
    try:
        process.wait()
    finally:
        if process.poll() is None:  # interrupted: take the whole pipeline down
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    code, seconds, peak = (process.returncode, 0, 0) if process.returncode else json.loads(figures.read_text())
    if code:
        raise JobNotDone(f"{shlex.join(command)} exited with {code}:\n{output.read_text(errors='replace')[-2000:]}")
    return Measurement(seconds, rows, peak)


def expect(what: str, found: int, wanted: int) -> None:
    if found != wanted:
        raise JobNotDone(f"{what}: found {found:,}, expected {wanted:,}")
