"""Watches every step by which a command changes a store, the ledger or a source."""

import json
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import NamedTuple
from unittest.mock import patch

_RANDOM = re.compile(r"\.[0-9a-f]{12}\b")
_CHANGING = ("DELETE", "TRUNCATE", "ALTER", "DROP", "CREATE", "RENAME")
_IMPLEMENTATIONS = ("stores.local", "sources.sqlite", "sources.postgresql", "sources.mysql")


class Step(NamedTuple):
    """Threads interleave, so a step is known by what it does and how often that was done, not by its position.

    Labels look like `stage KEY`, `commit KEY`, `touch KEY`, `delete KEY`, `commit journal purge_begun`,
    `ledger purging 20200101-0001.r1`, `source DELETE` and `source COMMIT`. Keys have no attempt id.
    """

    when: str
    label: str
    nth: int = 1


def _family(root: type) -> list[type]:
    return [root, *(member for child in root.__subclasses__() for member in _family(child))]


@contextmanager
def watching(hook: Callable[[Step], None]) -> Iterator[None]:
    """Calls `hook` before and after each step, in the thread that takes it. What the hook raises, the step raises."""
    from ebbtide.ledger import Ledger
    from ebbtide.sources import Session
    from ebbtide.stores import Store

    for name in (*_IMPLEMENTATIONS, "stores.s3"):
        import_module(f"ebbtide.{name}")
    seen, turn, kinds = Counter(), threading.Lock(), {}

    def of_store(action):
        def label(key, *rest, **_):
            if action == "stage" and key.startswith("_journal/entries/"):
                kinds[key] = json.loads(bytes(rest[0]))["kind"]
            return f"{action} journal {kinds[key]}" if key in kinds else f"{action} {_RANDOM.sub('', key)}"

        return label

    def of_chunks(lease, *chunks, **_):
        return "ledger " + ", ".join(f"{chunk.state} {chunk.id}.r{chunk.revision}" for chunk in chunks)

    def of_statement(sql):
        verb = sql.split(None, 1)[0].upper()
        return f"source {verb}" if verb in _CHANGING else None

    def watched(method, label_of):
        def call(self, *args, **options):
            if not (label := label_of(*args, **options)):
                return method(self, *args, **options)
            with turn:
                seen[label] += 1
                nth = seen[label]
            hook(Step("before", label, nth))
            result = method(self, *args, **options)
            hook(Step("after", label, nth))
            return result

        return call

    targets = [
        *((Store, action, of_store(action)) for action in ("stage", "commit", "touch", "delete")),
        (Ledger, "save", of_chunks),
        (Ledger, "take_lease", lambda *_: "ledger lease"),
        (Ledger, "note_progress", lambda *_: "ledger progress"),
        (Session, "execute", of_statement),
        (Session, "insert", lambda *_, **__: "source INSERT"),
        (Session, "commit", lambda: "source COMMIT"),
    ]
    with ExitStack() as stack:
        for root, name, label_of in targets:
            for owner in _family(root):
                if name in vars(owner):
                    stack.enter_context(patch.object(owner, name, watched(vars(owner)[name], label_of)))
        yield


@contextmanager
def at(when: str, pattern: str, action: Callable[[], object], nth: int = 1) -> Iterator[None]:
    """Does something once in this process, at the nth step whose label matches. Fails if there is no such step."""
    matches = []

    def hook(step: Step) -> None:
        if step.when == when and re.search(pattern, step.label):
            matches.append(step)
            if len(matches) == nth:
                action()

    with watching(hook):
        yield
    assert len(matches) >= nth, f"no step matched {pattern!r}"
