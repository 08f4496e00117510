from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ebbtide.cli.options import AsJson, PolicyFile, Streams
from ebbtide.cli.output import perform

if TYPE_CHECKING:
    from ebbtide.operations.report import ReportResult


def report(
    streams: Streams = None,
    output: Annotated[Path, typer.Option(metavar="FILE", help="Where to write it.")] = Path("retention-report.html"),
    offline: Annotated[bool, typer.Option("--offline", help="Only the records: do not count in the source.")] = False,
    policy: PolicyFile = None,
    as_json: AsJson = False,
) -> None:
    """Write one HTML page for an auditor.

    Example: ebbtide report --output retention-q3.html
    """
    perform(policy, as_json, lambda ebbtide: ebbtide.report(*streams or (), output=output, offline=offline), show)


def show(result: "ReportResult") -> None:
    print(f"Wrote {result.output}, with SHA-256 {result.sha256}")
