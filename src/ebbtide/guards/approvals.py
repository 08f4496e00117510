"""Nothing is archived or deleted under a rule that nobody has approved."""

from dataclasses import dataclass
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
    before, after = approval.body["rule"] if approval else {}, policy.rule(stream)
    return [Change(key, before.get(key), after.get(key)) for key in after | before if before.get(key) != after.get(key)]


def require_approval(policy: Policy, stream: Stream, journal: Journal | None) -> None:
    if not (found := changes(policy, stream, journal)):
        return
    if journal is None:
        state = "has no approval, because its store does not exist yet (or is not mounted)"
    elif all(change.before is None for change in found) and not journal.latest(stream.name, Kind.APPROVAL):
        state = "has not been approved"
    else:
        state = f"has changed since it was approved ({', '.join(change.key for change in found)})"
    raise UnapprovedError(
        f"The rule for {stream.name} {state}; review it with `ebbtide plan`, "
        f"then run `ebbtide approve {stream.name} --by NAME --reason TEXT`."
    )
