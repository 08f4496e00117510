"""How a subject's ids were defined when tombstones were made of them. Defined otherwise, they would match nothing."""

from collections.abc import Iterable
from typing import Any

from ebbtide.errors import PolicyError
from ebbtide.policy.subjects import Subject

# By name, each id's keys in the policy.
Ids = dict[str, dict[str, Any]]


def ids_of(subject: Subject) -> Ids:
    return {name: each.model_dump() for name, each in subject.ids.items()}


def same_column(one: dict[str, Any], other: dict[str, Any]) -> bool:
    return all(one.get(key) == other.get(key) for key in ("source", "table", "column"))


def renamed(what: str, former: str) -> PolicyError:
    return PolicyError(
        f"The {what} was called {former}: erased people are known only under that name, and could be brought back; "
        f"name it {former} again."
    )


def refuse_changed(subject: str, before: Ids, now: Ids, buried: Iterable[str]) -> None:
    """`buried` are the names of the ids that have tombstones."""
    names = [name for name in buried if name in before]
    for former in names:
        for name, each in now.items():
            if same_column(each, before[former]) and not same_column(each, before.get(name, {})):
                raise renamed(f"id {name} of {subject}", former)
    for name in names:
        if name in now and now[name]["ignore_case"] != (was := before[name]["ignore_case"]):
            raise PolicyError(
                f"The `ignore_case` of the id {name} of {subject} has changed: erased people are known only under the "
                f"old setting, and could be brought back; set `ignore_case: {str(was).lower()}` again."
            )
