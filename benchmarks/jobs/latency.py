"""What an application feels: the latency of a steady writer, alone and while the table is being archived."""

import random
import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from statistics import quantiles

from benchmarks.contenders import Entry, ebbtide, pt_archiver
from benchmarks.measure import Measurement
from benchmarks.rigs import Rig
from benchmarks.workloads import TABLE, Workload

WRITES_PER_SECOND = 200
IDLE_SECONDS = 5
INSERT = f"INSERT INTO {TABLE} VALUES (%s, now(), %s, %s, '/api/v1/orders', 201, 12.5, '10.0.0.1', 'curl/8', '[]')"


def contenders(rig: Rig, rows: int) -> dict:
    if rig.dialect == "sqlite":
        return {}
    workload = Workload(rows)

    def idle() -> Measurement:
        rig.reset(workload)
        return _with_writer(rig, workload, lambda: time.sleep(IDLE_SECONDS) or Measurement(IDLE_SECONDS))[0]

    def under(entry: Entry) -> Measurement:
        measurement, inserted = _with_writer(rig, workload, entry.time)
        entry.check(inserted)
        return measurement

    field = {"Ebbtide": lambda: under(ebbtide(rig, workload)), "idle": idle}
    if rig.dialect == "mysql":
        field["pt-archiver"] = lambda: under(pt_archiver(rig, workload))
    return field


def _with_writer(rig: Rig, workload: Workload, job: Callable[[], Measurement]) -> tuple[Measurement, int]:
    """The job's measurement with the writer's latency in it, and the number of rows that the writer added."""
    rig.settle()
    stop = threading.Event()
    with closing(rig.db.connect()) as connection, ThreadPoolExecutor(1) as pool:
        writer = pool.submit(_write, connection.cursor(), workload, stop)
        try:
            measurement = job()
        finally:
            stop.set()
        latencies = writer.result()
    percentiles = quantiles(latencies, n=100, method="inclusive")
    return replace(measurement, writer_p50_ms=percentiles[49], writer_p99_ms=percentiles[98]), len(latencies) // 2


def _write(cursor, workload: Workload, stop: threading.Event) -> list[float]:
    """Updates and inserts young rows by turns, and returns each write's milliseconds.

    A write is timed from when it was due, so a stall counts against every write that queued up behind it.
    """
    last, choose = workload.rows + workload.young, random.Random(0)
    latencies: list[float] = []
    started = time.perf_counter()
    while not stop.is_set() or len(latencies) < 2:
        due = started + len(latencies) / WRITES_PER_SECOND
        time.sleep(max(due - time.perf_counter(), 0))
        if len(latencies) % 2:
            cursor.execute(INSERT, [last + len(latencies), choose.randrange(200_000), str(uuid.uuid4())])
        else:
            key = choose.randint(workload.rows + 1, last)
            cursor.execute(f"UPDATE {TABLE} SET duration_ms = duration_ms + 1 WHERE id = %s", [key])
        latencies.append((time.perf_counter() - due) * 1000)
    return latencies
