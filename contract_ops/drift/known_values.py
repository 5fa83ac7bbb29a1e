"""The exact numbers that a field is known to take: a price list, the steps of an instrument, the ends of a scale."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from contract_ops.model.profiles import Distribution, FloatArray

HARD_END = 0.15  # an extreme that this share of windows reach exactly is a limit, such as 100% or 360 degrees
STAPLE = 0.01  # the share of rows from which a value that every window has had is expected in the next
FEWEST_STAPLES = 3  # one or two may be missing for a reason of the day, as a clear sky is in fog
LEARNING = 7  # windows whose values are new only because little came before them
EXACT = 1e-9  # relative; absorbs the noise of floating point


class KnownValues:
    """Zero is left out: it is the same in every unit."""

    def __init__(self, past: Sequence[Distribution]) -> None:
        window = np.repeat(np.arange(len(past)), [len(each.values) for each in past])
        values = np.concatenate([each.values for each in past])
        counts = np.concatenate([each.counts for each in past]) * (values != 0)
        self.values, position = np.unique(values, return_inverse=True)
        first = np.full(len(self.values), len(past))
        np.minimum.at(first, position, window)
        self.counts = np.bincount(position, counts)
        lows, highs = (np.array([each.values[end] for each in past]) for end in (0, -1))
        self.low = float(lows.min()) if np.mean(lows == lows.min()) >= HARD_END else -np.inf
        self.high = float(highs.max()) if np.mean(highs == highs.max()) >= HARD_END else np.inf
        before = np.maximum(window - 1, 0)
        inside = (values > np.minimum.accumulate(lows)[before]) & (values < np.maximum.accumulate(highs)[before])
        new = inside & (first[position] == window)
        shares = np.bincount(window, counts * new) / np.maximum(np.bincount(window, counts), 1)
        self.past_strangeness: FloatArray = shares[max(LEARNING, len(past) // 3) :]
        rows = np.bincount(window, counts)
        due = self.counts / max(rows.sum(), 1)
        staple = (np.bincount(position) == len(past)) & (due >= STAPLE)
        staple &= staple.sum() >= FEWEST_STAPLES
        self.staples = Distribution(self.values[staple], due[staple])

    def familiarity(self, now: Distribution, within: float = 0.0) -> float:
        """The share of values that were seen before, to within a margin for rounding; less the staples' absence."""
        return _share(now, _among(now.values, self.values, within)) - self.absence(now, within)

    def absence(self, now: Distribution, within: float = 0.0) -> float:
        """The share of rows that are usually at values which every past window had, and this one lacks."""
        return float(self.staples.counts[~_among(self.staples.values, now.values, within)].sum())

    def strangeness(self, now: Distribution) -> float:
        """The share of values that fall between the known ones. A new record is not strange: seasons bring those."""
        return _share(
            now, (now.values > self.values[0]) & (now.values < self.values[-1]) & ~_among(now.values, self.values)
        )

    def trespass(self, now: Distribution, within: float = 0.0) -> float:
        """The share of values past a limit."""
        return float(now.counts[(now.values < self.low - within) | (now.values > self.high + within)].sum() / now.total)

    def commonest(self, count: int) -> FloatArray:
        return commonest(Distribution(self.values, self.counts.astype(float)), count)


def commonest(distribution: Distribution, count: int) -> FloatArray:
    values = distribution.values[np.argsort(-distribution.counts, kind="stable")]
    return np.asarray(values[values != 0][:count])


def _among(values: FloatArray, known: FloatArray, within: float = 0.0) -> NDArray[np.bool_]:
    above = np.searchsorted(known, values).clip(0, len(known) - 1)
    gap = np.minimum(np.abs(known[above] - values), np.abs(known[np.maximum(above - 1, 0)] - values))
    return np.asarray(gap <= within + EXACT * np.abs(values))


def _share(now: Distribution, chosen: NDArray[np.bool_]) -> float:
    counts = now.counts * (now.values != 0)
    return float(counts[chosen].sum() / max(counts.sum(), 1))
