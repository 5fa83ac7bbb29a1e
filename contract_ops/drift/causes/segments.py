"""Detect a change of scale in one segment: the rows that have one value of the contract's `segmentBy` field."""

from __future__ import annotations

import math

import numpy as np

from contract_ops.common.formatting import quote_value
from contract_ops.drift import units
from contract_ops.drift.baseline import MIN_BASELINE_WINDOWS
from contract_ops.drift.findings import MAX_NORMAL_SCORE, Cause, DriftFinding
from contract_ops.drift.forecast import nan_median
from contract_ops.drift.numeric_features import LOG_MEAN, LOG_STD, NumericFeatures
from contract_ops.model.profiles import FieldProfile, FloatArray

MIN_SEGMENT_ROWS, MIN_SEGMENT_SHARE = 5, 0.01  # a smaller segment may be one odd order
MIN_SEGMENT_FACTOR = 20  # segments are small and so erratic: fog takes nine tenths from one airport's visibility
MIN_SEGMENT_LOG_SIGMA = 0.1  # ten times a whole field's, for the same reason
SEGMENT_THRESHOLD_FACTOR = 0.8  # a lower score will do, as so large a factor is evidence in itself
_MAX_LOG_FACTOR = 200  # keeps the factor a finite float


def detect_segment_scale(field: NumericFeatures) -> DriftFinding | None:
    """Detect that one segment's values have moved against the other segments' by an unmistakable factor."""
    candidates = _large_segments(field.profile)
    if not candidates or len(field.profile.segments) < 2 or field.is_counter or _are_steady(field, candidates):
        return None

    labels = list(field.profile.segments)
    rows = np.array([count for count, _ in field.profile.segments.values()])
    deviations = _log_mean_deviations(field, labels)
    current = deviations[-1]
    worst = int(np.argmax(np.abs(current) * np.isin(labels, candidates)))
    others_growth = float(np.average(np.delete(current, worst), weights=np.delete(rows, worst)))
    log_growth = current[worst] - others_growth
    if abs(log_growth) < math.log(MIN_SEGMENT_FACTOR) or abs(others_growth) > abs(log_growth) / 2:
        return None

    sigma = _segment_sigma(field, deviations[:-1, worst], rows[worst])
    score = abs(log_growth) / sigma
    if score >= field.baseline.threshold * SEGMENT_THRESHOLD_FACTOR:
        return _segment_finding(labels[worst], log_growth, sigma, score)
    return None


def _large_segments(profile: FieldProfile) -> list[str]:
    """Return the labels of the segments that have enough rows to be tested."""
    min_rows = max(MIN_SEGMENT_ROWS, MIN_SEGMENT_SHARE * profile.count)
    return [label for label, (rows, _) in profile.segments.items() if rows >= min_rows]


def _are_steady(field: NumericFeatures, labels: list[str]) -> bool:
    """Return whether all these segments are near where they were in the last normal window, which is quick to test."""
    last = field.baseline.past_profiles[-1]
    max_move = math.log(MIN_SEGMENT_FACTOR) / 2
    return all(abs(_log_mean(field.profile, label) - _log_mean(last, label)) < max_move for label in labels)


def _log_mean_deviations(field: NumericFeatures, labels: list[str]) -> FloatArray:
    """Return how far each segment's mean of log|x| is from its usual one, with a row for each window, the current last.

    A segment with no past is compared with the field as a whole.
    """
    profiles = (*field.comparable_profiles, field.profile)
    log_means = np.array([[_log_mean(profile, label) for label in labels] for profile in profiles])
    usual = np.nan_to_num(nan_median(log_means[None, :-1]), nan=field.interval.centre[LOG_MEAN])
    return np.asarray(log_means - usual)


def _segment_sigma(field: NumericFeatures, past_deviations: FloatArray, rows: int) -> float:
    """Return the sigma of one segment's mean of log|x|, from its past and from its sampling noise."""
    field_log_std = np.nan_to_num(field.interval.centre[LOG_STD])
    past = past_deviations[np.isfinite(past_deviations)]
    # A segment with little past may be anything that the field's values are.
    past_sigma = past.std() if len(past) >= MIN_BASELINE_WINDOWS / 2 else field_log_std
    return float(max(past_sigma, field_log_std / math.sqrt(rows), MIN_SEGMENT_LOG_SIGMA))


def _segment_finding(label: str, log_growth: float, sigma: float, score: float) -> DriftFinding:
    """Build the finding for one segment. A label that starts with "#" is hashed, and is not shown."""
    estimate = math.exp(min(max(log_growth, -_MAX_LOG_FACTOR), _MAX_LOG_FACTOR))
    factor = units.nearest_known_factor(units.round_significant(estimate, 3), MAX_NORMAL_SCORE * sigma)
    where = "in one segment" if label.startswith("#") else f"in the segment {quote_value(label)}"
    return DriftFinding(
        Cause.SEGMENT_SCALE,
        score,
        observed=f"is {units.format_factor(factor)} its usual size {where}",
        interpretation=f"{units.interpret_factor(factor)} for those rows only",
        estimate=factor,
    )


def _log_mean(profile: FieldProfile, label: str) -> float:
    """Return the mean of log|x| in one segment, or NaN if the profile lacks it."""
    rows, log_sum = profile.segments.get(label, (1, np.nan))
    return log_sum / rows
