"""Build the SQL that reads dates, times and timestamps. A timestamp comes out in UTC, without a zone."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple
from zoneinfo import available_timezones

from contract_ops.common import sql
from contract_ops.contracts.dateformat import ISO_8601, MONTHS, PIVOT_YEAR, date_format_to_regex
from contract_ops.contracts.datetime_patterns import (
    BY_DAY_FIRST,
    ISO_BASIC,
    ISO_LOCAL,
    ISO_ZONED,
    TIME_OF_DAY,
    UNAMBIGUOUS,
)
from contract_ops.contracts.model import Field
from contract_ops.engines.duckdb.casting.expressions import AmbiguousValueError, RawValue, RunAggregates, trim_spaces
from contract_ops.sources.model import ColumnForm

NAIVE_KINDS = ("timestamp", "timestamp_s", "timestamp_ms", "timestamp_ns")
_ZONED_TIMESTAMP_KINDS = ("timestamp with time zone", "timestamptz_ns")
TIMESTAMP_KINDS = (*NAIVE_KINDS, *_ZONED_TIMESTAMP_KINDS)
_ZONED_KINDS = (*_ZONED_TIMESTAMP_KINDS, "time with time zone")
TIME_OF_DAY_KINDS = ("time", "time_ns", "time with time zone")
# `epoch_us` takes none of these kinds, and DuckDB would itself cast them to nanoseconds, which end in the year 2262.
_EPOCH_TYPES = {"timestamp_s": "TIMESTAMP", "timestamp_ms": "TIMESTAMP", "timestamptz_ns": "TIMESTAMP_NS"}
_UTC_NAMES = ("UTC", "Etc/UTC", "GMT", "Etc/GMT")
_MICROSECONDS_PER_DAY = 86_400_000_000
_MAX_STRAY_SHARE = 0.05  # of the dates that show their order; more in the rarer order are not mere slips
_DEFAULT_YEAR = 1972  # for a format with no year; a leap year, so that 29 February is valid


@dataclass(frozen=True)
class DateOrderCounts:
    """How many of a column's values show the day first, show the month first, or could be read either way."""

    day_first: int = 0
    month_first: int = 0
    either: int = 0
    unusual: int = 0  # anything but ISO 8601
    all_local: bool = False  # every value is in ISO 8601, with no zone

    @property
    def evident_day_first(self) -> bool | None:
        """Whether most of the unambiguous values have the day first, or None if there are none."""
        return self.day_first >= self.month_first if self.day_first or self.month_first else None

    @property
    def is_mixed(self) -> bool:
        """Whether both orders are so common that the values which could be read either way cannot be trusted."""
        rarer = min(self.day_first, self.month_first)
        return self.either > 0 and rarer > _MAX_STRAY_SHARE * (self.day_first + self.month_first)


class _Parser(NamedTuple):
    """The SQL that reads one way of writing a date or time."""

    matches: str  # whether a text is written in this way
    value: str
    zoned: str  # whether the text states its zone


def count_date_orders(raw: RawValue, run_aggregates: RunAggregates) -> DateOrderCounts:
    """Scan a text column, and count its values by the order of day and month that they show."""
    written = raw.written_text
    # Null for ISO 8601 with no zone, true for ISO 8601 with one, and false for anything else.
    is_zoned_iso = f"CASE WHEN NOT {sql.full_match(written, ISO_LOCAL)} THEN {sql.full_match(written, ISO_ZONED)} END"
    histogram = run_aggregates(raw, [f"histogram({is_zoned_iso})"])[0] or {}
    unusual = histogram.get(False, 0)
    if not unusual:
        return DateOrderCounts(all_local=not histogram)
    text = trim_spaces(written)
    first, second = (
        f"try_cast(regexp_extract({text}, '^([0-9]+)[-/.]([0-9]+)', {group}) AS INTEGER)" for group in (1, 2)
    )
    is_numeric_date = sql.full_match(text, BY_DAY_FIRST[True])
    # 24/01/15 may as well begin with its year, so it does not show that the day comes first.
    ends_with_year = f"regexp_matches({text}, '^[0-9]+([-/][0-9]+[-/][0-9]{{4}}|[.])')"
    day_first, month_first, either = run_aggregates(
        raw,
        [
            f"count_if({is_numeric_date} AND {first} BETWEEN 13 AND 31 AND {second} <= 12 AND {ends_with_year})",
            f"count_if({is_numeric_date} AND {second} BETWEEN 13 AND 31 AND {first} <= 12)",
            f"count_if({is_numeric_date} AND {first} <> {second} AND {second} <= 12 AND {first} <= 31)",
        ],
    )
    return DateOrderCounts(day_first or 0, month_first or 0, either or 0, unusual)


def is_native_time(raw: RawValue, field: Field) -> bool:
    """Return whether a column has a date or time type of its own that suits a field."""
    if field.type == "time":
        return raw.kind in TIME_OF_DAY_KINDS
    if raw.kind == "date":
        return field.type == "date" or field.accepts_dates
    return raw.kind in TIMESTAMP_KINDS


def cast_native_time(raw: RawValue, field: Field) -> tuple[str, str]:
    """Return SQL for the value of a date or time column, and for whether it states its zone.

    Nanoseconds are cut off. A cast would round them, and could so move a row into the next day.
    """
    is_zoned = raw.kind in _ZONED_KINDS
    if raw.kind == "time_ns":
        value = f"CAST(make_timestamp(epoch_ns({raw.sql}) // 1000) AS TIME)"
    elif field.type == "time":
        value = f"CAST(timezone('UTC', {raw.sql}) AS TIME)" if is_zoned else f"CAST({raw.sql} AS TIME)"
    else:
        instant = f"CAST({raw.sql} AS {_EPOCH_TYPES[raw.kind]})" if raw.kind in _EPOCH_TYPES else raw.sql
        value = f"make_timestamp(epoch_us({instant}))"  # null for `infinity`
        if not (is_zoned and field.type == "timestamp"):
            value = _from_local_time(value, field)
    return value, sql.literal(is_zoned)


def parse_time(
    raw: RawValue, field: Field, counts: DateOrderCounts, detect_day_first: Callable[[], bool | None]
) -> tuple[str, str, str]:
    """Return SQL for a text's date or time, for whether it states its zone, and for whether it breaks its format.

    `detect_day_first` gives the order of day and month, and is called only if that matters. If it gives None, this
    raises AmbiguousValueError.
    """
    parsers = _text_parsers(raw, field, counts, detect_day_first)
    misspelt = "FALSE"
    if field.options.get("format"):
        any_matches = " OR ".join(parser.matches for parser in parsers)
        misspelt = f"({raw.written_text} IS NOT NULL AND NOT ({any_matches}))"
    if raw.form is ColumnForm.SHEET:  # a real date cell comes as ISO 8601, whatever the declared format
        date_cell = f"CASE WHEN {raw.sql}['typed'] THEN {raw.text} END"
        if field.type == "time":
            parsers.append(_regex_parser(date_cell, TIME_OF_DAY, field))
        else:
            parsers += _iso_parsers(date_cell, field)
    value_cases = " ".join(f"WHEN {parser.matches} THEN {parser.value}" for parser in parsers)
    zoned_cases = " ".join(f"WHEN {parser.matches} THEN {parser.zoned}" for parser in parsers)
    zoned = f"CASE {zoned_cases} END" if "timezone" in field.options else "FALSE"
    return f"CASE {value_cases} END", zoned, misspelt


def _text_parsers(
    raw: RawValue, field: Field, counts: DateOrderCounts, detect_day_first: Callable[[], bool | None]
) -> list[_Parser]:
    """Return the parsers to try on a column's text, in order. Those that no value needs are left out, for speed."""
    text = trim_spaces(raw.written_text)
    parsers = [_regex_parser(text, regex, field) for regex in _choose_regexes(field, counts, detect_day_first)]
    if field.type == "time" or field.options.get("format") not in (None, ISO_8601):
        return parsers
    local, zoned = _iso_parsers(text if counts.unusual else raw.written_text, field)
    if counts.all_local:
        return [local._replace(matches=f"{raw.written_text} IS NOT NULL")]
    return [local, zoned, *parsers]


def _choose_regexes(field: Field, counts: DateOrderCounts, detect_day_first: Callable[[], bool | None]) -> list[str]:
    """Return regular expressions for the ways in which a column may be written, apart from extended ISO 8601."""
    declared_format = field.options.get("format")
    if declared_format and declared_format != ISO_8601:
        return [date_format_to_regex(declared_format)]
    if field.type == "time":
        return [TIME_OF_DAY]
    if not counts.unusual:
        return []
    if declared_format:
        return [ISO_BASIC]
    return [*UNAMBIGUOUS, BY_DAY_FIRST[_require_day_first(counts, detect_day_first)]]


def _require_day_first(counts: DateOrderCounts, detect_day_first: Callable[[], bool | None]) -> bool:
    """Return whether to read the day first. Raises AmbiguousValueError if that matters and is unknown."""
    day_first = detect_day_first() if counts.day_first or counts.month_first or counts.either else True
    if day_first is None:
        raise AmbiguousValueError(
            "a date such as 01/02/2026 may be in January or February, and the file does not show which",
            "set 'dayFirst' in the server's reader property, or declare the field's 'format'",
        )
    return day_first


def _from_local_time(local: str, field: Field) -> str:
    """Return SQL for a field's value from a timestamp with no zone. For a date, anything but midnight gives null."""
    if field.type == "date":
        return f"CASE WHEN epoch_us({local}) % {_MICROSECONDS_PER_DAY} = 0 THEN CAST({local} AS DATE) END"
    return local if field.timezone in _UTC_NAMES else _to_utc(local, sql.literal(field.timezone))


def _to_utc(local: str, zone: str) -> str:
    """Return SQL that converts a timestamp in a named zone to UTC."""
    return f"make_timestamp(epoch_us(timezone({zone}, {local})))"


def _iso_parsers(text: str, field: Field) -> tuple[_Parser, _Parser]:
    """Return the parsers for ISO 8601 without a zone and with one. They are fast, as they use DuckDB's own casts."""
    local = _from_local_time(f"try_cast({text} AS TIMESTAMP)", field)
    if field.type == "date":
        zoned = _from_local_time(f"try_cast(regexp_extract({text}, '^{ISO_LOCAL}') AS TIMESTAMP)", field)
    else:
        zoned = f"make_timestamp(epoch_us(try_cast({text} AS TIMESTAMPTZ)))"
    return (
        _Parser(sql.full_match(text, ISO_LOCAL), local, "FALSE"),
        _Parser(sql.full_match(text, ISO_ZONED), zoned, "TRUE"),
    )


def _regex_parser(text: str, regex: str, field: Field) -> _Parser:
    """Return the parser that puts a value together from a regular expression's named groups."""
    groups = _RegexGroups(regex)
    # A list of one item lets a lambda name the extracted groups, so that the expression runs once.
    extracted = f"[regexp_extract({text}, {sql.literal(f'^(?:{regex})$')}, {sql.array(groups.names)})]"
    value = f"list_transform({extracted}, lambda p: {groups.value_sql(field)})[1]"
    zoned = "TRUE" if "zone" in groups.names else f"list_transform({extracted}, lambda p: {groups.has_offset_sql()})[1]"
    return _Parser(sql.full_match(text, regex), value, zoned)


class _RegexGroups:
    """Builds SQL on a struct called `p`, which holds what the named groups of a date or time pattern captured."""

    def __init__(self, regex: str) -> None:
        self.names: list[str] = re.findall(r"\(\?P<(\w+)>", regex)

    def value_sql(self, field: Field) -> str:
        """Return SQL for the field's value, which is null for a date, time or zone that does not exist."""
        local = self._local_timestamp()
        in_utc = f"{local} - to_minutes({self._offset_minutes()})"
        if field.type == "time":
            return f"CAST({in_utc} AS TIME)"
        if field.type == "date":
            return _from_local_time(local, field)
        if "zone" in self.names:
            zone = self._text("zone")
            return f"CASE WHEN {_known_zone_predicate(zone)} THEN {_to_utc(local, zone)} END"
        return f"CASE WHEN {self.has_offset_sql()} THEN {in_utc} ELSE {_from_local_time(local, field)} END"

    def has_offset_sql(self) -> str:
        """Return SQL for whether the text gave an offset from UTC."""
        return f"{self._text('offset')} <> ''"

    def _text(self, name: str) -> str:
        """Return SQL for a group's text, which is empty if the pattern has no such group."""
        return f"p['{name}']" if name in self.names else "''"

    def _number(self, name: str, default: int = 0) -> str:
        """Return SQL for a group as an integer, or the default if it is none."""
        return f"coalesce(try_cast({self._text(name)} AS INTEGER), {default})"

    def _date(self) -> str:
        """Return SQL for the date. The year may have two digits, the month a name, and the day be one of the year."""
        century = f"""CASE WHEN length({self._text("year")}) <> 2 THEN 0
            WHEN {self._number("year")} >= {PIVOT_YEAR} THEN 1900 ELSE 2000 END"""
        year = f"{self._number('year', _DEFAULT_YEAR)} + {century}"
        abbreviations = sql.array(name[:3] for name in MONTHS)
        named_month = f"list_position({abbreviations}, lower(left({self._text('month')}, 3)))"
        month = f"coalesce({named_month}, {self._number('month', 1)})"
        date = f"try(make_date({year}, {month}, {self._number('day', 1)}))"
        if "ordinal" not in self.names:
            return date
        day_of_year = f"{date} + ({self._number('ordinal')} - 1)"
        return f"CASE WHEN year({day_of_year}) = {year} THEN {day_of_year} END"

    def _hour(self) -> str:
        """Return SQL for the hour on a 24-hour clock."""
        hour = self._number("hour")
        am_or_pm = self._text("half")
        return f"""CASE WHEN {am_or_pm} = '' THEN {hour} WHEN {hour} BETWEEN 1 AND 12
            THEN {hour} % 12 + 12 * CAST(lower({am_or_pm}) = 'pm' AS INTEGER) END"""

    def _local_timestamp(self) -> str:
        """Return SQL for the date and time as they are written, before any zone is applied."""
        hour = self._hour()
        minute = self._number("minute")
        second = self._number("second")
        seconds = f"CAST({hour} AS BIGINT) * 3600 + {minute} * 60 + {second}"
        microseconds = f"CAST(rpad({self._text('fraction')}, 6, '0') AS BIGINT)"
        time_of_day = f"to_microseconds(({seconds}) * 1000000 + {microseconds})"
        return f"(CASE WHEN {hour} < 24 AND {minute} < 60 AND {second} < 60 THEN {self._date()} + {time_of_day} END)"

    def _offset_minutes(self) -> str:
        """Return SQL for the offset from UTC in minutes, which is 0 for `Z` or none."""
        offset = f"rpad(replace({self._text('offset')}, ':', ''), 5, '0')"  # +HHMM
        hours = f"try_cast({offset}[:3] AS INTEGER)"
        signed_minutes = f"try_cast({offset}[1] || {offset}[4:] AS INTEGER)"
        return f"coalesce({hours} * 60 + {signed_minutes}, 0)"


def _known_zone_predicate(name: str) -> str:
    """Return SQL for whether a text is `UTC` or the name of a region's time zone."""
    zones = sorted(zone for zone in available_timezones() if "/" in zone or zone == "UTC")
    return f"list_contains({sql.array(zones)}, {name})"
