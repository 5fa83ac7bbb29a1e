"""Detect values that have lost their detail: rounded, or stuck at one value."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from contract_ops.common.formatting import format_number, pluralize, quote_value
from contract_ops.drift.causes.linear_transforms import MIN_UNIT_CHANGE_FACTOR
from contract_ops.drift.field_history import MIN_BASELINE_WINDOWS
from contract_ops.drift.findings import MAX_NORMAL_SCORE, Cause, DriftFinding, format_percent, severity_of
from contract_ops.drift.label_features import LabelFeatures
from contract_ops.drift.numeric_features import (
    LOG_MEAN,
    MIN_GRAIN_SHARE,
    QUANTILES,
    ZERO_SHARE,
    NumericFeatures,
    coarsest_grain,
    count_nonzero,
    grain_shares,
)
from contract_ops.drift.shares import arcsine_transform, inverse_arcsine_transform
from contract_ops.model.profiles import NUMBER_GRAINS, FieldProfile

MIN_STUCK_VALUES = 12  # with fewer, all being alike is too often chance
MAX_DOMINANT_SHARE = 0.8  # a value that usually has more of the rows will at times have them all
MIN_PER_LOAD_CONSTANTS = 2  # a field that has been constant at this many different values is set once per load
STUCK_THRESHOLD_FACTOR = 0.6  # a lower score will do, as a share cannot rise above 100% to earn a higher one
MIN_ROWS_NEVER_ALIKE = 100  # fewer may be one station's readings, which a clear day makes all alike
MAX_TOP_SHARE_NEVER_ALIKE = 0.5  # unless no value has ever had more than this share of them
MIN_LONG_RUN = 10  # windows at one value
MIN_LONG_RUN_FACTOR = 2.5  # times the longest earlier run at that value

MIN_ROUNDED_VALUES = 6  # other than zero; with fewer, all being round is too often chance
MAX_ROUND_WINDOW_SHARE = 0.05  # if more of the past windows were as round as this one, that is normal
MAX_ROUNDED_QUANTILE_SCORE = 2 * MAX_NORMAL_SCORE  # rounding moves a quantile by one grain at most, beside its noise


def detect_stuck_for_first_time(field: NumericFeatures) -> DriftFinding | None:
    """Detect a stuck value in a field that has never been constant.

    A field that has been constant is left to the later detectors, as its constant may have changed its unit.
    """
    if any(profile.distinct == 1 for profile in field.baseline.past_profiles):
        return None
    return detect_stuck(field)


def detect_stuck(field: NumericFeatures | LabelFeatures) -> DriftFinding | None:
    """Detect that every row has the same number or label, where that is not usual."""
    baseline, current = field.baseline, field.profile
    if current.distinct != 1 or current.count < MIN_STUCK_VALUES:
        return None
    past = baseline.past_profiles
    value, _ = _commonest_value(current)
    past_constants = _find_past_constants(past, min_count=current.count / 2)
    is_set_per_load = len(past_constants) >= MIN_PER_LOAD_CONSTANTS or all(profile.distinct == 1 for profile in past)
    if value in past_constants or is_set_per_load:
        return None
    # If the field is at times constant at another value, what matters is how many rows any value but that one reaches.
    usual_constant = next(iter(past_constants), None)
    top_shares = [_commonest_value(profile, excluding=usual_constant)[1] for profile in past]
    score = float(baseline.predict_shares(top_shares, current.count).z_score(arcsine_transform(1))[0])
    if score < baseline.threshold * STUCK_THRESHOLD_FACTOR or np.median(top_shares) > MAX_DOMINANT_SHARE:
        return None
    finding = _stuck_finding(value, score, current.blurred)
    if _cannot_be_constant(past, current.count):
        return replace(finding, severity="error")
    return finding if score >= baseline.unexplained_threshold else None


def detect_long_constant(field: NumericFeatures | LabelFeatures) -> DriftFinding | None:
    """Detect that a field which is at times constant, as rainfall is, has been so for far longer than ever before."""
    baseline, current = field.baseline, field.profile
    if current.distinct != 1:
        return None
    value, _ = _commonest_value(current)
    profiles = [window.profile.fields[baseline.path] for window in baseline.history.windows]
    is_at_value = [past.distinct == 1 and _commonest_value(past)[0] == value for past in profiles if past.count]
    *past_runs, run = [len(list(group)) if is_run else 0 for is_run, group in groupby([*is_at_value, True])]
    start = baseline.history.windows[-run + 1].at if run > 1 else baseline.current.at
    is_accepted = any(change >= start for change in baseline.changes)
    min_run = max(MIN_LONG_RUN, MIN_LONG_RUN_FACTOR * max(past_runs, default=0)) * baseline.tolerance
    if run < min_run or is_accepted or is_at_value.count(False) < MIN_BASELINE_WINDOWS:
        return None
    finding = _stuck_finding(value, baseline.threshold * run / min_run, current.blurred)
    longest = pluralize(max(past_runs), "window")
    return replace(finding, observed=f"{finding.observed}, against a usual spell of at most {longest}", since=start)


def _cannot_be_constant(past: Sequence[FieldProfile], rows: int) -> bool:
    """Return whether a field has so many rows, or has always had so many values, that no calm day makes it constant."""
    top_shares = [_commonest_value(profile)[1] for profile in past]
    return rows >= MIN_ROWS_NEVER_ALIKE or max(top_shares) <= MAX_TOP_SHARE_NEVER_ALIKE


def detect_rounding(field: NumericFeatures) -> DriftFinding | None:
    """Detect that every value is a multiple of a coarser grain than usual, and is otherwise where it was."""
    grain = coarsest_grain(field.profile)
    nonzero_rows = count_nonzero(field.profile)
    if not grain or nonzero_rows < MIN_ROUNDED_VALUES:
        return None
    grain_index = NUMBER_GRAINS.index(grain)
    history = np.array([grain_shares(profile)[grain_index] for profile in field.baseline.past_profiles])
    if np.mean(history >= MIN_GRAIN_SHARE) > MAX_ROUND_WINDOW_SHARE:
        return None
    interval = field.baseline.predict_shares(history, nonzero_rows)
    score = float(interval.z_score(arcsine_transform(1))[0])
    if score < field.baseline.threshold or not _has_stayed_in_place(field, grain) or _was_multiplied(field):
        return None
    usual = format_percent(inverse_arcsine_transform(interval.centre)[0])
    return DriftFinding(
        Cause.ROUNDING,
        score,
        observed=f"holds only multiples of {format_number(grain)}, as {usual} of its values usually are",
        interpretation="rounding, or a narrower type",
        estimate=grain,
        severity=severity_of(history.max() < MIN_GRAIN_SHARE and score >= field.baseline.unexplained_threshold),
    )


def _has_stayed_in_place(field: NumericFeatures, grain: float) -> bool:
    """Return whether the quantiles have moved no further than rounding to this grain would move them."""
    excess_move = np.abs(field.statistics - field.interval.centre)[QUANTILES] - grain
    return bool(np.median(excess_move / field.interval.sigma[QUANTILES]) < MAX_ROUNDED_QUANTILE_SCORE)


def _was_multiplied(field: NumericFeatures) -> bool:
    """Return whether small values became round by growing. Rounding would have turned them into zeros."""
    log_growth = field.statistics[LOG_MEAN] - field.interval.centre[LOG_MEAN]
    return bool(log_growth > math.log(MIN_UNIT_CHANGE_FACTOR) and abs(field.z_scores[ZERO_SHARE]) < MAX_NORMAL_SCORE)


def _stuck_finding(value: str | float, score: float, is_classified: bool) -> DriftFinding:
    """Build the finding of a stuck value, which is not named if the field is classified."""
    estimate = None
    if is_classified:
        shown = "one value"
    elif isinstance(value, str):
        shown = quote_value(value)
    else:
        shown = format_number(value)
        estimate = value
    return DriftFinding(Cause.STUCK, score, f"is {shown} in every row", "a default or a frozen feed", estimate)


def _find_past_constants(past: Sequence[FieldProfile], min_count: float) -> set[str | float]:
    """Return the values at which the field has been constant, in windows with at least `min_count` values."""
    return {_commonest_value(profile)[0] for profile in past if profile.distinct == 1 and profile.count >= min_count}


def _commonest_value(profile: FieldProfile, excluding: str | float | None = None) -> tuple[str | float, float]:
    """Return a profile's commonest label or number, and its share of the values."""
    numbers = profile.distribution
    counts: Mapping[Any, float] = profile.labels or dict(
        zip(numbers.values.tolist(), numbers.counts.tolist(), strict=True)
    )
    commonest = max((value for value in counts if value != excluding), key=counts.__getitem__, default="")
    return commonest, counts.get(commonest, 0) / profile.count
