"""`verify`: read archives back against their manifests, and against the rows that are still online."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

import pyarrow.compute as pc

from ebbtide.archive import Archive, Contents, catching_up
from ebbtide.archive.layout import Attempt
from ebbtide.archive.manifest import Part
from ebbtide.errors import DamageError, Exit, IncompleteError, MissingObjectError
from ebbtide.guards.admission import bind
from ebbtide.ledger import Chunk
from ebbtide.lifecycle.comparing import look_up
from ebbtide.lifecycle.results import Outcome, Problem, Result
from ebbtide.lifecycle.workspace import Workspace
from ebbtide.policy import Stream
from ebbtide.sources.arrays import count
from ebbtide.sources.fetching import Fetcher


@dataclass(kw_only=True)
class StreamVerification(Outcome):
    """`stray` files belong to no current chunk: Ebbtide ignores them, but a glob over the folder would not."""

    chunks: int = 0
    rows: int = 0
    bytes: int = 0
    damaged: list[str] = field(default_factory=list)
    stray: list[str] = field(default_factory=list)
    online_identical: int | None = None
    online_different: int | None = None


def verify(workspace: Workspace, names: Sequence[str], source: bool) -> Result[StreamVerification]:
    result, journals = Result[StreamVerification](), set()
    for stream in workspace.streams(names):
        outcome = result.streams[stream.name] = StreamVerification()
        with outcome.recording():
            if not (archive := workspace.archive(stream)):
                raise IncompleteError(
                    f"There is no store at {workspace.policy.store_address(stream.store).identity}, so nothing was "
                    "verified; mount its volume or, if it is new, run `ebbtide approve`."
                )
            _verify(workspace, stream, archive, outcome, source)
            if archive.journal.id not in journals:
                archive.journal.verify()
                journals.add(archive.journal.id)
    return result


def _verify(workspace: Workspace, stream: Stream, archive: Archive, outcome: StreamVerification, source: bool) -> None:
    catching_up.survey(archive)
    in_tables: list[Part] = []
    with ExitStack() as stack:
        fetcher, same, different = None, 0, 0
        if source:
            session = stack.enter_context(workspace.connect(stream))
            fetcher = Fetcher(bind(workspace.policy, stream, session), session)
        for chunk in archive.in_order():
            try:
                chunk, contents = read_current(archive, chunk)
            except DamageError as error:
                outcome.damaged.append(chunk.id)
                outcome.problems.append(replace(Problem.of(error), period=chunk.period, stage="verify"))
                continue
            in_tables += [part for part in contents.parts if part.location]
            outcome.chunks += 1
            outcome.rows += chunk.rows
            outcome.bytes += chunk.size
            if fetcher:
                comparison = look_up(contents, fetcher)
                same += count(comparison.same)
                different += count(pc.and_not(pc.is_valid(comparison.at), comparison.same))
    if source:
        outcome.online_identical, outcome.online_different = same, different
    if different:
        message = (
            f"Online rows of {stream.name} ({different:,}) differ from their archived copies; "
            "`ebbtide run` revises a chunk before it purges it, and reports a conflict if it was purged already."
        )
        outcome.problems.append(Problem("different", message, Exit.INCOMPLETE))
    outcome.stray = [
        key
        for folder in ("data", "children", "index", "manifests")
        for key in archive.store.keys(f"{stream.name}/{folder}")
        if not ((attempt := Attempt.named_by(key)) and catching_up.is_current(archive, attempt))
    ]
    if in_tables and not outcome.damaged:
        outcome.stray += archive.form("table").strays(in_tables)


def read_current(archive: Archive, chunk: Chunk) -> tuple[Chunk, Contents]:
    """For a reader that holds no lease: a run may replace the revision at any moment."""
    while True:
        try:
            return chunk, archive.read(chunk)
        except MissingObjectError:
            catching_up.survey(archive)
            if archive.chunks.get(chunk.id, chunk).attempt == chunk.attempt:
                raise
            chunk = archive.chunks[chunk.id]
