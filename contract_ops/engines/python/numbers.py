"""Cast and compare numbers by their decimal digits, which for a float are the shortest that identify it.

Equal numbers are cast to values that Python finds equal: an int or a float wherever one has those very digits, and
only otherwise a Decimal. That keeps the usual comparison a native one.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any

from contract_ops.engines.python.values import MIN_FLOAT_WITH_EXPONENT

Number = int | float | Decimal

MAX_INTEGER = 2**127 - 1
_MAX_EXACT_FLOAT = 2.0**53  # below this, a float holds every integer
_FLOAT_OVERFLOW = 2**1024
MAX_EXPONENT = 324  # no double is larger or smaller, and writing out 1e999999999 would fill the memory
_FLOAT_DIGITS = 15  # a float gives back any decimal of this many digits
_FLOAT_DIGITS_LIMIT = 10.0**_FLOAT_DIGITS


def cast_number(raw: Any) -> Number | None:
    """Cast a plain value to a number, or return None if it is not one or is too large for a double."""
    kind = type(raw)
    if kind is float:
        if -_MAX_EXACT_FLOAT < raw < _MAX_EXACT_FLOAT or math.isinf(raw):
            return raw  # type: ignore[no-any-return]
        return math.nan if math.isnan(raw) else int(to_decimal(raw))  # one NaN, which a set takes for one value
    if kind is int:
        return raw if abs(raw) < _FLOAT_OVERFLOW else None
    return _cast_decimal(raw) if kind is Decimal else None


def _cast_decimal(raw: Decimal) -> Number | None:
    """Cast a decimal to a number, with a shortcut for one that is short enough to be a float."""
    if len(written := str(raw)) <= _FLOAT_DIGITS and raw.is_finite() and abs(raw.adjusted()) < _FLOAT_DIGITS:
        return float(written)
    return None if raw.is_finite() and math.isinf(float(raw)) else from_decimal(raw)


def cast_integer(raw: Any) -> int | None:
    """Cast a plain value to an integer, or return None if it is not a whole number of at most 128 bits."""
    if type(raw) is not int:
        raw = None if type(raw) is float and abs(raw) >= MIN_FLOAT_WITH_EXPONENT else cast_number(raw)
        if type(raw) is float and raw.is_integer():
            return int(raw)
        if type(raw) is not int:
            return None
    return raw if -MAX_INTEGER <= raw <= MAX_INTEGER else None


def from_decimal(value: Decimal) -> Number:
    """Return an int or float with exactly the decimal's digits if there is one, and otherwise the decimal."""
    if value.is_nan():
        return math.nan
    nearest = float(value)
    if value.is_infinite() or abs(value.adjusted()) > MAX_EXPONENT:
        return nearest
    if value == (whole := int(value)):
        return whole
    return nearest if to_decimal(nearest) == value else value


def to_decimal(value: Number) -> Decimal:
    """Return a number's decimal digits."""
    return Decimal(repr(value)) if isinstance(value, float) else Decimal(value)


def is_nan(value: Any) -> bool:
    """Return whether a typed number is NaN."""
    return type(value) is float and math.isnan(value)


def is_finite(value: Number) -> bool:
    """Return whether a number is neither NaN nor infinite."""
    return not isinstance(value, float) or math.isfinite(value)


def build_bound_test(is_within: Callable[[Any, Any], bool], bound: Decimal) -> Callable[[Any, Any], bool]:
    """Return a test that is true of a number on the wrong side of a bound. NaN and infinity break any bound."""
    nearest = from_decimal(bound)
    infinity = math.inf

    def breaks_exactly(value: Any, _: Any) -> bool:
        return not (is_finite(value) and is_within(to_decimal(value), bound))

    def breaks_natively(value: Any, raw: Any) -> bool:
        if type(value) is Decimal:
            return breaks_exactly(value, raw)
        return not (is_within(value, nearest) and -infinity < value < infinity)

    return breaks_exactly if isinstance(nearest, Decimal) else breaks_natively


def build_multiple_test(step: Decimal) -> Callable[[Any, Any], bool]:
    """Return a test that is true of a number which is not an exact multiple of the step."""
    exact = Fraction(step)
    numerator, denominator = exact.numerator, exact.denominator
    is_power_of_ten = denominator < _FLOAT_DIGITS_LIMIT and str(denominator).rstrip("0") == "1"
    scale = float(denominator) if is_power_of_ten else None

    def breaks(value: Any, _: Any) -> bool:
        if type(value) is int:
            return value * denominator % numerator != 0
        # No two decimals of up to 15 digits share a float, so one that gives this float back is its digits.
        if scale and type(value) is float and abs(scaled := value * scale) < _FLOAT_DIGITS_LIMIT:
            whole = round(scaled)
            return whole / scale != value or whole % numerator != 0
        return not is_finite(value) or Fraction(to_decimal(value)) % exact != 0

    return breaks
