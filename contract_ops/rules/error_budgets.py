"""Judge a promise over time: its attainment, what is left of its error budget, and how fast that is burning."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from contract_ops.common.formatting import format_duration, format_number
from contract_ops.contracts.model import Severity, Sla, SlaCalendar
from contract_ops.model.results import Result, ResultPoint
from contract_ops.rules.calendars import calendar_time
from contract_ops.rules.results import make_result
from contract_ops.rules.rule import Rule

BUDGET_BURNING, BUDGET_SPENT = "budget_burning", "budget_spent"  # causes
MAX_RUN_GAP_INTERVALS = 1.5  # intervals of the schedule; a longer gap between two runs was partly unwatched
SHORT_WINDOW = 12  # how many times shorter the window is which shows that the burn goes on


@dataclass(frozen=True)
class Burn:
    """This share of the budget going in this part of the objective's window."""

    share: float
    part: float
    severity: Severity


# For 30 days these are 1 hour, 6 hours and 3 days, as in the Site Reliability Workbook.
BURNS = (Burn(0.02, 1 / 720, "error"), Burn(0.05, 1 / 120, "error"), Burn(0.1, 1 / 10, "warning"))


@dataclass(frozen=True)
class _Stretch:
    start: datetime
    end: datetime
    kept: bool


def evaluate_error_budget(rule: Rule, points: Sequence[ResultPoint], as_of: datetime, interval: timedelta) -> Result:
    """`points` are the promise's verdicts, oldest first. Each speaks for the time since the one before."""
    promise: Sla = rule.argument
    assert promise.objective
    window, calendar = promise.objective.window, promise.calendar
    allowed = 1 - float(promise.objective.target_percent) / 100
    stretches = _stretches(points, interval)
    good, bad = _times(stretches, calendar, as_of - window, as_of)
    if not good + bad:
        return make_result(rule, "skip", f"the promise was not measured in the last {format_duration(window)}")
    whole = calendar_time(calendar, as_of - window, as_of).total_seconds()
    unwatched = calendar_time(calendar, max(stretches[0].start, as_of - window), as_of).total_seconds() - good - bad
    budget = allowed * (whole - unwatched)  # time that was not measured earns none
    left = max(1 - bad / budget, -99.0) if budget > 0 else float(not bad)
    figures = {"attainment": 100 * good / (good + bad), "unknown": max(100 * (1 - (good + bad) / whole), 0.0)}
    message = f"{_percent(100 * left)} of the error budget is left" if left > 0 else "the error budget is spent"
    record = f"kept {_percent(figures['attainment'])} of the time measured"
    record += f", and {_percent(figures['unknown'])} of the window is unknown" if figures["unknown"] >= 0.05 else ""
    expected = f"kept {format_number(promise.objective.target_percent)}% of {format_duration(window)}"
    common: dict[str, Any] = {
        "value": round(100 * left, 2),
        "expected": expected,
        "figures": {k: round(v, 4) for k, v in figures.items()},
    }
    for burn in BURNS:
        long = max(window * burn.part, interval)
        spent = _times(stretches, calendar, as_of - long, as_of)[1]
        lately = _times(stretches, calendar, as_of - long / SHORT_WINDOW, as_of)[1]
        rate = spent / long.total_seconds() / allowed if allowed else float(bool(spent)) / burn.part
        limit = burn.share * allowed * whole
        if lately and spent >= limit and lately >= limit / SHORT_WINDOW:
            burning = f"in the last {format_duration(long)} it burned {rate:,.0f} times as fast as it may"
            return make_result(
                rule,
                "fail",
                f"{message}; {burning}; {record}",
                severity=burn.severity,
                cause=BUDGET_BURNING,
                estimate=round(rate, 1),
                **common,
            )
    if left <= 0:
        return make_result(rule, "fail", f"{message}; {record}", severity="warning", cause=BUDGET_SPENT, **common)
    return make_result(rule, "pass", f"{message}; {record}", **common)


def _stretches(points: Sequence[ResultPoint], interval: timedelta) -> list[_Stretch]:
    measured = sorted(
        {point.at: point.status == "pass" for point in points if point.status in ("pass", "fail")}.items()
    )
    stretches: list[_Stretch] = []
    for at, kept in measured:
        joined = stretches and at - stretches[-1].end <= MAX_RUN_GAP_INTERVALS * interval
        start = stretches[-1].end if joined else at - interval
        if joined and stretches[-1].kept == kept:
            start = stretches.pop().start
        stretches.append(_Stretch(start, at, kept))
    return stretches


def _times(
    stretches: Sequence[_Stretch], calendar: SlaCalendar | None, start: datetime, end: datetime
) -> tuple[float, float]:
    """The seconds of a span in which the promise was kept, and those in which it was broken."""
    seconds = {True: 0.0, False: 0.0}
    for each in stretches:
        if each.end > start and each.start < end:
            seconds[each.kept] += calendar_time(calendar, max(each.start, start), min(each.end, end)).total_seconds()
    return seconds[True], seconds[False]


def _percent(value: float) -> str:
    """Rounded down, so that a miss never reads as its target."""
    return f"{int(value * 100 + 1e-6) / 100:g}%" if value > 90 or value < 1 else f"{int(value + 1e-6)}%"
