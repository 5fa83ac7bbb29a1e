"""Read dates, times and timestamps. A timestamp comes out in UTC, without a zone."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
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
ZONED_KINDS = ("timestamp with time zone", "timestamptz_ns", "time with time zone")
_UTC_NAMES = ("UTC", "Etc/UTC", "GMT", "Etc/GMT")


@dataclass(frozen=True)
class DateOrderCounts:
    """How many of a column's values show the day first, show the month first, or could be either."""

    day: int = 0
    month: int = 0
    either: int = 0
    unusual: int = 0  # anything but ISO 8601
    all_local: bool = False  # every value is in ISO 8601, with no zone

    @property
    def evident_day_first(self) -> bool | None:
        return self.day >= self.month if self.day or self.month else None


def count_date_orders(raw: RawValue, survey: RunAggregates) -> DateOrderCounts:
    text = trim_spaces(raw.written_text)
    others = f"CASE WHEN NOT {sql.full_match(raw.written_text, ISO_LOCAL)} THEN {sql.full_match(raw.written_text, ISO_ZONED)} END"
    zoned = survey(raw, [f"histogram({others})"])[0] or {}
    if not (unusual := zoned.get(False, 0)):
        return DateOrderCounts(all_local=not zoned)
    first, second = (
        f"try_cast(regexp_extract({text}, '^([0-9]+)[-/.]([0-9]+)', {group}) AS INTEGER)" for group in (1, 2)
    )
    numeric = sql.full_match(text, BY_DAY_FIRST[True])
    # 24/01/15 may as well begin with its year, so it does not show that the day comes first.
    whole_year = f"regexp_matches({text}, '^[0-9]+([-/][0-9]+[-/][0-9]{{4}}|[.])')"
    day, month, either = survey(
        raw,
        [
            f"count_if({numeric} AND {first} BETWEEN 13 AND 31 AND {second} <= 12 AND {whole_year})",
            f"count_if({numeric} AND {second} BETWEEN 13 AND 31 AND {first} <= 12)",
            f"count_if({numeric} AND {first} <> {second} AND {second} <= 12 AND {first} <= 31)",
        ],
    )
    return DateOrderCounts(day or 0, month or 0, either or 0, unusual)


def is_native_time(raw: RawValue, field: Field) -> bool:
    kind = raw.kind or ""
    if field.type == "time":
        return kind in ("time", "time_ns", "time with time zone")
    dates = field.type == "date" or field.accepts_dates
    return kind in NAIVE_KINDS or kind in ZONED_KINDS[:2] or (dates and kind == "date")


def cast_native_time(raw: RawValue, field: Field) -> tuple[str, str]:
    """The value, and whether it states its zone."""
    zoned = raw.kind in ZONED_KINDS
    if field.type == "time":
        value = f"CAST(timezone('UTC', {raw.sql}) AS TIME)" if zoned else f"CAST({raw.sql} AS TIME)"
    else:
        moment = f"CAST({raw.sql} AS TIMESTAMPTZ)" if zoned else raw.sql
        value = f"make_timestamp(epoch_us({moment}))"  # null for `infinity`
        value = value if zoned and field.type == "timestamp" else _from_local(value, field)
    return value, sql.literal(zoned)


def parse_time(
    raw: RawValue, field: Field, orders: DateOrderCounts, settle: Callable[[], bool | None]
) -> tuple[str, str, str]:
    """The value, whether it states its zone, and whether it breaks the declared format."""
    text, declared = trim_spaces(raw.written_text), field.options.get("format")
    spellings: list[str] = []
    if declared and declared != ISO_8601:
        spellings = [date_format_to_regex(declared)]
    elif field.type == "time":
        spellings = [TIME_OF_DAY]
    elif orders.unusual:
        spellings = [ISO_BASIC] if declared else [*UNAMBIGUOUS, BY_DAY_FIRST[_day_first(orders, settle)]]
    readings = [_composed(text, regex, field) for regex in spellings]
    if field.type != "time" and declared in (None, ISO_8601):
        readings[:0] = _iso(text if orders.unusual else raw.written_text, field)
        if orders.all_local:
            readings = [(f"{raw.written_text} IS NOT NULL", *readings[0][1:])]
    misspelt = (
        f"({raw.written_text} IS NOT NULL AND NOT ({' OR '.join(when for when, _, _ in readings)}))"
        if declared
        else "FALSE"
    )
    if raw.form is ColumnForm.SHEET:
        real = f"CASE WHEN {raw.sql}['typed'] THEN {raw.text} END"
        readings += [_composed(real, TIME_OF_DAY, field)] if field.type == "time" else _iso(real, field)
    value = " ".join(f"WHEN {when} THEN {then}" for when, then, _ in readings)
    zoned = " ".join(f"WHEN {when} THEN {then}" for when, _, then in readings)
    return f"CASE {value} END", f"CASE {zoned} END" if "timezone" in field.options else "FALSE", misspelt


def _day_first(orders: DateOrderCounts, settle: Callable[[], bool | None]) -> bool:
    settled = settle() if orders.day or orders.month or orders.either else True
    if settled is None:
        raise AmbiguousValueError(
            "a date such as 01/02/2026 may be in January or February, and the file does not show which; "
            "set 'dayFirst' in the server's reader property, or declare the field's 'format'"
        )
    return settled


def _from_local(local: str, field: Field) -> str:
    if field.type == "date":
        return f"CASE WHEN epoch_us({local}) % 86400000000 = 0 THEN CAST({local} AS DATE) END"
    return local if field.timezone in _UTC_NAMES else _in_utc(local, sql.literal(field.timezone))


def _in_utc(local: str, zone: str) -> str:
    return f"make_timestamp(epoch_us(timezone({zone}, {local})))"


def _iso(text: str, field: Field) -> list[tuple[str, str, str]]:
    """Readings, each as (when it applies, the value, whether it is zoned). These are the fast ones."""
    local = _from_local(f"try_cast({text} AS TIMESTAMP)", field)
    if field.type == "date":
        zoned = _from_local(f"try_cast(regexp_extract({text}, '^{ISO_LOCAL}') AS TIMESTAMP)", field)
    else:
        zoned = f"make_timestamp(epoch_us(try_cast({text} AS TIMESTAMPTZ)))"
    return [(sql.full_match(text, ISO_LOCAL), local, "FALSE"), (sql.full_match(text, ISO_ZONED), zoned, "TRUE")]


def _composed(text: str, regex: str, field: Field) -> tuple[str, str, str]:
    """The reading that puts a value together from a regular expression's named groups."""
    groups = re.findall(r"\(\?P<(\w+)>", regex)

    def part(name: str) -> str:
        return f"p['{name}']" if name in groups else "''"

    def amount(name: str, default: int = 0) -> str:
        return f"coalesce(try_cast({part(name)} AS INTEGER), {default})"

    century = (
        f"CASE WHEN length({part('year')}) <> 2 THEN 0 WHEN {amount('year')} >= {PIVOT_YEAR} THEN 1900 ELSE 2000 END"
    )
    named_month = f"list_position({sql.array(name[:3] for name in MONTHS)}, lower(left({part('month')}, 3)))"
    year, month = f"{amount('year', 1972)} + {century}", f"coalesce({named_month}, {amount('month', 1)})"
    day = f"try(make_date({year}, {month}, {amount('day', 1)}))"
    if "ordinal" in groups:
        nth = f"{day} + ({amount('ordinal')} - 1)"
        day = f"CASE WHEN year({nth}) = {year} THEN {nth} END"
    hour = f"""CASE WHEN {part("half")} = '' THEN {amount("hour")} WHEN {amount("hour")} BETWEEN 1 AND 12
        THEN {amount("hour")} % 12 + 12 * CAST(lower({part("half")}) = 'pm' AS INTEGER) END"""
    seconds = f"CAST({hour} AS BIGINT) * 3600 + {amount('minute')} * 60 + {amount('second')}"
    clock = f"to_microseconds(({seconds}) * 1000000 + CAST(rpad({part('fraction')}, 6, '0') AS BIGINT))"
    local = f"(CASE WHEN {hour} < 24 AND {amount('minute')} < 60 AND {amount('second')} < 60 THEN {day} + {clock} END)"
    shift = f"rpad(replace({part('offset')}, ':', ''), 5, '0')"
    minutes = f"coalesce(try_cast({shift}[:3] AS INTEGER) * 60 + try_cast({shift}[1] || {shift}[4:] AS INTEGER), 0)"
    zoned = f"{part('offset')} <> ''"
    if field.type == "time":
        value = f"CAST({local} - to_minutes({minutes}) AS TIME)"
    elif field.type == "date":
        value = _from_local(local, field)
    else:
        value = f"CASE WHEN {zoned} THEN {local} - to_minutes({minutes}) ELSE {_from_local(local, field)} END"
        if "zone" in groups:
            value = f"CASE WHEN {_known_zone(part('zone'))} THEN {_in_utc(local, part('zone'))} END"
    parts = f"[regexp_extract({text}, {sql.literal(f'^(?:{regex})$')}, {sql.array(groups)})]"
    states_zone = "TRUE" if "zone" in groups else f"list_transform({parts}, lambda p: {zoned})[1]"
    return sql.full_match(text, regex), f"list_transform({parts}, lambda p: {value})[1]", states_zone


def _known_zone(name: str) -> str:
    zones = sorted(zone for zone in available_timezones() if "/" in zone or zone == "UTC")
    return f"list_contains({sql.array(zones)}, {name})"
