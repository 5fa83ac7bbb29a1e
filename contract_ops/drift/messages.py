"""Turn a drift outcome into the status, message and values of its result."""

from __future__ import annotations

from datetime import datetime
from typing import Any

from contract_ops.common.formatting import pluralize
from contract_ops.drift.baseline import Baseline
from contract_ops.drift.causes.volume import is_cumulative_table
from contract_ops.drift.excuses import Excuse
from contract_ops.drift.field_history import MIN_BASELINE_WINDOWS
from contract_ops.drift.findings import Cause, DriftFinding, severity_of
from contract_ops.drift.lifecycle import DriftOutcome
from contract_ops.drift.units import round_significant
from contract_ops.model.profiles import WHOLE_TABLE
from contract_ops.model.results import format_iso

_CUMULATIVE_TABLE_ADVICE = "; this table keeps its old rows, which dilute any drift, so declare a 'window'"


def describe_outcome(outcome: DriftOutcome, object_name: str) -> dict[str, Any]:
    """Return the fields of the `Result` that reports an outcome. For a metric, `object_name` is its name."""
    is_metric = outcome.baseline.path in outcome.baseline.current.profile.metrics
    subject = object_name if is_metric else outcome.baseline.path or object_name
    if outcome.failures and outcome.part_of is not None:
        message = f"it changed too, which is part of the finding on {outcome.part_of or object_name}"
        is_swap = outcome.failures[-1].finding.cause is Cause.SWAP
        return {"status": "skip", "message": message, "cause": Cause.SWAP.value if is_swap else None}
    if outcome.failures:
        return _describe_failures(outcome, subject)
    if outcome.excused:
        return _describe_excuse(outcome, subject, *outcome.excused)
    return _describe_no_finding(outcome.baseline)


def describe_learning(known: int, noun: str) -> str:
    """Return the message for a baseline that has only `known` windows so far. `noun` is "window" or "run"."""
    needed = MIN_BASELINE_WINDOWS
    return f"still learning: it has {known} of the {needed} earlier {noun}s that it needs, so {needed - known} more"


def _describe_failures(outcome: DriftOutcome, subject: str) -> dict[str, Any]:
    """Return the fields of a failure, which tells of the newest finding first. It is an error if any of them is."""
    baseline = outcome.baseline
    newest, *older = reversed(outcome.failures)
    finding = newest.finding
    message = (
        f"{subject} {_add_since(finding.observed, _format_since(baseline, newest.state.since))}{_interpret(finding)}"
    )
    for failure in older:
        since = _format_since(baseline, failure.state.since)
        message += f"; on top of that, it {_add_since(failure.finding.observed, since)}"
    return {
        "status": "fail",
        "severity": severity_of(any(failure.finding.is_error for failure in outcome.failures)),
        "message": message + _format_advice(baseline),
        "value": round(newest.state.score, 1),
        "cause": finding.cause.value,
        "estimate": None if finding.estimate is None else round_significant(finding.estimate, 6),
        "segment": None if finding.segment and finding.segment.hashed else finding.segment,
        "finding_ids": tuple(format_iso(failure.state.since) for failure in outcome.failures),
        "error_finding_ids": tuple(
            format_iso(failure.state.since) for failure in outcome.failures if failure.finding.is_error
        ),
        "same_event": tuple(outcome.same_event),
    }


def _describe_excuse(outcome: DriftOutcome, subject: str, finding: DriftFinding, excuse: Excuse) -> dict[str, Any]:
    """Return the fields of a pass that tells why a finding is no failure, or of a skip on a holiday."""
    starts = [state.since for state in outcome.states if state.accepted]
    since = _format_since(outcome.baseline, starts[-1]) if excuse is Excuse.NEW_LEVEL and starts else ""
    message = f"{subject} {_add_since(finding.observed, since)}, {excuse.value}"
    if excuse is Excuse.HOLIDAY:
        return {"status": "skip", "message": message, "value": None}
    return {"status": "pass", "message": message, "value": 0}


def _describe_no_finding(baseline: Baseline) -> dict[str, Any]:
    """Return the fields of a pass, or of a skip if drift could not have been seen."""
    history = baseline.history
    is_windowed = baseline.current.windowed or (history.windows and history.windows[-1].windowed)
    noun = "window" if is_windowed else "run"
    if history.unchanged_until and not history.open_states:
        message = f"the data is unchanged{_format_since(baseline, baseline.current.at)}"
        return {"status": "pass", "message": message, "value": 0}
    if reason := _skip_reason(baseline, noun):
        return {"status": "skip", "message": reason + _format_advice(baseline)}
    compared = baseline.same_age_windows if history.matures else baseline.windows
    message = f"in line with {pluralize(len(compared), f'earlier {noun}')}"
    if history.matures and history.same_age_since:
        message += " at the same age"
    return {"status": "pass", "message": message + _format_advice(baseline), "value": 0}


def _skip_reason(baseline: Baseline, noun: str) -> str | None:
    """Return why the lack of a finding says nothing, or None if it is a pass. `noun` is "window" or "run"."""
    is_field = baseline.path != WHOLE_TABLE
    if is_field and not baseline.profile.rows:
        return "there are no rows to judge"
    if baseline.history.open_states and not baseline.can_show_recovery:
        return "there are too few rows to tell whether the last finding is over"
    if baseline.history.seldom_changes:
        return "it has changed too seldom to learn from, so only gross faults are looked for, and it shows none"
    known = len(baseline.windows)
    if baseline.has_no_level and baseline.has_enough_windows:
        return "its rows change after their window closes, and no earlier window has been seen at this age yet"
    if is_field and baseline.has_enough_windows:
        profile = baseline.profile
        if not profile.count:
            return None if profile.nulls == profile.rows else "there are no values of the declared type"
        known = len(baseline.without_empty_windows.windows)
    return describe_learning(known, noun) if known < MIN_BASELINE_WINDOWS else None


def _add_since(observed: str, since: str) -> str:
    """Return what was observed with its start, which goes before any comparison with the usual."""
    change, against, usual = observed.partition(", against a usual ")
    return f"{change}{since}{against}{usual}"


def _interpret(finding: DriftFinding) -> str:
    """Return the clause that says what may have happened, if there is anything to say."""
    if finding.interpretation:
        return f": consistent with {finding.interpretation}"
    return ": no known cause fits, so look at the source" if finding.cause is Cause.UNEXPLAINED else ""


def _format_advice(baseline: Baseline) -> str:
    """Return the advice to declare a window if the table needs one, and else an empty string."""
    return _CUMULATIVE_TABLE_ADVICE if baseline.path == WHOLE_TABLE and is_cumulative_table(baseline) else ""


def _format_since(baseline: Baseline, since: datetime) -> str:
    """Return when something began, as " since 11 May", with the time of day if windows are short."""
    seasonality = baseline.seasonality
    first = next((window for window in (*baseline.history.windows, baseline.current) if window.at == since), None)
    start = seasonality.local_start(first) if first else since.astimezone(seasonality.zone)
    time_of_day = f" {start:%H:%M}" if baseline.timeline.is_intraday else ""
    return f" since {start.day} {start:%B}{time_of_day}"
