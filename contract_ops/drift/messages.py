"""Turn a drift outcome into the status, message and values of its result."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from contract_ops.common.formatting import pluralize
from contract_ops.drift.baseline import MIN_BASELINE_WINDOWS, Baseline
from contract_ops.drift.causes.volume import is_cumulative_table
from contract_ops.drift.detector import DriftOutcome
from contract_ops.drift.excuses import Excuse
from contract_ops.drift.findings import Cause, DriftFinding
from contract_ops.drift.units import round_significant
from contract_ops.model.profiles import WHOLE_TABLE, DriftState, Observation

_MAX_REPORTED_SCORE = 1e6  # a statistic that has never varied gives a score that may be infinite
_CUMULATIVE_TABLE_ADVICE = "; this table keeps its old rows, which dilute any drift, so declare a 'window'"


def describe_outcome(outcome: DriftOutcome, object_name: str, history: Sequence[Observation]) -> dict[str, Any]:
    """Return the fields of the `Result` that reports an outcome."""
    baseline, finding = outcome.baseline, outcome.finding
    if not finding:
        return _describe_no_finding(baseline, history)
    subject = baseline.path or object_name
    if outcome.excuse:
        message = f"{subject} {finding.observed}, {outcome.excuse.value}"
        if outcome.excuse is Excuse.HOLIDAY:
            return {"status": "skip", "message": message, "value": None}
        return {"status": "pass", "message": message, "value": 0}
    if outcome.part_of is not None:
        message = f"it changed too, which is part of the finding on {outcome.part_of or object_name}"
        cause = Cause.SWAP.value if finding.cause is Cause.SWAP else None
        return {"status": "skip", "message": message, "cause": cause}
    assert outcome.state
    since = _format_since(baseline, outcome.state, history)
    return {
        "status": "fail",
        "severity": "error" if finding.interpretation else "warning",
        "message": f"{subject} {finding.observed}{since}: {_format_interpretation(finding)}{_format_advice(baseline)}",
        "value": round(min(float(finding.score), _MAX_REPORTED_SCORE), 1),
        "cause": finding.cause.value,
        "estimate": None if finding.estimate is None else round_significant(finding.estimate, 6),
    }


def _describe_no_finding(baseline: Baseline, history: Sequence[Observation]) -> dict[str, Any]:
    """Return the fields of a pass, or of a skip if drift could not have been seen."""
    is_windowed = baseline.current.windowed or (history and history[-1].windowed)
    noun = "window" if is_windowed else "run"
    if reason := _skip_reason(baseline, noun):
        return {"status": "skip", "message": reason + _format_advice(baseline)}
    message = f"in line with {pluralize(len(baseline.windows), f'earlier {noun}')}"
    return {"status": "pass", "message": message + _format_advice(baseline), "value": 0}


def _skip_reason(baseline: Baseline, noun: str) -> str | None:
    """Return why the lack of a finding says nothing, or None if it is a pass. `noun` is "window" or "run"."""
    is_field = baseline.path != WHOLE_TABLE
    if is_field and not baseline.profile.rows:
        return "there are no rows to judge"
    if baseline.open_state and not baseline.can_show_recovery:
        return "there are too few rows to tell whether the last finding is over"
    known = len(baseline.windows)
    if is_field and known >= MIN_BASELINE_WINDOWS:
        profile = baseline.profile
        if not profile.count:
            return None if profile.nulls == profile.rows else "there are no values of the declared type"
        known = len(baseline.without_empty_windows.windows)
    needed = MIN_BASELINE_WINDOWS
    if known < needed:
        return f"still learning: it has {known} of the {needed} earlier {noun}s that it needs, so {needed - known} more"
    return None


def _format_interpretation(finding: DriftFinding) -> str:
    """Return the clause that says what may have happened."""
    if finding.interpretation:
        return f"consistent with {finding.interpretation}"
    return "no known cause fits, so look at the source"


def _format_advice(baseline: Baseline) -> str:
    """Return the advice to declare a window if the table needs one, and else an empty string."""
    return _CUMULATIVE_TABLE_ADVICE if baseline.path == WHOLE_TABLE and is_cumulative_table(baseline) else ""


def _format_since(baseline: Baseline, state: DriftState, history: Sequence[Observation]) -> str:
    """Return when a finding began, as " since 11 May", with the time of day if windows are short."""
    seasonality = baseline.seasonality
    first = next((window for window in (*history, baseline.current) if window.at == state.since), None)
    start = seasonality.local_start(first) if first else state.since.astimezone(seasonality.zone)
    time_of_day = f" {start:%H:%M}" if baseline.timeline.is_intraday else ""
    return f" since {start.day} {start:%B}{time_of_day}"
