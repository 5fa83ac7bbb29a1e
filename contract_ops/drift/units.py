"""Factors between everyday units, by which a change of scale gets its name."""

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
FACTORS = tuple(factor**power for factor in _CONVERSIONS for power in (1, -1))
TAX_OR_FEE = 1.35  # the most by which gross and net amounts commonly differ


def nearest_factor(estimate: float, margin: float) -> float:
    """A known factor within `margin` of the estimate's logarithm, a power of ten for choice; or the estimate."""
    near = [factor for factor in FACTORS if abs(math.log(factor / estimate)) <= margin]
    return min(near, key=lambda f: abs(math.log(f / estimate)) * (0.5 if _is_decimal(f) else 1), default=estimate)


def times(factor: float) -> str:
    """Goes before "its usual size"."""
    if factor >= 1:
        return f"{format_number(float(f'{factor:.4g}'))} times"
    return f"1/{format_number(float(f'{1 / factor:.3g}'))} of" if factor < 0.2 else f"{factor:.3g} times"


def reading(factor: float) -> str:
    for known, (coarse, fine) in _CONVERSIONS.items():
        if math.isclose(factor, known, rel_tol=1e-3):
            return f"{coarse} becoming {fine}"
        if math.isclose(factor, 1 / known, rel_tol=1e-3):
            return f"{fine} becoming {coarse}"
    if 1 / TAX_OR_FEE <= factor <= TAX_OR_FEE:
        change = "gross becoming net" if factor < 1 else "net becoming gross"
        return f"{change}, another currency or a change of prices"
    return "another unit or currency"


def _is_decimal(factor: float) -> bool:
    return math.isclose(math.log10(factor), round(math.log10(factor)), abs_tol=1e-9)
