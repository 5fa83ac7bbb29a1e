"""Evaluate the SLAs about time: freshness, frequency and time of availability.

All three are read from the newest value of one date or timestamp, and their result's value is its age in seconds.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from statistics import median_low

from contract_ops.common.formatting import format_duration, format_time, pluralize
from contract_ops.contracts.model import Field, Sla
from contract_ops.model.measurements import FreshnessMetric
from contract_ops.model.results import Result, ResultPoint
from contract_ops.rules.calendars import MAX_CALENDAR_SPAN, calendar_time, is_calendar_day
from contract_ops.rules.results import make_result
from contract_ops.rules.rule import Rule

MAX_CLOCK_SKEW = timedelta(hours=1)  # a row further ahead of the clock than this is misdated

_MIN_GAPS_FOR_CADENCE = 5  # fewer gaps between deliveries do not show what is usual
# A late feed is called dead once its silence is longer than all three of these.
_DEAD_AFTER_USUAL_GAPS = 3
_DEAD_AFTER_LONGEST_GAPS = 1.5
_DEAD_AFTER_SLA_PERIODS = 2

_DAY = timedelta(days=1)
_AGE_UNITS = (_DAY, timedelta(hours=1), timedelta(minutes=1))


def evaluate_freshness(rule: Rule, metric: FreshnessMetric, as_of: datetime) -> Result:
    """Fail if the newest row is older than the SLA allows. Rows dated in the future never count, and are a warning."""
    assert rule.field
    sla: Sla = rule.argument
    expected = _describe_expectation(sla)
    if metric.newest is None:
        return make_result(rule, "fail", _describe_no_rows(metric, as_of), rows=metric.rows, expected=expected)

    age = as_of - metric.newest
    if rule.field.classified:
        age = _round_age_up(age, sla)
    message = f"the newest row is {'up to ' if rule.field.classified else ''}{format_duration(age)} old"
    if not rule.field.private:
        message += f" ({format_time(metric.newest)})"
    if sla.deadline:
        is_late, remark = _compare_with_deadline(sla, metric.newest, as_of)
    else:
        is_late, remark = _compare_with_max_age(sla, rule.field, metric.newest, as_of)
    message += remark

    severity = rule.severity
    if metric.future_rows:
        skew = format_duration(MAX_CLOCK_SKEW)
        message += f", not counting {pluralize(metric.future_rows, 'row')} dated more than {skew} in the future"
        severity = rule.severity if is_late else "warning"
    fails = is_late or metric.future_rows
    return make_result(
        rule,
        "fail" if fails else "pass",
        message,
        age.total_seconds(),
        severity=severity,
        rows=metric.rows,
        expected=expected,
    )


def _round_age_up(age: timedelta, sla: Sla) -> timedelta:
    """Round an age up to the largest unit that fits into the SLA, as the exact age gives the newest value away."""
    unit = next((unit for unit in _AGE_UNITS if unit <= (sla.within or _DAY)), _AGE_UNITS[-1])
    return math.ceil(age / unit) * unit


def _describe_no_rows(metric: FreshnessMetric, as_of: datetime) -> str:
    """Return why the table has no newest row."""
    if metric.dated_rows:
        return f"every row is dated in the future of {format_time(as_of)}"
    return f"every timestamp is null in {pluralize(metric.rows, 'row')}" if metric.rows else "there are no rows"


def _compare_with_deadline(sla: Sla, newest: datetime, as_of: datetime) -> tuple[bool, str]:
    """Return whether a day's data missed its deadline, and what to add to the message."""
    due = _last_deadline(sla, as_of)
    is_late = calendar_time(sla.calendar, newest, due) >= _DAY
    return is_late, f"; the last delivery was due at {format_time(due)}" if is_late else ""


def _compare_with_max_age(sla: Sla, field: Field, newest: datetime, as_of: datetime) -> tuple[bool, str]:
    """Return whether the newest row is too old by the SLA's calendar, and what to add to the message."""
    assert sla.within is not None
    counted_age = calendar_time(sla.calendar, newest, as_of)
    # A date does not say when in its day the row arrived, so a daily feed gets that day.
    grace = _DAY if sla.kind == "frequency" and field.type == "date" else timedelta()
    shown_age = _round_age_up(counted_age, sla) if field.classified else counted_age
    remark = f", of which its calendar counts {format_duration(shown_age)}" if counted_age < as_of - newest else ""
    return counted_age > sla.within + grace, remark


def _last_deadline(sla: Sla, as_of: datetime) -> datetime:
    """Return the latest deadline that has passed on one of the calendar's days."""
    assert sla.deadline
    today = datetime.combine(as_of.astimezone(sla.deadline.tzinfo).date(), sla.deadline)
    deadlines = (today - days * _DAY for days in range(MAX_CALENDAR_SPAN.days))
    passed = (due for due in deadlines if due <= as_of and is_calendar_day(sla.calendar, due.date()))
    return next(passed, today).astimezone(UTC)


def _describe_expectation(sla: Sla) -> str:
    """Return what the SLA expects, such as "at most 6 h old"."""
    if sla.within is None:
        return f"each day's data by {sla.stated}"
    if sla.kind == "frequency":
        return f"new data at least every {format_duration(sla.within)}"
    return f"at most {format_duration(sla.within)} old"


def classify_late_feed(rule: Rule, result: Result, past: Sequence[ResultPoint], as_of: datetime) -> Result:
    """Give a failed SLA the cause `late` or `dead`, by comparing the silence with the gaps that earlier runs saw."""
    sla: Sla = rule.argument
    has_exact_ages = rule.field is not None and not rule.field.classified
    if result.health != "fail" or result.value is None or not has_exact_ages:
        return result
    gaps = _gaps_between_deliveries(sla, [*past, ResultPoint(as_of, result.status, result.value)])
    if len(gaps) < _MIN_GAPS_FOR_CADENCE:
        return result
    silence = calendar_time(sla.calendar, as_of - timedelta(seconds=result.value), as_of)
    dead_after = max(
        _DEAD_AFTER_USUAL_GAPS * median_low(gaps),
        _DEAD_AFTER_LONGEST_GAPS * max(gaps),
        _DEAD_AFTER_SLA_PERIODS * (sla.within or _DAY),
    )
    if silence > dead_after:
        remark = f"the feed looks dead: its longest gap before was {format_duration(max(gaps))}"
        return replace(result, cause="dead", message=f"{result.message}; {remark}")
    return replace(result, cause="late", message=f"{result.message}; by its own rhythm the feed is late, not dead")


def _gaps_between_deliveries(sla: Sla, points: Sequence[ResultPoint]) -> list[timedelta]:
    """Return the calendar time between consecutive deliveries. Each run's age of the newest row dates one of them."""
    newest_rows = (point.at - timedelta(seconds=point.value) for point in points if point.value is not None)
    deliveries = sorted({newest.replace(microsecond=0) for newest in newest_rows})
    return [calendar_time(sla.calendar, earlier, later) for earlier, later in pairwise(deliveries)]
