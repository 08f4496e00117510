"""The same job into each archive form, and into S3 in place of a folder."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

from benchmarks.contenders import Entry, approved, count_rows, ebbtide
from benchmarks.measure import Measurement
from benchmarks.rigs import Rig
from benchmarks.workloads import TABLE, Workload
from tests.support import s3


def contenders(rig: Rig, rows: int) -> dict:
    workload = Workload(rows)
    name, server = ("Ceph", s3.ceph_server) if s3.ceph_is_installed() else ("moto", s3.moto_server)

    def into(**stream) -> Measurement:
        return ebbtide(rig, workload, **stream).run()

    def into_table() -> Measurement:
        entry = ebbtide(rig, workload, format="table")
        return replace(entry, count_archived=lambda: rig.db.count(f"{TABLE}_archive")).run()

    def into_s3() -> Measurement:
        environment = {key: value for key, value in os.environ.items() if not key.startswith("AWS_")}
        with patch.dict(os.environ, environment | s3.ENVIRONMENT, clear=True), server() as endpoint:
            store = s3.make_bucket(endpoint)
            project = approved(rig, workload, store)
            count = partial(_count_in_bucket, store, project.folder)
            return Entry(rig, workload, project, project.command("run"), count).run()

    return {
        **{f"Ebbtide, {form}": partial(into, format=form) for form in ("parquet", "jsonl", "csv")},
        "Ebbtide, table": into_table,
        "Ebbtide, no archive": partial(into, archive=False),
        f"Ebbtide, parquet on S3 ({name})": into_s3,
    }


def _count_in_bucket(store: dict, scratch: Path) -> int:
    client, bucket, copy = s3.s3_client(store["endpoint"]), s3.bucket_name(store), scratch / "download.parquet"
    total = 0
    for page in client.get_paginator("list_objects_v2").paginate(Bucket=bucket):
        for item in page.get("Contents", []):
            if f"/{TABLE}/data/" in item["Key"]:
                client.download_file(bucket, item["Key"], str(copy))
                total += count_rows([copy])
    return total
