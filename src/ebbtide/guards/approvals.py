"""Nothing is archived or deleted under a rule that nobody has approved."""

import os
from dataclasses import dataclass
from datetime import date
from typing import Any

from ebbtide.errors import UnapprovedError
from ebbtide.ledger import Journal, Kind
from ebbtide.policy import Policy, Stream


@dataclass(frozen=True)
class Change:
    key: str
    before: Any
    after: Any


def changes(policy: Policy, stream: Stream, journal: Journal | None) -> list[Change]:
    """How the policy's rule differs from the last approved one."""
    approval = journal.latest(stream.name, Kind.APPROVAL) if journal else None
    return differences(approval.body["rule"] if approval else {}, policy.rule(stream), policy.today)


def differences(before: dict[str, Any], after: dict[str, Any], day: date) -> list[Change]:
    before, after = _in_force(before, day), _in_force(after, day)
    return [Change(key, before.get(key), after.get(key)) for key in after | before if before.get(key) != after.get(key)]


def _in_force(rule: dict[str, Any], day: date) -> dict[str, Any]:
    """The standing terms were approved with the exception, so neither its end nor tidying it away is a change."""
    if "exception" not in rule or rule["exception"]["until"] >= day.isoformat():
        return rule
    spent = ("exception",) if "keep" in rule else ("exception", "expiry_grace")
    return {key: value for key, value in rule.items() if key not in spent}


def points_elsewhere(policy: Policy, stream: Stream, journal: Journal) -> bool:
    """Whether the stream's source has another address than in its last approval."""
    if not (approval := journal.latest(stream.name, Kind.APPROVAL)):
        return False
    approved, address = str(approval.body["rule"]["source"]), policy.source_address(stream.source)
    if address.schema:
        # After the '#', an approval has the patterns and a shard its schema, which move nothing.
        return not approved.startswith(address.identity.removesuffix(address.schema))
    if address.path and (store := policy.store_address(stream.store).path) and approved != address.identity:
        # A folder that was moved or copied whole still has the SQLite file beside its own archive.
        before = os.path.relpath(approved.removeprefix("sqlite:///"), approval.body["rule"]["store"])
        return before != os.path.relpath(address.path, store)
    return approved != address.identity


def require_approved_address(policy: Policy, stream: Stream, journal: Journal, writing: bool = True) -> None:
    """Before rows are copied into the source, or out of it: then a replica will do, and so will no approval."""
    if policy.is_faulty(stream):
        # No approval mends a faulty shard, and connecting to it says why.
        return
    if writing and not journal.latest(stream.name, Kind.APPROVAL):
        require_approval(policy, stream, journal)
    moved = policy.has_moved(stream) or points_elsewhere(policy, stream, journal)
    if moved and (writing or not points_at_replica(policy, stream)):
        raise UnapprovedError(
            f"The URL of {stream.name} is not the approved one, so rows could get into the wrong database; "
            f"correct it or, if the database has moved, run `ebbtide approve {stream.name} --by NAME --reason TEXT`."
        )


def points_at_replica(policy: Policy, stream: Stream) -> bool:
    """Whether the source's address is one that the policy also gives for a replica of it."""
    place = policy.source_address(stream.source).identity.partition("#")[0]
    return any(replica.identity == place for replica in policy.replica_addresses(stream.source))


def require_approval(policy: Policy, stream: Stream, journal: Journal | None) -> None:
    if stream.exception and stream is not stream.standing and policy.today > stream.exception.until:
        raise UnapprovedError(f"The exception for {stream.name} ended after this command began; run it again.")
    if not (found := changes(policy, stream, journal)):
        return
    if journal is None:
        state = "has no approval, because its store does not exist yet (or is not mounted)"
    elif all(change.before is None for change in found) and not journal.latest(stream.name, Kind.APPROVAL):
        state = "has not been approved"
    else:
        state = f"has changed since it was approved ({', '.join(change.key for change in found)})"
    raise UnapprovedError(
        f"The rule for {stream.name} {state}; review it with `ebbtide approve --dry-run`, "
        f"then run `ebbtide approve {stream.name} --by NAME --reason TEXT`."
    )
