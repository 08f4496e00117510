from typing import Annotated

import typer

from ebbtide.cli.answers import AllowPartial, By, FormatOption, Output, Provenance, Tier, TierOption, deliver
from ebbtide.cli.options import AsJson, PolicyFile


def query(
    sql: Annotated[str, typer.Argument(metavar="SQL", help="One SELECT in DuckDB's dialect.", show_default=False)],
    tier: TierOption = Tier.all,
    provenance: Provenance = False,
    allow_partial: AllowPartial = False,
    format: FormatOption = None,
    output: Output = None,
    by: By = None,
    memory: Annotated[str | None, typer.Option("--memory", metavar="SIZE", help="DuckDB's limit, such as 4GB.")] = None,
    policy: PolicyFile = None,
    as_json: AsJson = False,
) -> None:
    """Query online and archived rows as one table.

    Example: ebbtide query "SELECT status, count(*) FROM api_log GROUP BY ALL"
    """
    deliver(
        lambda ebbtide: ebbtide.query(
            sql, tier=tier.value, provenance=provenance, allow_partial=allow_partial, memory=memory
        ),
        *(policy, as_json, format, output, by),
    )
