"""Follow a `metric` rule that has no limit from window to window, as a field's drift is, and word its result."""

from __future__ import annotations

from typing import Any

import numpy as np

from contract_ops.common.formatting import format_number, pluralize
from contract_ops.drift.baseline import Baseline
from contract_ops.drift.causes.diagnosis import diagnose
from contract_ops.drift.causes.metrics import GroupForecast, describe_value, forecast_groups
from contract_ops.drift.field_history import MIN_BASELINE_WINDOWS, FieldHistory
from contract_ops.drift.lifecycle import DriftOutcome, follow_findings
from contract_ops.drift.messages import describe_learning, describe_outcome
from contract_ops.model.observations import DriftState
from contract_ops.model.results import ExpectedRange


def evaluate_against_past(
    history: FieldHistory, tolerance: float, name: str
) -> tuple[dict[str, Any], list[DriftState]]:
    """Return the fields of a metric's `Result`, and the states to store with the window. Messages call it `name`."""
    baseline = Baseline.select(history, tolerance)
    with np.errstate(all="ignore"):  # a value that does not exist is NaN, and gets no forecast
        outcome = follow_findings(baseline, diagnose(baseline), diagnose)
        # A finding that lies on top of another was found against that one's level.
        older_starts = [failure.state.since for failure in outcome.failures[:-1]]
        forecasts = forecast_groups(baseline.at_level_of(older_starts) if older_starts else baseline)
    if outcome.finding:
        shown = next((forecast for forecast in forecasts if forecast.segment == outcome.finding.segment), None)
        attributes = describe_outcome(outcome, name)
        if _is_widespread(forecasts):
            attributes["segment"] = None
    else:
        shown = next(iter(forecasts), None)
        attributes = _describe_no_finding(outcome, forecasts, name)
    ranges = tuple(ExpectedRange("value", group.low, group.high, group.segment) for group in forecasts)
    return attributes | _list_figures(outcome, shown) | {"expected_ranges": ranges}, outcome.states


def _is_widespread(forecasts: list[GroupForecast]) -> bool:
    """Return whether most groups are outside their range, so that the trouble is not in any one of them."""
    unexpected = sum(forecast.is_unexpected for forecast in forecasts)
    return unexpected > max(len(forecasts) / 2, 1)


def _list_figures(outcome: DriftOutcome, shown: GroupForecast | None) -> dict[str, Any]:
    """Return a result's value and expected range, which are those of one group.

    A metric with groups has a value only for a finding, so that its history is no mix of different groups.
    """
    baseline = outcome.baseline
    if shown is None:
        metric = baseline.current.profile.metrics[baseline.path]
        return {"value": None if metric.by else next(iter(metric.values.values()))}
    where = f" where {shown.segment}" if shown.segment else ""
    figures = {"expected_low": shown.low, "expected_high": shown.high}
    value = shown.value if outcome.finding or not shown.segment else None
    return {"value": value, "expected": shown.expected + where, "figures": figures}


def _describe_no_finding(outcome: DriftOutcome, forecasts: list[GroupForecast], name: str) -> dict[str, Any]:
    """Return the status and message of a pass, or of a skip if a change could not have been seen."""
    baseline = outcome.baseline
    metric = baseline.current.profile.metrics[baseline.path]
    if forecasts and not forecasts[0].is_unexpected:
        message = f"{name} {describe_value(forecasts[0])}, within the expected {forecasts[0].expected}"
        if len(forecasts) > 1:
            message += f", and as expected in {pluralize(len(forecasts) - 1, 'more group')}"
        return {"status": "pass", "message": message}
    value = "" if metric.by else f"{name} is {format_number(next(iter(metric.values.values())))}; "
    return {"status": "skip", "message": value + _explain_skip(baseline, bool(forecasts))}


def _explain_skip(baseline: Baseline, is_unexpected: bool) -> str:
    """Return why a metric was not judged. `is_unexpected` says that it is out of range, and yet has no finding."""
    known = len(baseline.windows)
    noun = "window" if baseline.current.windowed else "run"
    if known < MIN_BASELINE_WINDOWS:
        return describe_learning(known, noun)
    if is_unexpected and baseline.history.matures:
        return "its rows change after their window closes, and too few earlier windows have been seen at this age"
    if is_unexpected:
        return "it is outside its expected range, which an earlier finding still accounts for"
    return f"still learning: no value has enough earlier {noun}s to be compared with"
