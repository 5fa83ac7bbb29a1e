"""Cut time into a contract's windows."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Collection
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

from contract_ops.contracts.durations import SECONDS_PER_DAY
from contract_ops.contracts.model import WindowSpec
from contract_ops.model.results import Window

FIRST_RUN_WINDOWS = 90
RECHECKED_WINDOWS = 7  # windows before the newest in which late rows are still noticed
MAX_CATCH_UP_WINDOWS = 10_000  # over a year of hourly windows

_TICK = timedelta(microseconds=1)


def window_at(windowing: WindowSpec, moment: datetime) -> Window:
    zone, every = ZoneInfo(windowing.timezone), windowing.every
    day = moment.astimezone(zone).date()
    if every.months:
        first = (day.year * 12 + day.month - 1) // every.months * every.months
        start, end = (date(max(month // 12, 2), month % 12 + 1, 1) for month in (first, first + every.months))
    elif every.seconds >= SECONDS_PER_DAY:
        days = every.seconds // SECONDS_PER_DAY
        start = day - timedelta(days=(day.toordinal() - 1) % days)  # day 1 was a Monday, so weeks begin on one
        end = start + timedelta(days=days)
    else:
        edges = _edges_around(day, every.seconds, zone)
        index = bisect_right(edges, moment)
        return Window(edges[index - 1], edges[index])
    return Window(_midnight(start, zone), _midnight(end, zone))


def _midnight(day: date, zone: ZoneInfo) -> datetime:
    return datetime.combine(day, time(), zone).astimezone(UTC)


@lru_cache(maxsize=64)
def _edges_around(day: date, seconds: int, zone: ZoneInfo) -> list[datetime]:
    """Edges follow the wall clock. When it repeats an hour, windows of an hour or less repeat too."""
    midnight = datetime.combine(day, time(), zone)
    clock = [
        midnight + timedelta(seconds=offset) for offset in range(-SECONDS_PER_DAY, 2 * SECONDS_PER_DAY + 1, seconds)
    ]
    folds = (0, 1) if seconds <= 3600 else (0,)
    return sorted({wall.replace(fold=fold).astimezone(UTC) for wall in clock for fold in folds})


def newest_closed_window(windowing: WindowSpec, as_of: datetime) -> Window:
    return previous_window(windowing, window_at(windowing, as_of - windowing.delay))


def previous_window(windowing: WindowSpec, window: Window) -> Window:
    return window_at(windowing, window.start - _TICK)


def windows_to_measure(windowing: WindowSpec, as_of: datetime, evaluated: Collection[Window]) -> list[Window]:
    """Oldest first: the newest closed window, those that may have late rows, and those that no run has judged."""
    windows = [newest_closed_window(windowing, as_of)]
    reached = max((window.end for window in evaluated if window.end <= windows[0].end), default=None)
    while len(windows) < (MAX_CATCH_UP_WINDOWS if reached else FIRST_RUN_WINDOWS) and windows[-1].start.year > 100:
        if reached and len(windows) > RECHECKED_WINDOWS and windows[-1].start <= reached:
            break
        windows.append(previous_window(windowing, windows[-1]))
    return windows[::-1]
