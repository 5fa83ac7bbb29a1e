"""Detect that a declared metric has left the range that its own past leads one to expect, in any of its groups.

Values are forecast as signed square roots, on which a sum varies about as much on quiet days as on busy ones.
"""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

from contract_ops.common.formatting import format_number, pluralize
from contract_ops.drift.baseline import Baseline
from contract_ops.drift.causes.volume import COUNT_NOISE_FACTOR, DROP_THRESHOLD_FACTOR
from contract_ops.drift.findings import Cause, DriftFinding, severity_of
from contract_ops.drift.forecast import EXTREME_FACTOR, nan_median
from contract_ops.drift.segment_series import MIN_SEGMENT_WINDOWS, threshold_for_tests
from contract_ops.drift.units import round_significant
from contract_ops.model.profiles import FloatArray, MetricProfile
from contract_ops.model.results import Segment

MIN_RELATIVE_SIGMA = 0.0025  # of a root, so that five sigmas are a change of 2.5%, however steady the metric is
POISSON_SIGMA = 0.5  # of the root of a count
MIN_STEADY_ROWS = 30  # a group that usually has fewer is erratic, unless it always has the same number
MAX_STEADY_ZERO_SHARE = 0.25  # and so is one that is zero in more of its windows, unless it always is
_NO_WIDTH = 1e-200  # the range of a metric that has always been zero is narrower
_FLOAT_DIGITS = 12  # that hold no rounding error


@dataclass(frozen=True)
class GroupForecast:
    """One group's value in the current window, and what was expected of it."""

    segment: Segment | None
    value: float
    usual: float
    low: float
    high: float
    score: float

    @property
    def is_unexpected(self) -> bool:
        """Whether the value is outside the expected range."""
        return not self.low <= self.value <= self.high

    @property
    def expected(self) -> str:
        """The expected range, in words."""
        return f"{format_number(self.low)} to {format_number(self.high)}"


def detect_metric_changes(baseline: Baseline) -> list[DriftFinding]:
    """Return a finding for each group that is outside its expected range, the clearest first."""
    unexpected = [forecast for forecast in forecast_groups(baseline) if forecast.is_unexpected]
    is_error = baseline.current.profile.metrics[baseline.path].is_error
    remark = f", and is unusual in {pluralize(len(unexpected) - 1, 'more group')}" if len(unexpected) > 1 else ""
    return [
        DriftFinding(
            Cause.METRIC_JUMP if forecast.value > forecast.high else Cause.METRIC_DROP,
            forecast.score,
            observed=f"{describe_value(forecast)}, outside the expected {forecast.expected}{remark}",
            estimate=forecast.value / forecast.usual if forecast.usual else None,
            severity=severity_of(is_error),
            may_be_natural=True,
            segment=forecast.segment,
        )
        for forecast in unexpected
    ]


def describe_value(forecast: GroupForecast) -> str:
    """Return a group's value as the rest of a sentence: "is 1,204 where country = 'FR'"."""
    return f"is {format_number(forecast.value)}{f' where {forecast.segment}' if forecast.segment else ''}"


def forecast_groups(baseline: Baseline) -> list[GroupForecast]:
    """Return the forecast of each group that has a value and enough of a past, the least expected first."""
    if not baseline.has_enough_windows or baseline.timeline.lacks_weekly_cycle or baseline.history.seldom_changes:
        return []
    profiles = [window.profile.metrics[baseline.path] for window in (*baseline.windows, baseline.current)]
    labels = _list_labels(profiles)
    if not labels:
        return []
    metric = profiles[-1]
    absent = 0.0 if metric.additive else np.nan
    values = np.array([[profile.values.get(label, absent) for label in labels] for profile in profiles])
    rows = np.array([[profile.rows.get(label, 0) for label in labels] for profile in profiles], dtype=float)
    roots = np.sign(values) * np.sqrt(np.abs(values))
    centre, below, above = _predict_range(baseline, metric, roots, rows)
    deviation = roots[-1] - centre
    scores = _threshold(baseline) * np.abs(deviation) / np.where(deviation < 0, below, above)
    usual, low, high = (np.sign(root) * root**2 for root in (centre, centre - below, centre + above))
    low = np.where((values < 0).any(axis=0), low, np.maximum(low, 0))
    forecasts = [
        GroupForecast(
            Segment(metric.by, labels[index]) if metric.by else None,
            float(values[-1, index]),
            float(usual[index]),
            *_round_outwards(float(low[index]), float(high[index])),
            float(scores[index]),
        )
        for index in np.flatnonzero(np.isfinite(scores))
    ]
    return sorted(forecasts, key=lambda forecast: (not forecast.is_unexpected, -forecast.score))


def _list_labels(profiles: list[MetricProfile]) -> list[str]:
    """Return the labels that had a value in enough of the past windows, which are all but the last."""
    counts = Counter(label for profile in profiles[:-1] for label in profile.values)
    return [label for label, count in counts.items() if count >= MIN_SEGMENT_WINDOWS]


def _predict_range(
    baseline: Baseline, metric: MetricProfile, roots: FloatArray, rows: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return each group's forecast root, and how far below and above that its expected range reaches."""
    past = roots[:-1]
    usual_rows = nan_median(rows[None, :-1])[0]
    interval = baseline.predict(past, _min_sigma(metric, past, rows[:-1]))
    reach = _threshold(baseline) * interval.sigma
    if not metric.additive:  # a mean of fewer rows than usual is noisier
        reach = reach * np.sqrt(np.fmax(usual_rows / np.fmax(rows[-1], 1), 1))
    has_few_rows = (usual_rows < MIN_STEADY_ROWS) & (np.ptp(rows[:-1], axis=0) > 0)
    is_erratic = has_few_rows | ((past == 0).mean(axis=0) > MAX_STEADY_ZERO_SHARE)
    # What is always positive falls by a factor, and needs a lower score for it, as lost rows do.
    by_factor = -interval.centre * np.expm1(-DROP_THRESHOLD_FACTOR * reach / interval.centre)
    below = np.where((interval.past_min > 0) & (interval.centre > 0), by_factor, reach)
    below = np.fmax(below, is_erratic * EXTREME_FACTOR * (interval.centre - interval.past_min))
    above = np.fmax(reach, is_erratic * EXTREME_FACTOR * (interval.past_max - interval.centre))
    return interval.centre, below, above


def _min_sigma(metric: MetricProfile, past: FloatArray, past_rows: FloatArray) -> FloatArray:
    """Return the least by which each group's root is taken to vary, as a short past may be steady by chance."""
    level = nan_median(np.abs(past)[None])[0]
    sigma = np.asarray(MIN_RELATIVE_SIGMA * level)
    if not metric.additive:
        return sigma
    # A sum varies at least as the number of its rows does, unless either never has. One of zeros may be a count.
    is_random = (np.ptp(past_rows, axis=0) > 0) & (np.ptp(past, axis=0) > 0)
    row_noise = COUNT_NOISE_FACTOR * POISSON_SIGMA * level / np.sqrt(np.fmax(np.median(past_rows, axis=0), 1))
    return np.asarray(np.where(level == 0, POISSON_SIGMA, np.fmax(sigma, is_random * row_noise)))


def _threshold(baseline: Baseline) -> float:
    """Return the score that a group needs. All the groups of a table's metrics share one budget of false alarms."""
    tests = sum(len(metric.values) for metric in baseline.current.profile.metrics.values())
    return threshold_for_tests(baseline, tests)


def _round_outwards(low: float, high: float) -> tuple[float, float]:
    """Return a range that holds this one, without the digits that are small beside its width."""
    width = high - low
    if not _NO_WIDTH < width < math.inf:
        return low, high
    step = 10.0 ** (math.floor(math.log10(width)) - 1)
    low, high = math.floor(low / step) * step, math.ceil(high / step) * step
    return round_significant(low, _FLOAT_DIGITS), round_significant(high, _FLOAT_DIGITS)
