"""Read whole histories as time series that are thinned by time, many in one query.

The database divides each series into equal periods, and returns of each only the least value, the greatest, and those
that failed. So a spike or a single failure shows however long the history is.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import astuple
from datetime import datetime
from typing import Any, NamedTuple

from contract_ops.model.metrics import BUILT_IN_METRICS
from contract_ops.model.results import HistoryKey
from contract_ops.store.key_columns import MATCHES_HISTORY_KEY
from contract_ops.store.transaction import Transaction

PERIODS = 100  # each is a few pixels of a chart


class Point(NamedTuple):
    """One point of a series."""

    at: datetime  # the window's start, or the run's `as_of`
    value: float | None  # None for a failure that has no value
    has_failed: bool


class RuleSeries(NamedTuple):
    """A series that fails where any of some rules does."""

    rule_ids: tuple[str, ...]
    valued_ids: tuple[str, ...]  # its value is the greatest of theirs or, without any, how many rules fail


class MetricSeries(NamedTuple):
    """A series of a built-in metric, which fails where any of some rules does."""

    rule_ids: tuple[str, ...]
    object: str
    field: str | None
    metric: str


class _Query(NamedTuple):
    """SQL for the `series`, `time`, `value` and `failed` of every point. The series are numbered from 0."""

    text: str
    parameters: Sequence[object]
    series_count: int


def load(
    db: Transaction,
    history_key: HistoryKey,
    wanted: Collection[RuleSeries | MetricSeries],
    start: datetime,
    end: datetime,
) -> dict[RuleSeries | MetricSeries, list[Point]]:
    """Return these series from `start` to `end`, oldest first. A window counts once, with its latest results."""
    of_rules = [series for series in wanted if isinstance(series, RuleSeries)]
    of_metrics = [series for series in wanted if isinstance(series, MetricSeries)]
    loaded: dict[RuleSeries | MetricSeries, list[Point]] = {}
    if of_rules:
        loaded.update(zip(of_rules, _thin(db, _select_results(history_key, of_rules), start, end), strict=True))
    if of_metrics:
        loaded.update(zip(of_metrics, _thin(db, _select_metrics(history_key, of_metrics), start, end), strict=True))
    return loaded


def _select_results(history_key: HistoryKey, wanted: Sequence[RuleSeries]) -> _Query:
    """Return the query for the points of series of rules."""
    members = [
        (f"({number}, ?, {rule_id in series.valued_ids}, {not series.valued_ids})", rule_id)
        for number, series in enumerate(wanted)
        for rule_id in series.rule_ids
    ]
    points = f"""SELECT series, CASE WHEN windowed THEN window_start ELSE as_of END AS time,
                        CASE WHEN counted THEN count(DISTINCT CASE WHEN status <> 'pass' THEN id END)
                             ELSE max(CASE WHEN valued THEN value END) END AS value,
                        bool_or(status <> 'pass') AS failed
                 FROM results JOIN (VALUES {", ".join(row for row, _ in members)})
                                   AS members (series, id, valued, counted) USING (id)
                 WHERE {MATCHES_HISTORY_KEY} AND latest AND NOT combined AND status <> 'skip'
                 GROUP BY 1, 2, counted"""
    parameters = [*(rule_id for _, rule_id in members), *astuple(history_key)]
    return _Query(points, parameters, len(wanted))


def _select_metrics(history_key: HistoryKey, wanted: Sequence[MetricSeries]) -> _Query:
    """Return the query for the points of series of metrics."""
    members = [
        (f"({number}, ?, ?, ?, ?)", (rule_id, series.object, series.field or "", series.metric))
        for number, series in enumerate(wanted)
        for rule_id in series.rule_ids
    ]
    columns = " ".join(f"""WHEN '{metric}' THEN m."{metric}\"""" for metric in BUILT_IN_METRICS)
    value = f"CAST(CASE members.metric {columns} END AS DOUBLE PRECISION)"
    points = f"""SELECT series, coalesce(m.window_start, m.as_of) AS time, max({value}) AS value,
                        bool_or(v.id IS NOT NULL) AS failed
                 FROM field_metrics AS m
                 JOIN (VALUES {", ".join(row for row, _ in members)}) AS members (series, id, object, field, metric)
                   ON m.object = members.object AND coalesce(m.field, '') = members.field
                 LEFT JOIN (SELECT report_id, id FROM verdicts WHERE status IN ('fail', 'error')
                            AND combined IS NOT TRUE) AS v ON v.report_id = m.report_id AND v.id = members.id
                 WHERE {MATCHES_HISTORY_KEY} GROUP BY 1, 2"""
    parameters = [*(parameter for _, of_member in members for parameter in of_member), *astuple(history_key)]
    return _Query(points, parameters, len(wanted))


def _thin(db: Transaction, points: _Query, start: datetime, end: datetime) -> list[list[Point]]:
    """Return each series of a query, thinned. Its last point is a period of its own, so the line ends on it."""
    dated = f"""SELECT *, extract(epoch FROM time) - extract(epoch FROM min(time) OVER whole) AS elapsed,
                       extract(epoch FROM max(time) OVER whole) - extract(epoch FROM min(time) OVER whole) AS span
                FROM ({points.text}) AS points WHERE time BETWEEN ? AND ? AND (failed OR value IS NOT NULL)
                WINDOW whole AS (PARTITION BY series)"""
    query = f"""SELECT series, min(time) AS began, max(time) AS ended, min(value) AS low, max(value) AS high,
                       bool_or(failed) AS failed, min(CASE WHEN failed THEN value END) AS failed_low,
                       max(CASE WHEN failed THEN value END) AS failed_high
                FROM ({dated}) AS dated GROUP BY series, floor(elapsed / greatest(span, 1) * {PERIODS})
                ORDER BY series, began"""
    thinned: list[list[Point]] = [[] for _ in range(points.series_count)]
    for period in db.query(query, *points.parameters, start, end):
        series = thinned[period["series"]]
        series += list(_list_points(period, series[-1].value if series else None))
    return thinned


def _list_points(period: Mapping[str, Any], previous: float | None) -> Iterator[Point]:
    """Yield the points that stand for a period, from the end of its range that is nearer to the value before it."""
    failed = {period["failed_low"], period["failed_high"]} - {None}
    if period["failed"] and not failed:
        yield Point(period["began"], None, True)
    values = sorted({period["low"], period["high"], *failed} - {None})
    if values and previous is not None and abs(values[-1] - previous) < abs(values[0] - previous):
        values.reverse()
    for index, value in enumerate(values):
        yield Point(period["ended" if index == len(values) - 1 else "began"], float(value), value in failed)
