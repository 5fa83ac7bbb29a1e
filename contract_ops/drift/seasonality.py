"""Where a window falls in the week, the month and the year's holidays."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo

from contract_ops.model.profiles import Observation

MONTH_EDGE = 3  # days at either end of a month, which leaves room for "the last working day"
SUMMER_TIME_ZONES = ("America/New_York", "Europe/Berlin", "Australia/Sydney")
CLOCK_CHANGE = timedelta(days=3)  # from a Sunday's change until the first working day has been judged
_INSTANT = timedelta(microseconds=1)


@dataclass(frozen=True)
class Seasonality:
    zone: tzinfo = UTC
    holidays: Container[date] | None = field(default=None, compare=False)

    def seconds(self, time: datetime) -> float:
        """On the local clock, so that the same hour of two days is a whole day apart in any season."""
        return time.astimezone(self.zone).replace(tzinfo=UTC).timestamp()

    def start(self, observation: Observation) -> datetime:
        return (datetime.fromisoformat(observation.key) if observation.windowed else observation.at).astimezone(
            self.zone
        )

    def day(self, observation: Observation) -> date:
        return (observation.at - _INSTANT).astimezone(self.zone).date()

    def is_holiday(self, observation: Observation) -> bool:
        """A batch is taken to hold the day on which it is judged, or the day before."""
        if self.holidays is None:
            return False
        last = self.day(observation)
        if observation.windowed:
            return last in self.holidays
        return (
            last in self.holidays or (observation.at - timedelta(days=1)).astimezone(self.zone).date() in self.holidays
        )

    def clocks_changed_before(self, time: datetime) -> bool:
        """Whether daylight saving time has just begun or ended, here or in the other places that most data is from."""
        zones = (self.zone, *map(ZoneInfo, SUMMER_TIME_ZONES))
        return any(time.astimezone(z).utcoffset() != (time - CLOCK_CHANGE).astimezone(z).utcoffset() for z in zones)

    def a_month_before(self, current: Observation, history: Sequence[Observation]) -> list[Observation]:
        """The windows at the same edge of the previous month; none in the middle of a month."""
        edge = _edge(self.day(current))
        return [
            each
            for each in (history if edge else ())
            if 25 <= (current.at - each.at).days <= 35
            and _edge(self.day(each)) == edge
            and (not each.windowed or self.start(each).time() == self.start(current).time())
        ]

    def weeks_before(self, weeks: int, current: Observation, history: Sequence[Observation]) -> list[Observation]:
        then, slack = self.seconds(current.at) - weeks * 7 * 86400, 0 if current.windowed else 6 * 3600
        return [each for each in history if abs(self.seconds(each.at) - then) <= slack]


def _edge(day: date) -> str | None:
    return (
        "start" if day.day <= MONTH_EDGE else "end" if (day + timedelta(days=MONTH_EDGE)).month != day.month else None
    )
