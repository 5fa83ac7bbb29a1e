"""Where a window falls in the week, the month and the year's holidays."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo

from contract_ops.drift.forecast import HOUR_SECONDS, WEEK_SECONDS
from contract_ops.model.observations import Observation

MONTH_EDGE_DAYS = 3  # at either end of a month, which leaves room for "the last working day"
MIN_MONTH_APART_DAYS, MAX_MONTH_APART_DAYS = 25, 35  # a month's length, give or take the width of its edge
MAX_BATCH_JITTER_SECONDS = 6 * HOUR_SECONDS  # batches, unlike windows, do not come at exactly the same time each week
DAYLIGHT_SAVING_ZONES = ("America/New_York", "Europe/Berlin", "Australia/Sydney")  # where most data is from
CLOCK_CHANGE_PERIOD = timedelta(days=3)  # from a Sunday's change until the first working day has been evaluated
_INSTANT = timedelta(microseconds=1)


@dataclass(frozen=True)
class Seasonality:
    """A contract's time zone and holidays, by which observations are placed in the calendar."""

    zone: tzinfo = UTC
    holidays: Container[date] | None = field(default=None, compare=False)

    def local_seconds(self, time: datetime) -> float:
        """Return a time as seconds on the local clock, on which every day of the year has 24 hours."""
        return time.astimezone(self.zone).replace(tzinfo=UTC).timestamp()

    def local_start(self, observation: Observation) -> datetime:
        """Return the local time at which a window starts, or at which a batch was first evaluated."""
        start = datetime.fromisoformat(observation.key) if observation.windowed else observation.at
        return start.astimezone(self.zone)

    def local_day(self, observation: Observation) -> date:
        """Return the local date of an observation's last instant."""
        return (observation.at - _INSTANT).astimezone(self.zone).date()

    def is_holiday(self, observation: Observation) -> bool:
        """Return whether an observation holds a holiday's data.

        A batch is taken to hold the day on which it is evaluated, or the day before.
        """
        if self.holidays is None:
            return False
        if self.local_day(observation) in self.holidays:
            return True
        if observation.windowed:
            return False
        day_before = (observation.at - timedelta(days=1)).astimezone(self.zone).date()
        return day_before in self.holidays

    def is_after_clock_change(self, time: datetime) -> bool:
        """Return whether daylight saving time has just begun or ended, here or in one of `DAYLIGHT_SAVING_ZONES`."""
        zones = (self.zone, *map(ZoneInfo, DAYLIGHT_SAVING_ZONES))
        earlier = time - CLOCK_CHANGE_PERIOD
        return any(time.astimezone(zone).utcoffset() != earlier.astimezone(zone).utcoffset() for zone in zones)

    def find_month_before(self, current: Observation, history: Sequence[Observation]) -> list[Observation]:
        """Return the observations at the same edge of the previous month. In the middle of a month there are none."""
        edge = _month_edge(self.local_day(current))
        if not edge:
            return []
        return [
            earlier
            for earlier in history
            if MIN_MONTH_APART_DAYS <= (current.at - earlier.at).days <= MAX_MONTH_APART_DAYS
            and _month_edge(self.local_day(earlier)) == edge
            and (not earlier.windowed or self.local_start(earlier).time() == self.local_start(current).time())
        ]

    def find_weeks_before(self, weeks: int, current: Observation, history: Sequence[Observation]) -> list[Observation]:
        """Return the observations at the same point of the week, this many weeks earlier."""
        target = self.local_seconds(current.at) - weeks * WEEK_SECONDS
        margin = 0 if current.windowed else MAX_BATCH_JITTER_SECONDS
        return [earlier for earlier in history if abs(self.local_seconds(earlier.at) - target) <= margin]


def _month_edge(day: date) -> str | None:
    """Return "start" or "end" for a day at an edge of its month, and None for one in the middle."""
    if day.day <= MONTH_EDGE_DAYS:
        return "start"
    if (day + timedelta(days=MONTH_EDGE_DAYS)).month != day.month:
        return "end"
    return None
