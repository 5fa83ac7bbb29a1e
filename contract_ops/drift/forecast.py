"""Forecast statistics from their own past, and score new values against the forecasts.

Several running medians are backtested on each statistic's history, and the one that has erred least gives the forecast.
Its past errors give a robust sigma, in which a new value's distance from the forecast is a z-score.

A history is an array with a row for each window and a column for each statistic. NaN stands for a missing value.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from contract_ops.model.profiles import FloatArray

HOUR_SECONDS = 3600
DAY_SECONDS = 24 * HOUR_SECONDS
WEEK_SECONDS = 7 * DAY_SECONDS

# The lengths of the running medians. With daily windows they follow a month, a week and the last few days.
LONG_TERM_WINDOWS = 28
MEDIUM_TERM_WINDOWS = 7
SHORT_TERM_WINDOWS = 3

BACKTEST_WINDOWS = 56  # eight weeks of days: enough for a 90th percentile, and recent enough to follow a season
MAX_PEERS = 4  # earlier windows at the same point of the day or the week
STALE_AFTER_WINDOWS = 4  # after a longer gap, the latest few windows no longer say where a statistic stands
ERROR_QUANTILE = 0.9  # so that one window in ten can be wild without widening the prediction interval
NORMAL_ERROR_QUANTILE = 1.645  # that quantile of |N(0, 1)|, which makes a robust sigma like a standard deviation
MAX_ERROR_FACTOR = 3  # errors are capped at this many typical ones, so that one wild window does not pick the method
EXTREME_FACTOR = 2.0  # a value is unprecedented when it is this many times as far out as the past's extreme
SMALL_SAMPLE_PENALTY = 8  # with n backtests sigma grows by sqrt(1 + this / n), as few errors understate the next one
_MIN_SIGMA = 1e-300  # avoids dividing by zero

IndexArray = NDArray[np.intp]


@dataclass(frozen=True)
class PredictionInterval:
    """The forecast and robust sigma of each statistic. A statistic with no past is NaN, and scores 0."""

    centre: FloatArray
    sigma: FloatArray
    past_min: FloatArray
    past_max: FloatArray

    def z_score(self, values: ArrayLike) -> FloatArray:
        """Return each value's signed distance from its forecast, in robust sigmas."""
        scores = (np.asarray(values) - self.centre) / self.sigma
        return np.asarray(np.where(np.isnan(scores), 0.0, scores))

    def unprecedented_z_score(self, values: ArrayLike) -> FloatArray:
        """Return the z-score of each value that is much further from the forecast than any past one, and else 0."""
        deviation = np.asarray(values) - self.centre
        is_above = deviation > EXTREME_FACTOR * (self.past_max - self.centre)
        is_below = deviation < EXTREME_FACTOR * (self.past_min - self.centre)
        return np.asarray(np.where(is_above | is_below, self.z_score(values), 0.0))


class Timeline:
    """The times of the past windows and, last, of the current one, with the forecasts that depend on them.

    Times are the windows' ends, in seconds on the contract's local clock. In an array of window indexes, -1 means "no
    such window", and selects the row of NaN that `append_nan_row` adds to a history.
    """

    def __init__(self, times: tuple[float, ...]) -> None:
        self.times = np.array(times)
        self._current = len(times) - 1
        self.step_seconds = max(float(np.median(np.diff(self.times))), 1.0) if self._current else DAY_SECONDS
        self._is_stale = self._current > 0 and times[-1] - times[-2] > STALE_AFTER_WINDOWS * self.step_seconds
        first_backtest = max(self._current - BACKTEST_WINDOWS, min(SHORT_TERM_WINDOWS, self._current))
        self._targets = np.arange(first_backtest, self._current + 1)  # the windows to forecast

    @property
    def is_intraday(self) -> bool:
        """Whether windows usually come more often than twice a day."""
        return self.step_seconds < DAY_SECONDS / 2

    @property
    def lacks_weekly_cycle(self) -> bool:
        """Whether windows are shorter than a day, and have not yet covered enough days to show a whole weekend."""
        return bool(self.is_intraday and self.times[-1] - self.times[0] < WEEK_SECONDS + DAY_SECONDS)

    @cached_property
    def peers(self) -> list[IndexArray]:
        """For the weekly and then the daily cycle, each window's latest predecessors at the same point of the cycle.

        A cycle that is shorter than two windows is left out.
        """
        lag = self.times[:, None] - self.times
        peers_by_cycle = []
        for cycle in (WEEK_SECONDS, DAY_SECONDS):
            if cycle >= 2 * self.step_seconds:
                phase_gap = np.abs((lag + cycle / 2) % cycle - cycle / 2)
                is_peer = (lag > cycle / 2) & (phase_gap < self.step_seconds / 2)
                indexes = np.sort(np.where(is_peer, np.arange(len(self.times)), -1), axis=1)
                peers_by_cycle.append(indexes[:, -MAX_PEERS:])
        return peers_by_cycle

    def predict(self, history: FloatArray, min_sigma: ArrayLike, sigma_factor: float = 1.0) -> PredictionInterval:
        """Forecast each statistic for the current window, by the method that has erred least on it.

        The robust sigma is multiplied by `sigma_factor`, and then raised to at least `min_sigma`.
        """
        forecasts = self._forecast_by_every_method(history)
        errors = np.abs(history[self._targets[:-1]] - forecasts[:, :-1])
        error_cap = MAX_ERROR_FACTOR * nan_quantile(errors[:1], ERROR_QUANTILE)[:, None]
        best_method = np.nansum(np.minimum(errors, error_cap), axis=1).argmin(axis=0)
        statistics = np.arange(history.shape[1])
        backtests = np.maximum(np.isfinite(errors[0]).sum(axis=0), 1)
        typical_error = nan_quantile(errors, ERROR_QUANTILE)[best_method, statistics]
        sigma = typical_error / NORMAL_ERROR_QUANTILE * np.sqrt(1 + SMALL_SAMPLE_PENALTY / backtests)
        return PredictionInterval(
            centre=forecasts[best_method, -1, statistics],
            sigma=np.fmax(np.fmax(sigma * sigma_factor, min_sigma), _MIN_SIGMA),
            past_min=np.fmin.reduce(history),
            past_max=np.fmax.reduce(history),
        )

    def align_levels(self, history: FloatArray, change_index: int) -> FloatArray:
        """Return the history with the windows before `change_index` shifted to the level of those from it on."""
        before, after = history[:change_index], history[change_index:]
        padded = append_nan_row(before)
        expected = np.broadcast_to(nan_median(padded[None, -MEDIUM_TERM_WINDOWS - 1 :]), after.shape)
        for peers in reversed(self.peers):
            peers_of_after = peers[change_index : len(history)]
            seasonal = nan_median(padded[np.where(peers_of_after < change_index, peers_of_after, -1)])
            expected = np.where(np.isnan(seasonal), expected, seasonal)
        return np.vstack([before + nan_median((after - expected)[None]), after])

    def _forecast_by_every_method(self, history: FloatArray) -> FloatArray:
        """Return forecasts indexed by method, target window and statistic. Each uses only what came before its window.

        The methods are the long-term median, the median of peers, the short-term median, and the recent level plus the
        peers' seasonal effect. Where a method has no data, the long-term median stands in.
        """
        padded = append_nan_row(history)
        long_term = nan_median(padded[preceding(self._targets, LONG_TERM_WINDOWS)])
        methods = [long_term, *(nan_median(padded[peers[self._targets]]) for peers in self.peers)]
        if not self._is_stale:
            methods.append(nan_median(padded[preceding(self._targets, SHORT_TERM_WINDOWS)]))
            level = nan_median(padded[preceding(np.arange(self._current + 1), MEDIUM_TERM_WINDOWS)])
            for peers in self.peers:
                seasonal_effect = nan_median((padded - level)[peers[self._targets]])
                methods.append(level[self._targets] + seasonal_effect)
        return np.asarray(np.where(np.isnan(methods), long_term, methods))


def preceding(windows: IndexArray, count: int) -> IndexArray:
    """Return, for each window, the indexes of the `count` windows just before it, with -1 where there is none."""
    return np.asarray(np.maximum(windows[:, None] - np.arange(1, count + 1), -1))


def append_nan_row(history: FloatArray) -> FloatArray:
    """Return the history with a last row of NaN, which the index -1 selects."""
    return np.vstack([history, np.full(history.shape[1], np.nan)])


def nan_quantile(values: FloatArray, share: float) -> FloatArray:
    """Return the quantile along the second of three axes, ignoring NaN.

    `np.nanquantile` is some fifty times slower on small arrays.
    """
    if not values.shape[1]:
        return np.full(values.shape[::2], np.nan)
    ordered = np.sort(values, axis=1)
    position = np.maximum((~np.isnan(ordered)).sum(axis=1) - 1, 0) * share
    rows = np.arange(ordered.shape[0])[:, None]
    columns = np.arange(ordered.shape[2])
    below = ordered[rows, np.floor(position).astype(np.intp), columns]
    above = ordered[rows, np.ceil(position).astype(np.intp), columns]
    return np.asarray(below + (above - below) * (position % 1))


def nan_median(values: FloatArray) -> FloatArray:
    """Return the median along the second of three axes, ignoring NaN."""
    return nan_quantile(values, 0.5)
