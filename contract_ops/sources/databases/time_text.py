"""Carry timestamps and times of day as text, from servers that hold more digits or more years than Arrow's types."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import pyarrow as pa

from contract_ops.sources.databases.columns import Column, Kind, Spooled
from contract_ops.sources.duckdb_types import YEARS_IN_NANOSECONDS
from contract_ops.sources.model import SourceColumn

_DUCKDB_TYPES = {Kind.LOCAL_TIME: "TIMESTAMP", Kind.INSTANT: "TIMESTAMPTZ", Kind.OTHER: "TIME"}


def time_text_column(name: str, sql: str, kind: Kind, text_sql: str) -> Column:
    """Return a column of timestamps, or with `Kind.OTHER` of times of day.

    `text_sql` writes a value as in `2026-01-31 23:59:59.123456789`, with up to nine decimal places. It writes an
    instant in UTC, without the zone.
    """
    type_name = _DUCKDB_TYPES[kind]
    return Column(name, sql, kind, pa.string(), text_sql, type_name, partial(_from_time_text, type_name))


def _from_time_text(type_name: str, spooled: Spooled) -> SourceColumn:
    """Convert times to the coarsest type that holds them all. Where none does, the engine reads their text."""
    text = spooled.column.sql
    zone = " || '+00:00'" if type_name == "TIMESTAMPTZ" else ""
    in_microseconds = rf"regexp_replace({text}, '(\.[0-9]{{6}})[0-9]+', '\1'){zone}"
    places = spooled.aggregate(f"max(length(rtrim(split_part({text}, '.', 2), '0')))") or 0
    if places > 6:
        fine = spooled._replace(column=replace(spooled.column, stored_type=f"{type_name}_NS"))
        has_far_year = f"bool_or(coalesce(try_cast(left({text}, 4) AS INT), 0) NOT BETWEEN {YEARS_IN_NANOSECONDS})"
        is_far = f"{has_far_year} FILTER ({text} IS NOT NULL)"
        if type_name == "TIME" or not spooled.aggregate(is_far):
            return fine.converted(f"CAST({text}{zone} AS {type_name}_NS)")
        if spooled.declared_type == "timestamp":
            return fine.converted(f"({text}{zone})")
    if type_name == "TIME":
        return spooled.converted(f"CAST({in_microseconds} AS TIME)")
    # A year that DuckDB cannot read is not null, and is of the wrong type.
    value = f"coalesce(try_cast({in_microseconds} AS {type_name}), '-infinity')"
    return spooled.converted(f"(CASE WHEN {text} IS NOT NULL THEN {value} END)")
