"""Peak memory should not grow with the table, whether it has more days or larger ones."""

from benchmarks.contenders import ebbtide
from benchmarks.rigs import Rig
from benchmarks.workloads import Workload


def contenders(rig: Rig, rows: int) -> dict:
    tables = {"1x": Workload(rows), "10x the days": Workload(10 * rows, days=300), "10x a day": Workload(10 * rows)}
    return {f"Ebbtide, {name}": lambda table=table: ebbtide(rig, table).run() for name, table in tables.items()}
