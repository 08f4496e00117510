import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import ebbtide
from ebbtide.cli.options import AsJson
from ebbtide.cli.output import cell, counted, fail, size

if TYPE_CHECKING:
    from ebbtide.inventory import Inventory

_ROW = "{:<16}  {:<10}  {:>9}  {:<12}  {:<8}  {}"


def inventory(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Any folder of archives.", show_default=False)],
    policy: Annotated[Path | None, typer.Option("--policy", hidden=True)] = None,
    as_json: AsJson = False,
) -> None:
    """List a folder of older archives: kind, date, size, hash, and whether each reads.

    Needs no policy and changes nothing. Example: ebbtide inventory /backups/logs
    """
    try:
        found = ebbtide.Ebbtide.inventory(folder)
        (_print_json if as_json else _print_lines)(found)
    except Exception as error:
        fail(error, as_json)
    raise typer.Exit(found.exit_code)


def _print_lines(found: "Inventory") -> None:
    print(_ROW.format("Kind", "Date", "Size", "SHA-256", "Readable", "Path"))
    for item in found:
        readable = {True: "yes", False: "NO", None: "-"}[item.readable]
        length, path = "-" if item.bytes is None else size(item.bytes), cell(item.path)
        facts = item.kind, cell(item.day), length, cell(item.sha256)[:12], readable
        print(_ROW.format(*facts, f"{path}: {item.fault}" if item.fault else path))
    print(f"{counted(found.files, 'file')}, {size(found.bytes)}; {found.unreadable:,} unreadable", flush=True)


def _print_json(found: "Inventory") -> None:
    from ebbtide.lifecycle.results import plain

    print('{"items": [', end="")
    for number, item in enumerate(found):
        print("," * bool(number), json.dumps(plain(item)), sep="\n ", end="")
    totals = {name: int(getattr(found, name)) for name in ("files", "bytes", "unreadable", "exit_code")}
    print("\n],", json.dumps(totals)[1:], flush=True)
