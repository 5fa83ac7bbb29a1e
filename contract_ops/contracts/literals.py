"""Convert a value that is written in a contract to the type of the field that it is compared with."""

from __future__ import annotations

from datetime import UTC, date, time
from decimal import Decimal, InvalidOperation
from typing import Any
from zoneinfo import ZoneInfo

from contract_ops.common.formatting import quote_value
from contract_ops.contracts.dateformat import parse_datetime
from contract_ops.contracts.model import NESTED_TYPES, NUMERIC_TYPES, TEMPORAL_TYPES, Field

_MAX_EXPONENT = 324  # no double is larger or smaller, and writing out 1e999999999 would fill the memory


def parse_literal(text: str, field: Field) -> Any:
    """Convert a bound or a listed value to a Decimal, date, time, datetime, bool or text, by the field's type.

    Raise ValueError if no value of the field could equal it.
    """
    if field.type in TEMPORAL_TYPES:
        return _parse_temporal(text, field)
    if field.type in NUMERIC_TYPES:
        if (number := _parse_number(text)) is not None:
            return number
    elif field.type == "boolean":
        if text.lower() in ("true", "false"):
            return text.lower() == "true"
    elif field.type not in NESTED_TYPES:
        return text
    raise ValueError(
        f"{quote_value(text)} is not a value of the {field.type} field '{field.path}'; correct or remove it"
    )


def _parse_number(text: str) -> Decimal | None:
    """Return the number that a text spells, or None unless it is finite and within the range of a double."""
    try:
        number = Decimal(text)
    except InvalidOperation:
        return None
    return number if number.is_finite() and abs(number.adjusted()) <= _MAX_EXPONENT else None


def _parse_temporal(text: str, field: Field) -> date | time:
    """Return a date, a time of day, or a datetime in UTC. A timestamp without a zone is in the field's time zone."""
    parsed = parse_datetime(text, field.options.get("format"))
    if field.type == "date":
        return parsed.date()
    if field.type == "time":
        return (parsed.astimezone(UTC) if parsed.tzinfo else parsed).time()
    zoned = parsed if parsed.tzinfo else parsed.replace(tzinfo=ZoneInfo(field.timezone))
    try:
        return zoned.astimezone(UTC)
    except OverflowError:
        return parsed.replace(tzinfo=UTC)  # the calendar's first or last day, written to mean "no limit"
