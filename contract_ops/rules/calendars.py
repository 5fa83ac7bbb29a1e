"""Time as a promise's calendar counts it, and as a contract's schedule divides it."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta
from heapq import merge
from itertools import groupby, islice, pairwise
from statistics import median_low
from zoneinfo import ZoneInfo

from contract_ops.contracts.holidays import holiday_dates
from contract_ops.contracts.model import Schedule, SlaCalendar

MAX_CALENDAR_SPAN = timedelta(days=800)  # beyond this every day counts, which saves a walk through the centuries
_DAY = timedelta(days=1)


def is_calendar_day(calendar: SlaCalendar | None, day: date) -> bool:
    return calendar is None or (day.weekday() in calendar.days and day not in holiday_dates(calendar.holidays))


def calendar_time(calendar: SlaCalendar | None, start: datetime, end: datetime) -> timedelta:
    """How much of the span falls on the calendar's days."""
    total = end - start
    if calendar is None or total <= timedelta():
        return total
    zone, start = ZoneInfo(calendar.timezone), start if total < MAX_CALENDAR_SPAN else end - MAX_CALENDAR_SPAN
    day = start.astimezone(zone).date()
    while (midnight := datetime.combine(day, time(), zone).astimezone(UTC)) < end:
        if not is_calendar_day(calendar, day):
            total -= min(datetime.combine(day + _DAY, time(), zone).astimezone(UTC), end) - max(midnight, start)
        day += _DAY
    return total


def ticks_before(schedule: Schedule, moment: datetime) -> Iterator[datetime]:
    """The latest first."""
    from cronsim import CronSim

    local = moment.astimezone(ZoneInfo(schedule.timezone))
    each = ((tick.astimezone(UTC) for tick in CronSim(cron, local, reverse=True)) for cron in schedule.crons)
    return (tick for tick, _ in groupby(merge(*each, reverse=True)))


def usual_interval(schedule: Schedule, moment: datetime) -> timedelta:
    gaps = [later - earlier for later, earlier in pairwise(islice(ticks_before(schedule, moment), 12))]
    return median_low(gaps or [_DAY])
