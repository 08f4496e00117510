"""Keeps a loaded table and an approved policy up, for profiling from another terminal."""

import os
import shlex
import signal
import threading

from benchmarks.contenders import approved
from benchmarks.rigs import Rig
from benchmarks.workloads import Workload


def hold(rig: Rig, workload: Workload) -> None:
    reload = threading.Event()
    signal.signal(signal.SIGUSR1, lambda *_: reload.set())
    while True:
        reload.clear()
        project = approved(rig, workload)
        rig.settle()
        print(f"database: {rig.db.url}")
        print(f"run:      {shlex.join(project.command('run'))}")
        print(f"reload:   kill -USR1 {os.getpid()}")
        print(f"stop:     kill {os.getpid()}")
        print("ready", flush=True)
        reload.wait()
