"""Forecast a figure from its own past, and say in spreads how far a value lies from the forecast."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from contract_ops.model.profiles import FloatArray

HOUR, DAY, WEEK = 3600, 86400, 7 * 86400

BACKTESTS = 56  # eight weeks of daily forecasts: enough for a 90th percentile, and recent enough to follow a season
LONG, MIDDLE, SHORT = 28, 7, 3  # windows in each running median
PEERS = 4  # earlier windows at the same point of the day or the week
STALE = 4  # windows missed, after which the latest few no longer say where a figure stands
ERROR_QUANTILE = 0.9  # so one window in ten can be wild without widening the band
NORMAL_QUANTILE = 1.645  # of a normal error's size, which makes a spread comparable to a standard deviation
RECORD = 2.0  # a value is unprecedented when it is this many times as far out as the past's extreme
DOUBT = 8  # with n backtests a spread grows by sqrt(1 + DOUBT / n), as few errors understate the next one

Indexes = NDArray[np.intp]


@dataclass(frozen=True)
class Band:
    """One entry for each figure. A figure with no past is NaN, and scores 0."""

    centre: FloatArray
    spread: FloatArray
    low: FloatArray  # the extremes of the past
    high: FloatArray

    def score(self, values: ArrayLike) -> FloatArray:
        scores = (np.asarray(values) - self.centre) / self.spread
        return np.asarray(np.where(np.isnan(scores), 0.0, scores))

    def unprecedented(self, values: ArrayLike) -> FloatArray:
        """The score, or 0 unless the value is much further from the centre than any of the past."""
        away = np.asarray(values) - self.centre
        beyond = (away > RECORD * (self.high - self.centre)) | (away < RECORD * (self.low - self.centre))
        return np.asarray(np.where(beyond, self.score(values), 0.0))


class Timeline:
    """When the past windows ended and, last, the present one: in seconds on the contract's own clock."""

    def __init__(self, times: tuple[float, ...]) -> None:
        self.times = np.array(times)
        self.now = len(times) - 1
        self.step = max(float(np.median(np.diff(self.times))), 1.0) if self.now else DAY
        self.stale = self.now > 0 and times[-1] - times[-2] > STALE * self.step
        self.tested = np.arange(max(self.now - BACKTESTS, min(SHORT, self.now)), self.now + 1)

    def latest(self, count: int, of: Indexes) -> Indexes:
        """For each window, those just before it; -1 where there is none."""
        return np.asarray(np.maximum(of[:, None] - np.arange(1, count + 1), -1))

    @cached_property
    def peers(self) -> list[Indexes]:
        """For each cycle and each window, the earlier ones at the same point of the cycle."""
        apart = self.times[:, None] - self.times
        found = []
        for cycle in (WEEK, DAY):
            if cycle >= 2 * self.step:
                alike = (apart > cycle / 2) & (np.abs((apart + cycle / 2) % cycle - cycle / 2) < self.step / 2)
                found.append(np.sort(np.where(alike, np.arange(len(self.times)), -1), axis=1)[:, -PEERS:])
        return found

    def forecasts(self, history: FloatArray) -> FloatArray:
        """By method, tested window and figure. Each forecast uses only what came before its window."""
        padded = np.vstack([history, np.full(history.shape[1], np.nan)])
        long = median(padded[self.latest(LONG, self.tested)])
        methods = [long, *(median(padded[peers[self.tested]]) for peers in self.peers)]
        if not self.stale:
            level = median(padded[self.latest(MIDDLE, np.arange(self.now + 1))])
            methods.append(median(padded[self.latest(SHORT, self.tested)]))
            methods += [level[self.tested] + median((padded - level)[peers[self.tested]]) for peers in self.peers]
        return np.asarray(np.where(np.isnan(methods), long, methods))

    def band(self, history: FloatArray, floor: ArrayLike, widening: float = 1.0) -> Band:
        """The forecast of the method that has erred least, with no less spread than `floor`."""
        forecasts = self.forecasts(history)
        errors = np.abs(history[self.tested[:-1]] - forecasts[:, :-1])
        best = np.nansum(np.minimum(errors, 3 * quantile(errors[:1], ERROR_QUANTILE)[:, None]), axis=1).argmin(axis=0)
        figures = np.arange(history.shape[1])
        tests = np.maximum(np.isfinite(errors[0]).sum(axis=0), 1)
        spread = quantile(errors, ERROR_QUANTILE)[best, figures] / NORMAL_QUANTILE * np.sqrt(1 + DOUBT / tests)
        return Band(
            centre=forecasts[best, -1, figures],
            spread=np.fmax(np.fmax(spread * widening, floor), 1e-300),
            low=np.fmin.reduce(history),
            high=np.fmax.reduce(history),
        )

    def joined(self, history: FloatArray, first: int) -> FloatArray:
        """The history, with what came before window `first` moved to the level of what came from it on."""
        old = np.vstack([history[:first], np.full(history.shape[1], np.nan)])
        expected = np.broadcast_to(median(old[None, -MIDDLE - 1 :]), history[first:].shape)
        for peers in reversed(self.peers):
            alike = median(old[np.where(peers[first:-1] < first, peers[first:-1], -1)])
            expected = np.where(np.isnan(alike), expected, alike)
        return np.vstack([history[:first] + median((history[first:] - expected)[None]), history[first:]])


def quantile(values: FloatArray, share: float) -> FloatArray:
    """Along the second of three axes, ignoring NaN. NumPy's own is some fifty times slower on small arrays."""
    if not values.shape[1]:
        return np.full(values.shape[::2], np.nan)
    ordered = np.sort(values, axis=1)
    position = np.maximum((~np.isnan(ordered)).sum(axis=1) - 1, 0) * share
    rows, columns = np.arange(ordered.shape[0])[:, None], np.arange(ordered.shape[2])
    below, above = (ordered[rows, side(position).astype(np.intp), columns] for side in (np.floor, np.ceil))
    return np.asarray(below + (above - below) * (position % 1))


def median(values: FloatArray) -> FloatArray:
    return quantile(values, 0.5)


def angle(share: ArrayLike) -> FloatArray:
    """The arcsine of the root, on which a share of n rows has the noise 0.5 / sqrt(n) whatever its size."""
    return np.asarray(np.arcsin(np.sqrt(np.clip(share, 0, 1))))


def share_of(angles: ArrayLike) -> FloatArray:
    return np.asarray(np.sin(np.clip(angles, 0, np.pi / 2)) ** 2)
