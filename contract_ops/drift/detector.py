"""Compare a table's profile with its history, and report each event once.

`detect_drift` diagnoses the rows and each field separately. It then groups the findings that are one event, excuses
those that the calendar accounts for, and works out the state that each field carries to its next window.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np

from contract_ops.drift.baseline import PERSISTENT_AFTER_WINDOWS, Baseline
from contract_ops.drift.causes.column_swap import detect_swaps
from contract_ops.drift.causes.diagnosis import diagnose, extract_features
from contract_ops.drift.excuses import Excuse, are_similar, find_calendar_excuse, find_new_normal_excuse
from contract_ops.drift.findings import Cause, DriftFinding
from contract_ops.drift.seasonality import Seasonality
from contract_ops.model.profiles import WHOLE_TABLE, DriftState, Observation

CLEAN_WINDOWS_TO_RECOVER = 3  # for a persistent finding, so that one miss does not let the fault into the baseline
MIN_LOST_ROWS_SHARE = 0.5  # a label that has gone is the cause of a drop in volume if it held this part of the loss
_CAUSES_OF_FEW_MISSING_ROWS = (Cause.CATEGORY_GONE, Cause.UNEXPLAINED)  # all that a few missing rows can account for


@dataclass(frozen=True)
class DriftOutcome:
    """The conclusion about one field, or about the rows as a whole, in the current window."""

    baseline: Baseline
    finding: DriftFinding | None = None
    part_of: str | None = None  # the path whose finding accounts for this one
    excuse: Excuse | None = None  # why the finding is not a failure
    state: DriftState | None = None  # the state to be stored with the window


def detect_drift(
    current: Observation,
    history: Sequence[Observation],
    paths: Collection[str],
    seasonality: Seasonality,
    tolerance: float,
) -> dict[str, DriftOutcome]:
    """Return the outcome for `WHOLE_TABLE` and for each of these fields, by path.

    `history` is oldest first, and holds only what came before `current`.
    """
    baselines = {
        path: Baseline.select(path, current, history, seasonality, tolerance) for path in (WHOLE_TABLE, *paths)
    }
    with np.errstate(all="ignore"):  # a statistic that does not exist is NaN, and scores 0
        findings, part_of = _find_changes(baselines)
        excuses = {path: find_calendar_excuse(baselines[path], finding, history) for path, finding in findings.items()}
        outcomes = {}
        for path, baseline in baselines.items():
            if finding := findings.get(path):
                main_path = part_of.get(path, path)
                outcomes[path] = _conclude(baseline, finding, part_of.get(path), excuses[main_path])
            else:
                outcomes[path] = DriftOutcome(baseline, state=_carry_state(baseline))
        return outcomes


def _find_changes(baselines: Mapping[str, Baseline]) -> tuple[dict[str, DriftFinding], dict[str, str]]:
    """Return the findings by path and, for each that is part of another's event, that other's path."""
    features_by_path = {}
    findings = {}
    for path, baseline in baselines.items():
        if features := extract_features(baseline):
            features_by_path[path] = features
        if finding := diagnose(baseline, features):
            findings[path] = finding
    part_of = {}
    for path, other_path, finding in detect_swaps(features_by_path, findings):
        findings[path] = findings[other_path] = finding
        part_of[other_path] = path
    part_of |= _group_by_row_change({path: finding for path, finding in findings.items() if path not in part_of})
    return findings, part_of


def _group_by_row_change(findings: Mapping[str, DriftFinding]) -> dict[str, str]:
    """Map each finding that merely follows from extra or missing rows to the path of the finding about those rows.

    Other rows than usual change the mix in every field, so one finding stands for all that may be natural.
    """
    main_path = _find_row_change(findings)
    if main_path is None:
        return {}
    return {
        path: main_path
        for path, finding in findings.items()
        if path != main_path
        and finding.may_be_natural
        and (WHOLE_TABLE in findings or finding.cause in _CAUSES_OF_FEW_MISSING_ROWS)
    }


def _find_row_change(findings: Mapping[str, DriftFinding]) -> str | None:
    """Return the path of the finding that best says which rows changed: the table's, or a gone label's."""
    gone_shares = {
        path: finding.estimate or 0 for path, finding in findings.items() if finding.cause is Cause.CATEGORY_GONE
    }
    gone_path = max(gone_shares, key=gone_shares.__getitem__, default=None)
    table_finding = findings.get(WHOLE_TABLE)
    if not table_finding:
        return gone_path
    if gone_path and table_finding.cause is Cause.VOLUME_DROP:
        lost_share = 1 - (table_finding.estimate or 0)
        if gone_shares[gone_path] >= lost_share * MIN_LOST_ROWS_SHARE:
            return gone_path
    return WHOLE_TABLE


def _carry_state(baseline: Baseline) -> DriftState | None:
    """Return the state of a window that has no finding: an acceptance stays, and an open finding counts down."""
    if accepted := _accepted_state(baseline):
        return accepted
    state = baseline.open_state
    if not state or not baseline.can_show_recovery:
        return state
    if len(baseline.open_windows) < PERSISTENT_AFTER_WINDOWS or state.clean + 1 >= CLEAN_WINDOWS_TO_RECOVER:
        return None
    return replace(state, clean=state.clean + 1)


def _conclude(
    baseline: Baseline, finding: DriftFinding, part_of: str | None, calendar_excuse: Excuse | None
) -> DriftOutcome:
    """Return the outcome of a window that has a finding: accepted, excused, the new normal, or a failure."""
    estimate = None if finding.estimate is None else float(finding.estimate)
    accepted = _accepted_state(baseline)
    if accepted and accepted.cause == finding.cause and are_similar(accepted.estimate, estimate):
        return DriftOutcome(baseline, finding, excuse=Excuse.ACCEPTED, state=accepted)
    if calendar_excuse:
        kept_state = baseline.open_state if calendar_excuse is Excuse.HOLIDAY else None
        return DriftOutcome(baseline, finding, excuse=calendar_excuse, state=kept_state)
    state = DriftState(finding.cause.value, _start_of_finding(baseline, finding), estimate)
    if excuse := find_new_normal_excuse(baseline, finding, state.since, is_part_of_another=bool(part_of)):
        return DriftOutcome(baseline, finding, excuse=excuse, state=replace(state, accepted=True))
    return DriftOutcome(baseline, finding, part_of, state=state)


def _accepted_state(baseline: Baseline) -> DriftState | None:
    """Return the current window's state from when it was last evaluated, if that has been accepted."""
    state = baseline.current.drift_states.get(baseline.path)
    return state if state and state.accepted else None


def _start_of_finding(baseline: Baseline, finding: DriftFinding) -> datetime:
    """Return when a finding began. It continues the open one if it has the same cause, or follows with no gap."""
    state = baseline.open_state
    if state and (state.cause == finding.cause or not state.clean):
        return state.since
    return finding.since or baseline.current.at
