"""The days that a contract calls holidays."""

from __future__ import annotations

from collections.abc import Container
from datetime import date
from functools import cache


@cache
def holiday_dates(declared: str | tuple[date, ...] | None) -> Container[date]:
    """From a list of dates, or a code like DE or US-NY."""
    if not isinstance(declared, str):
        return frozenset(declared or ())
    from holidays import country_holidays

    country, _, region = declared.partition("-")
    return country_holidays(country, subdiv=region or None)
