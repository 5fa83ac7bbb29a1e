"""The reasons for which a drift finding is not a failure: the calendar accounts for it, or it is the new normal."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from enum import Enum

from contract_ops.drift.baseline import Baseline, window_has_path
from contract_ops.drift.causes import volume
from contract_ops.drift.causes.diagnosis import diagnose, extract_features
from contract_ops.drift.findings import Cause, DriftFinding
from contract_ops.model.profiles import WHOLE_TABLE, Observation

MAX_PEAK_DURATION = timedelta(days=4)  # a weekly or monthly peak is over within this; a fault that recurs need not be
MAX_SIMILAR_FACTOR = 1.5  # two estimates within this factor of each other are the same peak
EARLIER_PEAK_TOLERANCE = 0.5  # an earlier peak counts even if it was too weak to be reported


class Excuse(Enum):
    """Why a finding is not a failure. The value ends the result's message."""

    HOLIDAY = "which a holiday can account for"
    MONTHLY_PEAK = "as at this point of last month"
    WEEKLY_PEAK = "as at this point of the last two weeks"
    ACCEPTED = "which is accepted as the new normal"
    NEW_VOLUME = "which has lasted, and is now the normal volume"
    CLOCK_CHANGE = "as the clocks have just changed"


def find_calendar_excuse(baseline: Baseline, finding: DriftFinding, history: Sequence[Observation]) -> Excuse | None:
    """Return the holiday or the recurring peak that accounts for a finding, if there is one."""
    seasonality, current = baseline.seasonality, baseline.current
    if not finding.may_be_natural:
        return None
    if seasonality.is_holiday(current):
        return Excuse.HOLIDAY
    has_lasted = baseline.open_state and current.at - baseline.open_state.since >= MAX_PEAK_DURATION
    if has_lasted or volume.is_extreme_change(finding):
        return None

    def happened_in(windows: Sequence[Observation]) -> bool:
        return any(_had_similar_peak(window, baseline, finding, history) for window in windows)

    if happened_in(seasonality.find_month_before(current, history)):
        return Excuse.MONTHLY_PEAK
    if all(happened_in(seasonality.find_weeks_before(weeks, current, history)) for weeks in (1, 2)):
        return Excuse.WEEKLY_PEAK
    return None


def find_new_normal_excuse(
    baseline: Baseline, finding: DriftFinding, since: datetime, is_part_of_another: bool
) -> Excuse | None:
    """Return why a finding that began at `since` becomes the new normal without anyone accepting it, if it does."""
    is_one_hour_shift = finding.cause is Cause.TIMEZONE and finding.estimate in (1, -1)
    if is_one_hour_shift and baseline.seasonality.is_after_clock_change(since):
        return Excuse.CLOCK_CHANGE
    if baseline.path == WHOLE_TABLE and not is_part_of_another and volume.is_new_level(baseline, finding):
        return Excuse.NEW_VOLUME
    return None


def are_similar(a: float | None, b: float | None) -> bool:
    """Return whether two estimates are equal, or within `MAX_SIMILAR_FACTOR` of each other."""
    return a == b or bool(a and b and 1 / MAX_SIMILAR_FACTOR <= a / b <= MAX_SIMILAR_FACTOR)


def _had_similar_peak(
    window: Observation, baseline: Baseline, finding: DriftFinding, history: Sequence[Observation]
) -> bool:
    """Return whether an earlier window, had it come now, would have had the same finding, and that soon passed."""
    if not window_has_path(window, baseline.path) or _is_in_long_finding(window, baseline.path, history):
        return False
    replayed = replace(baseline.with_current(window), tolerance=baseline.tolerance * EARLIER_PEAK_TOLERANCE)
    earlier = diagnose(replayed, extract_features(replayed))
    if not earlier or earlier.cause != finding.cause:
        return False
    if finding.estimate:
        return are_similar(earlier.estimate, finding.estimate)
    return are_similar(earlier.score, finding.score)


def _is_in_long_finding(window: Observation, path: str, history: Sequence[Observation]) -> bool:
    """Return whether a window was part of a finding on this path that lasted too long to be a peak."""
    for later in history:
        state = later.drift_states.get(path)
        if state and state.since <= window.at <= later.at and later.at - state.since >= MAX_PEAK_DURATION:
            return True
    return False
