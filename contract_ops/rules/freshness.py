"""Judge the promises about time: freshness, frequency and time of availability."""

from __future__ import annotations

from datetime import UTC, datetime, timedelta
from typing import Any

from contract_ops.contracts.model import Promise
from contract_ops.measurements import Arrival
from contract_ops.phrases import counted, moment, span
from contract_ops.results import Result
from contract_ops.rules.rule import Rule
from contract_ops.rules.verdicts import verdict

CLOCK_SKEW = timedelta(hours=1)  # a row further ahead of the clock than this is misdated

_DAY = timedelta(days=1)


def judge_arrival(rule: Rule, arrival: Arrival, as_of: datetime) -> Result:
    assert rule.field
    promise: Promise = rule.argument
    wanted: dict[str, Any] = {"rows": arrival.rows, "expected": _expected(promise)}
    ahead = f"{counted(arrival.future, 'row')} dated more than {span(CLOCK_SKEW)} in the future"
    if arrival.newest is None:
        reason = (
            "there are no rows" if not arrival.rows else f"every timestamp is null in {counted(arrival.rows, 'row')}"
        )
        if arrival.dated:
            reason = f"every row is dated in the future of {moment(as_of)}"
        return verdict(rule, "fail", reason, **wanted)
    age = as_of - arrival.newest
    message = f"the newest row is {span(age)} old" + ("" if rule.field.classified else f" ({moment(arrival.newest)})")
    if promise.deadline:
        due = _last_deadline(promise, as_of)
        late = arrival.newest <= due - _DAY
        message += f"; the last delivery was due at {moment(due)}" * late
    else:
        assert promise.within is not None
        # A date does not say when in its day the row arrived, so a daily feed gets that day.
        grace = _DAY if promise.kind == "frequency" and rule.field.type == "date" else timedelta()
        late = age > promise.within + grace
    if arrival.future:
        severity = rule.severity if late else "warning"
        return verdict(
            rule, "fail", f"{message}, not counting {ahead}", age.total_seconds(), severity=severity, **wanted
        )
    return verdict(rule, "fail" if late else "pass", message, age.total_seconds(), **wanted)


def _expected(promise: Promise) -> str:
    if promise.within is None:
        return f"each day's data by {promise.stated}"
    return (
        f"new data at least every {span(promise.within)}"
        if promise.kind == "frequency"
        else f"at most {span(promise.within)} old"
    )


def _last_deadline(promise: Promise, as_of: datetime) -> datetime:
    assert promise.deadline
    today = datetime.combine(as_of.astimezone(promise.deadline.tzinfo).date(), promise.deadline)
    return (today if today <= as_of else today - _DAY).astimezone(UTC)
