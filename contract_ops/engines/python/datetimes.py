"""Cast one date, time or timestamp, from text or from Python's own types."""

from __future__ import annotations

import re
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta, timezone
from functools import cache
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from contract_ops.contracts import datetime_patterns
from contract_ops.contracts.dateformat import ISO_8601, MONTHS, PIVOT_YEAR, date_format_to_regex
from contract_ops.contracts.model import Field
from contract_ops.engines.python.values import SPACES

_match_iso = re.compile(f"{datetime_patterns.ISO_ZONED}|{datetime_patterns.ISO_LOCAL}").fullmatch
_match_rfc3339 = re.compile(
    r"\d\d\d\d-\d\d-\d\dT(?!24)\d\d:\d\d:\d\d(?:\.\d{1,9}+|)(?:Z|[+-][01]\d:[0-5]\d)", re.ASCII
).fullmatch
# Dates such as 01/02/2026, by whether the day comes first.
_NUMERIC_DATES = {day_first: re.compile(regex) for day_first, regex in datetime_patterns.BY_DAY_FIRST.items()}
_YEAR_IS_LAST = re.compile("[0-9]+(?:[-/][0-9]+[-/][0-9]{4}|[.])")
_MONTH_NUMBERS = {name[:3]: number for number, name in enumerate(MONTHS, 1)}
_DEFAULT_DATE = date(1972, 1, 1)  # in a leap year, for a format that has no year
_MIDNIGHT = time()
_BELOW_MICROSECONDS = re.compile(datetime_patterns.BELOW_MICROSECONDS)


def digits_below_microseconds(raw: Any) -> str:
    """Return the digits of a time's text that Python's types cannot hold, without trailing zeros."""
    found = _BELOW_MICROSECONDS.search(raw) if type(raw) is str else None
    return found[1].rstrip("0") if found else ""


class TimeCaster:
    """Casts the values of one date, time or timestamp field.

    A timestamp comes out with a fixed offset, and a time of day in UTC.
    """

    def __init__(self, field: Field, day_first: bool | None) -> None:
        self._type = field.type
        self._accepts_dates = field.type == "date" or field.accepts_dates
        self._zone = None if field.timezone == "UTC" else ZoneInfo(field.timezone)
        self._declared_format = field.options.get("format")
        self._day_first = day_first
        self._accepts_iso = field.type != "time" and self._declared_format in (None, ISO_8601)
        self._is_iso_timestamp = self._accepts_iso and field.type == "timestamp"
        self._patterns = [re.compile(regex) for regex in _accepted_patterns(field)]

    def cast(self, raw: Any) -> Any:
        """Return a plain value as the field's type, or None if it is not of that type."""
        try:
            if self._is_iso_timestamp:  # the usual cases, which need no further parsing
                if type(raw) is str and _match_rfc3339(raw):
                    return datetime.fromisoformat(raw)
                if type(raw) is datetime and type(raw.tzinfo) is timezone:
                    return raw
            moment = self._to_datetime(raw)
            return None if moment is None else self._to_field_type(moment, raw)
        except (ValueError, OverflowError):
            return None

    def states_zone(self, raw: Any) -> bool:
        """Return whether the value has a time zone or an offset of its own."""
        moment = self._to_datetime(raw)
        return moment is not None and moment.tzinfo is not None

    def is_in_other_format(self, raw: Any) -> bool:
        """Return whether the value is text that does not have the field's declared format."""
        if not self._declared_format or type(raw) is not str:
            return False
        text = raw.strip(SPACES)
        return not (self._accepts_iso and _match_iso(text)) and not any(self._try_patterns(text))

    def _to_field_type(self, moment: datetime, raw: Any) -> datetime | date | time | None:
        """Reduce a datetime to the field's type. One with a time of day is not a date."""
        if self._type == "timestamp":
            return self._with_fixed_offset(moment)
        if self._type == "time":
            return (moment.astimezone(UTC) if moment.tzinfo else moment).time()
        if type(raw) is datetime and moment.tzinfo:  # a frame keeps the instant, and not the clock that showed it
            moment = moment.astimezone(UTC)
        return moment.date() if moment.time() == _MIDNIGHT else None

    def _to_datetime(self, raw: Any) -> datetime | None:
        """Return text, a date or a time as a datetime, or None if the field does not accept such a value."""
        if type(raw) is str:
            return self._parse(raw.strip(SPACES))
        if self._type == "time":
            if type(raw) is not time:
                return None
            return datetime.combine(_DEFAULT_DATE, raw, None if raw.utcoffset() is None else raw.tzinfo)
        if type(raw) is datetime:
            return raw
        return datetime.combine(raw, _MIDNIGHT) if type(raw) is date and self._accepts_dates else None

    def _parse(self, text: str) -> datetime | None:
        """Parse text by the first accepted pattern that it matches, or return None if it matches none."""
        if self._accepts_iso and _match_iso(text):
            return datetime.fromisoformat(text)
        match = next(filter(None, self._try_patterns(text)), None)
        return _from_parts({name: part for name, part in match.groupdict().items() if part}) if match else None

    def _try_patterns(self, text: str) -> Iterator[re.Match[str] | None]:
        """Yield the match of each accepted pattern. A numeric date is tried only if its order is known."""
        yield from (pattern.fullmatch(text) for pattern in self._patterns)
        if self._accepts_iso and not self._declared_format:
            day_first = _infer_day_first(text) if self._day_first is None else self._day_first
            yield None if day_first is None else _NUMERIC_DATES[day_first].fullmatch(text)

    def _with_fixed_offset(self, moment: datetime) -> datetime:
        """Return the datetime with a fixed offset. One without a zone is in the field's default zone."""
        if type(moment.tzinfo) is timezone:
            return moment
        if (offset := moment.utcoffset()) is not None:
            return moment.replace(tzinfo=timezone(offset))
        return _localize(moment, self._zone) if self._zone else datetime.combine(moment, moment.time(), UTC)


def _accepted_patterns(field: Field) -> list[str]:
    """Return the patterns that a field's text may have, apart from extended ISO 8601 and numeric dates."""
    declared_format = field.options.get("format")
    if declared_format not in (None, ISO_8601):
        return [date_format_to_regex(declared_format)]
    if field.type == "time":
        return [datetime_patterns.TIME_OF_DAY]
    return [datetime_patterns.ISO_BASIC] if declared_format else list(datetime_patterns.UNAMBIGUOUS)


def _infer_day_first(text: str) -> bool | None:
    """Return whether a numeric date has its day first, or None if it could be read in two ways.

    01/02/2026 could, and so could 24/01/15, which may begin with its year.
    """
    match = _NUMERIC_DATES[True].fullmatch(text)
    if not match:
        return None
    first, second = int(match["day"]), int(match["month"])
    if first == second or second > len(MONTHS):
        return False
    return True if first > len(MONTHS) and _YEAR_IS_LAST.match(text) else None


def _localize(local: datetime, zone: ZoneInfo) -> datetime:
    """Give a local time its zone's offset. Where a clock change repeats or skips it, take the later, as DuckDB does."""
    offsets = (zone.utcoffset(local.replace(fold=fold)) or timedelta() for fold in (0, 1))
    return local.replace(tzinfo=timezone(min(offsets)))


def _from_parts(parts: dict[str, str]) -> datetime:
    """Build a datetime from a pattern's named groups. Raise `ValueError` if there is no such day, hour or zone."""
    year = int(parts.get("year", _DEFAULT_DATE.year))
    if len(parts.get("year", "")) == 2:
        year += 1900 if year >= PIVOT_YEAR else 2000
    month = parts.get("month", "1")
    local = datetime(
        year,
        _MONTH_NUMBERS.get(month[:3].lower()) or int(month),
        int(parts.get("day", 1)),
        _hour_of_day(parts),
        int(parts.get("minute", 0)),
        int(parts.get("second", 0)),
        int(parts.get("fraction", "").ljust(6, "0")[:6]),
    )
    local += timedelta(days=int(parts.get("ordinal", 1)) - 1)
    if local.year != year:
        raise ValueError
    return _apply_stated_zone(local, parts)


def _hour_of_day(parts: dict[str, str]) -> int:
    """Return the hour from 0 to 23, converting one that comes with AM or PM."""
    hour = int(parts.get("hour", 0))
    if "half" not in parts:
        return hour
    if not 1 <= hour <= 12:
        raise ValueError
    return hour % 12 + (12 if parts["half"].lower() == "pm" else 0)


def _apply_stated_zone(local: datetime, parts: dict[str, str]) -> datetime:
    """Give a local time the zone or offset that its text states, if it states one."""
    if zone := parts.get("zone"):
        if zone not in _zone_names():
            raise ValueError
        return _localize(local, ZoneInfo(zone))
    if offset := parts.get("offset"):
        return datetime.fromisoformat(local.isoformat() + (offset if offset[0] in "+-" else "Z"))
    return local


@cache
def _zone_names() -> frozenset[str]:
    """Return the names of the form Area/City, and UTC. Abbreviations such as EST are too ambiguous."""
    return frozenset(zone for zone in available_timezones() if "/" in zone or zone == "UTC")
