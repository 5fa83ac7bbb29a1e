"""Lengths of time, in ISO 8601 (`PT90M`) or in words (`1.5 h`)."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal

from contract_ops.common.formatting import quote_value, suggest_alternative

SECONDS_PER_DAY = 86_400
_MONTH, _YEAR = 30 * SECONDS_PER_DAY, 365 * SECONDS_PER_DAY  # wherever a fixed length is needed
_LONGEST = 200 * _YEAR  # keeps every sum with a date inside Python's calendar

_UNITS = {
    name: Decimal(seconds)
    for seconds, names in (
        ("0.001", "ms millisecond milliseconds"),
        (1, "s sec secs second seconds"),
        (60, "min mins minute minutes"),
        (3600, "h hr hrs hour hours"),
        (SECONDS_PER_DAY, "d day days"),
        (7 * SECONDS_PER_DAY, "w wk week weeks"),
        (_MONTH, "mo month months"),
        (_YEAR, "y yr yrs year years"),
    )
    for name in names.split()
}
_AMOUNT = r"[0-9]{1,15}(?:\.[0-9]{1,9})?"
_ISO = re.compile(
    "P(?:(?P<y>#)Y)?(?:(?P<mo>#)M)?(?:(?P<w>#)W)?(?:(?P<d>#)D)?"
    "(?:T(?=.)(?:(?P<h>#)H)?(?:(?P<min>#)M)?(?:(?P<s>#)S)?)?".replace("#", _AMOUNT)
)
_TERM = rf"({_AMOUNT}) ?([a-z]+)"
DURATION_IN_WORDS = re.compile(rf"(?<![\w.,])(?:{_AMOUNT}[ -]?(?:{'|'.join(_UNITS)}|m)(?![a-z]) ?)+", re.IGNORECASE)
_ENDS_IN_A_NUMBER = re.compile("[0-9][-/\u2013]")  # what stands before the `2 days` of `1/2 days` and `1-2 days`


@dataclass(frozen=True)
class Period:
    """A step through the calendar: whole months, or else a number of seconds."""

    months: int = 0
    seconds: int = 0


def parse_duration(text: str) -> timedelta:
    seconds = sum(amount * _UNITS[unit] for amount, unit in _terms(text))
    if seconds > _LONGEST:
        raise ValueError(f"{quote_value(text)} is longer than 200 years; use a shorter time")
    return timedelta(seconds=float(seconds))


def parse_period(text: str) -> Period:
    terms, seconds = _terms(text), parse_duration(text).total_seconds()
    months = sum(a * {_MONTH: 1, _YEAR: 12}.get(int(_UNITS[u]), 0) for a, u in terms)
    if months and len(terms) == 1 and months == int(months):
        return Period(months=int(months))
    if (
        not months
        and seconds
        and seconds % 60 == 0
        and (seconds % SECONDS_PER_DAY == 0 or SECONDS_PER_DAY % seconds == 0)
    ):
        return Period(seconds=int(seconds))
    raise ValueError(
        f"{quote_value(text)} cannot be a window; use whole months, whole days, or minutes that divide a day"
    )


def find_duration(sentence: str) -> timedelta:
    """The one duration that a sentence mentions, as in `batched (< 15 minutes)`."""
    if any(_ENDS_IN_A_NUMBER.search(before[-2:]) for before in DURATION_IN_WORDS.split(sentence)[:-1]):
        raise ValueError(f"{quote_value(sentence)} has a range or a fraction; write one duration, like '12 h'")
    found = {parse_duration(match.replace("-", " ")) for match in DURATION_IN_WORDS.findall(sentence)}
    if len(found) > 1:
        raise ValueError(f"{quote_value(sentence)} names more than one duration; keep one")
    return found.pop() if found else parse_duration(sentence)


def to_largest_unit(length: timedelta) -> tuple[Decimal, str]:
    """The length in the largest unit that measures it whole."""
    seconds = Decimal(str(length.total_seconds()))
    unit = next((unit for unit in ("d", "h", "min") if seconds % _UNITS[unit] == 0), "s")
    return Decimal(f"{(seconds / _UNITS[unit]).normalize():f}"), unit


def format_iso_duration(length: timedelta) -> str:
    amount, unit = to_largest_unit(length)
    return f"P{'' if unit == 'd' else 'T'}{amount}{unit[0].upper()}"


def _terms(text: str) -> list[tuple[Decimal, str]]:
    words = " ".join(text.lower().split())
    if words == "0":
        return []
    if (iso := _ISO.fullmatch(words.upper())) and any(iso.groups()):
        return [(Decimal(amount), unit) for unit, amount in iso.groupdict().items() if amount]
    terms = re.findall(_TERM, words)
    if not terms or re.sub(_TERM, "", words).strip():
        raise ValueError(f"{quote_value(text)} is not a duration; write it like '6 h', '90 min' or 'P2D'")
    for _, unit in terms:
        if unit == "m":
            raise ValueError("the unit 'm' is ambiguous; write 'min' for minutes or 'mo' for months")
        if unit not in _UNITS:
            raise ValueError(f"unknown unit {quote_value(unit)}; {suggest_alternative(unit, _UNITS)}")
    return [(Decimal(amount), unit) for amount, unit in terms]
