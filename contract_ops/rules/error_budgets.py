"""Evaluate an SLA over time: its attainment, what is left of its error budget, and how fast that is burning.

An objective such as "99% of 30 days" allows the SLA to be breached for 1% of that time, which is its error budget.
The alerts are the multi-window burn-rate alerts of Google's Site Reliability Workbook.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from contract_ops.common.formatting import format_duration, format_number
from contract_ops.contracts.model import Severity, Sla, SlaCalendar
from contract_ops.model.results import Result, ResultPoint
from contract_ops.rules.calendars import calendar_time
from contract_ops.rules.results import make_result
from contract_ops.rules.rule import Rule

# The causes of a failed `errorBudget` result.
BUDGET_BURNING = "budget_burning"
BUDGET_SPENT = "budget_spent"

MAX_RUN_GAP_INTERVALS = 1.5  # a longer gap between two runs, in intervals of the schedule, was partly unmeasured
_SHORT_WINDOW_DIVISOR = 12  # a burn alerts only if it goes on in the last twelfth of its window
_MIN_SHARE_LEFT = -99.0  # keeps a budget that is overspent many times from flattening its chart
_MIN_UNKNOWN_PERCENT_SHOWN = 0.05
_DECIMALS_SHOWN_OUTSIDE = (1, 90)  # percentages in this range are shown whole


@dataclass(frozen=True)
class BurnAlert:
    """An alert for when `budget_share` of the budget goes within `window_share` of the objective's window."""

    budget_share: float
    window_share: float
    severity: Severity


# For an objective of 30 days, these windows are 1 hour, 6 hours and 3 days.
BURN_ALERTS = (BurnAlert(0.02, 1 / 720, "error"), BurnAlert(0.05, 1 / 120, "error"), BurnAlert(0.1, 1 / 10, "warning"))


@dataclass(frozen=True)
class _Period:
    """An unbroken time in which the SLA was measured, and was either met or breached throughout."""

    start: datetime
    end: datetime
    met: bool


@dataclass(frozen=True)
class _Timeline:
    """When an SLA was met and breached, up to `as_of`."""

    periods: Sequence[_Period]
    calendar: SlaCalendar | None
    as_of: datetime

    def seconds(self, lookback: timedelta, *, met: bool) -> float:
        """Return for how many seconds of the last `lookback` the SLA was met, or breached."""
        start = self.as_of - lookback
        overlaps = (
            calendar_time(self.calendar, max(period.start, start), min(period.end, self.as_of))
            for period in self.periods
            if period.met == met and period.end > start and period.start < self.as_of
        )
        return sum(overlap.total_seconds() for overlap in overlaps)

    def seconds_since(self, start: datetime) -> float:
        """Return the seconds from `start` to `as_of` in which the SLA applies."""
        return calendar_time(self.calendar, start, self.as_of).total_seconds()


def evaluate_error_budget(rule: Rule, points: Sequence[ResultPoint], as_of: datetime, interval: timedelta) -> Result:
    """Return the result of an SLA's error budget, whose value is the percentage that is left.

    `points` are the SLA's results, and each stands for the time since the one before. `interval` is the schedule's.
    """
    sla: Sla = rule.argument
    assert sla.objective
    window = sla.objective.window
    timeline = _Timeline(_to_periods(points, interval), sla.calendar, as_of)
    good = timeline.seconds(window, met=True)
    bad = timeline.seconds(window, met=False)
    if not good + bad:
        return make_result(rule, "skip", f"the promise was not measured in the last {format_duration(window)}")

    allowed_share = 1 - float(sla.objective.target_percent) / 100
    total = timeline.seconds_since(as_of - window)
    unmeasured = timeline.seconds_since(max(timeline.periods[0].start, as_of - window)) - good - bad
    budget = allowed_share * (total - unmeasured)  # time that was not measured earns none
    share_left = max(1 - bad / budget, _MIN_SHARE_LEFT) if budget > 0 else float(not bad)
    attainment = 100 * good / (good + bad)
    unknown = max(100 * (1 - (good + bad) / total), 0.0)

    headline = _describe_budget_left(share_left)
    record = _describe_attainment(attainment, unknown)
    result = make_result(
        rule,
        "pass",
        f"{headline}; {record}",
        round(100 * share_left, 2),
        expected=f"kept {format_number(sla.objective.target_percent)}% of {format_duration(window)}",
        figures={"attainment": round(attainment, 4), "unknown": round(unknown, 4)},
    )
    for alert in BURN_ALERTS:
        lookback = max(window * alert.window_share, interval)
        if _is_burning(timeline, lookback, max_seconds=alert.budget_share * allowed_share * total):
            rate = _burn_rate(timeline, lookback, allowed_share, alert)
            burning = f"in the last {format_duration(lookback)} it burned {rate:,.0f} times as fast as it may"
            failure = replace(result, status="fail", severity=alert.severity, cause=BUDGET_BURNING)
            return replace(failure, message=f"{headline}; {burning}; {record}", estimate=round(rate, 1))
    if share_left <= 0:
        return replace(result, status="fail", severity="warning", cause=BUDGET_SPENT)
    return result


def _is_burning(timeline: _Timeline, lookback: timedelta, max_seconds: float) -> bool:
    """Return whether the SLA was breached for `max_seconds` of the lookback, and at that pace in its last part too."""
    breached = timeline.seconds(lookback, met=False)
    breached_lately = timeline.seconds(lookback / _SHORT_WINDOW_DIVISOR, met=False)
    return breached_lately > 0 and breached >= max_seconds and breached_lately >= max_seconds / _SHORT_WINDOW_DIVISOR


def _burn_rate(timeline: _Timeline, lookback: timedelta, allowed_share: float, alert: BurnAlert) -> float:
    """Return how many times faster than the objective allows the budget went during the lookback."""
    if not allowed_share:  # with an objective of 100%, any breach spends the whole budget
        return 1 / alert.window_share
    return timeline.seconds(lookback, met=False) / lookback.total_seconds() / allowed_share


def _to_periods(points: Sequence[ResultPoint], interval: timedelta) -> list[_Period]:
    """Merge an SLA's results into periods, oldest first. After a gap, a result stands for only one interval."""
    met_by_time = {point.at: point.status == "pass" for point in points if point.status in ("pass", "fail")}
    periods: list[_Period] = []
    for time, met in sorted(met_by_time.items()):
        if not periods or time - periods[-1].end > MAX_RUN_GAP_INTERVALS * interval:
            periods.append(_Period(time - interval, time, met))
        elif periods[-1].met == met:
            periods[-1] = _Period(periods[-1].start, time, met)
        else:
            periods.append(_Period(periods[-1].end, time, met))
    return periods


def _describe_budget_left(share_left: float) -> str:
    """Return the first clause of a budget's message."""
    if share_left > 0:
        return f"{_format_percent(100 * share_left)} of the error budget is left"
    return "the error budget is spent"


def _describe_attainment(attainment: float, unknown: float) -> str:
    """Return for what percentage of the time the SLA was met, and how much of the window was not measured."""
    description = f"kept {_format_percent(attainment)} of the time measured"
    if unknown >= _MIN_UNKNOWN_PERCENT_SHOWN:
        description += f", and {_format_percent(unknown)} of the window is unknown"
    return description


def _format_percent(value: float) -> str:
    """Format a percentage rounded down, so that a miss never reads as its target."""
    float_error = 1e-6
    low, high = _DECIMALS_SHOWN_OUTSIDE
    if low <= value <= high:
        return f"{int(value + float_error)}%"
    return f"{int(value * 100 + float_error) / 100:g}%"
