"""Bring the purged rows back, against the database's own bulk load of them into the same indexed table."""

from benchmarks.contenders import Entry, delete_alone, ebbtide
from benchmarks.measure import Measurement, expect, measure
from benchmarks.rigs import Rig
from benchmarks.workloads import DUE, TABLE, Workload

BULK_LOAD = {"postgresql": "COPY FROM", "mysql": "LOAD DATA", "sqlite": ".import"}


def contenders(rig: Rig, rows: int) -> dict:
    workload = Workload(rows)

    def restore() -> Measurement:
        purge = ebbtide(rig, workload)
        return _refill(purge, purge.project.command("restore", TABLE, "--execute"))

    def bulk_load() -> Measurement:
        due, _ = workload.files(rig.folder)
        return _refill(delete_alone(rig, workload), rig.bulk_load(due))

    return {"Ebbtide": restore, BULK_LOAD[rig.dialect]: bulk_load}


def _refill(purge: Entry, command: list[str] | str) -> Measurement:
    rig, workload = purge.rig, purge.workload
    purge.run()
    rig.tidy()
    rig.settle()
    measurement = measure(command, purge.project.folder, workload.rows)
    expect("rows restored", rig.db.count(TABLE, DUE), workload.rows)
    expect("rows in all", rig.db.count(TABLE), workload.rows + workload.young)
    return measurement
