"""Detect a change in one segment of the rows: in its amounts, its nulls or its size.

A segment's statistic is taken relative to the other segments', so that what moves them all is left to the detectors of
the whole field.
"""

from __future__ import annotations

import math

import numpy as np

from contract_ops.common.formatting import pluralize, quote_value
from contract_ops.drift import units
from contract_ops.drift.baseline import MIN_ROWS, Baseline
from contract_ops.drift.causes.nulls import MIN_EMPTIED_SHARE
from contract_ops.drift.causes.volume import COUNT_NOISE_FACTOR, MAX_DROP_RATIO, MIN_JUMP_RATIO
from contract_ops.drift.findings import MAX_NORMAL_SCORE, Cause, DriftFinding, format_percent, severity_of
from contract_ops.drift.forecast import BACKTEST_WINDOWS, LONG_TERM_WINDOWS, MEDIUM_TERM_WINDOWS, nan_median
from contract_ops.drift.numeric_features import LOG_MEAN, LOG_STD, NumericFeatures
from contract_ops.drift.segment_series import (
    MIN_SEGMENT_WINDOWS,
    SegmentSeries,
    list_series,
    score_segments,
    segment_threshold,
)
from contract_ops.drift.shares import arcsine_transform, share_sigma
from contract_ops.model.profiles import FloatArray
from contract_ops.model.results import Segment

MIN_SEGMENT_ROWS = 5  # a smaller segment may be one odd order
MIN_SEGMENT_SHARE = 0.01  # of the table's rows; a smaller one matters only if its unit changes
MIN_LOG_MOVE = math.log(1.15)  # of a segment's amounts; prices and mixes move by less without anything being wrong
MIN_LOG_SIGMA = 0.015  # however many rows a segment has
MIN_OWN_MOVE_FACTOR = 2  # times the others' move; otherwise it is they that have changed

MIN_UNIT_FACTOR = 20  # segments are small and so erratic: fog takes nine tenths from one airport's visibility
MIN_UNIT_LOG_SIGMA = 0.1  # for the same reason
UNIT_THRESHOLD_FACTOR = 0.8  # a lower score will do, as so large a factor is evidence in itself
MAX_NAMED_FACTOR_SIGMAS = 1.5  # from a known factor; beyond that the measured one is given, as for another currency
MIN_UNIT_ROWS, MIN_UNIT_PAST_ROWS = 15, 100  # for that lower score, in the current window and in all before it
_MAX_LOG_FACTOR = 200  # keeps the factor a finite float

MIN_NULL_RISE = 0.2  # as a share of the segment's rows
MIN_USUAL_ROWS = 20  # of a segment whose size is followed
MIN_STEADY_SHARE = 0.9  # of the past windows, in which it must have had rows


def describe_segment(segment: Segment) -> str:
    """Return a segment as a message names it: "where country is 'FR'"."""
    return f"where {segment.field} is {_quote_label(segment)}"


def _quote_label(segment: Segment) -> str:
    """Return a segment's label as a message shows it, if it may be shown."""
    return "one of its values" if segment.hashed else quote_value(segment.value)


def detect_segment_amounts(field: NumericFeatures) -> DriftFinding | None:
    """Detect that one segment's values have moved against the other segments'. An error goes before a warning."""
    if field.is_counter:
        return None
    findings = []
    for series in list_series(field.baseline, field.baseline.windows_since_change):
        if field.baseline.path in field.baseline.current.profile.segments[series.label_path].nonzero:
            amounts = _SegmentAmounts(field, series)
            findings.append(amounts.find_change_of_unit() or amounts.find_shift())
    return max(filter(None, findings), key=lambda finding: (finding.is_error, finding.score), default=None)


class _SegmentAmounts:
    """The mean of log|x| in each segment of one label field, as a distance from its usual one."""

    def __init__(self, field: NumericFeatures, series: SegmentSeries) -> None:
        path = field.baseline.path
        self.field = field
        self.series = series
        self.counts = series.collect(lambda profile: profile.nonzero.get(path))
        self.log_means = series.collect(lambda profile: profile.log_sums.get(path)) / self.counts
        self.past_windows = np.isfinite(self.log_means[:-1]).sum(axis=0)
        usual = nan_median(self.log_means[None, :-1][:, -LONG_TERM_WINDOWS:])[0]
        # A segment with no past is compared with the field as a whole.
        self.moves = self.log_means - np.nan_to_num(usual, nan=field.interval.centre[LOG_MEAN])
        self.others_moves, self.others_counts = _mean_of_others(self.moves, self.counts)
        self.is_own_move = np.abs(self.moves[-1]) >= MIN_OWN_MOVE_FACTOR * np.abs(self.others_moves[-1])

    def find_change_of_unit(self) -> DriftFinding | None:
        """Find a segment whose values have moved by a known factor that is too large to be natural."""
        log_growths = np.nan_to_num(self.moves[-1] - self.others_moves[-1])
        is_eligible = self.is_own_move & (self.counts[-1] >= MIN_SEGMENT_ROWS)
        worst = int(np.argmax(np.abs(log_growths) * is_eligible))
        if not is_eligible[worst] or abs(log_growths[worst]) < math.log(MIN_UNIT_FACTOR):
            return None
        sigma = self._sigma_for_unit(worst)
        score = abs(log_growths[worst]) / sigma
        factor = units.nearest_known_factor(_to_factor(log_growths[worst]), MAX_NORMAL_SCORE * sigma)
        if score < self._threshold_for_unit(worst) or not units.is_large_known_factor(factor):
            return None
        if abs(math.log(factor) - log_growths[worst]) > MAX_NAMED_FACTOR_SIGMAS * sigma:
            factor = units.round_significant(_to_factor(log_growths[worst]), 2)
        segment = self.series.segment(worst)
        return DriftFinding(
            Cause.SEGMENT_SCALE,
            score,
            observed=f"is {units.format_factor(factor)} its usual size {describe_segment(segment)}",
            interpretation=f"{units.interpret_factor(factor)} for those rows only",
            estimate=factor,
            severity="error",
            segment=segment,
        )

    def find_shift(self) -> DriftFinding | None:
        """Find a segment whose values have moved by far more than they ever did, whatever the factor."""
        baseline = self.field.baseline
        relative_moves = self.moves - self.others_moves
        min_rows = max(MIN_SEGMENT_ROWS, MIN_SEGMENT_SHARE * self.field.profile.count)
        is_eligible = self.is_own_move & (self.counts[-1] >= min_rows) & (np.abs(relative_moves[-1]) >= MIN_LOG_MOVE)
        if not is_eligible.any():
            return None
        noise = np.hypot(self._log_stds() * np.sqrt(1 / self.counts + 1 / self.others_counts), MIN_LOG_SIGMA)
        scores = score_segments(baseline, self.series.windows, relative_moves, noise)
        worst = scores.find_worst(
            is_eligible & (np.abs(scores.deviations) >= MIN_LOG_MOVE), segment_threshold(baseline)
        )
        if worst is None:
            return None
        factor, segment = _to_factor(scores.deviations[worst]), self.series.segment(worst)
        observed = f"is {units.format_factor(factor)} its usual size {describe_segment(segment)}"
        return DriftFinding(
            Cause.SHIFT, scores.scores[worst], observed, estimate=factor, may_be_natural=True, segment=segment
        )

    def _log_stds(self) -> FloatArray:
        """Return the usual standard deviation of log|x| within each segment, or else the field's."""
        squares = self.series.collect(lambda profile: profile.log_squares.get(self.field.baseline.path))
        spread = (squares - self.counts * self.log_means**2)[:-1]
        degrees = np.where(np.isfinite(spread), self.counts[:-1] - 1, 0).sum(axis=0)
        stds = np.sqrt(np.maximum(np.nansum(spread, axis=0), 0) / degrees)
        return np.asarray(np.where(degrees >= MIN_ROWS, stds, np.nan_to_num(self.field.interval.centre[LOG_STD])))

    def _threshold_for_unit(self, index: int) -> float:
        """Return the score that a change of one segment's unit needs. A few rows may be a single odd order."""
        baseline = self.field.baseline
        has_few_rows = self.counts[-1, index] < MIN_UNIT_ROWS
        is_seldom_seen = np.nansum(self.counts[:-1, index]) < MIN_UNIT_PAST_ROWS
        if has_few_rows or is_seldom_seen:
            return baseline.unexplained_threshold
        return baseline.threshold * UNIT_THRESHOLD_FACTOR

    def _sigma_for_unit(self, index: int) -> float:
        """Return the sigma of one segment's mean of log|x|. One with little past may be anything that the field is."""
        field_log_std = np.nan_to_num(self.field.interval.centre[LOG_STD])
        past_sigma = field_log_std
        if self.past_windows[index] >= MEDIUM_TERM_WINDOWS:
            past_sigma = np.nanstd(self.moves[:-1, index])
        return float(max(past_sigma, field_log_std / math.sqrt(self.counts[-1, index]), MIN_UNIT_LOG_SIGMA))


def detect_segment_nulls(baseline: Baseline) -> DriftFinding | None:
    """Detect that one segment has far more nulls than usual, and the others do not."""
    if baseline.profile.nulls < MIN_SEGMENT_ROWS:
        return None
    findings = (_find_null_jump(baseline, series) for series in list_series(baseline, baseline.windows_since_change))
    return max(filter(None, findings), key=lambda finding: finding.score, default=None)


def _find_null_jump(baseline: Baseline, series: SegmentSeries) -> DriftFinding | None:
    """Find the segment of one label field whose share of nulls has jumped."""
    nulls = series.collect(lambda profile: profile.nulls.get(baseline.path))
    shares = nulls / series.rows
    usual = nan_median(shares[None, :-1])[0]
    moves = arcsine_transform(shares) - arcsine_transform(usual)
    others_moves, _ = _mean_of_others(moves, series.rows)
    is_eligible = (nulls[-1] >= MIN_SEGMENT_ROWS) & (shares[-1] - usual >= MIN_NULL_RISE)
    is_eligible &= moves[-1] >= 2 * MIN_OWN_MOVE_FACTOR * np.abs(others_moves[-1])
    if not is_eligible.any():
        return None
    scores = score_segments(baseline, series.windows, moves - others_moves, share_sigma(series.rows))
    worst = scores.find_worst(is_eligible, segment_threshold(baseline))
    if worst is None:
        return None
    share, segment = float(shares[-1, worst]), series.segment(worst)
    return DriftFinding(
        Cause.NULL_JUMP,
        scores.scores[worst],
        observed=(
            f"is null in {format_percent(share)} of the rows {describe_segment(segment)}, "
            f"against a usual {format_percent(usual[worst])}"
        ),
        interpretation="one source no longer sending it",
        estimate=share,
        severity=severity_of(
            share >= MIN_EMPTIED_SHARE and nulls[-1, worst] >= MIN_ROWS and usual[worst] < MIN_NULL_RISE
        ),
        segment=segment,
    )


def detect_segment_volume(baseline: Baseline) -> DriftFinding | None:
    """Detect that one of a label field's own segments has far fewer or more rows than usual, and the others do not."""
    windows = [window for window in baseline.windows_since_change if baseline.path in window.profile.segments]
    if len(windows) < MIN_SEGMENT_WINDOWS or baseline.path not in baseline.current.profile.segments:
        return None
    labels = windows[-1].profile.segments[baseline.path].labels
    series = SegmentSeries(baseline.path, labels, [*windows[-BACKTEST_WINDOWS:], baseline.current])
    usual_rows = np.median(series.rows[:-1], axis=0)
    is_steady = (usual_rows >= MIN_USUAL_ROWS) & (np.mean(series.rows[:-1] > 0, axis=0) >= MIN_STEADY_SHARE)
    if not is_steady.any():
        return None
    other_rows = np.array([window.profile.rows for window in series.windows])[:, None] - series.rows
    log_odds = np.log((series.rows + 1) / (other_rows + 1))
    expected_rows = (other_rows + 1) * np.exp(np.median(log_odds[:-1], axis=0))
    noise = np.hypot(COUNT_NOISE_FACTOR * np.sqrt(1 / expected_rows + 1 / (other_rows + 1)), MIN_LOG_SIGMA)
    scores = score_segments(baseline, series.windows, np.where(is_steady, log_odds, np.nan), noise)
    ratios = np.exp(scores.deviations)
    own_moves = np.abs(np.log((series.rows[-1] + 1) / (usual_rows + 1)))
    is_own_move = own_moves >= np.abs(np.log((other_rows[-1] + 1) / (np.median(other_rows[:-1], axis=0) + 1)))
    is_large = (ratios <= MAX_DROP_RATIO) | (ratios >= MIN_JUMP_RATIO)
    worst = scores.find_worst(is_steady & is_own_move & is_large, segment_threshold(baseline))
    if worst is None:
        return None
    rows, ratio = int(series.rows[-1, worst]), float(ratios[worst])
    return DriftFinding(
        Cause.VOLUME_DROP if ratio < 1 else Cause.VOLUME_JUMP,
        scores.scores[worst],
        observed=(
            f"is {_quote_label(series.segment(worst))} in {pluralize(rows, 'row')}, "
            f"against a usual {round((rows + 1) / ratio - 1):,}"
        ),
        estimate=ratio,
        may_be_natural=True,
        segment=series.segment(worst),
    )


def _mean_of_others(values: FloatArray, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return, for each window and segment, the weighted mean of the other segments' values, and their total weight."""
    weights = np.where(np.isfinite(values), weights, 0)
    weighted = np.nan_to_num(values) * weights
    others_weights = weights.sum(axis=1, keepdims=True) - weights
    return (weighted.sum(axis=1, keepdims=True) - weighted) / others_weights, others_weights


def _to_factor(log_growth: float) -> float:
    """Return the factor of a growth in log|x|, to three digits."""
    return units.round_significant(math.exp(min(max(log_growth, -_MAX_LOG_FACTOR), _MAX_LOG_FACTOR)), 3)
