"""Translate JDK date formats (`dd/MM/yyyy HH:mm`), which ODCS uses, into regular expressions.

Each part of a date becomes a named group: year, month, day, ordinal (the day of the year), hour, minute, second,
fraction, half (AM or PM), offset and zone. The engines read data with these expressions, and `parse_datetime` reads
the dates that a contract itself holds.
"""

from __future__ import annotations

import re
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from contract_ops.common.formatting import quote_value

ISO_8601 = "iso8601"
MONTHS = "january february march april may june july august september october november december".split()
PIVOT_YEAR = 69  # POSIX: a two-digit year from here up is in the 1900s
_DEFAULT_YEAR = "1972"  # for a format without one: a leap year, and the one that the engines read data in
_MAX_OPTIONAL_SECTIONS = 10  # each may double the time to match
_MAX_FRACTION_DIGITS = 9  # nanoseconds
_MONTH_ABBREVIATIONS = [month[:3] for month in MONTHS]
_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday".split()


def _any_case_regex(words: list[str]) -> str:
    """Return a regex that matches any of the words, in any case of ASCII.

    It does not use (?i), which would also take Unicode's long s for an s.
    """
    alternatives = ("".join(f"[{letter.upper()}{letter}]" for letter in word) for word in words)
    return f"(?:{'|'.join(alternatives)})"


SHORT_MONTH = _any_case_regex(_MONTH_ABBREVIATIONS)
LONG_MONTH = _any_case_regex(MONTHS)
OFFSET = r"[+-](?:[01][0-9])(?::?[0-5][0-9])?"

# Quoted text, a run of one letter (for which group 1 is set), or any other character.
_TOKEN = re.compile(r"'(?:[^']|'')*'|([A-Za-z])\1*|.", re.DOTALL)
_JDK_BY_ISO_TOKEN = {"T": "'T'", "Z": "XXX"}
_TWO_DIGIT_PARTS = {"M": "month", "L": "month", "d": "day", "H": "hour", "h": "hour", "m": "minute", "s": "second"}


def date_format_to_regex(pattern: str) -> str:
    """Return a regex, valid in both Python and RE2, that matches the dates written in a JDK format.

    Raise ValueError for a format that is malformed, ambiguous or not supported.
    """
    if pattern.count("[") > _MAX_OPTIONAL_SECTIONS:
        raise _format_error(pattern, f"has over {_MAX_OPTIONAL_SECTIONS} optional sections; use fewer")
    pieces = []
    open_sections = 0
    for match in _TOKEN.finditer(_from_iso_notation(pattern)):
        token = match.group()
        open_sections += {"[": 1, "]": -1}.get(token, 0)
        if open_sections < 0 or token == "'":
            raise _format_error(pattern, "has an unmatched quote or bracket")
        pieces.append(_translate_letters(token) if match.group(1) else _translate_punctuation(token))
    regex = "".join(pieces)
    _validate_parts(pattern, regex)
    if open_sections:
        raise _format_error(pattern, "has an unmatched quote or bracket")
    return regex


def _from_iso_notation(pattern: str) -> str:
    """Return a format such as `yyyy-MM-ddTHH:mm:ssZ`, which the standard's examples use, as the JDK would write it.

    A `T` without quotes, which the JDK refuses, marks ISO 8601's own notation. There, `Z` is a Z or any offset.
    """
    tokens = [match.group() for match in _TOKEN.finditer(pattern)]
    if "T" not in tokens:
        return pattern
    return "".join(_JDK_BY_ISO_TOKEN.get(token, token) for token in tokens)


def _format_error(pattern: str, complaint: str) -> ValueError:
    """Return an error that names a date format and says what is wrong with it."""
    return ValueError(f"the date format {quote_value(pattern)} {complaint}")


def _validate_parts(pattern: str, regex: str) -> None:
    """Raise ValueError unless the regex's named groups give a date or time that can be read in only one way."""
    parts = re.findall(r"\(\?P<(\w+)>", regex)
    if len(parts) != len(set(parts)):
        raise _format_error(pattern, "names a part twice (MM is the month, mm the minute)")
    unquoted = re.sub("'[^']*'", "", pattern)
    if "h" in unquoted and "half" not in parts:
        raise _format_error(pattern, "has a 12-hour clock without AM/PM; use HH, or add 'a'")
    if not parts:
        raise _format_error(pattern, "has no date or time in it; write it like yyyy-MM-dd")


def _translate_punctuation(token: str) -> str:
    """Return the regex for a bracket of an optional section, a quoted text, or a character that stands for itself."""
    if token == "[":
        return "(?:"
    if token == "]":
        return ")?"
    text = token
    if token.startswith("'"):
        text = token[1:-1].replace("''", "'") or "'"  # two quotes stand for one, inside quoted text or alone
    return "".join("\\" + character if character in r"\.+*?()|[]{}^$" else character for character in text)


def _translate_letters(token: str) -> str:
    """Return the regex for a run of one letter, such as `yyyy`. Raise ValueError if it is not supported."""
    regex = _translate_number(token) or _translate_word(token) or _translate_zone(token)
    if regex is None:
        raise ValueError(
            f"'{token}' is not supported in a date format; use yyyy MM dd HH mm ss SSS XXX, "
            "and put other letters in quotes"
        )
    return regex


def _translate_number(token: str) -> str | None:
    """Return the regex for letters that stand for digits, or None for any others."""
    letter = token[0]
    count = len(token)
    if letter in "yu":
        digits = 2 if count == 2 else 4
        return f"(?P<year>[0-9]{{{digits}}})"
    if letter in _TWO_DIGIT_PARTS and count <= 2:
        return f"(?P<{_TWO_DIGIT_PARTS[letter]}>[0-9]{{{count},2}})"
    if letter == "D" and count <= 3:
        return f"(?P<ordinal>[0-9]{{{count},3}})"
    if letter == "S" and count <= _MAX_FRACTION_DIGITS:
        return f"(?P<fraction>[0-9]{{{count}}})"
    return None


def _translate_word(token: str) -> str | None:
    """Return the regex for letters that stand for a month's name, a weekday or AM/PM, or None for any others."""
    if token in ("MMM", "LLL"):
        return f"(?P<month>{SHORT_MONTH})"
    if token in ("MMMM", "LLLL"):
        return f"(?P<month>{LONG_MONTH})"
    if token[0] == "a":
        return "(?P<half>[AaPp][Mm])"
    if token[0] == "E":
        names = _WEEKDAYS if len(token) > 3 else [day[:3] for day in _WEEKDAYS]
        return f"(?i:{'|'.join(names)})"
    return None


def _translate_zone(token: str) -> str | None:
    """Return the regex for letters that stand for a UTC offset or a time zone, or None for any others."""
    letter = token[0]
    if letter in "XxZ":
        accepts_z = letter == "X" or len(token) == 5
        return f"(?P<offset>Z|{OFFSET})" if accepts_z else f"(?P<offset>{OFFSET})"
    if letter in "zO":  # abbreviations other than these are ambiguous: CST is three zones
        return f"(?:UTC|GMT)?(?P<offset>Z|UTC|GMT|{OFFSET})"
    if token == "VV":
        return "(?P<zone>[A-Za-z][A-Za-z0-9_/+-]*)"
    return None


def parse_datetime(text: str, pattern: str | None) -> datetime:
    """Parse a date, time or timestamp from a contract: in the field's own format if it matches, else in ISO 8601.

    The result has a zone only if the text has one. Raise ValueError if the text is no valid date or time.
    """
    match = re.fullmatch(date_format_to_regex(pattern), text) if pattern and pattern != ISO_8601 else None
    try:
        if match:
            return _build_datetime({name: part for name, part in match.groupdict().items() if part})
        is_time_of_day = text[2:3] == ":"
        return datetime.fromisoformat(f"1970-01-01T{text}" if is_time_of_day else text)
    except (ValueError, KeyError, OverflowError, OSError):
        raise ValueError(
            f"{quote_value(text)} is not a date or time; write it like 2026-03-01 or 2026-03-01 14:30:00"
        ) from None


def _build_datetime(parts: dict[str, str]) -> datetime:
    """Build a datetime from the named groups that a format's regex matched."""
    year = _parse_year(parts.get("year", _DEFAULT_YEAR))
    local = datetime(
        year,
        _parse_month(parts.get("month", "1")),
        int(parts.get("day", 1)),
        _parse_hour(parts.get("hour", "0"), parts.get("half")),
        int(parts.get("minute", 0)),
        int(parts.get("second", 0)),
        int(parts.get("fraction", "0").ljust(6, "0")[:6]),
    )
    local += timedelta(days=int(parts.get("ordinal", 1)) - 1)
    if local.year != year:
        raise ValueError("the year has no such day")
    if "offset" in parts:
        offset = parts["offset"] if parts["offset"][0] in "+-" else "Z"
        return datetime.fromisoformat(local.isoformat() + offset)
    return local.replace(tzinfo=ZoneInfo(parts["zone"])) if "zone" in parts else local


def _parse_year(digits: str) -> int:
    """Return the year that four digits, or its last two, stand for."""
    year = int(digits)
    if len(digits) == 4:
        return year
    return year + (1900 if year >= PIVOT_YEAR else 2000)


def _parse_month(text: str) -> int:
    """Return the number of a month that is written in digits or by its name."""
    return int(text) if text.isdigit() else _MONTH_ABBREVIATIONS.index(text[:3].lower()) + 1


def _parse_hour(digits: str, half: str | None) -> int:
    """Return the hour on the 24-hour clock. `half` is AM or PM if the digits are on the 12-hour clock."""
    hour = int(digits)
    if half is None:
        return hour
    if not 1 <= hour <= 12:
        raise ValueError("the 12-hour clock has no such hour")
    return hour % 12 + (12 if half.lower() == "pm" else 0)
