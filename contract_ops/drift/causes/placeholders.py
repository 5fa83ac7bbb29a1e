"""Detect a placeholder: one value that suddenly piles up outside the usual range, or a default in free text."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime, timedelta

import numpy as np

from contract_ops.common.formatting import format_number, pluralize, quote_value
from contract_ops.drift.baseline import Baseline
from contract_ops.drift.findings import Cause, DriftFinding
from contract_ops.drift.label_features import LabelFeatures
from contract_ops.drift.numeric_features import NumericFeatures
from contract_ops.drift.shares import score_share
from contract_ops.model.profiles import Distribution, FieldProfile, FloatArray

MIN_ROWS, MIN_SHARE = 5, 0.01  # of a pile; fewer may be one order of an unusual article
MIN_ROWS_IN_PLACE_OF_NULLS = 3  # one or two are stray rows
MIN_GAP_STEPS = 3  # its distance from every other value, in usual steps between known values
MIN_GAP_RANGES = 0.25  # and as a part of the usual range, unless it has crossed zero; a new top price is nearer
MAX_OTHERS_OUT_OF_RANGE_SHARE = 0.5  # if more of the other values have left the range too, the whole field has moved
MIN_TIME_GAP = timedelta(days=365)  # from the other times; a nearer pile may be a migration or a sale

MIN_DEFAULT_SHARE = 0.03  # of the values of free text
MIN_DEFAULT_FACTOR = 5  # times the share of the commonest text in any normal window
_EPOCH = datetime(1970, 1, 1)  # a profile's times are local


def detect_in_numbers(field: NumericFeatures) -> DriftFinding | None:
    """Detect that several rows hold one number that lies apart from all that the field has had, and has now."""
    baseline, profile = field.baseline, field.profile
    extremes = np.array([past.distribution.values[[0, -1]] for past in baseline.past_profiles])
    low, high = extremes.min(), extremes.max()
    values, counts = field.distribution.values, field.distribution.counts
    is_outside = (values < low) | (values > high)
    if len(values) < 2 or not is_outside.any():
        return None
    index = int(np.argmax(counts * is_outside))
    value, rows, others = float(values[index]), int(counts[index]), np.delete(values, index)
    replaces_nulls = _has_lost_its_nulls(baseline)
    if rows < (MIN_ROWS_IN_PLACE_OF_NULLS if replaces_nulls else max(MIN_ROWS, MIN_SHARE * profile.count)):
        return None
    if not _is_exact_pile(profile, value) or np.delete(is_outside, index).mean() > MAX_OTHERS_OUT_OF_RANGE_SHARE:
        return None
    gap = np.abs(np.append(others, [low, high]) - value).min()
    has_crossed_zero = value <= 0 < low or high < 0 <= value
    is_only_negative = value < 0 <= others.min()
    if gap <= MIN_GAP_STEPS * _usual_step(field.known_values.values) and not (has_crossed_zero and is_only_negative):
        return None
    if gap < MIN_GAP_RANGES * (high - low) and not (has_crossed_zero or replaces_nulls or is_only_negative):
        return None
    shown = None if profile.blurred else format_number(value)
    return _placeholder_finding(
        baseline, rows, shown, "a value outside its usual range", None if profile.blurred else value
    )


def detect_in_times(baseline: Baseline) -> DriftFinding | None:
    """Detect that several rows hold one time, such as 1970-01-01, that is far from all that the field has had."""
    times = baseline.profile.distribution
    if len(times.values) < 2:
        return None
    usual = Distribution.merge(past.distribution for past in baseline.past_profiles)
    margin = MIN_TIME_GAP.total_seconds()
    for end in (0, -1):
        seconds, rows = float(times.values[end]), int(times.counts[end])
        is_apart = not usual.values[0] - margin <= seconds <= usual.values[-1] + margin
        if is_apart and rows >= max(MIN_ROWS, MIN_SHARE * times.total):
            return _placeholder_finding(baseline, rows, _format_time(seconds), "a time far from all the others")
    return None


def detect_in_free_text(field: LabelFeatures) -> DriftFinding | None:
    """Detect that one text has many more rows than any has ever had, where texts seldom repeat."""
    baseline, profile = field.baseline, field.profile
    if not profile.labels:
        return None
    label, rows = max(profile.labels.items(), key=lambda item: item[1])
    min_share = max(MIN_DEFAULT_SHARE, MIN_DEFAULT_FACTOR * _largest_top_share(baseline.past_profiles))
    if rows < MIN_ROWS or rows / profile.count < min(min_share * baseline.tolerance, 1):
        return None
    return _placeholder_finding(
        baseline, rows, None if profile.blurred else quote_value(label), "where values seldom repeat"
    )


def _placeholder_finding(
    baseline: Baseline, rows: int, shown: str | None, remark: str, estimate: float | None = None
) -> DriftFinding:
    """Build the finding of a value that has piled up. `shown` is None for that of a classified field."""
    count = baseline.profile.count
    pile = f"{shown or 'one value'} in {pluralize(rows, 'row')}, {remark}"
    score = max(score_share(rows / count, count), baseline.threshold)
    if _has_lost_its_nulls(baseline):
        interpretation = f"missing values being written as {shown or 'a default'}"
        return DriftFinding(Cause.NULL_FILLED, score, f"has no nulls, and {pile}", interpretation, estimate, "error")
    return DriftFinding(Cause.PLACEHOLDER, score, f"has {pile}", "a placeholder or a default", estimate, "error")


def _has_lost_its_nulls(baseline: Baseline) -> bool:
    """Return whether the field has had nulls, and has none now."""
    return not baseline.profile.nulls and any(past.nulls for past in baseline.past_profiles)


def _is_exact_pile(profile: FieldProfile, value: float) -> bool:
    """Return whether the rows at a value of the distribution all hold that very number, and not a bucket's worth."""
    return value in profile.common.values or value in profile.distribution.values[[0, -1]]


def _usual_step(known_values: FloatArray) -> float:
    """Return the usual distance between neighbouring known values."""
    return float(np.median(np.diff(known_values))) if len(known_values) > 1 else 0.0


def _largest_top_share(profiles: Sequence[FieldProfile]) -> float:
    """Return the largest share that the commonest text has had in any window in which it repeated."""
    top_counts = ((max(profile.labels.values(), default=0), profile.count) for profile in profiles)
    return max((rows / count for rows, count in top_counts if rows > 1), default=0.0)


def _format_time(seconds: float) -> str | None:
    """Return a local time as its date, or None if it is beyond the calendar."""
    try:
        return (_EPOCH + timedelta(seconds=seconds)).date().isoformat()
    except OverflowError:
        return None
