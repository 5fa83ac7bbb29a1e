"""Factors between everyday units, by which a change of scale is recognised and described."""

from __future__ import annotations

import math

from contract_ops.common.formatting import format_number

# The factor by which values grow when the first unit gives way to the second.
_CONVERSIONS = {
    100: ("whole units", "cents"),
    1000: ("whole units", "thousandths"),
    1_000_000: ("whole units", "millionths"),
    1_000_000_000: ("whole units", "billionths"),
    10: ("whole units", "tenths"),
    10_000: ("fractions", "basis points"),
    60: ("hours or minutes", "minutes or seconds"),
    3600: ("hours", "seconds"),
    24: ("days", "hours"),
    1024: ("kibibytes", "bytes"),
    1.609: ("miles", "kilometres"),
    1.852: ("nautical miles", "kilometres"),
    2.205: ("kilograms", "pounds"),
    2.54: ("inches", "centimetres"),
    3.281: ("metres", "feet"),
    25.4: ("inches", "millimetres"),
}
KNOWN_FACTORS = tuple(factor**power for factor in _CONVERSIONS for power in (1, -1))
# Between gross and net amounts at the common standard rates of VAT. A smaller step is as likely a change of prices.
TAX_FACTORS = tuple((1 + percent / 100) ** power for percent in (*range(15, 26), 27) for power in (1, -1))
MIN_LARGE_FACTOR = 50  # no season, holiday or mix of rows multiplies all values by this much
MAX_TAX_OR_FEE_FACTOR = 1.35  # the most by which gross and net amounts commonly differ
POWER_OF_TEN_WEIGHT = 0.5  # multiplies the distance to a power of ten, as those conversions are the likeliest
_FACTOR_TOLERANCE = 1e-3  # relative; the table's factors have four digits
_TAX_TOLERANCE = 6e-3
_SHOWN_AS_FRACTION_BELOW = 0.2  # "1/100 of" reads better than "0.01 times"


def nearest_known_factor(estimate: float, log_margin: float) -> float:
    """Return the nearest known factor within a margin of the estimate's logarithm, or else the estimate itself."""

    def weighted_distance(factor: float) -> float:
        weight = POWER_OF_TEN_WEIGHT if _is_power_of_ten(factor) else 1
        return abs(math.log(factor / estimate)) * weight

    candidates = [factor for factor in KNOWN_FACTORS if abs(math.log(factor / estimate)) <= log_margin]
    return min(candidates, key=weighted_distance, default=estimate)


def is_large_known_factor(factor: float) -> bool:
    """Return whether a factor is one between units, and too large to be natural."""
    return factor in KNOWN_FACTORS and max(factor, 1 / factor) >= MIN_LARGE_FACTOR


def is_tax_factor(factor: float) -> bool:
    """Return whether a factor is, to two digits, one between gross and net amounts."""
    return any(math.isclose(factor, known, rel_tol=_TAX_TOLERANCE) for known in TAX_FACTORS)


def format_factor(factor: float) -> str:
    """Format a factor to go before "its usual size": "100 times", "1/100 of"."""
    if factor >= 1:
        return f"{format_number(round_significant(factor, 4))} times"
    if factor < _SHOWN_AS_FRACTION_BELOW:
        return f"1/{format_number(round_significant(1 / factor, 3))} of"
    return f"{factor:.3g} times"


def interpret_factor(factor: float) -> str:
    """Return what may have multiplied values by this factor: "cents becoming whole units"."""
    for known, (coarse, fine) in _CONVERSIONS.items():
        if math.isclose(factor, known, rel_tol=_FACTOR_TOLERANCE):
            return f"{coarse} becoming {fine}"
        if math.isclose(factor, 1 / known, rel_tol=_FACTOR_TOLERANCE):
            return f"{fine} becoming {coarse}"
    if 1 / MAX_TAX_OR_FEE_FACTOR <= factor <= MAX_TAX_OR_FEE_FACTOR:
        change = "gross becoming net" if factor < 1 else "net becoming gross"
        return f"{change}, another currency or a change of prices"
    return "another unit or currency"


def round_significant(value: float, digits: int) -> float:
    """Round a number to this many significant digits."""
    return float(f"{value:.{digits}g}")


def _is_power_of_ten(factor: float) -> bool:
    """Return whether a factor is a whole power of ten, such as 100 or 0.001."""
    return math.isclose(math.log10(factor), round(math.log10(factor)), abs_tol=1e-9)
