"""`plan`, `status` and `health` with 100 streams and a tenth as many chunks as `--rows`: 100,000 by default.

One real run makes the ledger, the journal and the boundaries. Earlier days are then added in bulk, as records of
purged chunks, with a file under each manifest's name that nothing here reads.

With purge off, no chunk is finished, and all are looked at. That times only the records: their rows are not online.
"""

import json
import sqlite3
from contextlib import closing
from datetime import date, timedelta
from functools import cache, partial

from benchmarks.measure import Measurement, expect, measure
from benchmarks.rigs import Rig
from benchmarks.workloads import Workload
from ebbtide.archive.layout import Attempt, chunk_id
from ebbtide.sources.clock import DAY
from tests.support.project import FIRST_DAY, Project, make_log

STREAMS = [f"fleet_{number:03d}" for number in range(100)]
CHUNKS_A_DAY = 4


def contenders(rig: Rig, rows: int) -> dict:
    chunks = max(1, rows // 10 // len(STREAMS))
    prepared = cache(partial(_prepare, rig, chunks))

    def time(command: str, state: str = "purged") -> Measurement:
        project = prepared()[state]
        measurement = measure(project.command(command, "--json"), project.folder)
        streams = json.loads((project.folder / "output.log").read_text())["streams"].values()
        if command == "plan":
            expect("rows to purge", sum(stream["rows_to_purge"] for stream in streams), 0)
        else:
            expect("chunks", sum(stream["chunk_states"][state] for stream in streams), chunks * len(STREAMS))
        return measurement

    timed = {f"Ebbtide, {command}": partial(time, command) for command in ("plan", "status", "health")}
    return timed | {"Ebbtide, status with purge off": partial(time, "status", "published")}


def _prepare(rig: Rig, chunks: int) -> dict[str, Project]:
    """By the state of their chunks."""
    purging = rig.reset(Workload(100))
    projects = {"published": Project(purging.folder / "rollout", rig.db), "purged": purging}
    for name in STREAMS:
        make_log(rig.db, 1, 1, name, young=1)
    for project in projects.values():
        streams = {name: {"keep": "30y"} for name in STREAMS}
        project.write(streams, purge=project is purging, health={"min_free_percent": 0})
        project.approve()
        measure(project.command("run"), project.folder)
        with closing(sqlite3.connect(project.state_dir / "ledger.sqlite3")) as ledger, ledger:
            _add_history(project, ledger, chunks - 1)
    rig.settle()
    return projects


def _add_history(project: Project, ledger: sqlite3.Connection, chunks: int) -> None:
    earlier = []
    for number in range(chunks):
        day = FIRST_DAY.date() - timedelta(days=1 + number // CHUNKS_A_DAY)
        starts_at = (day - date(1970, 1, 1)).days * DAY
        earlier.append((chunk_id(day, 1 + number % CHUNKS_A_DAY), f"{number:012x}", str(day), starts_at))
    ledger.execute("CREATE TEMP TABLE earlier (id, attempt, period, starts_at)")
    ledger.executemany("INSERT INTO earlier VALUES (?, ?, ?, ?)", earlier)
    own = {"id": "e.id", "attempt": "e.attempt", "period": "e.period", "starts_at": "e.starts_at"}
    own["ends_at"] = f"e.starts_at + {DAY}"
    columns = [own.get(name, f'c."{name}"') for _, name, *_ in ledger.execute("PRAGMA table_info(ebbtide_chunks)")]
    ledger.execute(f"INSERT INTO ebbtide_chunks SELECT {', '.join(columns)} FROM ebbtide_chunks c, earlier e")
    ledger.execute(
        "INSERT INTO ebbtide_verifications SELECT stream, id, attempt, published_at, NULL FROM ebbtide_chunks"
    )
    for name in STREAMS:
        [real] = project.manifests(name)
        for number, (chunk, attempt, *_) in enumerate(earlier):
            manifest = project.store / Attempt(name, chunk, 1, attempt).manifest
            if number % CHUNKS_A_DAY == 0:
                manifest.parent.mkdir()
            manifest.hardlink_to(real)
