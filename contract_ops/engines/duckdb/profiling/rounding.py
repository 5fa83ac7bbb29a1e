"""Count equal numbers, and round the counted values to bound their number or to hide classified ones."""

from __future__ import annotations

import numpy as np

from contract_ops.model.profiles import Distribution, FloatArray

_BLURRED_BITS = 47  # of a float's 52, leaving steps of about 2%
_BLURRED_OFFSET = np.pi / 400  # less than a step, and irrational, so that no one would have written the result


def count_sorted_values(ascending: FloatArray, counts: FloatArray | None = None) -> Distribution:
    """Return the distribution of sorted values. Each stands for its entry in `counts`, or else for one row."""
    if not len(ascending):
        return Distribution()
    starts = np.flatnonzero(np.append(True, ascending[1:] != ascending[:-1]))
    sums = np.diff(starts, append=len(ascending)) if counts is None else np.add.reduceat(counts, starts)
    return Distribution(ascending[starts], sums.astype(float))


def drop_low_bits(distribution: Distribution, bits: int) -> Distribution:
    """Round values towards zero by clearing their last bits. Coarser roundings nest, so their order does not matter."""
    if not bits or not len(distribution.values):
        return distribution
    rounded = (distribution.values.view(np.int64) >> bits << bits).view(np.float64)
    return count_sorted_values(rounded, distribution.counts)


def blur(distribution: Distribution) -> Distribution:
    """Hide classified numbers by moving each to a fixed point inside its 2% step."""
    steps = drop_low_bits(distribution, _BLURRED_BITS)
    return Distribution(steps.values * (1 + _BLURRED_OFFSET), steps.counts)
