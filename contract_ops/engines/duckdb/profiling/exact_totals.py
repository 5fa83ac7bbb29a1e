"""Keep the totals of a field's numbers that must be exact, whatever their size, their order and their batches."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from contract_ops.model.profiles import Distribution, FloatArray

_MANTISSA_BITS = 52
_EXPONENT_MASK = 0x7FF
_HALF_BITS = 26  # a mantissa is summed in two halves, so that billions of them fit 64 bits
_STEPS_PER_ONE = 2**1074  # every double is a whole number of the smallest one


@dataclass
class ExactTotals:
    """The sum and the extremes of the finite numbers, and how many numbers are not finite."""

    steps: int = 0  # the sum, in units of the smallest double
    lowest: float = math.inf
    highest: float = -math.inf
    nans: int = 0
    negative_infinities: int = 0
    positive_infinities: int = 0

    def add_finite(self, batch: Distribution) -> None:
        """Add a batch of finite numbers."""
        if len(batch.values):
            self.steps += _sum_in_steps(batch)
            self.lowest = min(self.lowest, float(batch.values[0]))
            self.highest = max(self.highest, float(batch.values[-1]))

    def add_not_finite(self, numbers: FloatArray, nulls: int) -> None:
        """Count NaNs and infinities. `nulls` of the NaNs only stand in for a missing value."""
        self.nans += int(np.isnan(numbers).sum()) - nulls
        self.negative_infinities += int((numbers == -math.inf).sum())
        self.positive_infinities += int((numbers == math.inf).sum())

    def merge(self, other: ExactTotals) -> None:
        """Add the totals of other rows."""
        self.steps += other.steps
        self.lowest = min(self.lowest, other.lowest)
        self.highest = max(self.highest, other.highest)
        self.nans += other.nans
        self.negative_infinities += other.negative_infinities
        self.positive_infinities += other.positive_infinities

    def divide_sum(self, divisor: int = 1) -> float | None:
        """Return the double nearest to the sum over a divisor, or None if that is 0 or the result is too large."""
        with suppress(OverflowError, ZeroDivisionError):
            return self.steps / (divisor * _STEPS_PER_ONE)
        return None


def _sum_in_steps(batch: Distribution) -> int:
    """Return the exact sum of a distribution. As it is sorted, the values of one sign and exponent lie together."""
    bits = batch.values.view(np.int64)
    counts = batch.counts.astype(np.int64)
    heads = bits >> _MANTISSA_BITS  # the sign and the exponent
    starts = np.flatnonzero(np.append(True, heads[1:] != heads[:-1]))
    half_mask = (1 << _HALF_BITS) - 1
    highs = np.add.reduceat((bits >> _HALF_BITS & half_mask) * counts, starts)
    lows = np.add.reduceat((bits & half_mask) * counts, starts)
    runs = np.column_stack([heads[starts], np.add.reduceat(counts, starts), highs, lows])
    total = 0
    for head, rows, high, low in runs.tolist():
        magnitude = (high << _HALF_BITS) + low
        if exponent := head & _EXPONENT_MASK:  # all but the tiniest doubles have a leading 1 that is not stored
            magnitude = (magnitude + (rows << _MANTISSA_BITS)) << (exponent - 1)
        total += -magnitude if head < 0 else magnitude
    return total
