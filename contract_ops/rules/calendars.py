"""Count time by an SLA's calendar of working days, and list the ticks of a contract's schedule."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from heapq import merge
from itertools import groupby, islice, pairwise
from statistics import median_low
from zoneinfo import ZoneInfo

from contract_ops.contracts.holidays import holiday_dates
from contract_ops.contracts.model import Schedule, SlaCalendar
from contract_ops.rules.windows import midnight_of

MAX_CALENDAR_SPAN = timedelta(days=800)  # further back than this every day counts, which bounds the loop over days
_TICKS_FOR_USUAL_INTERVAL = 12
_DAY = timedelta(days=1)


def is_calendar_day(calendar: SlaCalendar | None, day: date) -> bool:
    """Return whether an SLA applies on this day. Without a calendar, it applies on every day."""
    return calendar is None or (day.weekday() in calendar.days and day not in holiday_dates(calendar.holidays))


def calendar_time(calendar: SlaCalendar | None, start: datetime, end: datetime) -> timedelta:
    """Return how much of the period from `start` to `end` falls on the calendar's days."""
    counted = end - start
    if calendar is None or counted <= timedelta():
        return counted
    if counted >= MAX_CALENDAR_SPAN:
        start = end - MAX_CALENDAR_SPAN
    zone = ZoneInfo(calendar.timezone)
    day = start.astimezone(zone).date()
    while (day_start := midnight_of(day, zone)) < end:
        if not is_calendar_day(calendar, day):
            counted -= min(midnight_of(day + _DAY, zone), end) - max(day_start, start)
        day += _DAY
    return counted


def ticks_before(schedule: Schedule, time: datetime) -> Iterator[datetime]:
    """Yield the times at which the schedule ran before `time`, latest first, in UTC."""
    from cronsim import CronSim

    local_time = time.astimezone(ZoneInfo(schedule.timezone))
    ticks_by_cron = (
        (tick.astimezone(UTC) for tick in CronSim(cron, local_time, reverse=True)) for cron in schedule.crons
    )
    return (tick for tick, _ in groupby(merge(*ticks_by_cron, reverse=True)))


def next_tick(schedule: Schedule, time: datetime) -> datetime | None:
    """Return the schedule's first tick after `time` in UTC, or None if it has none."""
    from cronsim import CronSim

    local_time = time.astimezone(ZoneInfo(schedule.timezone))
    ticks = (next(CronSim(cron, local_time), None) for cron in schedule.crons)
    return min((tick.astimezone(UTC) for tick in ticks if tick), default=None)


def usual_interval(schedule: Schedule, time: datetime) -> timedelta:
    """Return the median gap between the schedule's last ticks before `time`."""
    ticks = islice(ticks_before(schedule, time), _TICKS_FOR_USUAL_INTERVAL)
    gaps = [later - earlier for later, earlier in pairwise(ticks)]
    return median_low(gaps or [_DAY])
