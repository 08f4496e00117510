from typing import TYPE_CHECKING

from ebbtide.cli.options import AsJson, PolicyFile, Streams
from ebbtide.cli.output import perform, table, verdict

if TYPE_CHECKING:
    from ebbtide import Result
    from ebbtide.query.reindexing import StreamReindex


def reindex(streams: Streams = None, policy: PolicyFile = None, as_json: AsJson = False) -> None:
    """Write each chunk's index again where it is missing, damaged or lacks a `lookup` column.

    Example: ebbtide reindex api_log
    """
    perform(policy, as_json, lambda ebbtide: ebbtide.reindex(*streams or ()), show)


def show(result: "Result[StreamReindex]") -> None:
    table(
        ("Stream", "Chunks", "Indexes written", "Result"),
        ((name, found.chunks, found.written, verdict(found, "ok")) for name, found in result.streams.items()),
    )
