"""Look up the days that a contract declares as holidays."""

from __future__ import annotations

from collections.abc import Container
from datetime import date
from functools import cache


@cache
def holiday_dates(declared: str | tuple[date, ...] | None) -> Container[date]:
    """Return the holidays for a list of dates, or for a country or region code such as DE or US-NY.

    The `holidays` package is imported only for a code, and raises NotImplementedError for one that it does not know.
    """
    if not isinstance(declared, str):
        return frozenset(declared or ())
    from holidays import country_holidays

    country, _, region = declared.partition("-")
    return country_holidays(country, subdiv=region or None)
