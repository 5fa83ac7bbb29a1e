"""Have a server find the newest time of a column that does not divide its table into windows."""

from __future__ import annotations

from datetime import datetime

from contract_ops.engines.duckdb.aggregates import future_begins_at
from contract_ops.engines.server_side.time_steps import EPOCH, MICROSECOND, TimeColumn
from contract_ops.model.measurements import FreshnessMetric
from contract_ops.rules.rule import Rule
from contract_ops.sources.databases.table import DatabaseTable


def summarise_times(table: DatabaseTable, rule: Rule, as_of: datetime, now: datetime) -> FreshnessMetric | None:
    """Return what a freshness rule measures in the whole table, or None if only the engine can read the times."""
    time = TimeColumn.find(table, rule.field_path)
    if time is None or time.is_local:
        return None
    present, future = ((moment - EPOCH) // MICROSECOND for moment in (as_of, future_begins_at(time.field, as_of, now)))
    rows = f"SELECT {time.microseconds_sql} AS t, {time.unknown_sql} AS u FROM {table.relation}"
    ((newest, count, dated_rows, future_rows, is_unknown),) = table.summarise(
        f"SELECT MAX(CASE WHEN t <= {present} THEN t END) AS newest, COUNT(*) AS n, COUNT(t) AS dated, "
        f"COUNT(CASE WHEN t > {future} THEN 1 END) AS ahead, MAX(u) AS unread FROM ({rows}) timed"
    )
    if is_unknown:
        return None
    newest_time = None if newest is None else EPOCH + newest * MICROSECOND
    return FreshnessMetric(newest_time, count or 0, dated_rows or 0, future_rows or 0)
