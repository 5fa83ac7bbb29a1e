"""Detect a change of scale that is too small for one window to show, by pooling the windows since it began.

The statistic is each window's mean of log|x|, in which a change of scale is a step.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from contract_ops.drift.baseline import Baseline
from contract_ops.drift.causes.confirmation import shift_finding
from contract_ops.drift.causes.linear_transforms import MAX_LOST_SEEN_SHARE, MIN_VALUES
from contract_ops.drift.field_history import MIN_BASELINE_WINDOWS
from contract_ops.drift.findings import MAX_NORMAL_SCORE, DriftFinding
from contract_ops.drift.forecast import LONG_TERM_WINDOWS
from contract_ops.drift.numeric_features import LOG_MEAN, LOG_STD, NumericFeatures, profile_statistics
from contract_ops.model.profiles import Distribution, FloatArray

MIN_POOLED_WINDOWS, MAX_POOLED_WINDOWS = 3, 21  # up to three weeks of days
MIN_WINDOWS_BEFORE_NEW_STEP = MIN_BASELINE_WINDOWS + 7  # a week more than usual, as many starts are tried
MAX_WINDOWS_BEFORE_STEP = 2 * LONG_TERM_WINDOWS  # older ones may belong to another season
MIN_LOG_STEP = math.log(1.06)  # prices and mixes move by a few percent without anything being wrong
MAX_NEGATIVE_SHARE = 0.1  # a field with more negative values is not an amount with a few refunds
MAX_AUTOCORRELATION = 0.35  # a statistic whose deviations follow the previous window's more than this moves by itself
MAX_POOL_SIGMA_FACTOR = 2  # pooled windows that vary more than this many usual sigmas are not at one level
MIN_RETURN_SCORE = 3.0  # by which the latest windows must be back from the pooled level to end the finding
_JUST_BELOW_ZERO = -1e-300


@dataclass(frozen=True)
class _Step:
    """A step in a series of log means, between the windows before it and the pooled ones after it."""

    before: FloatArray
    after: FloatArray
    size: float
    sigma: float  # of one window

    @property
    def score(self) -> float:
        """The z-score of the difference between the two levels."""
        return abs(self.size) / self.sigma / math.sqrt(1 / len(self.after) + 1 / len(self.before))

    @property
    def score_beside_trend(self) -> float:
        """The step's z-score when a linear trend is fitted along with it, so that growth is not taken for a step."""
        series = np.concatenate([self.before, self.after])
        time = np.arange(len(series))
        design = np.column_stack([time >= len(self.before), time, np.ones(len(series))])
        inverse = np.linalg.inv(design.T @ design)
        fitted_size = (inverse @ design.T @ series)[0]
        return float(abs(fitted_size) / self.sigma / math.sqrt(inverse[0, 0]))

    @property
    def has_ended(self) -> bool:
        """Whether some run of the latest windows is clearly back, and nearer the old level than the new one."""
        run_lengths = np.arange(1, len(self.after) + 1)
        run_means = np.cumsum(self.after[::-1]) / run_lengths
        remaining = (run_means - self.before.mean()) / self.size  # 1 at the new level, 0 at the old one
        return_scores = (1 - remaining) * abs(self.size) / self.sigma * np.sqrt(run_lengths)
        return bool(((remaining < 0.5) & (return_scores > MIN_RETURN_SCORE)).any())


def detect_small_scale_change(field: NumericFeatures) -> DriftFinding | None:
    """Detect a small, lasting change of scale in an amount: a mostly positive field whose size has stood still."""
    if not _is_amount(field):
        return None
    baseline = field.baseline
    windows = [*baseline.windows_since_change, *baseline.open_windows, baseline.current]
    windows = [window for window in windows if window.profile.fields[baseline.path].count]
    statistics = [profile_statistics(window.profile.fields[baseline.path]) for window in windows]
    step = _find_step(field, np.array([vector[LOG_MEAN] for vector in statistics]))
    if not step or not _is_significant(step, baseline):
        return None
    factor = round(math.exp(step.size), 2)
    log_stds = np.array([vector[LOG_STD] for vector in statistics])
    if _has_changed_shape(step, log_stds) or _keeps_known_values(field, factor):
        return None
    return replace(shift_finding(factor, step.score), may_be_natural=False, since=windows[-len(step.after)].at)


def _is_amount(field: NumericFeatures) -> bool:
    """Return whether the field is mostly positive, is no counter, and has enough values."""
    is_often_negative = field.usual_distribution.cdf(_JUST_BELOW_ZERO) > MAX_NEGATIVE_SHARE
    return not is_often_negative and not field.is_counter and field.profile.count >= MIN_VALUES


def _find_step(field: NumericFeatures, log_means: FloatArray) -> _Step | None:
    """Return the clearest step that leads to the level of the latest windows, if it is large enough to matter."""
    pool_sizes = _possible_pool_sizes(field.baseline, len(log_means))
    if not pool_sizes or np.isnan(log_means).any():
        return None
    latest_sums = np.cumsum(log_means[::-1])

    def windows_before(pooled: int) -> FloatArray:
        return log_means[:-pooled][-MAX_WINDOWS_BEFORE_STEP:]

    def contrast(pooled: int) -> float:
        return float(abs(latest_sums[pooled - 1] / pooled - windows_before(pooled).mean()) * math.sqrt(pooled))

    pooled = max(pool_sizes, key=contrast)
    before, after = windows_before(pooled), log_means[-pooled:]
    size = float(np.median(after) + after.mean()) / 2 - before.mean()
    if abs(size) < MIN_LOG_STEP * field.baseline.tolerance or not before.std():
        return None
    sampling_sigma = field.interval.centre[LOG_STD] / math.sqrt(field.profile.count)
    return _Step(before, after, size, sigma=max(before.std(ddof=1), sampling_sigma))


def _possible_pool_sizes(baseline: Baseline, window_count: int) -> list[int]:
    """Return how many of the latest windows may be pooled. A finding that is open already fixes where the step is."""
    open_count = len(baseline.open_windows)
    sizes = [open_count + 1] if open_count >= MIN_POOLED_WINDOWS else range(MIN_POOLED_WINDOWS, MAX_POOLED_WINDOWS + 1)
    min_before = MIN_BASELINE_WINDOWS if open_count else MIN_WINDOWS_BEFORE_NEW_STEP
    return [size for size in sizes if window_count - size >= min_before]


def _is_significant(step: _Step, baseline: Baseline) -> bool:
    """Return whether a step stands out from a steady past, and still holds. A new one must also be a clean step."""
    if step.score < baseline.threshold or _is_autocorrelated(step.before) or step.has_ended:
        return False
    if baseline.open_windows:
        return True
    may_be_trend = step.score_beside_trend < baseline.threshold
    is_erratic = step.after.std() > MAX_POOL_SIGMA_FACTOR * step.sigma
    return not may_be_trend and not is_erratic


def _is_autocorrelated(series: FloatArray) -> bool:
    """Return whether each deviation from the mean tends to follow the one before it."""
    deviations = series - series.mean()
    return bool(deviations[1:] @ deviations[:-1] > MAX_AUTOCORRELATION * (deviations @ deviations))


def _has_changed_shape(step: _Step, log_stds: FloatArray) -> bool:
    """Return whether the standard deviation of log|x| moved too, as a cap or a filter makes it, but no factor."""
    pooled = len(step.after)
    change = abs(log_stds[-pooled:].mean() - log_stds[:-pooled].mean())
    return bool(change > max(abs(step.size) / 2, MAX_NORMAL_SCORE * step.sigma / math.sqrt(pooled)))


def _keeps_known_values(field: NumericFeatures, factor: float) -> bool:
    """Return whether the values are better known as they are than with the factor undone: old prices in a new mix."""
    undone = Distribution(field.distribution.values / factor, field.distribution.counts)
    seen_if_undone = field.known_values.seen_share(undone, field.rounding_margin(factor))
    return seen_if_undone < field.known_values.seen_share(field.distribution) - MAX_LOST_SEEN_SHARE
