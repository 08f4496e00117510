"""Tombstones are keyed by the names of a subject and its ids. Under other names, erased people would come back."""

from typing import Any

from ebbtide.errors import PolicyError
from ebbtide.guards.erasures import Register
from ebbtide.guards.map_scope import last_approval, scope_of
from ebbtide.guards.recorded_ids import ids_of, renamed, same_column
from ebbtide.ledger import Kind, Ledger
from ebbtide.policy import Policy
from ebbtide.policy.shards import shard_in, written_name
from ebbtide.policy.subjects import Subject


def refuse_renamed(policy: Policy, register: Register[Any], ledger: Ledger) -> None:
    """A new name is told from a new subject or id by a column, or a location, that is as a ticket recorded it."""
    register.refuse_changed_ids()
    subject, tickets = register.subject, [each for each in register.tickets.values() if not each.cancelled_at]
    # Traits have tombstones too, under no name.
    for lost in sorted(filter(None, set[str]().union(*(t.tombstones for t in tickets)) - subject.ids.keys())):
        recorded = {each for ticket in tickets if lost in ticket.tombstones for each in ticket.scope.items()}
        for name in subject.ids:
            if not recorded.isdisjoint(scope_of(policy, _as_it_was(subject, name, lost)).items()):
                raise renamed(f"id {name} of {subject.name}", lost)
    if register.tickets or last_approval(subject, register.journal):
        return
    matching = {name: place for name, place in subject.locations.items() if getattr(place, "match", None)}
    scope = scope_of(policy, subject.model_copy(update={"locations": matching})).items()
    ids = ids_of(subject).values()
    for store in sorted({register.journal.id, *ledger.store_ids()}):
        for entry in ledger.entries(store, None, [Kind.ERASURE_ACCEPTED]):
            former = written_name(filed := entry.stream.partition(":")[2])
            if former == written_name(subject.name) and bool(shard_in(filed)) != bool(shard_in(subject.name)):
                raise PolicyError(
                    f"The ids of {former} have moved {'off' if shard_in(filed) else 'onto'} a fleet: erased people are "
                    f"known only under the name {filed}, and could be brought back; declare {former} as it was, and "
                    "give the new subject another name."
                )
            # The same ids alone prove nothing: staff and customers can be in one table.
            same_ids = any(same_column(was, now) for was in entry.body.get("ids", {}).values() for now in ids)
            is_edited = same_ids and not matching.keys().isdisjoint(entry.body["scope"])
            if former not in policy.written.subjects and (
                is_edited or not scope.isdisjoint(entry.body["scope"].items())
            ):
                raise renamed(f"subject {subject.name}", former)


def _as_it_was(subject: Subject, name: str, former: str) -> Subject:
    """Only the locations that match by this id, which they call by the other name."""
    locations = {
        key: place.model_copy(update={"match": {column: former if id == name else id for column, id in match.items()}})
        for key, place in subject.locations.items()
        if name in (match := dict(getattr(place, "match", None) or {})).values()
    }
    return subject.model_copy(update={"locations": locations})
