"""Peak memory should not grow with the table. The days stay at 30, so each of them is ten times as large too."""

from benchmarks.contenders import ebbtide
from benchmarks.rigs import Rig
from benchmarks.workloads import Workload


def contenders(rig: Rig, rows: int) -> dict:
    return {
        "Ebbtide, 1x": lambda: ebbtide(rig, Workload(rows)).run(),
        "Ebbtide, 10x": lambda: ebbtide(rig, Workload(10 * rows)).run(),
    }
