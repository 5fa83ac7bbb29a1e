"""Decide whether a new schedule leaves bad data unnoticed for longer than the old one."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import cache
from itertools import pairwise, takewhile
from typing import NamedTuple

from cronsim import CronSim

from contract_ops.common.formatting import join_limited, quote_value
from contract_ops.contracts.model import Schedule
from contract_ops.governance.gate import change_types
from contract_ops.governance.gate.change_types import Change

_START = datetime(2024, 1, 1)
_SPAN = timedelta(days=4 * 365 + 1)  # holds every length of month, and several ticks of a yearly schedule
_DAY = timedelta(days=1)
_WAIT_TOLERANCE = 1.01  # the same rhythm on other days differs by less, through the ends of the span and leap days


class _Waits(NamedTuple):
    """How long a fault waits for the next run, in seconds."""

    longest: float
    mean: float


def compare_schedules(old: Schedule, new: Schedule) -> Iterator[Change]:
    """Yield the change to a schedule. It is looser if the longest or the mean wait for a run has grown."""
    if set(old.crons) == set(new.crons):
        if old.timezone != new.timezone:
            yield Change(change_types.DETAIL_CHANGED, f"its schedule is in {new.timezone}, not {old.timezone}")
        return
    waits = zip(_measure_waits(old), _measure_waits(new), strict=True)
    message = f"its schedule went from {_describe(old)} to {_describe(new)}"
    if any(after > before * _WAIT_TOLERANCE for before, after in waits):
        yield Change(change_types.SLO_LOOSENED, f"{message}, so faults are found later")
    else:
        yield Change(change_types.DETAIL_CHANGED, message)


def _describe(schedule: Schedule) -> str:
    """Return a schedule's cron expressions for a message."""
    return join_limited(map(quote_value, schedule.crons))


def _measure_waits(schedule: Schedule) -> _Waits:
    """Return the waits between a schedule's ticks, by the wall clock.

    Days and times of day are listed apart, as a schedule of every minute has two million ticks in the span.
    """
    times_by_day: dict[float, set[str]] = {}
    for cron in schedule.crons:
        minute, hour, days = cron.split(maxsplit=2)
        for day in _list_ticks(f"0 0 {days}", _SPAN):
            times_by_day.setdefault(day, set()).add(f"{minute} {hour} * * *")
    days_ticks = [(day, *_summarize_day(frozenset(times))) for day, times in sorted(times_by_day.items())]
    gaps = [(day + first) - (before + last) for (before, _, last, _), (day, first, _, _) in pairwise(days_ticks)]
    if not gaps:
        return _Waits(math.inf, math.inf)
    counts = Counter(gaps)
    for *_, gaps_in_day in days_ticks:
        counts.update(gaps_in_day)
    total = sum(gap * count for gap, count in counts.items())
    return _Waits(max(counts), sum(gap * gap / 2 * count for gap, count in counts.items()) / total)


@cache
def _summarize_day(crons: frozenset[str]) -> tuple[float, float, Counter[float]]:
    """Return the first and the last tick of a day on which these schedules run, and how often each gap occurs."""
    ticks = sorted({tick for cron in crons for tick in _list_ticks(cron, _DAY)})
    return ticks[0], ticks[-1], Counter(later - earlier for earlier, later in pairwise(ticks))


def _list_ticks(cron: str, span: timedelta) -> list[float]:
    """Return a schedule's ticks in a span that begins at midnight, in seconds from there."""
    ticks = (tick - _START for tick in CronSim(cron, _START - timedelta(seconds=1)))
    return [tick.total_seconds() for tick in takewhile(lambda tick: tick < span, ticks)]
