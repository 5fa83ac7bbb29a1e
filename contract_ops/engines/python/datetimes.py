"""Read one date, time or timestamp, from text or from Python's own types."""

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

_ISO = re.compile(f"{datetime_patterns.ISO_ZONED}|{datetime_patterns.ISO_LOCAL}").fullmatch
_USUAL = re.compile(
    r"\d\d\d\d-\d\d-\d\dT(?!24)\d\d:\d\d:\d\d(?:\.\d{1,9}+|)(?:Z|[+-][01]\d:[0-5]\d)", re.ASCII
).fullmatch
_NUMERIC = {first: re.compile(regex).fullmatch for first, regex in datetime_patterns.BY_DAY_FIRST.items()}
_WHOLE_YEAR = re.compile("[0-9]+(?:[-/][0-9]+[-/][0-9]{4}|[.])").match
_MONTHS = {name[:3]: number for number, name in enumerate(MONTHS, 1)}
_ANY_DAY = date(1972, 1, 1)  # of a leap year, for a format that has none
_MIDNIGHT = time()


class TimeReader:
    """A timestamp comes out with a fixed offset, and a time of day in UTC."""

    def __init__(self, field: Field, day_first: bool | None) -> None:
        self._type, self._takes_dates = field.type, field.type == "date" or field.accepts_dates
        self._zone = None if field.timezone == "UTC" else ZoneInfo(field.timezone)
        self._declared, self._day_first = field.options.get("format"), day_first
        self._iso = field.type != "time" and self._declared in (None, ISO_8601)
        self._iso_timestamp = self._iso and field.type == "timestamp"
        if self._declared not in (None, ISO_8601):
            regexes = [date_format_to_regex(self._declared)]
        elif field.type == "time":
            regexes = [datetime_patterns.TIME_OF_DAY]
        else:
            regexes = [datetime_patterns.ISO_BASIC] if self._declared else list(datetime_patterns.UNAMBIGUOUS)
        self._spellings = [re.compile(regex).fullmatch for regex in regexes]

    def read(self, raw: Any) -> Any:
        """None for a value that is not of the field's type."""
        try:
            if self._iso_timestamp:
                if type(raw) is str and _USUAL(raw):
                    return datetime.fromisoformat(raw)
                if type(raw) is datetime and type(raw.tzinfo) is timezone:
                    return raw
            moment = self._moment(raw)
            if moment is None:
                return None
            if self._type == "timestamp":
                return self._placed(moment)
            if self._type == "time":
                return (moment.astimezone(UTC) if moment.tzinfo else moment).time()
            if type(raw) is datetime and moment.tzinfo:  # a frame keeps the instant, and not the clock that showed it
                moment = moment.astimezone(UTC)
            return moment.date() if moment.time() == _MIDNIGHT else None
        except (ValueError, OverflowError):
            return None

    def states_zone(self, raw: Any) -> bool:
        moment = self._moment(raw)
        return moment is not None and moment.tzinfo is not None

    def misspelt(self, raw: Any) -> bool:
        """Whether this is text in another format than the declared one."""
        if not self._declared or type(raw) is not str:
            return False
        text = raw.strip(SPACES)
        return not (self._iso and _ISO(text)) and not any(self._matches(text))

    def _moment(self, raw: Any) -> datetime | None:
        if type(raw) is str:
            text = raw.strip(SPACES)
            if self._iso and _ISO(text):
                return datetime.fromisoformat(text)
            found = next(filter(None, self._matches(text)), None)
            return _composed({name: part for name, part in found.groupdict().items() if part}) if found else None
        if self._type == "time":
            return (
                datetime.combine(_ANY_DAY, raw, raw.tzinfo if raw.utcoffset() is not None else None)
                if type(raw) is time
                else None
            )
        if type(raw) is datetime:
            return raw
        return datetime.combine(raw, _MIDNIGHT) if type(raw) is date and self._takes_dates else None

    def _matches(self, text: str) -> Iterator[re.Match[str] | None]:
        yield from (spelling(text) for spelling in self._spellings)
        if self._iso and not self._declared:
            day_first = _shows_day_first(text) if self._day_first is None else self._day_first
            yield None if day_first is None else _NUMERIC[day_first](text)

    def _placed(self, moment: datetime) -> datetime:
        if type(moment.tzinfo) is timezone:
            return moment
        if (offset := moment.utcoffset()) is not None:
            return moment.replace(tzinfo=timezone(offset))
        return _in_zone(moment, self._zone) if self._zone else datetime.combine(moment, moment.time(), UTC)


def _shows_day_first(text: str) -> bool | None:
    """None where the text could be read in two ways: 01/02/2026, or 24/01/15, which may begin with its year."""
    found = _NUMERIC[True](text)
    if not found:
        return None
    first, second = int(found["day"]), int(found["month"])
    if first == second or second > 12:
        return False
    return True if first > 12 and _WHOLE_YEAR(text) else None


def _in_zone(local: datetime, zone: ZoneInfo) -> datetime:
    """Of the two readings of a time that a clock change repeats or skips, the engine takes the later."""
    offsets = (zone.utcoffset(local.replace(fold=fold)) or timedelta() for fold in (0, 1))
    return local.replace(tzinfo=timezone(min(offsets)))


def _composed(parts: dict[str, str]) -> datetime:
    """Raises ValueError for a day, an hour or a zone that there is not."""
    year, month, hour = int(parts.get("year", _ANY_DAY.year)), parts.get("month", "1"), int(parts.get("hour", 0))
    if len(parts.get("year", "")) == 2:
        year += 1900 if year >= PIVOT_YEAR else 2000
    if "half" in parts:
        if not 1 <= hour <= 12:
            raise ValueError
        hour = hour % 12 + 12 * (parts["half"].lower() == "pm")
    local = datetime(
        year,
        _MONTHS.get(month[:3].lower()) or int(month),
        int(parts.get("day", 1)),
        hour,
        int(parts.get("minute", 0)),
        int(parts.get("second", 0)),
        int(parts.get("fraction", "").ljust(6, "0")[:6]),
    ) + timedelta(days=int(parts.get("ordinal", 1)) - 1)
    if local.year != year or ("zone" in parts and parts["zone"] not in _zones()):
        raise ValueError
    if "zone" in parts:
        return _in_zone(local, ZoneInfo(parts["zone"]))
    if offset := parts.get("offset"):
        return datetime.fromisoformat(local.isoformat() + (offset if offset[0] in "+-" else "Z"))
    return local


@cache
def _zones() -> frozenset[str]:
    return frozenset(zone for zone in available_timezones() if "/" in zone or zone == "UTC")
