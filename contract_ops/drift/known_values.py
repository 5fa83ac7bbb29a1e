"""The exact numbers that a field is known to take: a price list, the steps of an instrument, the ends of a scale."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from contract_ops.drift.forecast import IndexArray
from contract_ops.model.profiles import Distribution, FloatArray

MIN_LIMIT_WINDOW_SHARE = 0.15  # an extreme that this share of windows reach exactly is a limit, such as 100% or 360°
MIN_REGULAR_SHARE = 0.01  # of rows; from this on, a value that every window has had is expected in the next
MIN_REGULAR_VALUES = 3  # one or two may be missing for a reason of the day, as a clear sky is in fog
MIN_WARM_UP_WINDOWS = 7  # their values are new only because little came before them
RELATIVE_EPSILON = 1e-9  # absorbs the noise of floating point


class KnownValues:
    """The values that a numeric field had in its past windows. Zero is not counted, as it is the same in every unit.

    A `margin` is the distance within which two values count as equal, which allows for rounding.
    """

    def __init__(self, past: Sequence[Distribution]) -> None:
        # These arrays have one entry for each distinct value of each window.
        window = np.repeat(np.arange(len(past)), [len(distribution.values) for distribution in past])
        values = np.concatenate([distribution.values for distribution in past])
        counts = np.where(values != 0, np.concatenate([distribution.counts for distribution in past]), 0.0)
        self.values, value_index = np.unique(values, return_inverse=True)
        self._counts = np.bincount(value_index, counts)
        rows_by_window = np.bincount(window, counts)

        minima = np.array([distribution.values[0] for distribution in past])
        maxima = np.array([distribution.values[-1] for distribution in past])
        self._lower_limit = float(minima.min()) if _is_limit(minima.min(), minima) else -np.inf
        self._upper_limit = float(maxima.max()) if _is_limit(maxima.max(), maxima) else np.inf

        # What `unseen_share` would have been in each past window, given the windows before it.
        previous = np.maximum(window - 1, 0)
        is_in_range = (values > np.minimum.accumulate(minima)[previous]) & (
            values < np.maximum.accumulate(maxima)[previous]
        )
        is_unseen = is_in_range & _is_first_occurrence(value_index, window)
        unseen_shares = np.bincount(window, np.where(is_unseen, counts, 0.0)) / np.maximum(rows_by_window, 1)
        self.past_unseen_shares: FloatArray = unseen_shares[warm_up_windows(len(past)) :]

        # Regular values are the common ones that every window had. Their counts are shares of all rows.
        shares = self._counts / max(rows_by_window.sum(), 1)
        is_regular = (np.bincount(value_index) == len(past)) & (shares >= MIN_REGULAR_SHARE)
        is_regular &= is_regular.sum() >= MIN_REGULAR_VALUES
        self._regular = Distribution(self.values[is_regular], shares[is_regular])

    def seen_share(self, current: Distribution, margin: float = 0.0) -> float:
        """Return the share of rows whose value was seen before, less `missing_share`."""
        is_seen = _is_among(current.values, self.values, margin)
        return _share_of_nonzero_rows(current, is_seen) - self.missing_share(current, margin)

    def missing_share(self, current: Distribution, margin: float = 0.0) -> float:
        """Return the usual share of rows at the values that every past window had, and that `current` lacks."""
        return float(self._regular.counts[~_is_among(self._regular.values, current.values, margin)].sum())

    def unseen_share(self, current: Distribution) -> float:
        """Return the share of rows whose value falls between the known ones.

        A new minimum or maximum does not count, as seasons bring those.
        """
        is_in_range = (current.values > self.values[0]) & (current.values < self.values[-1])
        return _share_of_nonzero_rows(current, is_in_range & ~_is_among(current.values, self.values))

    def out_of_range_share(self, current: Distribution, margin: float = 0.0) -> float:
        """Return the share of rows whose value is past one of the field's limits, if it has any."""
        is_outside = (current.values < self._lower_limit - margin) | (current.values > self._upper_limit + margin)
        return float(current.counts[is_outside].sum() / current.total)

    def most_common(self, count: int) -> FloatArray:
        """Return the `count` most common known values, the most common first."""
        return most_common_values(Distribution(self.values, self._counts.astype(float)), count)


def warm_up_windows(past_windows: int) -> int:
    """Return how many of the oldest windows to ignore when asking how much is usually new: at least a third."""
    return max(MIN_WARM_UP_WINDOWS, past_windows // 3)


def most_common_values(distribution: Distribution, count: int) -> FloatArray:
    """Return the `count` most common values other than zero, the most common first."""
    values = distribution.values[np.argsort(-distribution.counts, kind="stable")]
    return np.asarray(values[values != 0][:count])


def _is_limit(extreme: float, extremes_by_window: FloatArray) -> bool:
    """Return whether so many windows reach this extreme exactly that it is the end of the field's scale."""
    return bool(np.mean(extremes_by_window == extreme) >= MIN_LIMIT_WINDOW_SHARE)


def _is_first_occurrence(value_index: IndexArray, window: IndexArray) -> NDArray[np.bool_]:
    """Return, for each pair of a value and a window, whether no earlier window had that value."""
    first_window = np.full(value_index.max() + 1, window.max())
    np.minimum.at(first_window, value_index, window)
    return np.asarray(first_window[value_index] == window)


def _is_among(values: FloatArray, known: FloatArray, margin: float = 0.0) -> NDArray[np.bool_]:
    """Return, for each value, whether it is within `margin` of one of `known`, which must be sorted."""
    above = np.searchsorted(known, values).clip(0, len(known) - 1)
    gap = np.minimum(np.abs(known[above] - values), np.abs(known[np.maximum(above - 1, 0)] - values))
    return np.asarray(gap <= margin + RELATIVE_EPSILON * np.abs(values))


def _share_of_nonzero_rows(distribution: Distribution, selected: NDArray[np.bool_]) -> float:
    """Return the share of the rows other than zero that are at the selected values."""
    counts = np.where(distribution.values != 0, distribution.counts, 0.0)
    return float(counts[selected].sum() / max(counts.sum(), 1))
