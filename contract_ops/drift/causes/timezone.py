"""Detect timestamps that have moved by whole hours.

There are three kinds of evidence: the busy hours of the day, the first and last timestamps, and the daily cycle of the
numeric fields in the same rows. The strongest counts.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from contract_ops.common.formatting import pluralize
from contract_ops.drift.baseline import Baseline, cached_on_profile
from contract_ops.drift.field_history import MIN_BASELINE_WINDOWS
from contract_ops.drift.findings import MAX_NORMAL_SCORE, Cause, DriftFinding, severity_of
from contract_ops.drift.forecast import (
    DAY_SECONDS,
    ERROR_QUANTILE,
    EXTREME_FACTOR,
    HOUR_SECONDS,
    LONG_TERM_WINDOWS,
    MEDIUM_TERM_WINDOWS,
    append_nan_row,
    nan_median,
    nan_quantile,
)
from contract_ops.model.profiles import FieldProfile, FloatArray, Profile

MIN_TIMESTAMPS = 24  # one for each hour
MIN_BUSY_HOURS = 5  # times that keep to fewer hours are those of a job, which may simply have been moved

# With a shift undone the hours must look usual: within this many typical distances, plus this much sampling noise.
MAX_RESTORED_DISTANCE_FACTOR = 1.5
MAX_RESTORED_DISTANCE_SIGMAS = 5

MIN_ERROR_THRESHOLD_FACTOR = 1.2  # a shift that barely reaches the threshold is only a warning
MIN_ENDS_SIGMA_HOURS = 0.1  # so that a shift of one hour scores 10, however punctual the feed is

MAX_CYCLE_FIELDS = 20  # numeric fields whose daily cycle is read; more would only repeat the evidence
MAX_EMPTY_HOURS = 2  # with more, rows do not come evenly, and the busy hours are the better evidence
MIN_KNOWN_STEPS_SHARE = 0.5  # of a field's past hourly steps; with fewer, its cycle is not known
STEP_ERROR_QUANTILE = 0.8  # of a step's past deviations, which serves as its robust sigma
MAX_STEP_SCORE = 6.0  # no one step of a daily cycle counts for more
MIN_CYCLE_GAIN = 8  # in log-likelihood; among 23 rotations, one gains less by chance even where there is no cycle
MIN_CYCLE_GAIN_SIGMA = 1  # in log-likelihood, below which two fits do not differ
_MIN_STEP_SIGMA = 1e-9  # avoids dividing by zero

_ROTATIONS = (np.arange(24)[:, None] + np.arange(24)) % 24  # row k undoes a shift of k hours


class _Shift(NamedTuple):
    """A shift that some evidence suggests, and the score of that evidence."""

    score: float
    hours: int


_NO_SHIFT = _Shift(0.0, 0)


def detect_timezone_shift(baseline: Baseline) -> DriftFinding | None:
    """Detect that a field's timestamps fall a whole number of hours earlier or later in the day than usual."""
    if baseline.profile.count < MIN_TIMESTAMPS:
        return None
    shift = max(_shift_of_busy_hours(baseline), _shift_of_first_and_last(baseline), _shift_of_daily_cycle(baseline))
    if shift.score < baseline.threshold:
        return None
    hours = (shift.hours + 11) % 24 - 11  # from -11 to 12
    is_clear = shift.score >= MIN_ERROR_THRESHOLD_FACTOR * baseline.threshold
    direction = "later" if hours > 0 else "earlier"
    return DriftFinding(
        Cause.TIMEZONE,
        shift.score,
        observed=f"is {pluralize(abs(hours), 'hour')} {direction} in the day than usual",
        interpretation="another time zone, or daylight saving time" if abs(hours) == 1 else "another time zone",
        estimate=hours,
        severity=severity_of(is_clear and _count_busy_hours(baseline) >= MIN_BUSY_HOURS),
        may_be_natural=True,
    )


@cached_on_profile
def hour_roots(profile: FieldProfile) -> FloatArray:
    """Return the square root of each hour's share of the timestamps.

    Distances between these are Hellinger's, in which every hour is equally noisy.
    """
    return np.asarray(np.sqrt(np.array(profile.hours) / profile.count))


def hour_roots_sigma(profile: FieldProfile) -> float:
    """Return the sampling noise of each of a profile's `hour_roots`."""
    return float(0.5 / np.sqrt(profile.count))


def usual_hour_roots(baseline: Baseline) -> FloatArray:
    """Return the expected `hour_roots` of each normal window and, last, of the current one.

    They are those of the window's peers in the week or the day if that fits the past better, and else the recent mean.
    """
    roots = np.array([hour_roots(profile) for profile in baseline.past_profiles])
    shape = (len(roots) + 1, 24)
    if baseline.change_index:
        return np.asarray(np.broadcast_to(roots[baseline.change_index :].mean(axis=0), shape))
    usual = np.broadcast_to(roots[-LONG_TERM_WINDOWS:].mean(axis=0), shape)
    padded = append_nan_row(roots)
    for peers in baseline.timeline.peers:
        seasonal = nan_median(padded[peers])
        seasonal = np.where(np.isnan(seasonal), usual, seasonal)
        usual = min(usual, seasonal, key=lambda expected: np.linalg.norm(expected[:-1] - roots, axis=1).mean())
    return np.asarray(usual)


def _count_busy_hours(baseline: Baseline) -> float:
    """Return over how many equally busy hours the timestamps are in effect spread, now or usually if that is fewer."""
    spreads = [1 / float(np.sum(hour_roots(profile) ** 4)) for profile in (*baseline.past_profiles, baseline.profile)]
    return min(spreads[-1], float(np.median(spreads)))


def _shift_of_busy_hours(baseline: Baseline) -> _Shift:
    """Find a rotation that brings the hours closer to the usual ones, by far more than it would in any past window."""
    if np.ptp(baseline.profile.hours) <= 1:  # evenly spaced rows, whose phase alone decides which hours get one more
        return _NO_SHIFT
    roots = np.array([hour_roots(profile) for profile in (*baseline.profiles_since_change, baseline.profile)])
    usual = usual_hour_roots(baseline)[baseline.change_index :, None]
    distances = np.linalg.norm(roots[:, _ROTATIONS] - usual, axis=2)  # by window and rotation
    hours = int(distances[-1].argmin())
    gains = distances[:, 0] - distances[:, hours]
    past_gains, gain = gains[:-1], gains[-1]
    sigma = hour_roots_sigma(baseline.profile)
    typical_distance = np.quantile(distances[:-1, 0], ERROR_QUANTILE)
    max_distance = typical_distance * MAX_RESTORED_DISTANCE_FACTOR + MAX_RESTORED_DISTANCE_SIGMAS * sigma
    if gain < sigma or distances[-1, hours] > max_distance or gain < EXTREME_FACTOR * past_gains.max():
        return _NO_SHIFT
    return _Shift(float((gain - np.median(past_gains)) / max(past_gains.std(), sigma)), hours)


def _shift_of_first_and_last(baseline: Baseline) -> _Shift:
    """Find a shift of the first and the last timestamp alike, which shows even where rows cover the day evenly."""
    if baseline.profile.blurred:
        return _NO_SHIFT
    profiles = (*baseline.profiles_since_change[-LONG_TERM_WINDOWS:], baseline.profile)
    ends = np.array([profile.distribution.values[[0, -1]] for profile in profiles])
    # In hours from -12 to 12, against the times of day in the last normal window.
    moves = ((ends - ends[-2] + DAY_SECONDS / 2) % DAY_SECONDS - DAY_SECONDS / 2) / HOUR_SECONDS
    hours = round(moves[-1].mean())
    sigma = max(np.quantile(np.abs(moves[:-1]), ERROR_QUANTILE), MIN_ENDS_SIGMA_HOURS)
    if len(moves) > MEDIUM_TERM_WINDOWS and np.abs(moves[-1] - hours).max() <= MAX_NORMAL_SCORE * sigma:
        return _Shift(abs(hours) / sigma, hours)
    return _NO_SHIFT


def _shift_of_daily_cycle(baseline: Baseline) -> _Shift:
    """Find a shift in how numeric fields rise and fall during the day, where rows come evenly, as from sensors."""
    current = baseline.current.profile
    if current.clock != baseline.path or baseline.profile.hours.count(0) > MAX_EMPTY_HOURS:
        return _NO_SHIFT
    past = [window.profile for window in baseline.windows_since_change[-2 * LONG_TERM_WINDOWS :]]
    steps = _collect_hourly_steps(past, current)
    if steps is None:
        return _NO_SHIFT
    usual = nan_median(steps[:, :-1])[:, None, None]
    sigma = nan_quantile(np.abs(steps[:, :-1] - usual[:, 0]), STEP_ERROR_QUANTILE)[:, None, None] + _MIN_STEP_SIGMA

    losses = _losses_by_rotation(steps[:, -1:], usual, sigma)[0]
    gains = losses[0] - losses
    hours = int(gains.argmax())
    if gains[hours] <= MIN_CYCLE_GAIN:
        return _NO_SHIFT
    past_losses = _losses_by_rotation(steps[:, :-1], usual, sigma)
    past_gains = past_losses[:, :1] - past_losses
    is_restored = losses[hours] <= MAX_RESTORED_DISTANCE_FACTOR * past_losses[:, 0].max()
    if not is_restored or gains[hours] <= EXTREME_FACTOR * past_gains.max():
        return _NO_SHIFT
    gain_sigma = max(past_gains[:, hours].std(), MIN_CYCLE_GAIN_SIGMA)
    return _Shift(float((gains[hours] - np.median(past_gains[:, hours])) / gain_sigma), hours)


def _collect_hourly_steps(past: Sequence[Profile], current: Profile) -> FloatArray | None:
    """Return the numeric fields' `_hourly_steps` by field, window (the current last) and hour; None if too few."""
    paths = [
        path for path, field in current.fields.items() if field.by_hour and _is_at_usual_level(path, past, current)
    ]
    if len(past) < MIN_BASELINE_WINDOWS or not paths:
        return None
    tables = (*past, current)
    steps = np.array([[_hourly_steps(table.fields[path]) for table in tables] for path in paths[:MAX_CYCLE_FIELDS]])
    return np.asarray(steps[np.isfinite(steps[:, :-1]).mean(axis=(1, 2)) > MIN_KNOWN_STEPS_SHARE])


def _is_at_usual_level(path: str, past: Sequence[Profile], current: Profile) -> bool:
    """Return whether a field's median is within its past range. One that has left it may hold something else now."""
    if not all(path in earlier.fields for earlier in past):
        return False
    values = np.concatenate([np.empty(0), *(earlier.fields[path].distribution.values for earlier in past)])
    return bool(len(values) and values.min() <= current.fields[path].distribution.quantile(0.5) <= values.max())


def _losses_by_rotation(steps: FloatArray, usual: FloatArray, sigma: FloatArray) -> FloatArray:
    """Return, by window and rotation, how badly the rotated steps fit the usual ones."""
    scores = (steps[:, :, _ROTATIONS] - usual) / sigma
    loss = np.nansum(np.log1p(np.minimum(scores**2, MAX_STEP_SCORE**2) / 2), axis=(0, 3))  # Cauchy's, for heavy tails
    return np.asarray(loss)


@cached_on_profile
def _hourly_steps(profile: FieldProfile) -> FloatArray:
    """Return how a numeric field's mean of log|x| changes into each hour of the day from the hour before.

    It is NaN if there are negative values, as log|x| then turns the cycle upside down.
    """
    if profile.distribution.values.min(initial=0) < 0:
        return np.full(24, np.nan)
    counts_and_sums = np.array([profile.by_hour.get(str(hour), (1, np.nan)) for hour in range(24)])
    log_means = counts_and_sums[:, 1] / counts_and_sums[:, 0]
    return np.asarray(log_means - np.roll(log_means, 1))
