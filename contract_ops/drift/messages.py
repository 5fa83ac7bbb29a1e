"""Word the detector's outcome for one field as the parts of its result."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from contract_ops.common.formatting import pluralize
from contract_ops.drift.baseline import MIN_BASELINE_WINDOWS, Baseline
from contract_ops.drift.causes.volume import keeps_old_rows
from contract_ops.drift.detector import HOLIDAY, DriftOutcome, has_values_to_judge
from contract_ops.model.profiles import WHOLE_TABLE, DriftState, Observation

_DILUTED = "; this table keeps its old rows, which dilute any drift, so declare a 'window'"


def describe_outcome(outcome: DriftOutcome, table: str, history: Sequence[Observation]) -> dict[str, Any]:
    baseline, finding = outcome.baseline, outcome.finding
    name, noun = (
        baseline.path or table,
        "window" if baseline.current.windowed or (history and history[-1].windowed) else "run",
    )
    advice = _DILUTED if baseline.path == WHOLE_TABLE and keeps_old_rows(baseline) else ""
    if not finding:
        if why := _unjudged(baseline, noun):
            return {"status": "skip", "message": why + advice}
        message = f"in line with {pluralize(len(baseline.windows), f'earlier {noun}')}"
        return {"status": "pass", "message": message + advice, "value": 0}
    if outcome.excuse:
        status = "skip" if outcome.excuse == HOLIDAY else "pass"
        return {
            "status": status,
            "message": f"{name} {finding.seen}, {outcome.excuse}",
            "value": None if status == "skip" else 0,
        }
    if outcome.part_of is not None:
        message = f"it changed too, which is part of the finding on {outcome.part_of or table}"
        return {"status": "skip", "message": message, "cause": "swap" if finding.cause == "swap" else None}
    assert outcome.mark
    reading = f"consistent with {finding.reading}" if finding.reading else "no known cause fits, so look at the source"
    return {
        "status": "fail",
        "severity": "error" if finding.reading else "warning",
        "message": f"{name} {finding.seen}{_since(baseline, outcome.mark, history)}: {reading}{advice}",
        "value": round(min(float(finding.score), 1e6), 1),
        "cause": finding.cause,
        "estimate": None if finding.estimate is None else float(f"{finding.estimate:.6g}"),
    }


def _unjudged(baseline: Baseline, noun: str) -> str | None:
    if baseline.path != WHOLE_TABLE and not baseline.now.rows:
        return "there are no rows to judge"
    if baseline.held and not baseline.is_telling:
        return "there are too few rows to tell whether the last finding is over"
    known = len(baseline.windows)
    if baseline.path != WHOLE_TABLE and known >= MIN_BASELINE_WINDOWS and not has_values_to_judge(baseline):
        if not baseline.now.count:
            return None if baseline.now.nulls == baseline.now.rows else "there are no values of the declared type"
        known = len(baseline.filled.windows)
    if known < MIN_BASELINE_WINDOWS:
        return f"still learning: it has {known} of the {MIN_BASELINE_WINDOWS} earlier {noun}s that it needs, so {MIN_BASELINE_WINDOWS - known} more"
    return None


def _since(baseline: Baseline, mark: DriftState, history: Sequence[Observation]) -> str:
    first = next((each for each in (*history, baseline.current) if each.at == mark.since), None)
    start = baseline.calendar.start(first) if first else mark.since.astimezone(baseline.calendar.zone)
    hour = f" {start:%H:%M}" if baseline.timeline.step < 86400 / 2 else ""
    return f" since {start.day} {start:%B}{hour}"
