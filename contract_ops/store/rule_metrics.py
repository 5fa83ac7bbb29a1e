"""Store the time series of the metrics that a contract's rules declare, one row for each window and segment."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, astuple
from typing import Any, NamedTuple

from contract_ops.model.metrics import MetricPoint
from contract_ops.model.results import HistoryKey
from contract_ops.store.key_columns import MATCHES_HISTORY_KEY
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
