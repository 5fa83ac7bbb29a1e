"""The string formats, number widths and vector element types that can be checked. Both engines use these tables."""

from __future__ import annotations

from functools import cache

from contract_ops.contracts.dateformat import OFFSET

_HEX = "[0-9a-fA-F]"
_BYTE = "(?:25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
_IPV4 = rf"{_BYTE}(?:\.{_BYTE}){{3}}"
_LABEL = "[A-Za-z0-9](?:[A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
# Addresses may be international (RFC 6531), but hold no space, invisible mark or replacement character.
_WIDE = (
    "\u00a1-\u00ac\u00ae-\u167f\u1681-\u1fff\u200c\u200d\u2010-\u2027\u2030-\u205e\u2070-\u2fff"
    "\u3001-\ufefe\uff00-\uffef"
)
_ATOM = f"[A-Za-z0-9!#$%&'*+/=?^_`{{|}}~{_WIDE}-]+"
_DOMAIN_LABEL = f"[A-Za-z0-9{_WIDE}](?:[A-Za-z0-9{_WIDE}-]*[A-Za-z0-9{_WIDE}])?"
_DATE = "[0-9]{4}-(?:0[1-9]|1[0-2])-(?:0[1-9]|[12][0-9]|3[01])"
_TIME = rf"(?:[01][0-9]|2[0-3]):[0-5][0-9](?::[0-5][0-9](?:\.[0-9]+)?)?(?:Z|{OFFSET})?"


def _ipv6_pattern() -> str:
    """Return the pattern of IPv6 by RFC 3986: eight groups, where one run may be `::` and the last two IPv4."""
    group = f"{_HEX}{{1,4}}"
    last_two = f"(?:{group}:{group}|{_IPV4})"
    forms = [f"(?:{group}:){{6}}{last_two}"]
    for after in range(8):
        left = f"(?:(?:{group}:){{0,{6 - after}}}{group})?" if after < 7 else ""
        right = ("", group)[after] if after < 2 else f"(?:{group}:){{{after - 2}}}{last_two}"
        forms.append(f"{left}::{right}")
    return "|".join(forms)


# Each must match the whole value, and is valid in both RE2 and Python.
PATTERNS = {
    "uuid": f"{_HEX}{{8}}-{_HEX}{{4}}-{_HEX}{{4}}-{_HEX}{{4}}-{_HEX}{{12}}",
    "email": rf"{_ATOM}(?:\.{_ATOM})*@{_DOMAIN_LABEL}(?:\.{_DOMAIN_LABEL})+",
    "uri": rf"[A-Za-z][A-Za-z0-9+.-]*:(?:[A-Za-z0-9._~:/?#@!$&'()*+,;=\[\]-]|%{_HEX}{{2}})*",
    "hostname": rf"{_LABEL}(?:\.{_LABEL})*\.?",
    "ipv4": _IPV4,
    "ipv6": _ipv6_pattern(),
    "byte": "(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?",
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}[T ]{_TIME}",
    "iso8601": f"{_DATE}(?:[T ]{_TIME})?",
}
MAX_LENGTHS = {"hostname": 253, "email": 254}
FORMATS_WITH_DATE = ("date", "date-time", "iso8601")
CODE_LISTS = ("iso4217", "iso3166")
UNCONSTRAINED = ("password", "binary")
FLOAT_LIMITS = {"f32": "3.4028235e38", "f64": "1.7976931348623157e308"}
ELEMENT_LIMITS = {
    "float16": "65504",
    "bfloat16": "3.39e38",
    "float32": FLOAT_LIMITS["f32"],
    "float64": FLOAT_LIMITS["f64"],
}
ELEMENT_RANGES = {"int8": (-128, 127), "uint8": (0, 255), "binary": (0, 255)}
NORM_TOLERANCE = 0.01  # half-precision vectors miss length 1 by nearly this much


@cache
def load_codes(name: str) -> tuple[str, ...]:
    """Return the currency codes in use for `iso4217`, or the two-letter country codes for `iso3166`."""
    import pycountry

    if name == "iso4217":
        return tuple(sorted(currency.alpha_3 for currency in pycountry.currencies))
    return tuple(sorted(country.alpha_2 for country in pycountry.countries))
