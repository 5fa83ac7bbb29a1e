"""Read and compare numbers by their decimal digits, which for a float are the shortest that identify it.

Equal numbers are read into values that Python finds equal: an int or a float wherever one has those very digits, and
only otherwise a Decimal. That keeps the usual comparison a native one.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any

from contract_ops.engines.python.values import EXPONENT_FROM

Number = int | float | Decimal

WIDEST_INTEGER = 2**127 - 1
_EVERY_INTEGER = 2.0**53  # below this, a float holds each of them
_WIDEST_NUMBER = 2**1024
MAX_EXPONENT = 324  # no double is larger or smaller, and writing out 1e999999999 would fill the memory
_FLOAT_DIGITS = 15  # a float gives back any decimal of so many
_FIFTEEN_DIGITS = 10.0**_FLOAT_DIGITS


def read_number(raw: Any) -> Number | None:
    kind = type(raw)
    if kind is float:
        if -_EVERY_INTEGER < raw < _EVERY_INTEGER or math.isinf(raw):
            return raw  # type: ignore[no-any-return]
        return math.nan if math.isnan(raw) else int(digits(raw))  # one NaN, which a set takes for one value
    if kind is int:
        return raw if abs(raw) < _WIDEST_NUMBER else math.inf if raw > 0 else -math.inf
    if kind is not Decimal:
        return None
    if len(written := str(raw)) <= _FLOAT_DIGITS and raw.is_finite() and abs(raw.adjusted()) < _FLOAT_DIGITS:
        return float(written)
    return from_decimal(raw)


def read_integer(raw: Any) -> int | None:
    if type(raw) is not int:
        raw = None if type(raw) is float and abs(raw) >= EXPONENT_FROM else read_number(raw)
        if type(raw) is float and raw.is_integer():
            return int(raw)
        if type(raw) is not int:
            return None
    return raw if -WIDEST_INTEGER <= raw <= WIDEST_INTEGER else None


def from_decimal(value: Decimal) -> Number:
    if value.is_nan():
        return math.nan
    near = float(value)
    if value.is_infinite() or abs(value.adjusted()) > MAX_EXPONENT:
        return near
    if value == (whole := int(value)):
        return whole
    return near if digits(near) == value else value


def digits(value: Number) -> Decimal:
    return Decimal(repr(value)) if isinstance(value, float) else Decimal(value)


def is_finite(value: Number) -> bool:
    return not isinstance(value, float) or math.isfinite(value)


def beyond(keeps: Callable[[Any, Any], bool], bound: Decimal) -> Callable[[Any, Any], bool]:
    """NaN and infinity break any bound."""
    near, infinity = from_decimal(bound), math.inf

    def exactly(value: Any, _: Any) -> bool:
        return not (is_finite(value) and keeps(digits(value), bound))

    def natively(value: Any, raw: Any) -> bool:
        if type(value) is Decimal:
            return exactly(value, raw)
        return not (keeps(value, near) and -infinity < value < infinity)

    return exactly if isinstance(near, Decimal) else natively


def not_a_multiple(step: Decimal) -> Callable[[Any, Any], bool]:
    exact = Fraction(step)
    top, bottom = exact.numerator, exact.denominator
    scale = float(bottom) if bottom < _FIFTEEN_DIGITS and str(bottom).rstrip("0") == "1" else None

    def breaks(value: Any, _: Any) -> bool:
        if type(value) is int:
            return value * bottom % top != 0
        # No two decimals of up to 15 digits share a float, so one that gives this float back is its digits.
        if scale and type(value) is float and abs(scaled := value * scale) < _FIFTEEN_DIGITS:
            whole = round(scaled)
            return whole / scale != value or whole % top != 0
        return not is_finite(value) or Fraction(digits(value)) % exact != 0

    return breaks
