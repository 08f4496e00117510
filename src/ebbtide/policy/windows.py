"""The hours of the day in which work is allowed."""

import re
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from typing import Self

from ebbtide.policy.faults import Fault, shown

_CLOCK = r"((?:[01]?[0-9]|2[0-3]):[0-5][0-9]|24:00)"


@dataclass(frozen=True)
class Window:
    """From `start` up to, but not including, `end`; it wraps midnight if `end` is the earlier."""

    start: time
    end: time

    @classmethod
    def from_setting(cls, value: object) -> Self:
        match = re.fullmatch(rf"{_CLOCK}\s*[-–]\s*{_CLOCK}", str(value).strip())
        if not match:
            raise Fault(f"{shown(value)} is not a window; write two 24-hour times, such as 22:00-06:00")
        start, end = (time(int(clock[:-3]) % 24, int(clock[-2:])) for clock in match.groups())
        if start == end:
            raise Fault("the window starts and ends at the same time; leave it out to work at any hour")
        return cls(start, end)

    def contains(self, t: time) -> bool:
        t = t.replace(tzinfo=None)
        return self.start <= t < self.end if self.start < self.end else t >= self.start or t < self.end

    def seconds_until_open(self, now: datetime) -> float:
        day = now.date() + timedelta(days=now.time() >= self.start)
        return datetime.combine(day, self.start, now.tzinfo).timestamp() - now.timestamp()

    def __str__(self) -> str:
        return f"{self.start:%H:%M}-{self.end:%H:%M}"
