"""A table with a partition a day: emptying whole partitions against deleting their rows."""

from benchmarks.contenders import ebbtide
from benchmarks.rigs import Rig
from benchmarks.workloads import named


def contenders(rig: Rig, rows: int) -> dict:
    if rig.dialect == "sqlite":
        return {}
    workload = named("partitions", rows)
    return {
        "Ebbtide, truncate": lambda: ebbtide(rig, workload, partitions="truncate").run(),
        "Ebbtide, rows": lambda: ebbtide(rig, workload, partitions="rows").run(),
    }
