"""The days that `run --from --to`, or the period that a run in Dagster, asks to have evaluated again."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import date, datetime, timedelta
from itertools import islice
from zoneinfo import ZoneInfo

from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import quote_value
from contract_ops.model.results import Window
from contract_ops.monitor.evaluation import RunInput
from contract_ops.rules.windows import MAX_CATCH_UP_WINDOWS, midnight_of, newest_closed_window, windows_between

_YEARS = range(1001, 9000)  # leaves room in Python's calendar for any window


@dataclass(frozen=True)
class RequestedDays:
    """A range of days in the windows' own time zone, with both ends included."""

    first: date
    last: date | None  # None for up to the newest closed window

    def to_windows(self, run: RunInput) -> list[Window]:
        """Return the closed windows that overlap these days. Data that has no windows has none."""
        if run.location.batches is not None:
            raise ContractOpsError("a batch has no windows to evaluate again; give either the data or the days")
        spec = run.window_spec
        if spec is None:
            return []
        zone = ZoneInfo(spec.timezone)
        end = midnight_of(self.last + timedelta(days=1), zone) if self.last else run.as_of
        return RequestedPeriod(midnight_of(self.first, zone), end).to_windows(run)


@dataclass(frozen=True)
class RequestedPeriod:
    """The period `[start, end)`."""

    start: datetime
    end: datetime

    def to_windows(self, run: RunInput) -> list[Window]:
        """Return the closed windows that overlap this period. Data that has no windows has none."""
        spec = run.window_spec
        if spec is None:
            return []
        end = min(self.end, newest_closed_window(spec, run.as_of).end)
        windows = list(islice(windows_between(spec, self.start, end), MAX_CATCH_UP_WINDOWS + 1))
        if len(windows) > MAX_CATCH_UP_WINDOWS:
            limit = f"{MAX_CATCH_UP_WINDOWS:,} windows of {run.contract.id}"
            raise ContractOpsError(f"those days hold more than {limit}; ask for fewer at a time")
        return windows


def parse_days(start: date | str | None, end: date | str | None) -> RequestedDays | None:
    """Return the days from `start` to `end`, or None if neither is given. Raise `ContractOpsError` for a bad range."""
    if start is None:
        if end is not None:
            raise ContractOpsError("the last day is given without the first; add --from DATE")
        return None
    days = RequestedDays(_parse_day(start), None if end is None else _parse_day(end))
    if days.last and days.last < days.first:
        raise ContractOpsError(f"the first day, {days.first}, is after the last, {days.last}; swap them")
    return days


def _parse_day(given: date | str) -> date:
    """Return a day from its ISO 8601 text. Of a datetime, only the day counts."""
    try:
        day = date.fromisoformat(given) if isinstance(given, str) else given
        if day.year not in _YEARS:
            raise ValueError
    except ValueError:
        raise ContractOpsError(f"{quote_value(given)} is not a day; write it like 2026-03-02") from None
    return day.date() if isinstance(day, datetime) else day
