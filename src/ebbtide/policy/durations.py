"""Lengths of time. Days and longer follow the calendar; hours and shorter follow the clock."""

import re
from calendar import monthrange
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self

from ebbtide.errors import PolicyError
from ebbtide.policy.faults import Fault, shown

_DAY = 86_400
_YEAR = 365 * _DAY
_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": _DAY, "w": 7 * _DAY, "mo": _YEAR // 12, "y": _YEAR}
_WORDS = {"second": "s", "minute": "min", "hour": "h", "day": "d", "week": "w", "month": "mo", "year": "y"}
_UNITS = "s, min, h, d, w, mo or y"


@dataclass(frozen=True)
class Duration:
    count: int
    unit: str

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            return cls.from_setting(text)
        except Fault as fault:
            raise PolicyError(f"{fault}.") from None

    @classmethod
    def from_setting(cls, value: object) -> Self:
        """Like `parse`, but raises a Fault, to which the loader adds the file and line."""
        match = re.fullmatch(r"([0-9]{1,12})\s*([a-z]*)", str(value).strip().lower())
        if not match:
            raise Fault(f"{shown(value)} is not a duration; write one whole number and one of {_UNITS}, such as 30d")
        count, unit = int(match[1]), _WORDS.get(match[2].removesuffix("s"), match[2])
        if count == 0:
            raise Fault("a duration of zero could mean at once or never; write a longer one, such as 1d")
        if not unit:
            raise Fault(f"{shown(value)} has no unit; add one of {_UNITS}, such as {count}d")
        if unit == "m":
            raise Fault(f"{shown(value)} could mean minutes or months; write {count}min or {count}mo")
        if unit not in _SECONDS:
            raise Fault(f"{shown(value)} has an unknown unit; use {_UNITS}")
        if count * _SECONDS[unit] > 1000 * _YEAR:
            raise Fault(f"{shown(value)} is over the limit of 1000y")
        return cls(count, unit)

    def __str__(self) -> str:
        return f"{self.count}{self.unit}"

    @property
    def seconds(self) -> float:
        """The nominal length: a year is 365 days, and a month a twelfth of that."""
        return float(self.count * _SECONDS[self.unit])

    def before(self, moment: datetime) -> datetime:
        return self._shift(moment, -self.count)

    def after(self, moment: datetime) -> datetime:
        return self._shift(moment, self.count)

    def _shift(self, moment: datetime, count: int) -> datetime:
        try:
            if self.unit in ("mo", "y"):
                return _add_months(moment, count * (12 if self.unit == "y" else 1))
            step = timedelta(seconds=count * _SECONDS[self.unit])
            if self.unit in ("d", "w") or moment.tzinfo is None:
                return moment + step
            return (moment.astimezone(UTC) + step).astimezone(moment.tzinfo)
        except (OverflowError, ValueError):
            # Tables hold sentinel dates such as 9999-12-31; the end of the calendar compares correctly for them.
            return (datetime.max if count > 0 else datetime.min).replace(tzinfo=moment.tzinfo and UTC)


def _add_months(moment: datetime, months: int) -> datetime:
    year, month = divmod(moment.year * 12 + moment.month - 1 + months, 12)
    return moment.replace(year=year, month=month + 1, day=min(moment.day, monthrange(year, month + 1)[1]), fold=0)
