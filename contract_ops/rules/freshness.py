"""Judge the promises about time: freshness, frequency and time of availability."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from statistics import median_low
from typing import Any

from contract_ops.common.formatting import format_duration, format_time, pluralize
from contract_ops.contracts.model import Sla
from contract_ops.model.measurements import FreshnessMetric
from contract_ops.model.results import Result, ResultPoint
from contract_ops.rules.calendars import MAX_CALENDAR_SPAN, calendar_time, is_calendar_day
from contract_ops.rules.results import make_result
from contract_ops.rules.rule import Rule

MAX_CLOCK_SKEW = timedelta(hours=1)  # a row further ahead of the clock than this is misdated

KNOWN_RHYTHM = 5  # gaps between deliveries
DEAD_AFTER = 3  # usual gaps

_DAY = timedelta(days=1)


def evaluate_freshness(rule: Rule, arrival: FreshnessMetric, as_of: datetime) -> Result:
    assert rule.field
    promise: Sla = rule.argument
    wanted: dict[str, Any] = {"rows": arrival.rows, "expected": _expected(promise)}
    ahead = f"{pluralize(arrival.future_rows, 'row')} dated more than {format_duration(MAX_CLOCK_SKEW)} in the future"
    if arrival.newest is None:
        reason = (
            "there are no rows" if not arrival.rows else f"every timestamp is null in {pluralize(arrival.rows, 'row')}"
        )
        if arrival.dated_rows:
            reason = f"every row is dated in the future of {format_time(as_of)}"
        return make_result(rule, "fail", reason, **wanted)
    age = as_of - arrival.newest
    message = f"the newest row is {format_duration(age)} old" + (
        "" if rule.field.classified else f" ({format_time(arrival.newest)})"
    )
    counting = calendar_time(promise.calendar, arrival.newest, as_of)
    if counting < age and not promise.deadline:
        message += f", of which its calendar counts {format_duration(counting)}"
    if promise.deadline:
        due = _last_deadline(promise, as_of)
        late = calendar_time(promise.calendar, arrival.newest, due) >= _DAY
        message += f"; the last delivery was due at {format_time(due)}" * late
    else:
        assert promise.within is not None
        # A date does not say when in its day the row arrived, so a daily feed gets that day.
        grace = _DAY if promise.kind == "frequency" and rule.field.type == "date" else timedelta()
        late = counting > promise.within + grace
    if arrival.future_rows:
        severity = rule.severity if late else "warning"
        return make_result(
            rule, "fail", f"{message}, not counting {ahead}", age.total_seconds(), severity=severity, **wanted
        )
    return make_result(rule, "fail" if late else "pass", message, age.total_seconds(), **wanted)


def classify_late_feed(rule: Rule, result: Result, past: Sequence[ResultPoint], as_of: datetime) -> Result:
    """Say which a late feed is, by the gaps that earlier runs saw between its deliveries."""
    promise: Sla = rule.argument
    if result.health != "fail" or result.value is None:
        return result
    ages = [*((point.at, point.value) for point in past if point.value is not None), (as_of, result.value)]
    deliveries = sorted({(at - timedelta(seconds=age)).replace(microsecond=0) for at, age in ages})
    gaps = [calendar_time(promise.calendar, before, after) for before, after in pairwise(deliveries)]
    if len(gaps) < KNOWN_RHYTHM:
        return result
    silence = calendar_time(promise.calendar, as_of - timedelta(seconds=result.value), as_of)
    usual, longest = median_low(gaps), max(gaps)
    if silence > max(DEAD_AFTER * usual, 1.5 * longest, 2 * (promise.within or _DAY)):
        reading = f"the feed looks dead: its longest gap before was {format_duration(longest)}"
        return replace(result, cause="dead", message=f"{result.message}; {reading}")
    return replace(result, cause="late", message=f"{result.message}; by its own rhythm the feed is late, not dead")


def _expected(promise: Sla) -> str:
    if promise.within is None:
        return f"each day's data by {promise.stated}"
    return (
        f"new data at least every {format_duration(promise.within)}"
        if promise.kind == "frequency"
        else f"at most {format_duration(promise.within)} old"
    )


def _last_deadline(promise: Sla, as_of: datetime) -> datetime:
    assert promise.deadline
    today = datetime.combine(as_of.astimezone(promise.deadline.tzinfo).date(), promise.deadline)
    deadlines = (today - days * _DAY for days in range(MAX_CALENDAR_SPAN.days))
    return next(
        (due for due in deadlines if due <= as_of and is_calendar_day(promise.calendar, due.date())), today
    ).astimezone(UTC)
