"""How far beyond the observed data an inferred limit is set, so that ordinary new data does not break it."""

from __future__ import annotations

import math
from decimal import Decimal

HEADROOM_FACTOR = 2  # a limit lies this many times beyond the worst that was seen


def round_limit_up(value: float) -> Decimal:
    """Round an upper limit up to two significant digits."""
    exact = Decimal(str(value))
    step = _second_digit_step(exact)
    return math.ceil(exact / step) * step


def round_limit_down(value: float) -> Decimal:
    """Round a lower limit down to two significant digits."""
    exact = Decimal(str(value))
    step = _second_digit_step(exact)
    return math.floor(exact / step) * step


def _second_digit_step(value: Decimal) -> Decimal:
    """Return what 1 is worth in a number's second significant digit: 100 for 1,234."""
    return Decimal(10) ** (value.adjusted() - 1)
