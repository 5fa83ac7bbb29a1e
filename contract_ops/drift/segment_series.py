"""Line up the statistics of segments over time, and score each segment against its own past.

A series has a row for each window, the current one last, and a column for each segment. NaN stands for no value.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from contract_ops.drift.baseline import Baseline
from contract_ops.drift.forecast import (
    BACKTEST_WINDOWS,
    ERROR_QUANTILE,
    EXTREME_FACTOR,
    LONG_TERM_WINDOWS,
    NORMAL_ERROR_QUANTILE,
    SHORT_TERM_WINDOWS,
    SMALL_SAMPLE_PENALTY,
    IndexArray,
    Timeline,
    append_nan_row,
    nan_median,
    nan_quantile,
    preceding,
)
from contract_ops.model.observations import Observation
from contract_ops.model.profiles import FloatArray, Profile
from contract_ops.model.results import Segment
from contract_ops.model.segments import SegmentProfile

MIN_SEGMENT_WINDOWS = 10  # in which a segment must have had a value, to be compared with its past

# All the tests of a table's segments share one budget of false alarms.
FEW_TESTS = 20  # up to this many, a segment needs the usual score
SCORE_PER_LOG_TESTS = 0.06  # the threshold grows by this part of itself whenever their number grows by a factor of e

# Errors with heavy tails reach high scores by nature, so scores are divided by two signs of such tails.
NORMAL_WORST_SCORE = 3.5  # one is how far the worst past score of any segment exceeds this, which normal errors reach
MAX_EXCESS_DISCOUNT = 1.6  # the other is how much more than its sampling noise the segment varies, up to this


@dataclass(frozen=True, eq=False)
class SegmentSeries:
    """The segments of one label field in some earlier windows and, last, in the current one."""

    label_path: str
    labels: Sequence[str]
    windows: Sequence[Observation]

    @cached_property
    def _profiles(self) -> list[SegmentProfile | None]:
        """Each window's profile of these segments, if it has one."""
        return [window.profile.segments.get(self.label_path) for window in self.windows]

    @cached_property
    def _positions(self) -> list[IndexArray | None]:
        """For each window, the position of each label in its profile, or -1 if it had no rows."""
        return [
            np.array([profile.positions.get(label, -1) for label in self.labels], dtype=np.intp) if profile else None
            for profile in self._profiles
        ]

    def collect(self, statistic: Callable[[SegmentProfile], FloatArray | None]) -> FloatArray:
        """Return a series of counts or sums. It is 0 for a segment with no rows, and NaN where it was not measured."""
        series = np.full((len(self.windows), len(self.labels)), np.nan)
        for row, profile, positions in zip(series, self._profiles, self._positions, strict=True):
            values = statistic(profile) if profile else None
            if values is not None:
                row[:] = np.append(values, 0.0)[positions]
        return series

    @cached_property
    def rows(self) -> FloatArray:
        """The number of rows."""
        return self.collect(lambda profile: profile.rows)

    def segment(self, index: int) -> Segment:
        """Return the segment of one column of a series."""
        return Segment(self.label_path, self.labels[index], self.windows[-1].profile.segments[self.label_path].hashed)


@dataclass(frozen=True)
class SegmentScores:
    """How far each segment's statistic is from its forecast in the current window."""

    deviations: FloatArray
    scores: FloatArray  # 0 unless the deviation stands out from the segment's past

    def find_worst(self, is_eligible: ArrayLike, threshold: float) -> int | None:
        """Return the index of the eligible segment with the highest score, if that reaches the threshold."""
        scores = np.where(is_eligible, self.scores, 0)
        return int(scores.argmax()) if scores.max(initial=0) >= threshold else None


def list_series(baseline: Baseline, windows: Sequence[Observation]) -> Iterator[SegmentSeries]:
    """Yield the series of each of the current window's segment fields but the baseline's own, after these windows."""
    for label_path, profile in baseline.current.profile.segments.items():
        if label_path != baseline.path:
            yield SegmentSeries(label_path, profile.labels, [*windows[-BACKTEST_WINDOWS:], baseline.current])


def segment_threshold(baseline: Baseline) -> float:
    """Return the score that a segment needs, which rises with the number of tests of the table's segments."""
    return threshold_for_tests(baseline, _count_tests(baseline.current.profile))


def threshold_for_tests(baseline: Baseline, test_count: int) -> float:
    """Return the score that each of this many tests needs, for them to share one budget of false alarms."""
    excess_tests = max(test_count / FEW_TESTS, 1)
    return baseline.threshold * (1 + SCORE_PER_LOG_TESTS * math.log(excess_tests))


def score_segments(
    baseline: Baseline, windows: Sequence[Observation], series: FloatArray, noise: FloatArray
) -> SegmentScores:
    """Forecast each segment's statistic in the last of some windows, and score it.

    `noise` is the sampling noise of each value of the series. A segment's sigma is that, times the factor by which its
    past errors exceeded theirs.
    """
    forecasts = _forecast(baseline.timeline_of(windows), series)
    errors = series - forecasts
    relative_errors = np.abs(errors[:-1]) / noise[:-1]
    backtests = np.isfinite(relative_errors).sum(axis=0)
    typical = nan_quantile(relative_errors[None], ERROR_QUANTILE)[0] / NORMAL_ERROR_QUANTILE
    excess = np.fmax(typical * np.sqrt(1 + SMALL_SAMPLE_PENALTY / np.maximum(backtests, 1)), 1)
    scores = np.nan_to_num(np.abs(errors) / (noise * excess), posinf=0) * (backtests >= MIN_SEGMENT_WINDOWS)
    same_way = np.sign(errors[:-1]) == np.sign(errors[-1])
    own_extreme = (scores[:-1] * same_way).max(axis=0)
    stands_out = scores[-1] >= EXTREME_FACTOR * own_extreme
    tail_factor = np.minimum(excess, MAX_EXCESS_DISCOUNT) * max(scores[:-1].max() / NORMAL_WORST_SCORE, 1)
    return SegmentScores(deviations=errors[-1], scores=scores[-1] * stands_out / tail_factor)


def _forecast(timeline: Timeline, series: FloatArray) -> FloatArray:
    """Return a forecast of every value of a series, by the method that has erred least on its segment.

    The methods are the median of the recent past as a whole, of the last few windows, and of a window's peers in the
    week or the day. The first looks ahead when it is tested on the past, which matters little over so many windows.
    """
    padded = append_nan_row(series)
    level = np.broadcast_to(nan_median(series[None, :-1][:, -2 * LONG_TERM_WINDOWS :]), series.shape)
    predecessors = [preceding(np.arange(len(series)), SHORT_TERM_WINDOWS), *timeline.peers]
    methods = np.array([level, *(nan_median(padded[indexes]) for indexes in predecessors)])
    methods = np.where(np.isnan(methods), level, methods)
    best = nan_quantile(np.abs(series - methods)[:, :-1], ERROR_QUANTILE)
    return np.asarray(np.take_along_axis(methods, np.nan_to_num(best).argmin(axis=0)[None, None], axis=0)[0])


def _count_tests(profile: Profile) -> int:
    """Count the statistics of segments that a profile holds: rows, and each field's nulls and amounts."""
    return sum(
        len(segments.labels) * (1 + len(segments.nulls) + len(segments.nonzero))
        for segments in profile.segments.values()
    )
