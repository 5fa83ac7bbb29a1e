"""Divide time into a contract's windows, and choose those that a run measures."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Collection, Iterator
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

from contract_ops.contracts.durations import SECONDS_PER_DAY
from contract_ops.contracts.model import WindowSpec
from contract_ops.model.results import Window

FIRST_RUN_WINDOWS = 90
RECHECKED_WINDOWS = 7  # windows before the newest that are read again on every run
MAX_CATCH_UP_WINDOWS = 10_000  # over a year of hourly windows

_EARLIEST_YEAR = 100  # keeps very long windows inside Python's calendar
_SECONDS_PER_HOUR = 3600


def window_at(spec: WindowSpec, moment: datetime) -> Window:
    """Return the window that contains a moment. Its edges follow the wall clock in the contract's time zone."""
    zone = ZoneInfo(spec.timezone)
    day = moment.astimezone(zone).date()
    if months := spec.every.months:
        first_month = (day.year * 12 + day.month - 1) // months * months
        start, end = _first_day_of(first_month), _first_day_of(first_month + months)
    elif spec.every.seconds >= SECONDS_PER_DAY:
        days = spec.every.seconds // SECONDS_PER_DAY
        start = day - timedelta(days=(day.toordinal() - 1) % days)  # day 1 was a Monday, so weeks begin on one
        end = start + timedelta(days=days)
    else:
        edges = _edges_around(day, spec.every.seconds, zone)
        index = bisect_right(edges, moment)
        return Window(edges[index - 1], edges[index])
    return Window(midnight_of(start, zone), midnight_of(end, zone))


def _first_day_of(month_number: int) -> date:
    """Return the first day of a month, where months are counted from January of the year 0."""
    return date(max(month_number // 12, 2), month_number % 12 + 1, 1)


def midnight_of(day: date, zone: ZoneInfo) -> datetime:
    """Return the moment, in UTC, at which a day begins in a time zone."""
    return datetime.combine(day, time(), zone).astimezone(UTC)


@lru_cache(maxsize=64)
def _edges_around(day: date, seconds: int, zone: ZoneInfo) -> list[datetime]:
    """Return the edges of windows shorter than a day, from the day before `day` to the day after it.

    When the clock repeats an hour, windows of an hour or less repeat too.
    """
    midnight = datetime.combine(day, time(), zone)
    offsets = range(-SECONDS_PER_DAY, 2 * SECONDS_PER_DAY + 1, seconds)
    wall_times = [midnight + timedelta(seconds=offset) for offset in offsets]
    folds = (0, 1) if seconds <= _SECONDS_PER_HOUR else (0,)
    return sorted({wall_time.replace(fold=fold).astimezone(UTC) for wall_time in wall_times for fold in folds})


def newest_closed_window(spec: WindowSpec, as_of: datetime) -> Window:
    """Return the latest window whose end, plus the contract's delay, has passed."""
    return previous_window(spec, window_at(spec, as_of - spec.delay))


def open_windows(spec: WindowSpec, as_of: datetime) -> list[Window]:
    """Return the windows that have begun but are not closed, oldest first. With a delay, there may be several."""
    windows = [window_at(spec, newest_closed_window(spec, as_of).end)]
    while windows[-1].end <= as_of:
        windows.append(window_at(spec, windows[-1].end))
    return windows


def previous_window(spec: WindowSpec, window: Window) -> Window:
    """Return the window that ends where this one starts."""
    return window_at(spec, window.start - timedelta(microseconds=1))


def windows_between(spec: WindowSpec, start: datetime, end: datetime) -> Iterator[Window]:
    """Yield the windows that overlap the period `[start, end)`, oldest first."""
    while start < end:
        window = window_at(spec, start)
        yield window
        start = window.end


def is_window_of(spec: WindowSpec, window: Window) -> bool:
    """Return whether a window is one of the contract's, as a stored one is not after its length or zone has changed."""
    return window_at(spec, window.start) == window


def select_unbroken(evaluated: Collection[Window]) -> list[Window]:
    """Return the latest unbroken series among the evaluated windows, oldest first. That is where a history begins.

    Older windows were evaluated singly, such as that of a stray row dated 1970.
    """
    ordered = sorted(evaluated)
    gaps = (index for index in range(len(ordered) - 1, 0, -1) if ordered[index - 1].end != ordered[index].start)
    return ordered[next(gaps, 0) :]


def windows_to_measure(spec: WindowSpec, as_of: datetime, evaluated: Collection[Window]) -> list[Window]:
    """Return the recent windows, which a run measures whether or not they have changed, oldest first.

    They are the newest closed window, those before it that may have late rows, and those that no run has evaluated.
    """
    windows = [newest_closed_window(spec, as_of)]
    evaluated_until = max((window.end for window in evaluated if window.end <= windows[0].end), default=None)
    max_windows = MAX_CATCH_UP_WINDOWS if evaluated_until else FIRST_RUN_WINDOWS
    while len(windows) < max_windows and windows[-1].start.year > _EARLIEST_YEAR:
        has_caught_up = evaluated_until is not None and windows[-1].start <= evaluated_until
        if has_caught_up and len(windows) > RECHECKED_WINDOWS:
            break
        windows.append(previous_window(spec, windows[-1]))
    return windows[::-1]
