"""Read the `metrics` view, which has a row for each value of each built-in or declared metric."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import astuple, dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from contract_ops.model.metrics import BUILT_IN_METRICS, MetricPoint
from contract_ops.model.results import HistoryKey, Report, Segment, Window
from contract_ops.store.key_columns import MATCHES_HISTORY_KEY
from contract_ops.store.parquet_export import write_query
from contract_ops.store.transaction import Transaction, in_stored_values

_TIME = "coalesce(window_start, as_of)"
# A window keeps only the metrics of its last evaluation. They held at an earlier time too if its rows have not changed
# since. Both parameters are that time.
KNOWN_AT = """(as_of <= ? OR (contract, major, server, window_start) IN (
    SELECT contract, major, server, window_start
    FROM (SELECT contract, major, server, window_start, min(as_of) AS first_seen FROM reports
          WHERE fingerprint IS NOT NULL AND window_start IS NOT NULL
          GROUP BY contract, major, server, window_start, fingerprint) AS versions
    GROUP BY 1, 2, 3, 4 HAVING max(first_seen) <= ?))"""
_METRIC_RANK = f"""CASE metric {" ".join(f"WHEN '{name}' THEN {rank}" for rank, name in enumerate(BUILT_IN_METRICS))}
                   ELSE {len(BUILT_IN_METRICS)} END"""
_OLDEST_FIRST = f"""contract, major, server, {_TIME}, report_id NULLS LAST, batch, object, field NULLS FIRST,
                    {_METRIC_RANK}, metric, segment_value NULLS FIRST"""


@dataclass(frozen=True)
class Selection:
    """Which rows of the view to read. The default is all of them."""

    history_key: HistoryKey | None = None
    fields: Collection[tuple[str, str | None]] = ()  # by object and path, where None means the object's own metrics
    last: int | None = None  # only this many of each object's newest windows and batches
    named: Collection[tuple[str, str]] = ()  # by object and name, single metrics of objects, besides `fields`

    def to_query(self) -> tuple[str, list[object]]:
        """Return the query for these rows, oldest first, and its parameters."""
        condition = MATCHES_HISTORY_KEY if self.history_key else "TRUE"
        parameters: list[object] = list(astuple(self.history_key)) if self.history_key else []
        if self.last:
            ranked = f"""SELECT contract, major, server, object, {_TIME} AS time,
                                row_number() OVER (PARTITION BY contract, major, server, object
                                                   ORDER BY {_TIME} DESC) AS rank
                         FROM field_metrics WHERE {condition} AND field IS NULL"""
            newest = f"SELECT contract, major, server, object, time FROM ({ranked}) AS ranked WHERE rank <= {self.last}"
            condition += f" AND (contract, major, server, object, {_TIME}) IN ({newest})"
            parameters *= 2
        choices = ["object = ? AND field IS NOT DISTINCT FROM ?"] * len(self.fields)
        choices += ["object = ? AND field IS NULL AND metric = ?"] * len(self.named)
        if choices:
            condition += f" AND ({' OR '.join(choices)})"
            parameters += [name for pair in (*self.fields, *self.named) for name in pair]
        return f"SELECT * FROM metrics WHERE {condition} ORDER BY {_OLDEST_FIRST}", parameters


def load_rows(db: Transaction, selection: Selection) -> tuple[list[str], list[dict[str, Any]]]:
    """Return the view's column names, and the selected rows, oldest first."""
    query, parameters = selection.to_query()
    return db.list_columns("metrics"), db.query(query, *parameters)


def load_points(db: Transaction, selection: Selection) -> Iterator[MetricPoint]:
    """Return the selected points, oldest first."""
    _, rows = load_rows(db, selection)
    return map(_point_from_row, rows)


def export_parquet(db: Transaction, selection: Selection, path: Path) -> None:
    """Write the selected rows to a Parquet file."""
    query, parameters = selection.to_query()
    write_query(db, path, query, *parameters)


def load_of_report(
    db: Transaction, history_key: HistoryKey, report: Report, as_of: datetime | None = None
) -> list[MetricPoint]:
    """Return the points of a report's window, or else of its batch, for each object that it could read.

    A window whose rows changed after `as_of` has none.
    """
    read = {result.object for result in report.results if result.rule == "source" and result.status == "pass"}
    if not read:
        return []
    ranked = f"""SELECT object, key, row_number() OVER (
                     PARTITION BY object ORDER BY window_start IS NULL, as_of DESC, report_id DESC) AS rank
                 FROM field_metrics
                 WHERE {MATCHES_HISTORY_KEY} AND field IS NULL AND {in_stored_values("object", read)}
                   AND (window_start = ? OR window_start IS NULL AND as_of <= ?)"""
    parameters = (as_of, as_of) if as_of else ()
    if as_of:
        ranked += f" AND {KNOWN_AT}"
    start = report.window.start if report.window else None
    points = {}  # by series, as the same batch may have come twice
    query = f"SELECT * FROM ({ranked}) AS ranked WHERE rank = 1 ORDER BY object"
    for newest in db.query(query, *astuple(history_key), start, report.as_of, *parameters):
        of_object = f"""SELECT * FROM metrics WHERE {MATCHES_HISTORY_KEY} AND object = ?
                        AND (window_start = ? OR batch = ?) ORDER BY {_OLDEST_FIRST}"""
        for row in db.query(of_object, *astuple(history_key), newest["object"], start, newest["key"]):
            point = _point_from_row(row)
            points[point.series] = point
    return list(points.values())


def _point_from_row(row: Mapping[str, Any]) -> MetricPoint:
    """Return the point that a row of the view holds. A count comes back as an int."""
    is_count = row["metric"] in ("rows", "distinct") and row["value"].is_integer()
    return MetricPoint(
        object=row["object"],
        field=row["field"],
        metric=row["metric"],
        value=int(row["value"]) if is_count else row["value"],
        window=Window(row["window_start"], row["window_end"]) if row["window_start"] else None,
        as_of=row["as_of"],
        segment=Segment(row["segment_field"], row["segment_value"]) if row["segment_field"] else None,
        batch=row["batch"] or "",
    )
