"""Make the newest report speak for the whole table, and not only for its own window.

A rule's result fails if the rule has a recent breach anywhere: in an older window, in an open one, or in the rows that
have no window. An older breach adds an `unrepaired` warning. A result that is changed here keeps the window's own in
`window_result`, which is what time series and the board's strip count.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from contract_ops.common.formatting import format_time, pluralize
from contract_ops.model.breaches import Breach, BreachState, ScopeResult
from contract_ops.model.concentration import MIN_SHARE
from contract_ops.model.measurements import MAX_SAMPLES, Scope
from contract_ops.model.results import UNREPAIRED, Report, Result, Segment, Window
from contract_ops.rules.breaches import BreachClock, Breaches

_MAX_SCOPES_DESCRIBED = 3


def apply_breaches(report: Report, breaches: Breaches, clock: BreachClock) -> Report:
    """Return the report with every breach that lies outside its own window, and without those that were waived."""
    by_rule: dict[str, list[Breach]] = defaultdict(list)
    for breach in sorted(breaches.values(), key=lambda breach: _newest_first(breach.latest.scope)):
        by_rule[breach.latest.result.id].append(breach)
    results = []
    for result in report.results:
        results += _apply_to_result(result, report.window, by_rule[result.id], clock)
    return replace(report, results=tuple(results))


def _apply_to_result(
    own: Result, window: Window | None, breaches: Sequence[Breach], clock: BreachClock
) -> list[Result]:
    """Return one rule's result for the whole table, followed by its `unrepaired` warning if it has one."""
    own_scope = window if own.windowed else None
    own_breach = next((breach for breach in breaches if breach.latest.scope == own_scope), None)
    if own.status != "fail":
        own_breach = None  # it was not measured this time, or the report is about a batch
    elsewhere = [breach for breach in breaches if breach is not own_breach and breach.latest.scope is not None]
    recent = [breach.latest for breach in elsewhere if clock.is_recent(breach)]
    unrepaired = [
        breach.latest for breach in elsewhere if breach.state is BreachState.OPEN and not clock.is_recent(breach)
    ]
    result = _apply_waivers(own, own_breach, elsewhere)
    if recent and own.status != "error":
        result = add_failures(result, recent, window)
    if result is not own:
        result = replace(result, windowed=False, window_result=own)
    return [result, _warn_of_unrepaired(own, unrepaired)] if unrepaired else [result]


def _apply_waivers(own: Result, own_breach: Breach | None, elsewhere: Sequence[Breach]) -> Result:
    """Return a result as a pass if its bad rows were waived. A pass says if it leaves out bad rows elsewhere."""
    result = own
    if own_breach and own_breach.state is not BreachState.OPEN:
        result = replace(own, status="pass", samples=(), message=f"{own.message}; waived: {own_breach.waiver}")
    closed = [breach.latest for breach in elsewhere if breach.state is not BreachState.OPEN]
    if closed and result.status == "pass":
        remark = f"not counting {pluralize(len(closed), 'known failure')} in other windows, waived or closed"
        remark += f": {_combine(closed, None).message}"
        result = replace(result, message=f"{result.message}; {remark}")
    return result


def add_failures(own: Result, failures: Sequence[ScopeResult], newest_window: Window | None) -> Result:
    """Return a rule's result as a failure that tells of its failures in other scopes, and of its own if it has one."""
    if own.status == "fail":
        failures = [ScopeResult(newest_window, own), *failures]
    combined = _combine(failures, newest_window)
    severities = {failure.result.severity for failure in failures}
    return replace(
        combined,
        severity="error" if "error" in severities else "warning",
        runbook=own.runbook,
        planned_id=own.planned_id,
        window_result=own.window_result or own,
    )


def _warn_of_unrepaired(own: Result, failures: Sequence[ScopeResult]) -> Result:
    """Return the warning that a rule's older failures are still in the data."""
    combined = _combine(failures, None)
    return replace(
        combined,
        id=f"{own.id}.{UNREPAIRED}",
        rule=UNREPAIRED,
        severity="warning",
        message=f"{own.rule} still fails on older data: {combined.message}",
        cause=own.rule,
        runbook=own.runbook,
        planned_id=own.planned_id,
    )


def _combine(failures: Sequence[ScopeResult], newest_window: Window | None) -> Result:
    """Return one failure that lists several, each with where it is. Counts of bad rows are added up."""
    results = [failure.result for failure in failures]
    shown = failures[:_MAX_SCOPES_DESCRIBED]
    message = "; ".join(
        f"{describe_scope(failure.scope, newest_window)}, {failure.result.message}" for failure in shown
    )
    if hidden := len(failures) - len(shown):
        message += f"; and in {pluralize(hidden, 'more window')}"
    samples = tuple(sample for result in results for sample in result.samples)[:MAX_SAMPLES]
    combined = replace(
        results[0],
        message=message,
        samples=samples,
        windowed=False,
        scopes=tuple(failure.scope if isinstance(failure.scope, Window) else None for failure in failures),
        finding_ids=tuple(dict.fromkeys(found for result in results for found in result.finding_ids)),
        error_finding_ids=tuple(dict.fromkeys(found for result in results for found in result.error_finding_ids)),
    )
    if not all(result.counts_rows for result in results):
        return combined
    return replace(
        combined,
        value=sum(result.value or 0 for result in results),
        rows=sum(result.rows or 0 for result in results),
        segment=_find_common_segment(results),
    )


def _find_common_segment(results: Sequence[Result]) -> Segment | None:
    """Return the segment that is known to hold most of the bad rows of several failures, if there is one."""
    rows_by_segment: dict[Segment, int] = defaultdict(int)
    for result in results:
        if result.segment and result.segment.share and result.value:
            rows_by_segment[replace(result.segment, share=None)] += round(result.segment.share * result.value)
    all_rows = sum(result.value or 0 for result in results)
    common = (replace(segment, share=rows / all_rows) for segment, rows in rows_by_segment.items())
    return next((segment for segment in common if (segment.share or 0) >= MIN_SHARE), None)


def describe_scope(scope: Scope, newest_window: Window | None) -> str:
    """Return where some rows are, as the start of a sentence: "in the window of 2026-03-10"."""
    if not isinstance(scope, Window):
        return "where the time is null, unreadable or in the future"
    is_open = newest_window is not None and scope > newest_window
    starts_at_midnight = scope.start.timestamp() % timedelta(days=1).total_seconds() == 0
    if scope.end - scope.start == timedelta(days=1) and starts_at_midnight:
        name = f"of {scope.start:%Y-%m-%d}"
    else:
        name = f"from {format_time(scope.start)}"
    return f"in the open window {name}" if is_open else f"in the window {name}"


def _newest_first(scope: Scope) -> timedelta:
    """Return a key that sorts the rows with no window first, and then windows from the newest to the oldest."""
    end_of_time = datetime.max.replace(tzinfo=UTC)
    return end_of_time - scope.start if isinstance(scope, Window) else timedelta()
