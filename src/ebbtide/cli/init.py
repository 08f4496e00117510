from typing import TYPE_CHECKING, Annotated

import typer

import ebbtide
from ebbtide.cli.options import AsJson, PolicyFile
from ebbtide.cli.output import conclude, counted, size, table

if TYPE_CHECKING:
    from ebbtide.lifecycle.drafting import Draft


def init(
    url: Annotated[str, typer.Argument(metavar="URL", help="postgresql://, mysql://, mariadb:// or sqlite:///")],
    policy: PolicyFile = None,
    as_json: AsJson = False,
) -> None:
    """Look at a database, read-only, and draft a policy with every stream commented out.

    Example: ebbtide init postgresql://me@db/app
    """
    conclude(as_json, lambda: ebbtide.Ebbtide.init(url, policy), show)


def show(draft: "Draft") -> None:
    offered = [each for each in draft.tables if each.stream]
    table(
        ("Stream", "Rows", "Size", "Oldest", "Rows a day", "Time", "Indexed"),
        (
            (f.stream, f.rows, size(f.bytes) if f.bytes else None, f.oldest, f.rows_a_day, f.time, _YES_NO[f.indexed])
            for f in offered
        ),
    )
    protected = sum(bool(each.protected) for each in draft.tables)
    print(f"Wrote {draft.path}: {counted(len(offered), 'stream')} to choose from, {protected:,} protected.")
    if draft.variable:
        print(f"The URL may hold a password, so it is not in the file; set {draft.variable} to it.")
    if offered:
        print("Uncomment a stream, set its `hot` and `keep`, then run: ebbtide plan")
    else:
        print("The file says why each table is not offered." if draft.tables else "This account sees no table there.")


_YES_NO = {True: "yes", False: "no"}
