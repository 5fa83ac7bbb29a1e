"""A value written in a contract, as the type of the field that it is compared with."""

from __future__ import annotations

from datetime import UTC
from decimal import Decimal, InvalidOperation
from typing import Any
from zoneinfo import ZoneInfo

from contract_ops.common.formatting import quote_value
from contract_ops.contracts.dateformat import parse_datetime
from contract_ops.contracts.model import NESTED_TYPES, NUMERIC_TYPES, TEMPORAL_TYPES, Field

_MAX_EXPONENT = 324  # no double is larger or smaller, and writing out 1e999999999 would fill the memory


def parse_literal(text: str, field: Field) -> Any:
    """Raises ValueError if no value of the field could equal this one."""
    if field.type in NUMERIC_TYPES:
        try:
            if (value := Decimal(text)).is_finite() and abs(value.adjusted()) <= _MAX_EXPONENT:
                return value
        except InvalidOperation:
            pass
    elif field.type in TEMPORAL_TYPES:
        moment = parse_datetime(text, field.options.get("format"))
        if field.type == "date":
            return moment.date()
        if field.type == "time":
            return (moment.astimezone(UTC) if moment.tzinfo else moment).time()
        try:
            return (moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(field.timezone))).astimezone(UTC)
        except OverflowError:
            return moment.replace(tzinfo=UTC)  # the calendar's first or last day, written to mean "no limit"
    elif field.type == "boolean":
        if text.lower() in ("true", "false"):
            return text.lower() == "true"
    elif field.type not in NESTED_TYPES:
        return text
    raise ValueError(
        f"{quote_value(text)} is not a value of the {field.type} field '{field.path}'; correct or remove it"
    )
