"""Detect changes in a table's rows as a whole: too few, too many, or repeated."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from contract_ops.common.formatting import pluralize
from contract_ops.drift.baseline import Baseline
from contract_ops.drift.field_history import MIN_BASELINE_WINDOWS
from contract_ops.drift.findings import Cause, DriftFinding, format_percent, severity_of
from contract_ops.drift.forecast import (
    LONG_TERM_WINDOWS,
    MEDIUM_TERM_WINDOWS,
    PredictionInterval,
)
from contract_ops.drift.shares import arcsine_transform, inverse_arcsine_transform
from contract_ops.model.profiles import FloatArray, Profile

MIN_REPEATED_SHARE = 0.02  # of the rows, above what chance gives
MIN_REPEATED_ROWS = 3  # one or two equal rows may be a coincidence
MIN_CERTAIN_REPEATS_FACTOR = 1.5  # times the most that a normal window has had, for an error
FIRST_REPEATS_SCORE = 10  # times the root of their number, where rows have never repeated: far above any threshold

MAX_DROP_RATIO = 0.62  # to the usual rows; an undeclared public holiday often takes a third away
MAX_COLLAPSE_RATIO = 0.2  # a storm or a holiday seldom leaves less
MAX_RECURRING_RATIO = 0.1  # below this, not even a weekly or monthly pattern accounts for a collapse
MIN_JUMP_RATIO = 1.7  # about the same factor, upwards
DROP_THRESHOLD_FACTOR = 0.8  # a drop needs a lower score than a jump, as lost rows do more harm
MIN_LOG_ROWS_SIGMA = 0.02  # so that five sigmas are a change of 10%, however steady the table is
COUNT_NOISE_FACTOR = 1.3  # times a Poisson count's noise, as real rows do not arrive independently

MIN_CUT_SHORT_SHARE = 0.25  # of rows that usually come after this load's last hour
MIN_TIMESTAMPS = 28  # with fewer, the last hours of the day may be empty by chance
MIN_LATER_WINDOW_SHARE = 0.97  # of past windows that had rows after that hour: nearly all

MAX_DECLINE_RATIO = 0.2  # to the volume of up to three months ago
MIN_ROWS_BEFORE_DECLINE = 56  # in a window; a fifth of fewer is too few to tell from noise

MIN_GROWING_SHARE = 0.9  # a batch that is larger than the last this often is a table that keeps its old rows


def detect_duplicates(baseline: Baseline) -> DriftFinding | None:
    """Detect that more rows than usual repeat an earlier one."""
    current = baseline.current.profile
    share = _repeated_share(current)
    if current.repeats < MIN_REPEATED_ROWS or share < MIN_REPEATED_SHARE:
        return None
    if baseline.windows[-1].profile.fields.keys() - current.fields.keys():
        return None  # the columns that told the rows apart may be those that are absent
    history = np.array([_repeated_share(window.profile) for window in baseline.windows])
    interval = baseline.predict_shares(history, current.rows)
    usual = float(inverse_arcsine_transform(interval.centre)[0])
    past_peak = np.nanmax(history, initial=0)
    if past_peak:
        score = float(interval.z_score(arcsine_transform(share))[0])
    else:  # where rows never repeat, sampling cannot make them
        score = FIRST_REPEATS_SCORE * math.sqrt(current.repeats)
    if score < baseline.threshold or share - _repeated_share_by_chance(baseline, usual) < MIN_REPEATED_SHARE:
        return None
    return DriftFinding(
        Cause.DUPLICATES,
        score,
        observed=(
            f"has {format_percent(share)} of its rows repeating an earlier one, against a usual {format_percent(usual)}"
        ),
        interpretation="a load that ran twice, or a join that fans out",
        estimate=share,
        severity=severity_of(share >= MIN_CERTAIN_REPEATS_FACTOR * past_peak),
    )


def detect_volume_change(baseline: Baseline) -> DriftFinding | None:
    """Detect a jump or a drop in the number of rows, or a load that stopped before the day's end."""
    if baseline.timeline.lacks_weekly_cycle:
        return None
    rows = baseline.current.profile.rows
    interval = _predict_log_rows(baseline)
    usual = math.expm1(interval.centre[0])
    z_score = float(interval.z_score(math.log1p(rows))[0])
    ratio = rows / max(usual, 1)
    observed = f"has {pluralize(rows, 'row')}, against a usual {round(usual):,}"

    if z_score >= baseline.threshold and ratio >= MIN_JUMP_RATIO:
        interpretation = "a backfill, a new source or a join that fans out"
        return DriftFinding(Cause.VOLUME_JUMP, z_score, observed, interpretation, ratio, may_be_natural=True)
    missing_share, last_hour = _share_after_last_hour(baseline)
    if missing_share >= MIN_CUT_SHORT_SHARE * baseline.tolerance and z_score < 0:
        score = max(-z_score, baseline.threshold)
        observed += f", and none after {last_hour + 1:02}:00"
        return DriftFinding(
            Cause.VOLUME_DROP, score, observed, "a load that was cut short", ratio, "error", may_be_natural=True
        )
    if -z_score >= baseline.threshold * DROP_THRESHOLD_FACTOR and ratio <= MAX_DROP_RATIO:
        interpretation = "a partial load or a new filter"
        severity = severity_of(ratio <= MAX_COLLAPSE_RATIO)
        return DriftFinding(Cause.VOLUME_DROP, -z_score, observed, interpretation, ratio, severity, may_be_natural=True)
    return None


def expected_rows(baseline: Baseline) -> tuple[float, float]:
    """Return the numbers of rows between which `detect_volume_change` finds neither a drop nor a jump."""
    interval = _predict_log_rows(baseline)
    centre, reach = interval.centre[0], baseline.threshold * interval.sigma[0]
    usual = max(np.expm1(centre), 1)
    low = min(np.expm1(centre - DROP_THRESHOLD_FACTOR * reach), MAX_DROP_RATIO * usual)
    high = max(np.expm1(centre + reach), MIN_JUMP_RATIO * usual)
    return float(np.floor(max(low, 0))), float(np.ceil(high))


def detect_gradual_decline(baseline: Baseline) -> DriftFinding | None:
    """Detect a fall too gradual for any one window to show, by comparing the last week with the oldest weeks kept."""
    windows = [*baseline.windows_since_change, *baseline.open_windows, baseline.current]
    rows = [window.profile.rows for window in windows]
    if baseline.timeline.is_intraday or len(rows) < MIN_BASELINE_WINDOWS + 2 * MEDIUM_TERM_WINDOWS:
        return None
    recent_rows = rows[-MEDIUM_TERM_WINDOWS:]
    old_mean = float(np.mean(rows[:MIN_BASELINE_WINDOWS]))
    recent_mean = float(np.mean(recent_rows))
    recent_peak = max(np.sort(recent_rows)[-2], rows[-1])  # one busy window is ignored, unless it is the current one
    if old_mean < MIN_ROWS_BEFORE_DECLINE or recent_peak > MAX_DECLINE_RATIO * old_mean or not rows[-1]:
        return None
    return DriftFinding(
        Cause.VOLUME_DROP,
        baseline.threshold * MAX_DECLINE_RATIO * old_mean / recent_mean,
        observed=(
            f"has about {pluralize(round(recent_mean), 'row')} a window, down little by little from {round(old_mean):,}"
        ),
        interpretation="sources dropping out",
        estimate=recent_mean / old_mean,
    )


def is_never_normal(finding: DriftFinding) -> bool:
    """Return whether so many rows are lost that no recurring pattern can account for it."""
    return finding.cause is Cause.VOLUME_DROP and (finding.estimate or 0) < MAX_RECURRING_RATIO


def is_cumulative_table(baseline: Baseline) -> bool:
    """Return whether a table without windows seems to keep its old rows, as nearly every run has more."""
    if baseline.current.windowed or len(baseline.windows) < MIN_BASELINE_WINDOWS / 2:
        return False
    growth = np.diff([window.profile.rows for window in baseline.windows[-LONG_TERM_WINDOWS:]])
    return bool(np.mean(growth > 0) >= MIN_GROWING_SHARE)


def _predict_log_rows(baseline: Baseline) -> PredictionInterval:
    """Forecast log(1 + rows) for the current window."""
    history = np.log1p([window.profile.rows for window in baseline.windows])
    interval = baseline.predict(history, MIN_LOG_ROWS_SIGMA)
    poisson_sigma = np.exp(-interval.centre / 2)  # a count of n varies by sqrt(n) even when nothing changes
    return replace(interval, sigma=np.maximum(interval.sigma, COUNT_NOISE_FACTOR * poisson_sigma))


def _share_after_last_hour(baseline: Baseline) -> tuple[float, int]:
    """Return the share of rows that usually come after the last hour in which this window has any, and that hour.

    The share is 0 unless nearly every past window had later rows, and this one has rows only in the usual hours.
    """
    time_column = baseline.current.profile.clock or ""
    times = baseline.current.profile.fields.get(time_column)
    past_hours = _past_rows_by_hour(baseline, time_column)
    if not times or times.count < MIN_TIMESTAMPS:
        return 0.0, 0
    if len(past_hours) < MIN_BASELINE_WINDOWS or baseline.timeline.is_intraday:
        return 0.0, 0
    active_hours = np.flatnonzero(times.hours)
    last_hour = int(active_hours[-1])
    later_shares = past_hours[:, last_hour + 1 :].sum(axis=1) / past_hours.sum(axis=1)
    began_as_usual = len(active_hours) > 1 and past_hours.sum(axis=0)[active_hours].min() > 0
    if began_as_usual and np.mean(later_shares > 0) >= MIN_LATER_WINDOW_SHARE:
        return float(np.median(later_shares)), last_hour
    return 0.0, last_hour


def _past_rows_by_hour(baseline: Baseline, time_column: str) -> FloatArray:
    """Return the rows in each hour of the day, for each recent normal window that has timestamps in this column."""
    windows = baseline.windows_since_change[-2 * LONG_TERM_WINDOWS :]
    profiles = (window.profile.fields.get(time_column) for window in windows)
    return np.array([profile.hours for profile in profiles if profile and profile.count and profile.kind == "time"])


def _repeated_share_by_chance(baseline: Baseline, usual_share: float) -> float:
    """Return the share of repeated rows that chance accounts for, as more rows than usual make more repeats.

    It is capped just below the share that loading a usual window twice would give.
    """
    usual_rows = float(np.median([window.profile.rows for window in baseline.windows]))
    growth = max(baseline.current.profile.rows / max(usual_rows, 1), 1)
    return min(usual_share * growth, (1 + usual_share) / 2 - 2 * MIN_REPEATED_SHARE)


def _repeated_share(profile: Profile) -> float:
    """Return the share of rows that repeat an earlier one, or NaN if there are no rows."""
    return profile.repeats / profile.rows if profile.rows else np.nan
