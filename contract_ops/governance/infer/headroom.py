"""How far beyond the observed data an inferred limit is set, so that ordinary new data does not break it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from decimal import Decimal
from statistics import fmean

GROWTH_FACTOR = 10  # a warning's limit is this many times the most that was seen
VOLATILE_GROWTH_FACTOR = 50  # the same, for what has a heavy tail or is already growing

_MIN_GROWTH = 1.5  # from the first third of the windows to the last


def is_growing(values: Sequence[float]) -> bool:
    """Return whether a series, with one value for each window, ends well above where it began."""
    third = len(values) // 3
    return third > 0 and fmean(values[-third:]) > _MIN_GROWTH * fmean(values[:third])


def round_limit_up(value: float) -> Decimal:
    """Round an upper limit up to two significant digits."""
    exact = Decimal(str(value))
    step = _second_digit_step(exact)
    return math.ceil(exact / step) * step


def _second_digit_step(value: Decimal) -> Decimal:
    """Return what 1 is worth in a number's second significant digit: 100 for 1,234."""
    return Decimal(10) ** (value.adjusted() - 1)
