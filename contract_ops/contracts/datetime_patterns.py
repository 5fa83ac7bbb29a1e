"""Regular expressions for the ways to write a date or time that need no declared format.

Each is valid in both RE2 and Python, so that every engine accepts the same texts. The named groups are those that
`dateformat` describes.
"""

from __future__ import annotations

from contract_ops.contracts.dateformat import LONG_MONTH, OFFSET, SHORT_MONTH

# Strict ISO 8601, without and with an offset. These have no named groups.
_ISO_DATE = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_ISO_TIME = r"(?:[01][0-9]|2[0-3]):[0-5][0-9](?::[0-5][0-9](?:\.[0-9]{1,9})?)?"
ISO_LOCAL = f"{_ISO_DATE}(?:[T ]{_ISO_TIME})?"
ISO_ZONED = f"{_ISO_DATE}[T ]{_ISO_TIME}(?:Z|{OFFSET})"

BELOW_MICROSECONDS = "[0-9][.,][0-9]{6}([0-9]{1,3})"  # captures the digits of a time's fraction after the sixth

_FRACTION = "(?:[.,](?P<fraction>[0-9]{1,9}))?"
_ZONE = f"(?: ?(?:UTC|GMT)?(?P<offset>Z|z|UTC|GMT|{OFFSET}))?"
_MINUTE = "(?P<minute>[0-9]{2})"
_SECOND = "(?P<second>[0-9]{2})"

# 14:30, 14:30:05.25+01:00, 2:30 PM
TIME_OF_DAY = f"(?P<hour>[0-9]{{1,2}}):{_MINUTE}(?::{_SECOND}{_FRACTION})?(?:[ \u202f]?(?P<half>[AaPp][Mm]))?{_ZONE}"

_OPTIONAL_TIME = f"(?:(?:T|t|,? +|,? at ){TIME_OF_DAY})?"
_WEEKDAY = "(?:(?i:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
_DAY = "(?P<day>[0-9]{1,2})"
_MONTH = "(?P<month>[0-9]{1,2})"
_YEAR = "(?P<year>[0-9]{4})"
_LONG_OR_SHORT_YEAR = "(?P<year>[0-9]{4}|[0-9]{2})"
_MONTH_NAME = f"(?P<month>{LONG_MONTH}|{SHORT_MONTH}|(?i:sept))[.]?"
_DAY_SUFFIX = "(?:st|nd|rd|th|[.])?"
_BASIC_TIME = f"T(?P<hour>[0-9]{{2}}){_MINUTE}{_SECOND}?{_FRACTION}{_ZONE}"

# 20260301, 20260301T143005Z
ISO_BASIC = f"{_YEAR}(?P<month>[0-9]{{2}})(?P<day>[0-9]{{2}})(?:{_BASIC_TIME})?"

# Dates that can be read in only one way: `2026/3/1`, `2026-Mar-01`, `Sun, 1st March 2026` and `March 1, 2026`.
UNAMBIGUOUS = (
    f"{_YEAR}[-/.]{_MONTH}[-/.]{_DAY}{_OPTIONAL_TIME}",
    f"{_YEAR}[-/ ]{_MONTH_NAME}[-/ ]{_DAY}{_OPTIONAL_TIME}",
    f"{_WEEKDAY}{_DAY}{_DAY_SUFFIX}[-/ ]?{_MONTH_NAME},?[-/ ]?{_LONG_OR_SHORT_YEAR}{_OPTIONAL_TIME}",
    f"{_WEEKDAY}{_MONTH_NAME}[- ]{_DAY}{_DAY_SUFFIX},?[- ]{_YEAR}{_OPTIONAL_TIME}",
    ISO_BASIC,
)

# Dates such as 01/03/2026, by whether the day comes before the month.
BY_DAY_FIRST = {
    True: f"{_DAY}[-/.]{_MONTH}[-/.]{_LONG_OR_SHORT_YEAR}{_OPTIONAL_TIME}",
    False: f"{_MONTH}[-/.]{_DAY}[-/.]{_LONG_OR_SHORT_YEAR}{_OPTIONAL_TIME}",
}
