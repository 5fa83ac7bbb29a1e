"""Store the time series of the metrics that a contract's rules declare, one row for each window and segment."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import asdict, astuple
from datetime import datetime
from typing import Any, NamedTuple

from contract_ops.model.metrics import MetricPoint
from contract_ops.model.results import HistoryKey, Segment, Window
from contract_ops.store.key_columns import MATCHES_HISTORY_KEY
from contract_ops.store.reports import END_OF_TIME, START_OF_TIME
from contract_ops.store.transaction import Transaction, in_stored_values

_MATCHES_METRIC = f"{MATCHES_HISTORY_KEY} AND object = ? AND metric = ?"


class Definition(NamedTuple):
    """What some stored points were computed from. The names are columns of the table `rule_metrics`."""

    object: str
    expression: str
    segment_field: str | None


def save(db: Transaction, history_key: HistoryKey, points: Iterable[MetricPoint]) -> None:
    """Store points in place of all that their metrics had, in any segment, in the same windows or batches.

    A point without a finite value is not stored, so it clears its metric's window. Pass no private value or segment.
    """
    keys_by_metric: dict[tuple[str, str], set[str]] = defaultdict(set)
    rows = []
    for point in points:
        keys_by_metric[point.object, point.metric].add(point.key)
        if point.value is not None and math.isfinite(point.value):
            rows.append(asdict(history_key) | _point_to_row(point) | {"value": float(point.value)})
    for metric, keys in keys_by_metric.items():
        delete = f"DELETE FROM rule_metrics WHERE {_MATCHES_METRIC} AND {in_stored_values('key', keys)}"
        db.query(delete, *astuple(history_key), *metric)
    db.insert("rule_metrics", rows)


def load(
    db: Transaction,
    history_key: HistoryKey,
    object_name: str,
    metric: str,
    since: datetime = START_OF_TIME,
    until: datetime = END_OF_TIME,
) -> dict[Segment | None, list[MetricPoint]]:
    """Return a metric's points whose `at` is from `since` to `until`, by segment, oldest first."""
    query = f"""SELECT * FROM rule_metrics
                WHERE {_MATCHES_METRIC} AND coalesce(window_start, as_of) BETWEEN ? AND ?
                ORDER BY coalesce(window_start, as_of), key"""
    series: dict[Segment | None, list[MetricPoint]] = {}
    for row in db.query(query, *astuple(history_key), object_name, metric, since, until):
        point = _point_from_row(row)
        series.setdefault(point.segment, []).append(point)
    return series


def list_names(db: Transaction, history_key: HistoryKey) -> list[tuple[str, str]]:
    """Return the object and the name of each metric that a history has points of."""
    query = f"SELECT DISTINCT object, metric FROM rule_metrics WHERE {MATCHES_HISTORY_KEY} ORDER BY 1, 2"
    return [(row["object"], row["metric"]) for row in db.query(query, *astuple(history_key))]


def list_definitions(db: Transaction, history_key: HistoryKey) -> list[Definition]:
    """Return each definition that a history has points of."""
    query = f"SELECT DISTINCT object, expression, segment_field FROM rule_metrics WHERE {MATCHES_HISTORY_KEY}"
    return [Definition(**row) for row in db.query(query, *astuple(history_key))]


def delete(db: Transaction, history_key: HistoryKey, definition: Definition) -> None:
    """Delete the points of one definition."""
    condition = f"{MATCHES_HISTORY_KEY} AND object = ? AND expression = ? AND segment_field IS NOT DISTINCT FROM ?"
    db.query(f"DELETE FROM rule_metrics WHERE {condition}", *astuple(history_key), *definition)


def _point_to_row(point: MetricPoint) -> dict[str, Any]:
    """Return the columns of `rule_metrics` that say what a point's value is about."""
    return {
        "object": point.object,
        "key": point.key,
        "window_start": point.window.start if point.window else None,
        "window_end": point.window.end if point.window else None,
        "as_of": point.as_of,
        "metric": point.metric,
        "expression": point.expression,
        "segment_field": point.segment.field if point.segment else None,
        "segment_value": point.segment.value if point.segment else None,
        "rows": point.rows,
        "value_low": point.expected.low if point.expected else None,
        "value_high": point.expected.high if point.expected else None,
    }


def _point_from_row(row: Mapping[str, Any]) -> MetricPoint:
    """Return the point that a row of `rule_metrics` holds."""
    return MetricPoint(
        object=row["object"],
        metric=row["metric"],
        value=row["value"],
        window=Window(row["window_start"], row["window_end"]) if row["window_start"] else None,
        as_of=row["as_of"],
        segment=Segment(row["segment_field"], row["segment_value"]) if row["segment_field"] else None,
        batch="" if row["window_start"] else row["key"],
        expression=row["expression"],
        rows=row["rows"],
    )
