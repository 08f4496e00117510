"""Peak memory should not grow with the table, whether it has more days or larger ones."""

from dataclasses import replace

from benchmarks.contenders import ebbtide
from benchmarks.rigs import Rig
from benchmarks.workloads import named


def contenders(rig: Rig, rows: int) -> dict:
    tables = {}
    # The slower shapes start at a fifth of their usual size.
    for name, size in {"log": rows, "wide": rows // 5, "uuid": rows // 5, "small_days": rows // 5}.items():
        table = named(name, size)
        tables[f"{name}, 1x"] = table
        tables[f"{name}, 10x the days"] = replace(table, rows=10 * table.rows, days=10 * table.days)
        tables[f"{name}, 10x a day"] = replace(table, rows=10 * table.rows)
    return {f"Ebbtide, {name}": lambda table=table: ebbtide(rig, table).run() for name, table in tables.items()}
