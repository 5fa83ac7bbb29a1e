"""Compare a table's profile with its history, and report each event once.

`detect_drift` diagnoses the rows and each field separately, and follows each one's findings on from the last window. It
then groups the findings that are one event.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from contract_ops.drift.baseline import Baseline
from contract_ops.drift.causes.column_swap import detect_swaps
from contract_ops.drift.causes.diagnosis import Features, diagnose, extract_features
from contract_ops.drift.expected_ranges import list_expected_ranges
from contract_ops.drift.field_history import FieldHistory
from contract_ops.drift.findings import Cause, DriftFinding, aspect_of
from contract_ops.drift.lifecycle import DriftOutcome, follow_findings
from contract_ops.model.profiles import WHOLE_TABLE

# A table's fields share one budget of false alarms. Beyond this many, every threshold rises with their number.
NARROW_TABLE_FIELDS = 12
WIDTH_EXPONENT = 1 / 8

MIN_LOST_ROWS_SHARE = 0.5  # a label that has gone is the cause of a drop in volume if it held this part of the loss
_CAUSES_OF_FEW_MISSING_ROWS = (Cause.CATEGORY_GONE, Cause.UNEXPLAINED, Cause.VOLUME_DROP, Cause.VOLUME_JUMP)


def detect_drift(histories: Mapping[str, FieldHistory], tolerance: float) -> dict[str, DriftOutcome]:
    """Return the outcome for each of these fields, and for `WHOLE_TABLE`, which must be among them, by path."""
    tolerance *= max(len(histories) / NARROW_TABLE_FIELDS, 1) ** WIDTH_EXPONENT
    baselines = {path: Baseline.select(history, tolerance) for path, history in histories.items()}
    with np.errstate(all="ignore"):  # a statistic that does not exist is NaN, and scores 0
        features = {path: extract_features(baseline) for path, baseline in baselines.items()}
        findings, swapped_with = _diagnose_fields(baselines, features)
        outcomes = {path: follow_findings(baseline, findings[path], diagnose) for path, baseline in baselines.items()}
        for path, outcome in outcomes.items():
            outcome.expected_ranges = list_expected_ranges(baselines[path], features[path])
    part_of = {path: other for path, other in swapped_with.items() if _fails_only_for(outcomes[path], Cause.SWAP)}
    part_of |= _group_by_row_change({path: outcome for path, outcome in outcomes.items() if path not in part_of})
    for path, main_path in part_of.items():
        outcomes[path] = _as_part_of(outcomes[path], main_path, outcomes[main_path])
    _group_by_event(outcomes)
    return outcomes


def _diagnose_fields(
    baselines: Mapping[str, Baseline], features: Mapping[str, Features | None]
) -> tuple[dict[str, list[DriftFinding]], dict[str, str]]:
    """Return each field's findings against its normal windows and, for the second of two swapped ones, the first."""
    findings = {path: diagnose(baseline, features[path]) for path, baseline in baselines.items()}
    comparable = {path: found for path, found in features.items() if found and not baselines[path].has_no_level}
    swapped_with = {}
    for path, other_path, swap in detect_swaps(comparable, [path for path in findings if findings[path]]):
        for swapped in (path, other_path):
            findings[swapped] = [swap, *(other for other in findings[swapped] if aspect_of(other) != aspect_of(swap))]
        swapped_with[other_path] = path
    return findings, swapped_with


def _fails_only_for(outcome: DriftOutcome, cause: Cause) -> bool:
    """Return whether a field has one failure, and of this cause."""
    return [failure.finding.cause for failure in outcome.failures] == [cause]


def _group_by_row_change(outcomes: Mapping[str, DriftOutcome]) -> dict[str, str]:
    """Map each finding that merely follows from extra or missing rows to the path of the finding about those rows.

    Other rows than usual change the mix in every field, so one finding stands for all that may be natural.
    """
    findings = {path: outcome.finding for path, outcome in outcomes.items() if outcome.finding}
    main_path = _find_row_change(findings)
    if main_path is None:
        return {}
    main_is_error = findings[main_path].is_error
    return {
        path: main_path
        for path, finding in findings.items()
        if path != main_path
        and len(outcomes[path].failures) == 1
        and finding.may_be_natural
        and (main_is_error or not finding.is_error or finding.cause is Cause.CATEGORY_GONE)
        and (WHOLE_TABLE in findings or finding.cause in _CAUSES_OF_FEW_MISSING_ROWS)
    }


def _find_row_change(findings: Mapping[str, DriftFinding]) -> str | None:
    """Return the path of the finding that best says which rows changed: the table's, or a label field's."""
    lost_shares = {
        path: finding.estimate
        for path, finding in findings.items()
        if finding.cause is Cause.CATEGORY_GONE and finding.estimate
    }
    gone_path = max(lost_shares, key=lost_shares.__getitem__, default=None)
    table_finding = findings.get(WHOLE_TABLE)
    if not table_finding:
        return gone_path
    if gone_path and table_finding.cause is Cause.VOLUME_DROP:
        lost_share = 1 - (table_finding.estimate or 0)
        if lost_shares[gone_path] >= lost_share * MIN_LOST_ROWS_SHARE:
            return gone_path
    return WHOLE_TABLE


def _as_part_of(outcome: DriftOutcome, main_path: str, main: DriftOutcome) -> DriftOutcome:
    """Return an outcome that another accounts for. It shares that one's excuse, and its acceptance."""
    if main.failures or not main.excused:
        return replace(outcome, part_of=main_path)
    (failure,) = outcome.failures
    states = [state for state in outcome.states if state is not failure.state]
    if any(state.accepted for state in main.states):
        states.append(replace(failure.state, accepted=True, by_itself=True))
    return replace(outcome, failures=[], excused=(failure.finding, main.excused[1]), states=states)


def _group_by_event(outcomes: Mapping[str, DriftOutcome]) -> None:
    """Note which fields began to fail in one window, either with errors of one cause or with warnings."""
    paths_by_event = defaultdict(list)
    for path, outcome in outcomes.items():
        if outcome.failures and outcome.part_of is None:
            state = outcome.failures[-1].state
            is_error = any(failure.finding.is_error for failure in outcome.failures)
            paths_by_event[state.since, is_error and state.cause].append(path)
    for paths in paths_by_event.values():
        for path in paths if len(paths) > 1 else ():
            outcomes[path].same_event = paths
