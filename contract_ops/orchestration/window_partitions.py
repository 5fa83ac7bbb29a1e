"""Express a contract's windows as Dagster's time partitions.

Partitions follow a cron schedule, which cannot say "every 90 minutes" or "every 2 days". Such a window is several
partitions of the longest length that cron can say and that divides it, and they all show that window.
"""

from __future__ import annotations

from datetime import UTC, datetime, timedelta
from math import gcd
from typing import NamedTuple
from zoneinfo import ZoneInfo

import dagster as dg

from contract_ops.contracts.durations import SECONDS_PER_DAY
from contract_ops.contracts.model import WindowSpec
from contract_ops.model.results import Window
from contract_ops.rules.windows import FIRST_RUN_WINDOWS, newest_closed_window, window_at

MAX_PARTITIONS = 9_000  # at loading; Dagster's pages slow down beyond some ten thousand
EARLIEST_START = datetime(1971, 1, 1, tzinfo=UTC)  # Dagster's cron iterators need a positive timestamp

_DAY_FORMAT, _MINUTE_FORMAT = "%Y-%m-%d", "%Y-%m-%d-%H:%M"
_MONTH = timedelta(days=31)  # at most


class _Step(NamedTuple):
    """The length of a partition."""

    cron: str
    length: timedelta


def build_partitions(spec: WindowSpec, start: datetime) -> dg.TimeWindowPartitionsDefinition:
    """Return the partitions of a contract's windows from a time on. Their keys are in the contract's time zone."""
    step = _choose_step(spec)
    return dg.TimeWindowPartitionsDefinition(
        start=start.astimezone(ZoneInfo(spec.timezone)),
        cron_schedule=step.cron,
        timezone=spec.timezone,
        fmt=_MINUTE_FORMAT if step.length < timedelta(days=1) else _DAY_FORMAT,
    )


def list_partition_keys(partitions: dg.TimeWindowPartitionsDefinition, window: Window) -> list[str]:
    """Return the keys of the partitions that show a window, even if it lies before their start."""
    return list(partitions.get_partition_keys_in_time_window(dg.TimeWindow(window.start, window.end)))


def choose_start(spec: WindowSpec, history_start: datetime | None, now: datetime) -> datetime:
    """Return where the partitions start: with the history or, if there is none yet, where a first run will begin."""
    newest = newest_closed_window(spec, now)
    if history_start is None:
        span = min((newest.end - newest.start) * (FIRST_RUN_WINDOWS - 1), newest.start - EARLIEST_START)
        history_start = newest.start - span + (newest.end - newest.start) / 2
    start = max(min(history_start, newest.start), count_back(spec, MAX_PARTITIONS, now))
    return max(window_at(spec, start).start, EARLIEST_START)


def count_back(spec: WindowSpec, partitions: int, now: datetime) -> datetime:
    """Return the time that lies about this many partitions before the end of the newest closed window."""
    end = now - spec.delay
    return end - min(_choose_step(spec).length * partitions, end - EARLIEST_START)


def _choose_step(spec: WindowSpec) -> _Step:
    """Return the longest step of cron on which every edge of the windows falls."""
    if spec.every.months:
        months = gcd(spec.every.months, 12)
        return _Step(f"0 0 1 {_every(months, 12, first=1)} *", months * _MONTH)
    days, seconds = divmod(spec.every.seconds, SECONDS_PER_DAY)
    if days:
        return _Step("0 0 * * *", timedelta(days=1)) if days % 7 else _Step("0 0 * * 1", timedelta(days=7))
    minutes = gcd(seconds // 60, _clock_change_minutes(spec.timezone) % 60)
    if minutes % 60:
        minutes = gcd(minutes, 60)
        return _Step(f"{_every(minutes, 60)} * * * *", timedelta(minutes=minutes))
    return _Step(f"0 {_every(minutes // 60, 24)} * * *", timedelta(minutes=minutes))


def _every(step: int, cycle: int, first: int = 0) -> str:
    """Return the field of a cron schedule that steps through a cycle, in the form that Dagster is fastest at."""
    if step == cycle:
        return str(first)
    return "*" if step == 1 else f"*/{step}"


def _clock_change_minutes(timezone: str) -> int:
    """Return by how much a zone's summer time differs. On Lord Howe Island that is half an hour."""
    zone, year = ZoneInfo(timezone), datetime.now(UTC).year
    january, july = (zone.utcoffset(datetime(year, month, 1)) or timedelta() for month in (1, 7))
    return abs(july - january) // timedelta(minutes=1)
