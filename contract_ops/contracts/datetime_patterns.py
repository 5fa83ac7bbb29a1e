"""The ways to write a date or time that need no declared format. Each is valid in both RE2 and Python."""

from __future__ import annotations

from contract_ops.contracts.dateformat import LONG_MONTH, OFFSET, SHORT_MONTH

_ISO_DATE = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_ISO_CLOCK = r"(?:[01][0-9]|2[0-3]):[0-5][0-9](?::[0-5][0-9](?:\.[0-9]{1,9})?)?"
ISO_LOCAL = f"{_ISO_DATE}(?:[T ]{_ISO_CLOCK})?"
ISO_ZONED = f"{_ISO_DATE}[T ]{_ISO_CLOCK}(?:Z|{OFFSET})"

_FRACTION = "(?:[.,](?P<fraction>[0-9]{1,9}))?"
_ZONE = f"(?: ?(?:UTC|GMT)?(?P<offset>Z|z|UTC|GMT|{OFFSET}))?"
_MINUTE, _SECOND = "(?P<minute>[0-9]{2})", "(?P<second>[0-9]{2})"
TIME_OF_DAY = f"(?P<hour>[0-9]{{1,2}}):{_MINUTE}(?::{_SECOND}{_FRACTION})?(?:[ \u202f]?(?P<half>[AaPp][Mm]))?{_ZONE}"
_AND_CLOCK = f"(?:(?:T|t|,? +|,? at ){TIME_OF_DAY})?"
_WEEKDAY = "(?:(?i:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
_DAY, _MONTH = "(?P<day>[0-9]{1,2})", "(?P<month>[0-9]{1,2})"
_YEAR, _ANY_YEAR = "(?P<year>[0-9]{4})", "(?P<year>[0-9]{4}|[0-9]{2})"
_MONTH_NAME = f"(?P<month>{LONG_MONTH}|{SHORT_MONTH}|(?i:sept))[.]?"
_NTH = "(?:st|nd|rd|th|[.])?"
_BASIC_CLOCK = f"T(?P<hour>[0-9]{{2}}){_MINUTE}{_SECOND}?{_FRACTION}{_ZONE}"
ISO_BASIC = f"{_YEAR}(?P<month>[0-9]{{2}})(?P<day>[0-9]{{2}})(?:{_BASIC_CLOCK})?"
UNAMBIGUOUS = (
    f"{_YEAR}[-/.]{_MONTH}[-/.]{_DAY}{_AND_CLOCK}",
    f"{_YEAR}[-/ ]{_MONTH_NAME}[-/ ]{_DAY}{_AND_CLOCK}",
    f"{_WEEKDAY}{_DAY}{_NTH}[-/ ]?{_MONTH_NAME},?[-/ ]?{_ANY_YEAR}{_AND_CLOCK}",
    f"{_WEEKDAY}{_MONTH_NAME}[- ]{_DAY}{_NTH},?[- ]{_YEAR}{_AND_CLOCK}",
    ISO_BASIC,
)
BY_DAY_FIRST = {
    True: f"{_DAY}[-/.]{_MONTH}[-/.]{_ANY_YEAR}{_AND_CLOCK}",
    False: f"{_MONTH}[-/.]{_DAY}[-/.]{_ANY_YEAR}{_AND_CLOCK}",
}
