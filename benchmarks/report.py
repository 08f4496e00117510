"""Turns measurements into a Markdown table or JSON."""

import os
import platform
from dataclasses import asdict
from statistics import median

from benchmarks.measure import Measurement

Runs = dict[tuple[str, str, str], list[Measurement]]  # by job, database and contender
HEADER = ["Job", "Database", "Contender", "Rows", "Seconds", "Rows/s", "Peak RSS, MB", "Ratio"]


def machine() -> str:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") / 2**30
    return f"{os.cpu_count()} {platform.machine()} cores, {memory:.0f} GB, Python {platform.python_version()}"


def summarise(runs: Runs) -> list[dict]:
    results, first_speed = [], {}
    for (job, database, contender), measurements in runs.items():
        result = {"job": job, "database": database, "contender": contender, "rows": measurements[0].rows}
        for figure in ("seconds", "writer_p50_ms", "writer_p99_ms"):
            result[figure] = median(getattr(measurement, figure) for measurement in measurements)
        speed = result["rows"] / result["seconds"]
        result |= {
            "rows_per_second": speed,
            "peak_bytes": max(measurement.peak_bytes for measurement in measurements),
            "ratio": first_speed.setdefault((job, database), speed) / speed if speed else 0,
            "runs": [asdict(measurement) for measurement in measurements],
        }
        results.append(result)
    return results


def markdown(results: list[dict]) -> str:
    writer = ["writer_p50_ms", "writer_p99_ms"] if any(result["writer_p99_ms"] for result in results) else []
    header = [*HEADER, "Writer p50, ms", "Writer p99, ms"] if writer else HEADER
    table = [header, ["---"] * 3 + ["---:"] * (len(header) - 3)]
    for result in results:
        figures = [(result["rows"], 0), (result["seconds"], 2), (result["rows_per_second"], 0)]
        figures += [(result["peak_bytes"] / 1e6, 0), (result["ratio"], 2), *((result[name], 1) for name in writer)]
        cells = [f"{figure:,.{places}f}" if figure else "" for figure, places in figures]
        table.append([result["job"], result["database"], result["contender"], *cells])
    legend = (
        "Times are medians; memory leaves out the server. Ratio: the rows/s of the job's first row over this row's."
    )
    return "\n".join([*(f"| {' | '.join(row)} |" for row in table), "", legend, f"Measured on {machine()}."])
