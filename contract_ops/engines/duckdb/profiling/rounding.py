"""Count equal numbers, and round the counted values to bound their number or to hide classified ones."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from contract_ops.model.profiles import Distribution, FloatArray

# Values and their logarithms are summed as whole numbers of these steps, as a float sum depends on its order.
LOG_SCALE = 1e6
_SUM_SCALE = 1e4
_SUM_DIGITS = 13
_MAX_SUMMED_MAGNITUDE = 1e150

MIN_BLURRED_GROUP_ROWS = 10  # the sum of fewer would come close to showing a classified value
_BLURRED_LOG_STEP = 0.02  # about 2%, like the steps of a blurred distribution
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


def scaled_logs(numbers: FloatArray) -> tuple[NDArray[np.bool_], FloatArray]:
    """Return whether each number is finite and not zero, and its log|x| in whole steps, which is 0 if it is not."""
    has_log = np.isfinite(numbers) & (numbers != 0)
    logs = np.where(has_log, numbers, 1)
    np.log(np.abs(logs, out=logs), out=logs)
    logs *= LOG_SCALE
    return has_log, np.rint(logs, out=logs)


def scaled_values(numbers: FloatArray) -> FloatArray:
    """Return each number in whole steps, and 0 for one that is not finite or is absurdly large."""
    steps = np.where(np.abs(numbers) < _MAX_SUMMED_MAGNITUDE, numbers, 0)
    steps *= _SUM_SCALE
    return np.asarray(np.rint(steps, out=steps))


def unscale_sum(scaled_sum: float) -> float:
    """Return a sum of `scaled_values` in the values' own unit, without the last digits that their order may change."""
    return float(f"{scaled_sum / _SUM_SCALE:.{_SUM_DIGITS}g}")


def blur_log_sums(log_sums: FloatArray, counts: FloatArray) -> FloatArray:
    """Hide classified sums of log|x| by rounding their means. Where every row is alike, the mean is the value."""
    means = log_sums / np.maximum(counts, 1)
    return np.asarray((means // _BLURRED_LOG_STEP + 0.5) * _BLURRED_LOG_STEP * counts)
