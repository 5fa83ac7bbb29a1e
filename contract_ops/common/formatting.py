"""How counts, times and users' values are worded in every message."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from fractions import Fraction

MAX_SHOWN_CHARACTERS = 80  # enough to recognise a value; the rest would drown the message
MAX_SHOWN_ITEMS = 5


def pluralize(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_number(value: float | Decimal | Fraction) -> str:
    """Whole and declared numbers in full, measured fractions to four significant digits."""
    if isinstance(value, Decimal):
        return f"{value:,f}" if abs(value.adjusted()) < 20 else str(value)
    size = abs(float(value))
    if size < 1e18 and value == int(value):
        return f"{int(value):,}"
    return f"{float(value):,.1f}" if 1000 <= size < 1e18 else f"{float(value):.4g}"


def truncate(text: str, limit: int = MAX_SHOWN_CHARACTERS) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def quote_value(value: object) -> str:
    return "null" if value is None else f"'{truncate(str(value))}'"


def join_limited(items: Iterable[str], limit: int = MAX_SHOWN_ITEMS) -> str:
    every = list(items)
    more = f" and {len(every) - limit:,} more" if len(every) > limit else ""
    return ", ".join(every[:limit]) + more


def format_duration(length: timedelta) -> str:
    """The two largest units: `2 d 3 h`, `1 h 30 min`, `45 s`."""
    left = abs(length.total_seconds())
    parts: list[str] = []
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60), ("s", 1)):
        whole, left = divmod(left, size)
        if whole or parts:
            parts.append(f"{whole:.0f} {unit}" if whole else "")
    return " ".join(filter(None, parts[:2])) or f"{format_number(left)} s"


def format_time(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def closest_match(word: str, valid: Iterable[str]) -> str | None:
    by_folded = {candidate.casefold(): candidate for candidate in valid}
    close = difflib.get_close_matches(word[:MAX_SHOWN_CHARACTERS].casefold(), by_folded, n=1)
    return by_folded[close[0]] if close else None


def suggest_alternative(word: str, valid: Iterable[str]) -> str:
    """The remedy for an unknown word: the nearest valid one, or else the choice."""
    options = sorted(valid)
    close = closest_match(word, options)
    if close:
        return f"did you mean '{close}'?"
    return f"use one of: {join_limited(options, 12)}" if options else "there is none to choose from"
