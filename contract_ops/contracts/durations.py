"""Parse and format lengths of time, in ISO 8601 (`PT90M`) or in words (`1.5 h`).

Every parser raises ValueError with a remedy for a text that it cannot read.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal

from contract_ops.common.formatting import quote_value, suggest_alternative

SECONDS_PER_DAY = 86_400
_SECONDS_PER_MONTH = 30 * SECONDS_PER_DAY  # a duration needs a fixed length; only a `Period` follows the calendar
_SECONDS_PER_QUARTER = 92 * SECONDS_PER_DAY  # the longest, so that a punctual quarterly feed is never late
_SECONDS_PER_YEAR = 365 * SECONDS_PER_DAY
_MAX_SECONDS = 200 * _SECONDS_PER_YEAR  # keeps every sum with a date inside Python's calendar

_SECONDS_BY_UNIT = {
    name: Decimal(seconds)
    for seconds, names in (
        ("0.001", "ms millisecond milliseconds"),
        (1, "s sec secs second seconds"),
        (60, "min mins minute minutes"),
        (3600, "h hr hrs hour hours"),
        (SECONDS_PER_DAY, "d day days"),
        (7 * SECONDS_PER_DAY, "w wk week weeks"),
        (_SECONDS_PER_MONTH, "mo month months"),
        (_SECONDS_PER_QUARTER, "quarter quarters"),
        (_SECONDS_PER_YEAR, "y yr yrs year years"),
    )
    for name in names.split()
}
_MONTHS_BY_UNIT_SECONDS = {_SECONDS_PER_MONTH: 1, _SECONDS_PER_QUARTER: 3, _SECONDS_PER_YEAR: 12}

_AMOUNT = r"[0-9]{1,15}(?:\.[0-9]{1,9})?"
_ISO_DURATION = re.compile(
    "P(?:(?P<y>#)Y)?(?:(?P<mo>#)M)?(?:(?P<w>#)W)?(?:(?P<d>#)D)?"
    "(?:T(?=.)(?:(?P<h>#)H)?(?:(?P<min>#)M)?(?:(?P<s>#)S)?)?".replace("#", _AMOUNT)
)
_TERM = rf"({_AMOUNT}) ?([a-z]+)"
# A duration inside a sentence. The bare `m` is matched too, so that it can be reported as ambiguous.
DURATION_IN_WORDS = re.compile(
    rf"(?<![\w.,])(?:{_AMOUNT}[ -]?(?:{'|'.join(_SECONDS_BY_UNIT)}|m)(?![a-z]) ?)+", re.IGNORECASE
)
_RANGE_OR_FRACTION_START = re.compile("[0-9][-/\u2013]")  # what precedes `2 days` in `1/2 days` and `1-2 days`


@dataclass(frozen=True)
class Period:
    """The length of a window: a number of calendar months, or else a number of seconds."""

    months: int = 0
    seconds: int = 0


def parse_duration(text: str) -> timedelta:
    """Parse a duration such as `PT90M` or `1 h 30 min`. A month counts as 30 days, a quarter 92, a year 365."""
    seconds = sum(amount * _SECONDS_BY_UNIT[unit] for amount, unit in _parse_terms(text))
    if seconds > _MAX_SECONDS:
        raise ValueError(f"{quote_value(text)} is longer than 200 years; use a shorter time")
    return timedelta(seconds=float(seconds))


def parse_period(text: str) -> Period:
    """Parse the length of a window: whole months, whole days, or whole minutes that divide a day."""
    terms = _parse_terms(text)
    seconds = parse_duration(text).total_seconds()
    months = sum(amount * _MONTHS_BY_UNIT_SECONDS.get(int(_SECONDS_BY_UNIT[unit]), 0) for amount, unit in terms)
    if months and len(terms) == 1 and months == int(months):
        return Period(months=int(months))
    if not months and _aligns_with_days(seconds):
        return Period(seconds=int(seconds))
    raise ValueError(
        f"{quote_value(text)} cannot be a window; use whole months, whole days, or minutes that divide a day"
    )


def _aligns_with_days(seconds: float) -> bool:
    """Tell whether a length is a whole number of days, or a whole number of minutes that divides a day."""
    if seconds == 0 or seconds % 60 != 0:
        return False
    return seconds % SECONDS_PER_DAY == 0 or SECONDS_PER_DAY % seconds == 0


def find_duration(sentence: str) -> timedelta:
    """Return the one duration that a sentence mentions, as in `batched (< 15 minutes)`."""
    texts_before_durations = DURATION_IN_WORDS.split(sentence)[:-1]
    if any(_RANGE_OR_FRACTION_START.search(text[-2:]) for text in texts_before_durations):
        raise ValueError(f"{quote_value(sentence)} has a range or a fraction; write one duration, like '12 h'")
    durations = {parse_duration(words.replace("-", " ")) for words in DURATION_IN_WORDS.findall(sentence)}
    if len(durations) > 1:
        raise ValueError(f"{quote_value(sentence)} names more than one duration; keep one")
    return durations.pop() if durations else parse_duration(sentence)


def to_largest_unit(length: timedelta) -> tuple[Decimal, str]:
    """Return a duration as an amount and a unit: the largest of d, h and min that measures it whole, or else s."""
    seconds = Decimal(str(length.total_seconds()))
    unit = next((unit for unit in ("d", "h", "min") if seconds % _SECONDS_BY_UNIT[unit] == 0), "s")
    amount = (seconds / _SECONDS_BY_UNIT[unit]).normalize()
    return Decimal(f"{amount:f}"), unit  # through text, which writes 9E+1 as 90


def format_iso_duration(length: timedelta) -> str:
    """Format a duration in ISO 8601 with a single unit, such as `P2D` or `PT90M`."""
    amount, unit = to_largest_unit(length)
    prefix = "P" if unit == "d" else "PT"
    return f"{prefix}{amount}{unit[0].upper()}"


def _parse_terms(text: str) -> list[tuple[Decimal, str]]:
    """Split a duration into its amounts and their units. A bare `0` has none."""
    words = " ".join(text.lower().split())
    if words == "0":
        return []
    iso = _ISO_DURATION.fullmatch(words.upper())
    if iso and any(iso.groups()):
        return [(Decimal(amount), unit) for unit, amount in iso.groupdict().items() if amount]
    terms = re.findall(_TERM, words)
    leftover = re.sub(_TERM, "", words).strip()
    if not terms or leftover:
        raise ValueError(f"{quote_value(text)} is not a duration; write it like '6 h', '90 min' or 'P2D'")
    return [(Decimal(amount), _validate_unit(unit)) for amount, unit in terms]


def _validate_unit(unit: str) -> str:
    """Return a unit of time as it is, or raise ValueError if it is ambiguous or unknown."""
    if unit == "m":
        raise ValueError("the unit 'm' is ambiguous; write 'min' for minutes or 'mo' for months")
    if unit not in _SECONDS_BY_UNIT:
        raise ValueError(f"unknown unit {quote_value(unit)}; {suggest_alternative(unit, _SECONDS_BY_UNIT)}")
    return unit
