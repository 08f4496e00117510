"""What a call costs when there is no work: `--help`, and a run with nothing due on a big indexed table."""

import sys

from benchmarks.contenders import approved
from benchmarks.measure import Measurement, expect, measure
from benchmarks.rigs import Rig
from benchmarks.workloads import TABLE, Workload


def contenders(rig: Rig, rows: int) -> dict:
    def show_help() -> Measurement:
        command = [sys.executable, "-m", "ebbtide", "--help"]
        measure(command, rig.folder)  # the first call may compile bytecode
        return measure(command, rig.folder)

    def nothing_due() -> Measurement:
        workload = Workload(rows)
        project = approved(rig, workload, hot="40y")
        rig.settle()
        measurement = measure(project.command("run"), project.folder)
        expect("rows left", rig.db.count(TABLE), workload.rows + workload.young)
        return measurement

    return {"Ebbtide, --help": show_help, "Ebbtide, nothing due": nothing_due}
