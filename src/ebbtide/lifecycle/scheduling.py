"""Which streams run when: sources side by side, each with up to `parallel`; those that share a table take turns."""

import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from ebbtide.guards.admission import table_names
from ebbtide.guards.control import Control
from ebbtide.policy import Policy, Stream

# A stream, or the members of a group.
Unit = list[Stream]


def _sources(unit: Unit) -> set[str]:
    return {stream.source for stream in unit}


def _tables(unit: Unit) -> set[str]:
    return {name for stream in unit for name in table_names(stream)}


class Schedule:
    def __init__(self, policy: Policy, units: list[Unit]) -> None:
        self._room = {source: policy.sources[source].parallel for unit in units for source in _sources(unit)}
        self._waiting = list(units)
        self._busy: list[Unit] = []
        self._changed = threading.Condition()

    def run(self, work: Callable[[Unit], bool], control: Control) -> None:
        """`work` gives False for a unit that is to come back after the others."""
        workers = max(1, min(len(self._waiting), sum(self._room.values())))
        with ThreadPoolExecutor(workers) as pool:
            try:
                for future in [pool.submit(self._work_through, work) for _ in range(workers)]:
                    future.result()
            except BaseException:
                control.halt("Interrupted")
                raise

    def held_up_by(self, unit: Unit) -> list[Unit]:
        """The waiting units that could start if this one were gone."""
        with self._changed:
            others = [other for other in self._busy if other is not unit]
            return [waiting for waiting in self._waiting if self._fits(waiting, others)]

    def _fits(self, unit: Unit, busy: list[Unit]) -> bool:
        load = Counter(source for other in busy for source in _sources(other))
        has_room = all(load[source] < self._room[source] for source in _sources(unit))
        return has_room and not any(_tables(unit) & _tables(other) for other in busy)

    def _take(self) -> Unit | None:
        with self._changed:
            while self._waiting:
                if unit := next((unit for unit in self._waiting if self._fits(unit, self._busy)), None):
                    self._waiting.remove(unit)
                    self._busy.append(unit)
                    return unit
                self._changed.wait()
        return None

    def _work_through(self, work: Callable[[Unit], bool]) -> None:
        while unit := self._take():
            finished = True
            try:
                finished = work(unit)
            finally:
                with self._changed:
                    self._busy.remove(unit)
                    self._waiting += [] if finished else [unit]
                    self._changed.notify_all()
