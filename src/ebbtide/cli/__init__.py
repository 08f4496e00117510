"""The command line: one module a command, each a thin call into the library."""

import gc
import sys
from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer

import ebbtide
from ebbtide.cli import approve, check, demo, ledger, plan, restore, run, status, verify

_PLAIN = {"rich_markup_mode": None, "add_completion": False, "pretty_exceptions_enable": False, "no_args_is_help": True}

app = typer.Typer(context_settings={"help_option_names": ["-h", "--help"]}, **_PLAIN)  # type: ignore[arg-type]
for command in (
    demo.demo,
    check.check,
    plan.plan,
    approve.approve,
    run.run,
    status.status,
    verify.verify,
    restore.restore,
):
    app.command()(command)
app.add_typer(ledger.app, name="ledger")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"ebbtide {ebbtide.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Move old rows into verified archives, and purge them only then.

    New here? Try: ebbtide demo
    """


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and give its exit code."""
    try:
        app(arguments, prog_name="ebbtide")
    except SystemExit as ended:
        return int(ended.code or 0)
    return 0


def start() -> NoReturn:
    # Imports make many objects and no garbage, and collecting at exit frees nothing that matters.
    gc.set_threshold(100_000)
    code = main()
    gc.freeze()
    sys.exit(code)
