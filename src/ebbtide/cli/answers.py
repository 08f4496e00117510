"""What `query` and `get` share: their options, and printing or exporting an answer."""

import json
import sys
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

import ebbtide
from ebbtide.cli.output import counted, fail, size, table

if TYPE_CHECKING:
    from ebbtide import Ebbtide
    from ebbtide.query.answer import Answer

_TABLE_ROWS = 1000


class Format(StrEnum):
    table = "table"
    csv = "csv"
    jsonl = "jsonl"
    parquet = "parquet"


class Tier(StrEnum):
    hot = "hot"
    cold = "cold"
    all = "all"


TierOption = Annotated[Tier, typer.Option("--tier", help="Online rows, archived rows, or both.")]
Provenance = Annotated[bool, typer.Option("--provenance", help="Add the columns _tier and _chunk.")]
AllowPartial = Annotated[
    bool, typer.Option("--allow-partial", help="Leave out unreadable chunks and say which (exit 3).")
]
FormatOption = Annotated[Format | None, typer.Option("--format", help="[default: table, or after the file's name]")]
Output = Annotated[Path | None, typer.Option("--output", metavar="FILE", help="Export to a new file, and record that.")]
By = Annotated[str | None, typer.Option("--by", metavar="NAME", help="Who exports [default: this account].")]


def deliver(
    ask: "Callable[[Ebbtide], Answer]",
    policy: Path | None,
    as_json: bool,
    format: Format | None,
    output: Path | None,
    by: str | None,
) -> NoReturn:
    from ebbtide.lifecycle.results import plain
    from ebbtide.query.exporting import Destination

    try:
        library = ebbtide.Ebbtide(policy)
        if output:
            Destination.of(library.policy, output, format, by)  # Before the query, which may take long.
        elif format is Format.parquet:
            raise ebbtide.PolicyError("Parquet is written only to a file; add --output FILE.")
        elif format and as_json:
            raise ebbtide.PolicyError("--json and --format both say how to print the rows; give one of them.")
        answer = ask(library)
        if output:
            export = answer.export(output, format, by)
            summary = f"Exported {counted(export.rows, 'row')} to {export.path} ({size(export.bytes)})."
            print(json.dumps(answer.as_json() | {"export": plain(export)}, indent=2) if as_json else summary)
        else:
            _print(answer, library.policy.timezone, "json" if as_json else format or Format.table)
        sys.stdout.flush()
    except BrokenPipeError:
        raise
    except Exception as error:
        fail(error, as_json)
    _report(answer, with_reach=not as_json)
    raise typer.Exit(answer.exit_code)


def _print(answer: "Answer", zone: str, format: str) -> None:
    from ebbtide.query import spelling

    if format == Format.table:
        table(answer.columns, spelling.cells(answer, zone, _TABLE_ROWS))
    elif format == "json":
        _print_json(answer.as_json(), spelling.json_lines(answer, zone))
    else:
        for lines in (spelling.csv_lines if format == Format.csv else spelling.json_lines)(answer, zone):
            sys.stdout.write(lines.decode())
    if format == Format.table:
        cut = f"; only the first {_TABLE_ROWS:,} are shown, so use --format csv" * (answer.row_count > _TABLE_ROWS)
        print(counted(answer.row_count, "row") + cut)


def _print_json(facts: dict[str, Any], batches: Any) -> None:
    sys.stdout.write(json.dumps(facts, indent=2, ensure_ascii=False).removesuffix("\n}") + ',\n  "rows": [')
    for number, lines in enumerate(batches):
        sys.stdout.write("," * bool(number) + "\n    " + lines.decode()[:-1].replace("\n", ",\n    "))
    print("\n  ]\n}")


def _report(answer: "Answer", with_reach: bool) -> None:
    notes = []
    if with_reach and answer.archived_before:
        notes.append(f"Archived before {answer.archived_before}.")
    if with_reach and answer.since:
        notes.append(f"The data reaches back to {answer.since}; earlier rows were removed.")
    for name, reach in answer.streams.items():
        notes += [
            f"{name}: {column} is text here, as its type today cannot hold every archived value."
            for column in reach.as_text
        ]
        notes += [f"{name}: {problem.message}" for problem in reach.problems]
    for note in notes:
        print(note, file=sys.stderr)
