"""Detect a running total that falls, or that rises by far more than usual, in one segment or in the whole table.

A running total, such as the cases reported so far in each region, says little by its level. It is judged by its steps
from one window to the next, whether or not the earlier window was normal.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from contract_ops.common.formatting import format_number
from contract_ops.drift.baseline import Baseline
from contract_ops.drift.causes.segments import describe_segment
from contract_ops.drift.field_history import MIN_BASELINE_WINDOWS
from contract_ops.drift.findings import Cause, DriftFinding
from contract_ops.drift.forecast import BACKTEST_WINDOWS, LONG_TERM_WINDOWS, MEDIUM_TERM_WINDOWS, nan_quantile
from contract_ops.drift.segment_series import SegmentSeries, list_series, segment_threshold
from contract_ops.drift.units import round_significant
from contract_ops.model.observations import Observation
from contract_ops.model.profiles import FloatArray

MIN_RISING_SHARE = 0.95  # of the steps other than zero; a few small corrections leave it a running total
MAX_FALLING_WINDOW_SHARE = 1 - MIN_RISING_SHARE**4  # for the whole table's sum, in a loose first test
MAX_ROW_CHANGE = 0.02  # from one window to the next; a sum over more or fewer rows than before is no step

MIN_FALL_FACTOR = 2  # times the field's earlier falls, which show how large a routine correction is
ROUTINE_FALL_QUANTILE = 0.75
MIN_FALL_STEPS = 0.1  # as a part of the segment's usual step

HIGH_STEP_QUANTILE = 0.9
MIN_JUMP_TABLE_SHARE = 0.1  # of the whole table's usual step, by which a segment's must exceed its own usual one
MIN_JUMP_FACTOR = 3  # times the segment's largest recent step
JUMP_THRESHOLD_FACTOR = 2  # reports come in bursts

MIN_PACE_FACTOR = 1.5  # by which the whole table's step must be larger or smaller than its forecast
MIN_LOG_PACE_SIGMA = 0.05


@dataclass(frozen=True, eq=False)
class _Totals:
    """One field's sum in each segment, or in the whole table, over the windows up to the current one."""

    sums: FloatArray
    rows: FloatArray
    elapsed: FloatArray  # between one window and the next, in usual lengths
    windows: Sequence[Observation]
    series: SegmentSeries | None = None

    @cached_property
    def steps(self) -> FloatArray:
        """The change into each window, for each usual length of time. It is NaN where the rows are not the same."""
        added_rows = np.diff(self.rows, axis=0)
        has_same_rows = (added_rows >= 0) & (added_rows <= MAX_ROW_CHANGE * self.rows[:-1])
        steps = np.diff(self.sums, axis=0) / self.elapsed[:, None]
        return np.asarray(np.where(has_same_rows & (self.rows[1:] > 0), steps, np.nan))

    @property
    def often_falls(self) -> bool:
        """Whether the sums have fallen more often than a few corrections would make them."""
        past = self.steps[:-1]
        rises, falls = (past > 0).sum(), (past < 0).sum()
        return bool(rises < MIN_RISING_SHARE * (rises + falls))

    @property
    def is_running(self) -> bool:
        """Whether the sums have kept rising, in enough windows, and have hardly ever fallen."""
        rising_windows = (self.steps[:-1] > 0).any(axis=1).sum()
        return bool(rising_windows >= MIN_BASELINE_WINDOWS - 1 and not self.often_falls)

    def describe(self, cause: Cause, index: int, score: float, usual_step: float) -> DriftFinding:
        """Return the finding about one segment's step into the current window."""
        before, after = self.sums[-2:, index]
        segment = self.series.segment(index) if self.series else None
        where = f" {describe_segment(segment)}" if segment else ""
        move = f"has {'fallen' if after < before else 'gone'} from {format_number(before)} to {format_number(after)}"
        usual = format_number(round_significant(usual_step, 3))
        observed = f"is a running total that usually rises by {usual}{where}, and {move}"
        interpretation = "a correction" if after < before else "a backlog, a delay or a change in what is counted"
        return DriftFinding(cause, score, observed, interpretation, float(after - before), segment=segment)


def is_running_total(baseline: Baseline) -> bool:
    """Return whether a numeric field's sum keeps rising, in the whole table or in each segment."""
    return bool(_list_running_totals(baseline))


def detect_step_in_total(baseline: Baseline) -> DriftFinding | None:
    """Detect a running total's fall or jump. One in a segment goes before the same in the whole table."""
    running = _list_running_totals(baseline)
    for find in (_find_fall, _find_jump, _find_change_of_pace):
        for totals in running:
            if finding := find(baseline, totals):
                return finding
    return None


def _list_running_totals(baseline: Baseline) -> list[_Totals]:
    """Return those of a field's sums that keep rising. A stock may do so for months, but falls in some segments."""
    every = list(_list_totals(baseline))
    by_segment = every[:-1]
    if by_segment and all(totals.often_falls for totals in by_segment):
        return []
    return [totals for totals in every if totals.is_running]


def _list_totals(baseline: Baseline) -> Iterator[_Totals]:
    """Yield a field's sums by each segment field, and then in the whole table."""
    path = baseline.path
    earlier = [window for window in baseline.history.windows if window.at < baseline.current.at][-BACKTEST_WINDOWS:]
    if len(earlier) < MIN_BASELINE_WINDOWS or baseline.profile.sum is None:
        return
    windows = [*earlier, baseline.current]
    gaps = np.diff([window.at.timestamp() for window in windows])
    elapsed = np.maximum(np.rint(gaps / max(np.median(gaps), 1)), 1)
    profiles = [window.profile.fields[path] for window in windows]
    sums = np.array([[profile.sum] for profile in profiles], dtype=float)
    if np.mean(np.diff(sums[:-1, 0]) < 0) > MAX_FALLING_WINDOW_SHARE:  # which spares most fields the work below
        return
    for series in list_series(baseline, earlier):
        yield _Totals(series.collect(lambda profile: profile.sums.get(path)), series.rows, elapsed, windows, series)
    yield _Totals(sums, np.array([[profile.rows] for profile in profiles], dtype=float), elapsed, windows)


def _find_fall(baseline: Baseline, totals: _Totals) -> DriftFinding | None:
    """Find the largest fall, unless it is no more than a routine correction."""
    past, falls = totals.steps[:-1], np.nan_to_num(-totals.steps[-1])
    usual_steps = np.nan_to_num(nan_quantile(past[None, -2 * MEDIUM_TERM_WINDOWS :], 0.5)[0])
    routine_fall = np.quantile(-past[past < 0], ROUTINE_FALL_QUANTILE) if (past < 0).any() else 0
    min_falls = np.maximum(MIN_FALL_FACTOR * routine_fall, MIN_FALL_STEPS * usual_steps) * baseline.tolerance
    worst = int(np.argmax(falls * (falls > min_falls)))
    if falls[worst] <= min_falls[worst]:
        return None
    score = baseline.threshold * (1 + falls[worst] / max(usual_steps[worst], min_falls[worst], 1))
    return totals.describe(Cause.TOTAL_DROP, worst, score, usual_steps[worst])


def _find_jump(baseline: Baseline, totals: _Totals) -> DriftFinding | None:
    """Find the step that is furthest above its segment's recent ones, if it also matters to the table as a whole."""
    recent, steps = totals.steps[:-1][None, -LONG_TERM_WINDOWS:], totals.steps[-1]
    usual_steps = nan_quantile(recent[:, -MEDIUM_TERM_WINDOWS:], 0.5)[0]
    high_steps = np.fmax(nan_quantile(recent, HIGH_STEP_QUANTILE)[0], np.fmax.reduce(recent[0, -MEDIUM_TERM_WINDOWS:]))
    sigmas = np.fmax(high_steps - usual_steps, np.sqrt(np.fmax(high_steps, 1)))  # a count of n varies by sqrt(n)
    excess = steps - usual_steps
    matters = (excess >= MIN_JUMP_TABLE_SHARE * np.nansum(usual_steps)) & (steps >= MIN_JUMP_FACTOR * high_steps)
    scores = np.where(matters, excess / sigmas, 0)
    worst = int(scores.argmax())
    if scores[worst] < JUMP_THRESHOLD_FACTOR * segment_threshold(baseline):
        return None
    return totals.describe(Cause.TOTAL_JUMP, worst, float(scores[worst]), usual_steps[worst])


def _find_change_of_pace(baseline: Baseline, totals: _Totals) -> DriftFinding | None:
    """Find that the whole table's total has risen by far more or less than its forecast, or has stood still."""
    if totals.series or not totals.steps[-1, 0] >= 0:
        return None
    log_steps = np.log1p(np.where(totals.steps >= 0, totals.steps, np.nan))
    interval = baseline.timeline_of(totals.windows[1:]).predict(log_steps[:-1], MIN_LOG_PACE_SIGMA)
    usual_step = float(np.expm1(interval.centre[0]))
    change = float(log_steps[-1, 0] - interval.centre[0])
    sigma = max(float(interval.sigma[0]), math.exp(-interval.centre[0] / 2))  # a count of n varies by sqrt(n)
    threshold = baseline.threshold if change > 0 else baseline.unexplained_threshold  # any holiday slows a total
    if not abs(change) >= max(math.log(MIN_PACE_FACTOR), threshold * sigma):
        return None
    finding = totals.describe(Cause.TOTAL_JUMP if change > 0 else Cause.TOTAL_DROP, 0, abs(change) / sigma, usual_step)
    return replace(finding, may_be_natural=True)
