"""Where a window falls in the week, the month and the year's holidays."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, tzinfo

from contract_ops.profiles import Observation

MONTH_EDGE = 3  # days at either end of a month, which leaves room for "the last working day"
_INSTANT = timedelta(microseconds=1)


@dataclass(frozen=True, eq=False)
class Calendar:
    zone: tzinfo = UTC
    holidays: Container[date] = ()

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
        last = self.day(observation)
        if observation.windowed:
            return last in self.holidays
        return last in self.holidays or (observation.at - timedelta(days=1)).astimezone(self.zone).date() in self.holidays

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
    return "start" if day.day <= MONTH_EDGE else "end" if (day + timedelta(days=MONTH_EDGE)).month != day.month else None
