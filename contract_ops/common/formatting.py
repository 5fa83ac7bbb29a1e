"""Format counts, numbers, times and users' values, so that every message words them the same way."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from fractions import Fraction

MAX_SHOWN_CHARACTERS = 80  # enough to recognise a value; the rest would drown the message
MAX_SHOWN_ITEMS = 5

_MAX_SHOWN_CHOICES = 12  # more than other lists, as the user must pick one of them
_EXPONENT_FORM_FROM_PLACES = 20  # a declared number with this many places is too long to write out
_EXPONENT_FORM_FROM_SIZE = 1e18  # the last digits of a float this large mean nothing
_ONE_DECIMAL_FROM_SIZE = 1000  # from here up, four significant digits would hide the fraction or need an exponent
_UNIT_SECONDS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))


def pluralize(count: int, noun: str) -> str:
    """Return a count with its noun, such as `1 row` or `1,200 rows`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_number(value: float | Decimal | Fraction) -> str:
    """Format a number for a message, with thousands separators.

    Whole numbers and declared ones (Decimal) are written in full. A measured fraction gets four significant digits, or
    one decimal place if it is large.
    """
    if isinstance(value, Decimal):
        return f"{value:,f}" if abs(value.adjusted()) < _EXPONENT_FORM_FROM_PLACES else str(value)
    size = abs(float(value))
    if size < _EXPONENT_FORM_FROM_SIZE and value == int(value):
        return f"{int(value):,}"
    if _ONE_DECIMAL_FROM_SIZE <= size < _EXPONENT_FORM_FROM_SIZE:
        return f"{float(value):,.1f}"
    return f"{float(value):.4g}"


def format_bytes(count: int) -> str:
    """Return a size such as `512 bytes` or `1.5 MB`, in powers of 1,000."""
    for power, unit in ((12, "TB"), (9, "GB"), (6, "MB"), (3, "kB")):
        if count >= 10**power:
            return f"{count / 10**power:,.1f} {unit}"
    return pluralize(count, "byte")


def truncate(text: str, limit: int = MAX_SHOWN_CHARACTERS) -> str:
    """Shorten a text to at most `limit` characters, ending it with an ellipsis if it was cut."""
    return text if len(text) <= limit else text[: limit - 1] + "…"


def quote_value(value: object) -> str:
    """Return a user's value for a message: truncated and in single quotes, or `null` for None."""
    return "null" if value is None else f"'{truncate(str(value))}'"


def join_limited(items: Iterable[str], limit: int = MAX_SHOWN_ITEMS) -> str:
    """Join the first `limit` items with commas and count the rest, as in `a, b and 3 more`."""
    all_items = list(items)
    rest = f" and {len(all_items) - limit:,} more" if len(all_items) > limit else ""
    return ", ".join(all_items[:limit]) + rest


def format_duration(length: timedelta) -> str:
    """Format a duration in its largest unit and the next one, such as `2 d 3 h`, `1 h 30 min` or `45 s`.

    The sign is dropped, and so is the second unit if its amount is zero.
    """
    remaining = abs(length.total_seconds())
    amounts: list[tuple[float, str]] = []  # from the largest unit that is not zero
    for unit, unit_seconds in _UNIT_SECONDS:
        amount, remaining = divmod(remaining, unit_seconds)
        if amount or amounts:
            amounts.append((amount, unit))
    if not amounts:
        return f"{format_number(remaining)} s"
    return " ".join(f"{amount:.0f} {unit}" for amount, unit in amounts[:2] if amount)


def format_time(time: datetime) -> str:
    """Format a time in UTC to the minute, such as `2026-03-02 06:00 UTC`."""
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def closest_match(word: str, valid: Iterable[str]) -> str | None:
    """Return the valid word that is most like `word`, ignoring case, or None if none is close."""
    by_folded = {candidate.casefold(): candidate for candidate in valid}
    matches = difflib.get_close_matches(word[:MAX_SHOWN_CHARACTERS].casefold(), by_folded, n=1)
    return by_folded[matches[0]] if matches else None


def suggest_alternative(word: str, valid: Iterable[str]) -> str:
    """Return the remedy for an unknown word: `did you mean ...?` if a valid one is close, or else the choices."""
    choices = sorted(valid)
    if match := closest_match(word, choices):
        return f"did you mean '{match}'?"
    return f"use one of: {join_limited(choices, _MAX_SHOWN_CHOICES)}" if choices else "there is none to choose from"
