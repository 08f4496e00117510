"""Warm library calls on an archive of ten times `--rows`, beside DuckDB alone on the same files.

DuckDB's own S3 reader is a downloadable extension, so there it scans through Arrow's.
"""

import os
import random
import tempfile
import time
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from datetime import timedelta
from functools import cache, partial
from pathlib import Path
from statistics import median
from unittest.mock import patch

import duckdb

from benchmarks.archives import FIRST_ID, Generated, trace_id
from benchmarks.measure import JobNotDone, Measurement, expect, measure
from benchmarks.rigs import Rig
from benchmarks.workloads import DUE, TABLE, Workload
from ebbtide import Ebbtide
from tests.support import s3
from tests.support.project import Project

CHUNK_ROWS = 10_000
SMALL_CHUNK_ROWS = 100
AGGREGATE = "SELECT status, count(*) AS n, avg(duration_ms), max(user_id) FROM {} GROUP BY status"


def contenders(rig: Rig, rows: int) -> dict:
    stack = ExitStack()
    weakref.finalize(rig, stack.close)
    sizes = {"large": (max(rows // 1000, 2), CHUNK_ROWS), "few": (max(rows // 10_000, 2), SMALL_CHUNK_ROWS)}
    sizes["many"] = (100 * sizes["few"][0], SMALL_CHUNK_ROWS)

    def folder() -> Path:
        return Path(tempfile.mkdtemp(dir=rig.folder))

    @cache
    def endpoint() -> str:
        environment = {key: value for key, value in os.environ.items() if not key.startswith("AWS_")}
        stack.enter_context(patch.dict(os.environ, environment | s3.ENVIRONMENT, clear=True))
        return stack.enter_context(s3.ceph_server() if s3.ceph_is_installed() else s3.moto_server())

    @cache
    def archive(size: str, store: str) -> Generated:
        if store == "S3":
            return archive(size, "disk").copy_to(s3.make_bucket(endpoint()), folder(), rig.db)
        rig.reset(Workload(CHUNK_ROWS))
        generated = Generated(Project(folder(), rig.db), *sizes[size]).write()
        rig.db.execute(f"DELETE FROM {TABLE} WHERE {DUE}; CREATE INDEX by_trace ON {TABLE} (trace_id)")
        rig.settle()
        return generated

    def on(size: str, store: str, job: Callable[[Generated], Measurement]) -> Measurement:
        return job(archive(size, store))

    jobs = {
        "Ebbtide, get": ("large", get),
        "DuckDB, get": ("large", duckdb_get),
        "Ebbtide, aggregate": ("large", aggregate),
        "DuckDB, aggregate": ("large", duckdb_aggregate),
        "Ebbtide, get as a command": ("large", get_command),
        "Ebbtide, aggregate as a command": ("large", aggregate_command),
        **{f"Ebbtide, one day of {sizes[size][0]:,} chunks": (size, one_day) for size in ("few", "many")},
    }
    return {
        f"{name}, on {store}": partial(on, size, store, job)
        for store in ("disk", "S3")
        for name, (size, job) in jobs.items()
    }


def _median(call: Callable[[int], None], calls: int, rows: int) -> Measurement:
    """After one call that is not timed."""
    seconds = []
    for number in range(calls + 1):
        started = time.perf_counter()
        call(number)
        seconds.append(time.perf_counter() - started)
    return Measurement(median(seconds[1:]), rows)


def _random_row(archive: Generated, seed: int) -> int:
    return random.Random(seed).randrange(archive.rows)


def get(archive: Generated) -> Measurement:
    library = Ebbtide(archive.project.policy)

    def call(number: int) -> None:
        row = _random_row(archive, number)
        answer = library.get(TABLE, {"trace_id": trace_id(row)})
        expect("id", sum(answer.table()["id"].to_pylist()), FIRST_ID + row)
        if (opened := answer.streams[TABLE].chunks_read) > 3:
            raise JobNotDone(f"get opened {opened} data files")

    return _median(call, 40, archive.rows)


def aggregate(archive: Generated) -> Measurement:
    library, rows = Ebbtide(archive.project.policy), archive.rows + archive.project.db.count(TABLE)

    def call(_: int) -> None:
        expect("rows", sum(library.query(AGGREGATE.format(TABLE)).table()["n"].to_pylist()), rows)

    return _median(call, 7 if archive.project.store.exists() else 2, archive.rows)


def one_day(archive: Generated) -> Measurement:
    library = Ebbtide(archive.project.policy)

    def call(number: int) -> None:
        # Another day each time, so that nothing remembered about a chunk helps.
        day = archive.day(number * 37 % archive.chunks)
        sql = AGGREGATE.format(f"{TABLE} WHERE created_at >= '{day}' AND created_at < '{day + timedelta(days=1)}'")
        expect("rows", sum(library.query(sql).table()["n"].to_pylist()), archive.chunk_rows)

    return _median(call, 20, archive.chunk_rows)


def get_command(archive: Generated) -> Measurement:
    project = archive.project
    return measure(project.command("get", TABLE, f"trace_id={trace_id(0)}", "--json"), project.folder, archive.rows)


def aggregate_command(archive: Generated) -> Measurement:
    project = archive.project
    return measure(project.command("query", AGGREGATE.format(TABLE), "--json"), project.folder, archive.rows)


def _glob(archive: Generated, sql: str) -> list[tuple]:
    store = Ebbtide(archive.project.policy).policy.store_address("cold") if not archive.project.store.exists() else None
    with duckdb.connect() as duck:
        if not store:
            files = f"read_parquet('{archive.project.store}/{TABLE}/data/*/*.parquet', hive_partitioning = false)"
            return duck.execute(sql.format(files)).fetchall()
        from pyarrow import dataset, fs

        keys = {"access_key": s3.ACCESS_KEY, "secret_key": s3.SECRET_KEY, "region": s3.REGION}
        bucket = fs.S3FileSystem(endpoint_override=store.endpoint, scheme="http", **keys)
        duck.register("files", dataset.dataset(f"{store.url.removeprefix('s3://')}/{TABLE}/data", filesystem=bucket))
        return duck.execute(sql.format("files")).fetchall()


def duckdb_get(archive: Generated) -> Measurement:
    def call(number: int) -> None:
        row = _random_row(archive, number)
        found = _glob(archive, f"SELECT id, COLUMNS(*)::text FROM {{}} WHERE trace_id = '{trace_id(row)}'")
        expect("id", sum(each[0] for each in found), FIRST_ID + row)

    return _median(call, 3 if archive.project.store.exists() else 1, archive.rows)


def duckdb_aggregate(archive: Generated) -> Measurement:
    def call(_: int) -> None:
        expect("rows", sum(row[1] for row in _glob(archive, AGGREGATE)), archive.rows)

    return _median(call, 7 if archive.project.store.exists() else 2, archive.rows)
