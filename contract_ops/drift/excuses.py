"""The reasons for which a drift finding is not a failure: the calendar accounts for it, or it is the new normal."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from enum import Enum

from contract_ops.drift.baseline import Baseline
from contract_ops.drift.causes import volume
from contract_ops.drift.causes.diagnosis import diagnose
from contract_ops.drift.field_history import FieldHistory, window_has_path
from contract_ops.drift.findings import Cause, DriftFinding, are_similar, aspect_of, is_same_change, is_same_kind
from contract_ops.drift.forecast import DAY_SECONDS
from contract_ops.model.observations import DriftState, Observation

NEW_NORMAL_WINDOWS = 7  # a warning that is found in this many becomes the new normal in the last of them
MAX_PEAK_DURATION = timedelta(days=4)  # a weekly or monthly peak is over within this; a fault that recurs need not be
EARLIER_PEAK_TOLERANCE = 0.5  # an earlier peak counts even if it was too weak to be reported
DISMISSED_SCORE_FACTOR = 1.5  # a finding like a dismissed one must score this many times as much


class Excuse(Enum):
    """Why a finding is not a failure. The value ends the result's message."""

    HOLIDAY = "which a holiday can account for"
    MONTHLY_PEAK = "as at this point of last month"
    WEEKLY_PEAK = "as at this point of the last two weeks"
    DISMISSED = "much as in a finding that was dismissed as a false alarm"
    ACCEPTED = "which is accepted as the new normal"
    NEW_LEVEL = "which has lasted, and is now the normal level"
    FORMER_LEVEL = "which is back at the level that it had before"
    CLOCK_CHANGE = "as the clocks have just changed"


def find_excuse(baseline: Baseline, finding: DriftFinding, previous: DriftState | None) -> Excuse | None:
    """Return the dismissal, holiday or recurring peak that accounts for a finding, which may continue `previous`."""
    history, seasonality, current = baseline.history, baseline.seasonality, baseline.current
    if any(_is_like_dismissed(finding, dismissed) for dismissed in history.dismissed):
        return Excuse.DISMISSED
    if not finding.may_be_natural:
        return None
    if seasonality.is_holiday(current):
        return Excuse.HOLIDAY
    has_lasted = previous and current.at - previous.since >= MAX_PEAK_DURATION
    if has_lasted or volume.is_never_normal(finding):
        return None

    def happened_in(windows: Sequence[Observation]) -> bool:
        return any(_had_similar_peak(window, baseline, finding) for window in windows)

    if happened_in(seasonality.find_month_before(current, history.windows)):
        return Excuse.MONTHLY_PEAK
    if all(happened_in(seasonality.find_weeks_before(weeks, current, history.windows)) for weeks in (1, 2)):
        return Excuse.WEEKLY_PEAK
    return None


def find_new_normal_excuse(baseline: Baseline, finding: DriftFinding, state: DriftState) -> Excuse | None:
    """Return why a finding becomes the new normal without anyone accepting it, if it does."""
    is_one_hour_shift = finding.cause is Cause.TIMEZONE and finding.estimate in (1, -1)
    if is_one_hour_shift and baseline.seasonality.is_after_clock_change(state.since):
        return Excuse.CLOCK_CHANGE
    reports = baseline.history.count_reports_of(state)
    if not finding.is_error and reports + 1 + _count_unchanged_runs(baseline) >= NEW_NORMAL_WINDOWS:
        return Excuse.NEW_LEVEL
    return Excuse.FORMER_LEVEL if not reports and _is_back_at_former_level(baseline, finding) else None


def _count_unchanged_runs(baseline: Baseline) -> float:
    """Return for about how many runs data without windows has been the same, taking at least one run a day."""
    unchanged_for = (baseline.history.unchanged_until or baseline.current.at) - baseline.current.at
    return unchanged_for.total_seconds() / min(baseline.timeline.step_seconds, DAY_SECONDS)


def _is_like_dismissed(finding: DriftFinding, dismissed: DriftState) -> bool:
    """Return whether a finding is of the kind of a dismissed one, and not much clearer. An error must match in size."""
    if not is_same_kind(finding, dismissed) or (finding.is_error and not is_same_change(finding, dismissed)):
        return False
    return finding.score <= DISMISSED_SCORE_FACTOR * dismissed.score


def _is_back_at_former_level(baseline: Baseline, finding: DriftFinding) -> bool:
    """Return whether a finding only undoes a change that became normal by lasting, as a repair does."""
    episode = baseline.history.episodes.get(baseline.changes[-1]) if baseline.changes else None
    if not episode or not episode.state.by_itself:
        return False
    if aspect_of(episode.state) != aspect_of(finding):
        return False
    before = [window for window in baseline.windows if window.at < episode.state.since]
    former = replace(baseline, windows=before, changes=baseline.changes[:-1])
    return former.has_enough_windows and all(aspect_of(other) != aspect_of(finding) for other in diagnose(former))


def _had_similar_peak(window: Observation, baseline: Baseline, finding: DriftFinding) -> bool:
    """Return whether an earlier window, had it come now, would have had the same finding, and that soon passed."""
    if not window_has_path(window, baseline.path) or _is_in_long_finding(window, baseline.history):
        return False
    replayed = replace(baseline.with_current(window), tolerance=baseline.tolerance * EARLIER_PEAK_TOLERANCE)
    for earlier in diagnose(replayed):
        if (earlier.cause, earlier.segment) == (finding.cause, finding.segment):
            sizes = (earlier.estimate, finding.estimate) if finding.estimate else (earlier.score, finding.score)
            return are_similar(*sizes)
    return False


def _is_in_long_finding(window: Observation, history: FieldHistory) -> bool:
    """Return whether a window was part of a finding that lasted too long to be a peak."""
    return any(
        episode.covers(window) and episode.last_at - episode.state.since >= MAX_PEAK_DURATION
        for episode in history.episodes.values()
    )
