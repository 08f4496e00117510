"""Results go to standard output; problems and progress to standard error. Exit codes are set here and nowhere else."""

import json
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import typer

import ebbtide

if TYPE_CHECKING:
    from rich.console import Console

    from ebbtide import Ebbtide, Result

R = TypeVar("R", bound="Result[Any]")


def perform(policy: Path | None, as_json: bool, call: "Callable[[Ebbtide], R]", show: Callable[[R], None]) -> NoReturn:
    conclude(as_json, lambda: call(ebbtide.Ebbtide(policy)), show)


def conclude(as_json: bool, call: Callable[[], R], show: Callable[[R], None]) -> NoReturn:
    try:
        result = call()
    except Exception as error:
        fail(error, as_json)
    if as_json:
        print(json.dumps(result.as_json(), indent=2, ensure_ascii=False))
    else:
        show(result)
    sys.stdout.flush()
    for name, outcome in result.streams.items():
        for problem in outcome.problems:
            print(f"{name}: {problem.message}", file=sys.stderr)
    raise typer.Exit(result.exit_code)


def fail(error: Exception, as_json: bool) -> NoReturn:
    problem = ebbtide.Problem.of(error)
    if as_json:
        print(
            json.dumps({"exit_code": problem.exit_code, "error": {"cause": problem.cause, "message": problem.message}})
        )
    print(problem.message, file=sys.stderr)
    raise typer.Exit(problem.exit_code)


def console(stderr: bool = False) -> "Console":
    """Markup is off, since names and values are users' text. Into a file or a pipe, lines are never folded."""
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    return Console(file=stream, markup=False, emoji=False, highlight=False, width=None if stream.isatty() else 1000)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich import box
    from rich.table import Table

    if not (rows := list(rows)):
        return
    drawn = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for place, heading in enumerate(headings):
        numeric = any(isinstance(row[place], int) for row in rows)
        drawn.add_column(heading, justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        drawn.add_row(*map(cell, row))
    console().print(drawn)


def cell(value: object) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{count:,} {reason}" for reason, count in value.items()) or "-"
    if isinstance(value, int):
        return f"{value:,}"
    return "-" if value is None else "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 1000:
            return f"{count:.{unit != 'B':d}f} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def verdict(outcome: Any, good: str) -> str:
    return str(outcome.problems[0].cause).replace("_", " ") if outcome.problems else good
