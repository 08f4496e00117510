"""`hold add`, `hold release` and `hold list`."""

import re
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date

from ebbtide.archive import tombstones
from ebbtide.archive.claims import refuse_if_claimed
from ebbtide.errors import EbbtideError, Exit, LockedError, PolicyError, UnapprovedError
from ebbtide.guards import held_online
from ebbtide.guards.admission import bind
from ebbtide.guards.holds import SOURCE_LOCK, STORE_CLAIM, Hold, Match, active_holds, answers, dating
from ebbtide.ledger import Journal, Kind
from ebbtide.lifecycle.results import Outcome, Problem, Result, plain
from ebbtide.lifecycle.workspace import Workspace
from ebbtide.policy import Stream
from ebbtide.policy.faults import unknown
from ebbtide.sources import Session
from ebbtide.sources.batch import ROOT
from ebbtide.sources.equality import as_stored
from ebbtide.sources.family import Family

_NAME = re.compile(r"\w[\w.-]{0,99}")
_LONGEST_TEXT = 500
_MOST_MATCHES = 20
# Each can add a column to the statements that read the stream.
_MOST_HOLDS = 500
_POLL_SECONDS = 0.1


class _MistakeError(PolicyError):
    """In the request itself, so no part of it is recorded."""


@dataclass(frozen=True)
class Request:
    """No `streams` means all that have the columns in `match`."""

    name: str
    streams: Sequence[str]
    first: date | None
    last: date | None
    match: Mapping[str, str] = field(repr=False)
    by: str
    reason: str


@dataclass(frozen=True)
class HoldSummary:
    """`match` has each column, with its value only if that was asked for."""

    name: str
    first: date | None
    last: date | None
    match: dict[str, str | None]
    by: str
    reason: str
    at: str

    @classmethod
    def of(cls, hold: Hold, values: bool = False) -> "HoldSummary":
        match = {str(each): each.value if values else None for each in hold.matches}
        return cls(hold.name, hold.first, hold.last, match, hold.by, hold.reason, hold.at)


@dataclass(kw_only=True)
class StreamHolds(Outcome):
    """The holds that the command placed, released or found. Unless `changed`, the journal had it all already.

    `expiring` are chunks that expired before a new hold could save them, and may have files left.
    """

    holds: list[HoldSummary] = field(default_factory=list)
    changed: bool = False
    expiring: list[str] = field(default_factory=list)


def as_texts(match: Mapping[str, object]) -> dict[str, str]:
    """A program's values, as a person would type them."""
    if any(value is None for value in match.values()):
        raise PolicyError("A hold cannot match NULL; give a value, or hold by date.")
    return {name: value.hex() if isinstance(value, bytes) else str(value) for name, value in match.items()}


def add(workspace: Workspace, request: Request, wait_seconds: float) -> Result[StreamHolds]:
    _check(request)
    result, chosen, drafts = Result[StreamHolds](), workspace.streams(request.streams), []
    if request.streams and (idle := [s.name for s in workspace.policy.select(request.streams) if s not in chosen]):
        raise PolicyError(f"{idle[0]} is of class state, so Ebbtide never deletes from it; leave it out.")
    for stream in chosen:
        outcome = StreamHolds()
        try:
            if not (drafted := _draft(workspace, stream, request)):
                continue
            drafts.append((stream, *drafted))
        except _MistakeError:
            raise
        except EbbtideError as error:
            outcome.problems.append(Problem(error.cause, f"The hold was not placed. {error}", error.exit_code))
        result.streams[stream.name] = outcome
    if not result.streams:
        raise PolicyError(f"No stream has {' and '.join(request.match)} among its columns; check the spelling.")
    _check_name_is_free(workspace, request.name, result)
    placed = []
    for stream, journal, draft in drafts:
        with (outcome := result.streams[stream.name]).recording():
            hold, outcome.changed = (draft, False) if draft.id else (_record(journal, draft), True)
            outcome.holds = [HoldSummary.of(hold)]
            placed.append((stream, journal, hold))
    give_up = time.monotonic() + wait_seconds
    for stream, journal, hold in placed:
        if why := _unconfirmed(workspace, stream, journal, hold, give_up):
            message = (
                f"The hold is recorded, and binds every step that begins from now on, but one that began earlier may "
                f"still be under way: {why}. Repeat this command until it succeeds."
            )
            result.streams[stream.name].problems.append(Problem("unconfirmed", message, Exit.INCOMPLETE))
        with (outcome := result.streams[stream.name]).recording():
            journal.sync()
            outcome.expiring = tombstones.unfinished(journal, stream.name, hold.id, *hold.span)
    return result


def _check(request: Request) -> None:
    if not _NAME.fullmatch(request.name):
        raise PolicyError("A hold's name takes up to 100 letters, digits, dots, dashes and underscores, as in case-42.")
    _check_signature(request.by, request.reason)
    if any(day and not 1000 <= day.year < 9998 for day in (request.first, request.last)):
        raise PolicyError("--from and --to take dates from the year 1000 to 9997; leave one out for an open end.")
    if request.first and request.last and request.first > request.last:
        raise PolicyError("--from is after --to, so the hold would cover nothing; swap them.")
    if len(request.match) > _MOST_MATCHES or any(len(t) > _LONGEST_TEXT for m in request.match.items() for t in m):
        raise PolicyError(f"A hold takes at most {_MOST_MATCHES} matches, each of at most {_LONGEST_TEXT} characters.")
    if not all(request.match.values()):
        raise PolicyError("A value after --match is empty, perhaps from an unset variable; give COLUMN=VALUE.")


def _check_signature(by: str, reason: str) -> None:
    if not all(text.strip() and text.isprintable() and len(text) <= _LONGEST_TEXT for text in (by, reason)):
        raise PolicyError(f"--by and --reason each take one line of 1 to {_LONGEST_TEXT} characters.")


def _draft(workspace: Workspace, stream: Stream, request: Request) -> tuple[Journal, Hold] | None:
    """The hold, with an id only if the stream has it already; None if it is not meant for this stream."""

    def hold_on(matches: Sequence[Match]) -> Hold:
        scope = (stream.name, stream.table, request.first, request.last, workspace.policy.timezone, tuple(matches))
        return Hold("", request.name, *scope, request.by, request.reason, "", dating(workspace.policy, stream))

    draft = hold_on([])
    if request.match:
        with workspace.connect(stream) as session:
            family = bind(workspace.policy, stream, session)
            if not request.streams and not all(_find(family, name)[0] for name in request.match):
                return None
            draft = hold_on([_match(workspace, stream, family, session, *pair) for pair in request.match.items()])
            held_online.condition(draft, family, session)
    journal = _journal(workspace, stream)
    holds = active_holds(journal, stream.name)
    if same := next((hold for hold in holds if hold.name == draft.name), None):
        if (same.first, same.last, {*same.matches}) != (draft.first, draft.last, {*draft.matches}):
            raise _MistakeError(f"{stream.name} has a hold {draft.name} that covers other rows; choose another name.")
    elif len(holds) >= _MOST_HOLDS:
        raise _MistakeError(f"{stream.name} has {_MOST_HOLDS} holds, the most it can; cover some with a wider one.")
    return journal, same or draft


def _journal(workspace: Workspace, stream: Stream) -> Journal:
    if not (journal := workspace.journal(stream)):
        raise UnapprovedError(
            f"The store of {stream.name}, which keeps its holds, does not exist yet (or is not mounted); "
            "mount it, or run `ebbtide approve` first."
        )
    return journal


def _find(family: Family, name: str) -> tuple[list[str], str]:
    """The members that the name means, and the column: the stream's own, or else that of any child."""
    if name in family.table.names:
        return [ROOT], name
    for member in family.members.values():
        for prefix in (member.name, member.table.name):
            if name.startswith(f"{prefix}.") and (column := name[len(prefix) + 1 :]) in member.table.names:
                return [ROOT if member is family.descendants else member.name], column
    return [member.name for member in family.children if name in member.table.names], name


def _match(workspace: Workspace, stream: Stream, family: Family, session: Session, name: str, text: str) -> Match:
    members, column = _find(family, name)
    if not members:
        known = [*family.table.names, *(f"{m.name}.{each}" for m in family.children for each in m.table.names)]
        raise _MistakeError(f"Cannot place the hold on {stream.name}: {unknown('column', name, known)}.")
    spellings = set()
    for table in (family.members[member].table for member in members):
        if (value := as_stored(session, table.column(column), text, workspace.policy.zone)) is None:
            found = table.column(column)
            kind = "hexadecimal bytes" if found.kind == "binary" else found.sql_type or "text"
            raise _MistakeError(f"The value is not one that {table.name}.{column} can hold ({kind}); correct it.")
        spellings.add(value)
    if len(spellings) > 1:
        raise _MistakeError(f"Children of {stream.name} spell that value differently; name one, as CHILD.{column}.")
    return Match(tuple(members), column, spellings.pop())


def _check_name_is_free(workspace: Workspace, name: str, result: Result[StreamHolds]) -> None:
    """One release ends every hold of a name, so two matters must not share it by accident."""
    for _, hold in _everywhere(workspace, Result()):
        if hold.name == name and hold.stream not in result.streams:
            raise PolicyError(f"{hold.stream} has a hold {name}; choose another name, or name that stream too.")


def _record(journal: Journal, draft: Hold) -> Hold:
    body = {key: value for key, value in plain(draft).items() if key not in ("id", "stream", "at")}
    return Hold.of(journal.append(Kind.HOLD, draft.stream, **body))


def _unconfirmed(workspace: Workspace, stream: Stream, journal: Journal, hold: Hold, give_up: float) -> str | None:
    """Why a step that missed the hold may be in flight, if one may. Whoever takes a lock later will see the hold."""

    def passes(lock: str, is_free: Callable[[], bool]) -> bool:
        while (hold.id, lock) not in answers(journal, stream.name) and not is_free():
            if time.monotonic() >= give_up:
                return False
            time.sleep(_POLL_SECONDS)
            journal.sync()
        return True

    def unclaimed() -> bool:
        with suppress(LockedError):
            refuse_if_claimed(journal.store, stream.name)
            return True
        return False

    try:
        if not passes(STORE_CLAIM, unclaimed):
            return "the Ebbtide process that is expiring its chunks has not answered"
        with workspace.connect(stream, writable=True) as session:
            table = bind(workspace.policy, stream, session).table
            if not passes(SOURCE_LOCK, lambda: session.try_lock(table)):
                return f"the Ebbtide process that has the lock on {table.name} has not answered"
    except EbbtideError as error:
        return f"that could not be checked ({str(error).rstrip('.')})"
    return None


def release(workspace: Workspace, name: str, by: str, reason: str) -> Result[StreamHolds]:
    _check_signature(by, reason)
    result = Result[StreamHolds]()
    found = _everywhere(workspace, result)
    for journal, hold in found:
        if hold.name == name:
            with (outcome := result.streams.setdefault(hold.stream, StreamHolds())).recording():
                journal.append(Kind.HOLD_RELEASE, hold.stream, name=name, holds=[hold.id], by=by, reason=reason)
                outcome.holds.append(HoldSummary.of(hold))
                outcome.changed = True
    if not result.streams:
        raise PolicyError(f"There is no hold {name!r} in force; `ebbtide hold list` shows those that are.")
    return result


def list_holds(workspace: Workspace, names: Sequence[str], values: bool) -> Result[StreamHolds]:
    result = Result[StreamHolds]()
    chosen = {stream.name for stream in workspace.policy.select(names)}
    for _, hold in _everywhere(workspace, result, names):
        if not names or hold.stream in chosen:
            result.streams.setdefault(hold.stream, StreamHolds()).holds.append(HoldSummary.of(hold, values))
    return result


def _everywhere(
    workspace: Workspace, result: Result[StreamHolds], names: Sequence[str] = ()
) -> list[tuple[Journal, Hold]]:
    """With the holds of streams that have left the policy. A store that cannot be read is a problem in `result`."""
    journals = {}
    for stream in workspace.streams(names):
        with (outcome := StreamHolds()).recording():
            journal = _journal(workspace, stream)
            journals[journal.id] = journal
        if outcome.problems:
            result.streams[stream.name] = outcome
    return [(journal, hold) for journal in journals.values() for hold in active_holds(journal, None)]
