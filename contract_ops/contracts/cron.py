"""Read a cron schedule, and accept only what Dagster can run. Dagster is too slow to import for that."""

from __future__ import annotations

import re
from datetime import datetime

from cronsim import CronSim, CronSimError

from contract_ops.common.formatting import quote_value

_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_FIELD_COUNT = 5  # cronsim would also take a sixth, for seconds
_ANY_START = datetime(2000, 1, 1)

_RANGE = r"(?:\*|\d+|[A-Z]{3})(?:-(?:\d+|[A-Z]{3}))?(?:/\d+)?"
_NTH_WEEKDAY = r"(?:\d+|[A-Z]{3})#\d+"
_RANGES = rf"{_RANGE}(?:,{_RANGE})*"
_DAYS = rf"(?:{_RANGE}|L)(?:,(?:{_RANGE}|L))*"
_NTH_WEEKDAYS = rf"{_NTH_WEEKDAY}(?:,{_NTH_WEEKDAY})*"  # these mix with no other weekday, and with no day
_DAGSTER_SYNTAX = re.compile(
    rf"{_RANGES} {_RANGES} (?:{_DAYS} {_RANGES} {_RANGES}|\* {_RANGES} {_NTH_WEEKDAYS})", re.IGNORECASE
)
_RANGE_OF_ONE = re.compile(r"\b(\w+)-\1\b(?:/\d+)?", re.IGNORECASE)


def parse_cron(text: str) -> str:
    """Return a schedule as a cron expression of five fields, expanding `@daily` and the like, or raise ValueError."""
    fields = _normalize(_ALIASES.get(text.strip().lower(), text).split())
    expression = " ".join(fields)
    if len(fields) != _FIELD_COUNT or not _is_valid(fields):
        raise ValueError(f"{quote_value(text)} is not a cron schedule; write five fields, like '15 * * * *'")
    if not _DAGSTER_SYNTAX.fullmatch(expression):
        raise ValueError(
            f"Dagster cannot run the schedule {quote_value(text)}; use numbers, names, ranges and steps, "
            "L for a month's last day, or weekdays like 5#2 on their own"
        )
    return expression


def _normalize(fields: list[str]) -> list[str]:
    """Return a schedule's fields in the spelling that cronsim and Dagster both read as its author means it."""
    if len(fields) != _FIELD_COUNT:
        return fields
    minute, hour, day, month, weekday = (_RANGE_OF_ONE.sub(r"\1", field) for field in fields)  # or 9-9 is every hour
    weekday = re.sub("-SUN", "-7", weekday, flags=re.IGNORECASE)
    return [minute, hour, "*" if day == "?" else day, month, "*" if weekday == "?" else weekday]


def _is_valid(fields: list[str]) -> bool:
    """Return whether the fields are a schedule whose months have its days, without which Dagster finds no tick."""
    try:
        CronSim(" ".join(fields), _ANY_START)
        CronSim(" ".join([*fields[:-1], "*"]), _ANY_START)
    except (CronSimError, ValueError):
        return False
    return True
