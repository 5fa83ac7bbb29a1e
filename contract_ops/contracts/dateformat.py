"""JDK date patterns (`dd/MM/yyyy HH:mm`) as regular expressions with a named group for each part."""

from __future__ import annotations

import re
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from contract_ops.common.formatting import quote_value

ISO_8601 = "iso8601"
MONTHS = "january february march april may june july august september october november december".split()
PIVOT_YEAR = 69  # POSIX: a two-digit year from here up is in the 1900s
_NO_YEAR = "1972"  # for a format without one: a leap year, and the one that the engine reads data in
_MAX_OPTIONAL = 10  # sections, each of which may double the time to match


def _in_any_case(words: list[str]) -> str:
    """Not by (?i), which also takes the long s of Unicode for an s."""
    return f"(?:{'|'.join(''.join(f'[{letter.upper()}{letter}]' for letter in word) for word in words)})"


SHORT_MONTH = _in_any_case([month[:3] for month in MONTHS])
LONG_MONTH = _in_any_case(MONTHS)
OFFSET = r"[+-](?:[01][0-9])(?::?[0-5][0-9])?"

_TOKEN = re.compile(r"'(?:[^']|'')*'|([A-Za-z])\1*|.", re.DOTALL)
_NUMBERS = {"M": "month", "L": "month", "d": "day", "H": "hour", "h": "hour", "m": "minute", "s": "second"}
_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday".split()


def date_format_to_regex(pattern: str) -> str:
    """Valid in Python and RE2 alike. Raises ValueError for a pattern that cannot be followed."""
    if pattern.count("[") > _MAX_OPTIONAL:
        raise ValueError(
            f"the date format {quote_value(pattern)} has over {_MAX_OPTIONAL} optional sections; use fewer"
        )
    parts, depth = [], 0
    for match in _TOKEN.finditer(pattern):
        token = match.group()
        depth += {"[": 1, "]": -1}.get(token, 0)
        if depth < 0 or token == "'":
            break
        if match.group(1):
            parts.append(_letters(token))
        else:
            text = token[1:-1].replace("''", "'") or "'" if token[0] == "'" else token
            parts.append({"[": "(?:", "]": ")?"}.get(token) or "".join(map(_literal, text)))
    else:
        regex = "".join(parts)
        groups = re.findall(r"\(\?P<(\w+)>", regex)
        if len(groups) != len(set(groups)):
            raise ValueError(
                f"the date format {quote_value(pattern)} names a part twice (MM is the month, mm the minute)"
            )
        if "h" in re.sub("'[^']*'", "", pattern) and "half" not in groups:
            raise ValueError(
                f"the date format {quote_value(pattern)} has a 12-hour clock without AM/PM; use HH, or add 'a'"
            )
        if not groups:
            raise ValueError(
                f"the date format {quote_value(pattern)} has no date or time in it; write it like yyyy-MM-dd"
            )
        if depth == 0:
            return regex
    raise ValueError(f"the date format {quote_value(pattern)} has an unmatched quote or bracket")


def _literal(character: str) -> str:
    return "\\" + character if character in r"\.+*?()|[]{}^$" else character


def _letters(token: str) -> str:
    letter, count = token[0], len(token)
    if letter in "yu":
        return f"(?P<year>[0-9]{{{2 if count == 2 else 4}}})"
    if letter in "ML" and count in (3, 4):
        return f"(?P<month>{SHORT_MONTH if count == 3 else LONG_MONTH})"
    if letter in _NUMBERS and count <= 2:
        return f"(?P<{_NUMBERS[letter]}>[0-9]{{{count},2}})"
    if letter == "D" and count <= 3:
        return f"(?P<ordinal>[0-9]{{{count},3}})"
    if letter == "S" and count <= 9:
        return f"(?P<fraction>[0-9]{{{count}}})"
    if letter == "a":
        return "(?P<half>[AaPp][Mm])"
    if letter == "E":
        return f"(?i:{'|'.join(day if count > 3 else day[:3] for day in _WEEKDAYS)})"
    if letter in "XxZ":
        return f"(?P<offset>{'Z|' if letter == 'X' or count == 5 else ''}{OFFSET})"
    if letter in "zO":  # abbreviations other than these are ambiguous: CST is three zones
        return f"(?:UTC|GMT)?(?P<offset>Z|UTC|GMT|{OFFSET})"
    if token == "VV":
        return "(?P<zone>[A-Za-z][A-Za-z0-9_/+-]*)"
    raise ValueError(
        f"'{token}' is not supported in a date format; use yyyy MM dd HH mm ss SSS XXX, and put other letters in quotes"
    )


def parse_datetime(text: str, pattern: str | None) -> datetime:
    """A date, time or timestamp from a contract: in the field's own format, else in ISO 8601."""
    found = re.fullmatch(date_format_to_regex(pattern), text) if pattern and pattern != ISO_8601 else None
    try:
        if found:
            return _from_parts({name: part for name, part in found.groupdict().items() if part})
        return datetime.fromisoformat(f"1970-01-01T{text}" if text[2:3] == ":" else text)
    except (ValueError, KeyError, OverflowError, OSError):
        raise ValueError(
            f"{quote_value(text)} is not a date or time; write it like 2026-03-01 or 2026-03-01 14:30:00"
        ) from None


def _from_parts(parts: dict[str, str]) -> datetime:
    year, month = parts.get("year", _NO_YEAR), parts.get("month", "1")
    century = 0 if len(year) == 4 else 1900 if int(year) >= PIVOT_YEAR else 2000
    hour = int(parts.get("hour", 0))
    if "half" in parts:
        if not 1 <= hour <= 12:
            raise ValueError
        hour = hour % 12 + (12 if parts["half"].lower() == "pm" else 0)
    moment = datetime(
        century + int(year),
        int(month) if month.isdigit() else [name[:3] for name in MONTHS].index(month[:3].lower()) + 1,
        int(parts.get("day", 1)),
        hour,
        int(parts.get("minute", 0)),
        int(parts.get("second", 0)),
        int(parts.get("fraction", "0").ljust(6, "0")[:6]),
    ) + timedelta(days=int(parts.get("ordinal", 1)) - 1)
    if moment.year != century + int(year):  # the year has no such day
        raise ValueError
    if "offset" in parts:
        return datetime.fromisoformat(moment.isoformat() + (parts["offset"] if parts["offset"][0] in "+-" else "Z"))
    return moment.replace(tzinfo=ZoneInfo(parts["zone"])) if "zone" in parts else moment
