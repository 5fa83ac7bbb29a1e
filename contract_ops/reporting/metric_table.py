"""Render stored metrics for a terminal: one row for each series, with its trend."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from rich.console import Group, RenderableType

from contract_ops.common.formatting import format_number, format_time, pluralize
from contract_ops.model.metrics import BUILT_IN_METRICS, MetricPoint, Series
from contract_ops.reporting.sparklines import draw_bars
from contract_ops.reporting.terminal import new_table, safe_text

_NUMBER_HEADERS = ("Newest", "Lowest", "Highest")


def render_metrics(points: Sequence[MetricPoint], row_counts: Sequence[MetricPoint] = ()) -> RenderableType:
    """Render a table for each object. `points` are oldest first.

    `row_counts` are not shown. They give a place in the trends to the windows and batches that have no other point.
    """
    parts: list[RenderableType] = []
    for name in sorted({point.object for point in points}):
        shown = [point for point in points if point.object == name]
        counted = [point for point in row_counts if point.object == name]
        parts += ["", *_render_object(name, shown, counted)]
    return Group(*parts[1:])


def _render_object(
    name: str, points: Sequence[MetricPoint], row_counts: Sequence[MetricPoint]
) -> Iterator[RenderableType]:
    """Yield the heading and the table of one object, whose trends share one bar for each window or batch."""
    periods = {(point.at, point.key): point for point in sorted([*points, *row_counts], key=lambda point: point.at)}
    by_series: dict[Series, dict[object, float | None]] = {}
    for point in points:
        by_series.setdefault(point.series, dict.fromkeys(periods))[point.at, point.key] = point.value
    table = new_table("Field", "Metric", "Trend", *_NUMBER_HEADERS)
    for column in table.columns[-len(_NUMBER_HEADERS) :]:
        column.justify = "right"
        column.no_wrap = True
    last_field = None
    for series in sorted(by_series, key=_series_order):
        values = list(by_series[series].values())
        known = [value for value in values if value is not None]
        numbers = ("" if value is None else format_number(value) for value in (values[-1], min(known), max(known)))
        field = series.field if series.field != last_field else None
        metric = f"{series.metric}, {series.segment}" if series.segment else series.metric
        table.add_row(safe_text(field or ""), safe_text(metric), draw_bars(values), *numbers)
        last_field = series.field
    yield safe_text(f"{name}: {_describe_periods(periods.values())}", "bold")
    yield table


def _series_order(series: Series) -> tuple[str, int, str, str]:
    """Return a key that sorts series by field, with an object's own first, and built-in metrics in their order."""
    rank = BUILT_IN_METRICS.index(series.metric) if series.metric in BUILT_IN_METRICS else len(BUILT_IN_METRICS)
    return series.field or "", rank, series.metric, series.segment.value if series.segment else ""


def _describe_periods(periods: Iterable[MetricPoint]) -> str:
    """Say how many windows and batches there are, and what time they span, given a point of each."""
    points = list(periods)
    windows = sum(point.window is not None for point in points)
    batches = len(points) - windows
    counts = [pluralize(windows, "window")] if windows else []
    counts += [f"{batches:,} {'batch' if batches == 1 else 'batches'}"] if batches else []
    start, end = points[0].at, points[-1].window.end if points[-1].window else points[-1].at
    span = f"{format_time(start).removesuffix(' UTC')} to {format_time(end)}" if start < end else format_time(end)
    return f"{' and '.join(counts)}, {span}"
