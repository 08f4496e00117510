"""Which streams run when: sources side by side, each with up to `parallel`; those that share a table take turns."""

import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from ebbtide.guards.admission import table_names
from ebbtide.guards.control import Control
from ebbtide.interrupting import result_of
from ebbtide.policy import Policy, Stream

# A stream, or the members of a group.
Unit = list[Stream]
# A source, or a shard and a table in it.
_Limited = str | tuple[str, str]
# Each unit holds a few chunks in memory.
_AT_ONCE_HERE = 16


class Schedule:
    """`places` is the most units at once. Unless the work is `in_sources`, it is the only limit."""

    def __init__(self, policy: Policy, units: list[Unit], places: int | None = None, in_sources: bool = True) -> None:
        self._policy = policy
        self._waiting = {id(unit): unit for unit in units}
        self._needs = {id(unit): self._needs_of(unit) if in_sources else {} for unit in units}
        self._room = {limited: room for needs in self._needs.values() for limited, room in needs.items()}
        self._unfinished = Counter(limited for needs in self._needs.values() for limited in needs)
        self._load = Counter[_Limited]()
        possible = sum(room for limited, room in self._room.items() if isinstance(limited, str)) or len(units)
        self._places = max(1, min(len(units), possible, places or max([_AT_ONCE_HERE, *self._room.values()])))
        self._changed = threading.Condition()

    def _needs_of(self, unit: Unit) -> dict[_Limited, int]:
        policy = self._policy
        needs: dict[_Limited, int] = {policy.server_of(s.source): policy.sources[s.source].parallel for s in unit}
        # Two sources may be two ways into one database, but two shards never are.
        return needs | {(s.name.partition("@")[2], table): 1 for s in unit for table in table_names(s)}

    def run(self, work: Callable[[Unit], bool], control: Control) -> None:
        """`work` gives False for a unit that is to come back after the others."""
        with ThreadPoolExecutor(self._places) as pool:
            try:
                for future in [pool.submit(self._work_through, work) for _ in range(self._places)]:
                    result_of(future)
            except BaseException:
                control.halt("Interrupted")
                raise

    def held_up_by(self, unit: Unit) -> list[Unit]:
        """The waiting units that could start if this one were gone."""
        with self._changed:
            load = self._load - Counter(self._needs[id(unit)].keys())
            return [waiting for waiting in self._waiting.values() if self._fits(waiting, load)]

    def most_on(self, source: str) -> int:
        """How many units can be at work on the source at once, from now on. It never rises."""
        with self._changed:
            return max(1, min(self._room.get(server := self._policy.server_of(source), 1), self._unfinished[server]))

    def _fits(self, unit: Unit, load: Counter[_Limited]) -> bool:
        return all(load[limited] < self._room[limited] for limited in self._needs[id(unit)])

    def _take(self) -> Unit | None:
        with self._changed:
            while self._waiting:
                if unit := next((unit for unit in self._waiting.values() if self._fits(unit, self._load)), None):
                    del self._waiting[id(unit)]
                    self._load.update(self._needs[id(unit)].keys())
                    # One at a time: each that finds work wakes the next.
                    self._changed.notify()
                    return unit
                self._changed.wait()
            self._changed.notify_all()
        return None

    def _work_through(self, work: Callable[[Unit], bool]) -> None:
        while unit := self._take():
            finished = True
            try:
                finished = work(unit)
            finally:
                with self._changed:
                    self._load.subtract(needs := self._needs[id(unit)].keys())
                    if finished:
                        self._unfinished.subtract(needs)
                    else:
                        self._waiting[id(unit)] = unit
                    self._changed.notify()
