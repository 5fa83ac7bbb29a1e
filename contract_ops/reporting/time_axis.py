"""Choose the dates that label a chart's time axis."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime, timedelta

_MAX_TICKS = 5
_MINUTE, _HOUR, _DAY, _MONTH = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1), timedelta(days=30)
_STEPS = (
    *(count * _MINUTE for count in (1, 2, 5, 10, 15, 30)),
    *(count * _HOUR for count in (1, 2, 3, 6, 12)),
    *(count * _DAY for count in (1, 2, 4, 7, 14)),
    *(count * _MONTH for count in (1, 2, 3, 6, 12, 24, 60, 120, 240, 600, 1200, 6000, 24000)),
)


def choose_ticks(first: datetime, last: datetime) -> list[tuple[datetime, str]]:
    """Return a few round times from `first` to `last`, in their time zone, each with its label.

    The first label is a whole date, and the others leave out what they share with the one before.
    """
    step = next((step for step in _STEPS if (last - first) / step < _MAX_TICKS), _STEPS[-1])
    times = [time for time in _list_round_times(first, last, step) if time >= first] or [last]
    return [(time, _label(time, before, step)) for time, before in zip(times, [None, *times], strict=False)]


def _list_round_times(first: datetime, last: datetime, step: timedelta) -> Iterator[datetime]:
    """Yield the multiples of a step on the wall clock up to `last`, beginning a little before `first`."""
    time = first.replace(hour=0, minute=0, second=0, microsecond=0)
    if step >= _MONTH:
        months = step // _MONTH
        numbers = range(first.year * 12 + first.month - 1, last.year * 12 + last.month)
        yield from (time.replace(number // 12, number % 12 + 1, 1) for number in numbers if number % months == 0)
        return
    while time <= last:
        yield time
        time += step


def _label(time: datetime, before: datetime | None, step: timedelta) -> str:
    """Return a tick's label, given the tick before it."""
    year = "" if before and before.year == time.year else f" {time.year}"
    if step >= _MONTH:
        return str(time.year) if step >= 12 * _MONTH else f"{time:%b}{year}"
    if step >= _DAY:
        return f"{time.day} {time:%b}{year}"
    if not before:
        return f"{time.day} {time:%b %H:%M %Z}"
    return f"{time:%H:%M}" if before.day == time.day else f"{time.day} {time:%b}"
