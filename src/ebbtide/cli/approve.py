import json
from typing import TYPE_CHECKING, Annotated

import typer

from ebbtide.cli.options import AsJson, PolicyFile, Streams
from ebbtide.cli.output import perform

if TYPE_CHECKING:
    from ebbtide import Result
    from ebbtide.lifecycle.approving import StreamApproval


def approve(
    by: Annotated[str, typer.Option(metavar="NAME", help="Who approves.")],
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why, or a ticket's number.")],
    streams: Streams = None,
    policy: PolicyFile = None,
    as_json: AsJson = False,
) -> None:
    """Show and record a change to what gets deleted.

    Example: ebbtide approve api_log --by dana --reason "Logs stay online 30 days"
    """
    perform(policy, as_json, lambda ebbtide: ebbtide.approve(*streams or (), by=by, reason=reason), show)


def show(result: "Result[StreamApproval]") -> None:
    for name, found in result.streams.items():
        if found.changes:
            print(f"{name}: approved; rows from before {found.cutoff} are due")
        elif not found.problems:
            print(f"{name}: unchanged since its approval")
        for change in found.changes:
            earlier = "" if change.before is None else f"{_spelled(change.before)} -> "
            print(f"  {change.key:<11} {earlier}{_spelled(change.after)}")


def _spelled(value: object) -> str:
    return "(none)" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
