from typing import Annotated

import typer

from ebbtide.cli.answers import AllowPartial, By, FormatOption, Output, Provenance, Tier, TierOption, deliver
from ebbtide.cli.options import AsJson, PolicyFile
from ebbtide.cli.output import fail
from ebbtide.errors import PolicyError


def get(
    stream: Annotated[str, typer.Argument(metavar="STREAM", help="A stream or a child.", show_default=False)],
    pairs: Annotated[
        list[str],
        typer.Argument(metavar="COLUMN=VALUE...", help="Key or `lookup` columns; all must match.", show_default=False),
    ],
    tier: TierOption = Tier.all,
    provenance: Provenance = False,
    allow_partial: AllowPartial = False,
    format: FormatOption = None,
    output: Output = None,
    by: By = None,
    policy: PolicyFile = None,
    as_json: AsJson = False,
) -> None:
    """Find rows by key or by a `lookup` column, online and archived.

    Example: ebbtide get api_log id=1042
    """
    match = dict(pair.split("=", 1) for pair in pairs if "=" in pair)
    if len(match) < len(pairs):
        fail(PolicyError("Each condition is COLUMN=VALUE, with no column twice; correct them."), as_json)
    deliver(
        lambda ebbtide: ebbtide.get(stream, match, tier=tier.value, provenance=provenance, allow_partial=allow_partial),
        *(policy, as_json, format, output, by),
    )
