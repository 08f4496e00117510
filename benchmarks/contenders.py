"""Ebbtide and what people use in its place. Each sets up a fresh table, untimed, and returns an entry to be timed."""

import gzip
import subprocess
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import duckdb

from benchmarks.measure import Measurement, expect, measure
from benchmarks.rigs import Rig
from benchmarks.workloads import COLUMNS, DUE, TABLE, Workload
from tests.support.project import Project
from tests.support.servers import require


@dataclass(frozen=True)
class Entry:
    rig: Rig
    workload: Workload
    project: Project
    command: list[str] | str
    count_archived: Callable[[], int] | None  # None where nothing is meant to be archived

    def run(self) -> Measurement:
        self.rig.settle()
        measurement = self.time()
        self.check()
        return measurement

    def time(self) -> Measurement:
        return measure(self.command, self.project.folder, self.workload.rows)

    def check(self, inserted: int = 0) -> None:
        expect("due rows left", self.rig.db.count(TABLE, DUE), 0)
        expect("young rows left", self.rig.db.count(TABLE), self.workload.young + inserted)
        if self.count_archived:
            expect("rows archived", self.count_archived(), self.workload.rows)


def approved(rig: Rig, workload: Workload, store: dict | None = None, **stream) -> Project:
    project = rig.reset(workload)
    project.write({TABLE: stream}, store=store)
    measure(project.command("approve", "--no-count", "--by", "bench", "--reason", "bench"), project.folder)
    return project


def ebbtide(rig: Rig, workload: Workload, **stream) -> Entry:
    project = approved(rig, workload, **stream)
    count = None if stream.get("archive") is False else lambda: count_rows(project.data_files(TABLE))
    return Entry(rig, workload, project, project.command("run"), count)


def pt_archiver(rig: Rig, workload: Workload) -> Entry:
    program, server = require("pt-archiver", "percona-toolkit"), rig.server
    project = rig.reset(workload)
    source = f"h={server.host},P={server.port},u={server.user},D={rig.db.name},t={TABLE},A=utf8mb4"
    command = [program, "--no-version-check", "--source", source, "--where", DUE, "--file", "rows.tsv"]
    command += ["--limit", "5000", "--commit-each", "--bulk-delete", "--buffer", "--no-check-charset"]
    return Entry(rig, workload, project, command, lambda: count_rows([project.folder / "rows.tsv"]))


def delete_alone(rig: Rig, workload: Workload) -> Entry:
    """The limit: batches of 10,000, and no archive."""
    project = rig.reset(workload)
    return Entry(rig, workload, project, _script(rig, project, _deletes(workload.batches(10_000))), None)


def careful_script(rig: Rig, workload: Workload, compressor: str = "gzip") -> Entry:
    """Day by day, in one session: JSON lines through gzip, a checksum, a sync, then DELETEs of 1,000."""
    project, lines = rig.reset(workload), []
    for day in range(workload.days):
        file = f"{workload.date(day)}.jsonl.gz"
        rows = f"FROM {TABLE} WHERE created_at >= '{workload.date(day)}' AND created_at < '{workload.date(day + 1)}'"
        compress, seal = f"{compressor} > {file}", f"sha256sum {file} >> SHA256SUMS && sync {file} SHA256SUMS ."
        if rig.dialect == "postgresql":
            lines += [rf"COPY (SELECT row_to_json({TABLE}) {rows}) TO STDOUT \g | {compress}", rf"\! {seal}"]
        else:
            pairs = ", ".join(f"'{name}', {name}" for name in COLUMNS)
            lines += [f".once '|{compress}'", f"SELECT json_object({pairs}) {rows};", f".shell {seal}"]
        lines += _deletes(workload.batches(1000, day))

    def count_archived() -> int:
        expect("checksums", count_rows([project.folder / "SHA256SUMS"]), workload.days)
        return count_rows(project.folder.glob("*.jsonl.gz"))

    return Entry(rig, workload, project, _script(rig, project, lines), count_archived)


def unsafe_one_liner(rig: Rig, workload: Workload) -> Entry:
    """Unsafe because each batch commits before its rows are durable anywhere else."""
    zstd, project = require("zstd", "zstd"), rig.reset(workload)
    lines = (f"COPY (DELETE FROM {TABLE} WHERE {rows} RETURNING *) TO STDOUT;" for rows in workload.batches(10_000))

    def count_archived() -> int:
        subprocess.run([zstd, "-qd", "rows.tsv.zst"], cwd=project.folder, check=True)
        return count_rows([project.folder / "rows.tsv"])

    return Entry(rig, workload, project, f"{_script(rig, project, lines)} | {zstd} -q > rows.tsv.zst", count_archived)


def _deletes(batches: Iterable[str]) -> list[str]:
    return [f"DELETE FROM {TABLE} WHERE {rows};" for rows in batches]


def _script(rig: Rig, project: Project, lines: Iterable[str]) -> str:
    (project.folder / "job.sql").write_text("".join(f"{line}\n" for line in lines))
    return f"{rig.client()} < job.sql"


def count_rows(files: Iterable[Path]) -> int:
    """Counts without Ebbtide's reader. No value in a workload holds a line break, so a line is a row."""
    total = 0
    with duckdb.connect() as duck:
        for file in files:
            if file.suffix == ".parquet":
                total += duck.read_parquet(str(file)).count("*").fetchall()[0][0]
                continue
            with gzip.open(file) if file.suffix == ".gz" else file.open("rb") as lines:
                total += sum(1 for _ in lines) - (".csv" in file.suffixes)  # less the header
    return total
