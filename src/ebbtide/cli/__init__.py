"""The command line: one module a command, each a thin call into the library."""

import atexit
import io
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, NoReturn

import typer

import ebbtide
from ebbtide.cli import (
    approve,
    audit,
    check,
    consumers,
    demo,
    discover,
    erase,
    erasures,
    expire,
    explain,
    get,
    health,
    hold,
    importing,
    init,
    inventory,
    keys,
    ledger,
    map,
    pause,
    plan,
    query,
    receipt,
    reconcile,
    reindex,
    report,
    restore,
    run,
    schema,
    scrub,
    serve,
    status,
    tokens,
    verify,
    worker,
)
from ebbtide.cli.output import print_error, say
from ebbtide.tuning import tune

_PLAIN = {"rich_markup_mode": None, "add_completion": False, "pretty_exceptions_enable": False, "no_args_is_help": True}

app = typer.Typer(context_settings={"help_option_names": ["-h", "--help"]}, **_PLAIN)  # type: ignore[arg-type]
for command in (
    demo.demo,
    init.init,
    schema.schema,
    check.check,
    plan.plan,
    approve.request,
    approve.approve,
    explain.changes,
    explain.explain,
    run.run,
    worker.worker,
    status.status,
    pause.pause,
    pause.resume,
    verify.verify,
    health.health,
    health.metrics,
    report.report,
    restore.restore,
    expire.expire,
    erase.erase,
    inventory.inventory,
    query.query,
    get.get,
    reindex.reindex,
    map.map,
    reconcile.reconcile,
    discover.discover,
    scrub.scrub,
    serve.serve,
):
    app.command()(command)
app.command("import")(importing.import_files)
app.add_typer(hold.app, name="hold")
erasures.app.command()(consumers.confirm)
erasures.app.command()(consumers.resend)
app.add_typer(erasures.app, name="erasures")
app.add_typer(audit.app, name="audit")
app.add_typer(ledger.app, name="ledger")
app.add_typer(receipt.app, name="receipt")
app.add_typer(keys.app, name="keys")
app.add_typer(tokens.app, name="tokens")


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
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        code = app(arguments, prog_name="ebbtide", standalone_mode=False)
    except typer.TyperException as error:
        if "--json" in arguments:
            print_error(ebbtide.Exit.USAGE, "usage", error.format_message())
        context = getattr(error, "ctx", None)
        is_help = error.format_message().startswith("Usage:")
        hint = f"; see `{context.command_path} --help`." if context and not is_help else ""
        say(error.format_message().rstrip(".") + hint if hint else error.format_message())
        return ebbtide.Exit.USAGE
    except SystemExit as ended:
        code = ended.code
    return int(code or 0)


def start() -> NoReturn:
    for name in ("stdout", "stderr"):
        if (stream := getattr(sys, name)) is None:
            setattr(sys, name, open(os.devnull, "w"))  # noqa: PTH123, SIM115
        elif isinstance(stream, io.TextIOWrapper):
            # A name that the locale cannot spell is no reason to lose a result.
            stream.reconfigure(errors="backslashreplace")
    tune(next(iter(sys.argv[1:]), None))
    code = main()
    # Everything is closed by now, and taking the interpreter apart would cost a tenth of a second.
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(code)
