"""What `query` and `get` share: their options, and printing or exporting an answer."""

import json
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

import ebbtide
from ebbtide.cli.output import conclude, counted, fail, say, size, table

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
        with _unwinding_on_sigterm():
            export = answer.export(output, format, by) if output else None
    except Exception as error:
        fail(error, as_json)

    def show(_: object) -> None:
        if export and as_json:
            print(json.dumps(answer.as_json() | {"export": plain(export)}, indent=2))
        elif export:
            print(f"Exported {counted(export.rows, 'row')} to {export.path} ({size(export.bytes)}).")
        else:
            try:
                _print(answer, library.policy.timezone, "json" if as_json else format or Format.table)
            except ebbtide.EbbtideError as error:
                fail(error, as_json=False)
        if not as_json:
            _tell_reach(answer)

    # The rows are printed as they are spelled, so `show` writes the JSON too.
    conclude(False, lambda: answer, show)


@contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """The signal still ends the process, but only after unfinished files were removed."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return

    def unwind(*_: object) -> NoReturn:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise SystemExit(128 + signal.SIGTERM)

    signal.signal(signal.SIGTERM, unwind)
    try:
        yield
    finally:
        if signal.signal(signal.SIGTERM, signal.SIG_DFL) is not unwind:
            signal.raise_signal(signal.SIGTERM)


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


def _print_json(facts: dict[str, Any], batches: Iterable[bytes]) -> None:
    sys.stdout.write(json.dumps(facts, indent=2, ensure_ascii=False).removesuffix("\n}") + ',\n  "rows": [')
    for number, lines in enumerate(batches):
        sys.stdout.write("," * bool(number) + "\n    " + lines.decode()[:-1].replace("\n", ",\n    "))
    print("\n  ]\n}")


def _tell_reach(answer: "Answer") -> None:
    sys.stdout.flush()
    if answer.archived_before:
        say(f"Archived before {answer.archived_before}.")
    if answer.since:
        say(f"The data reaches back to {answer.since}; earlier rows were removed.")
    for name, reach in answer.streams.items():
        for column in reach.as_text:
            say(f"{name}: {column} is text here, as its type today cannot hold every archived value.")
