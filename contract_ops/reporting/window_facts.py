"""Choose what a window's partition says in Dagster: its outcome in words, and the numbers that are plotted."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, zip_longest
from typing import NamedTuple

from contract_ops.common.formatting import truncate
from contract_ops.contracts.model import Contract, Field, iter_field_paths
from contract_ops.model.metrics import Series
from contract_ops.model.results import Result
from contract_ops.reporting.terminal import escape_control_chars

# Dagster draws a plot for each number, and stores them all with each partition.
MAX_FIELD_PLOTS = 18
MAX_DECLARED_PLOTS = 6

_MAX_PROBLEMS = 5
_MAX_MESSAGE_CHARS = 300
_SIGNIFICANT_DIGITS = 12  # hides the noise of a float's last digits
_PERCENT_DIGITS = 4
_WORDING = {"null_share": "nulls, %", "distinct": "distinct values", "median": "median", "mean": "mean"}


class FieldPlot(NamedTuple):
    """One metric of a field, and the title of its plot."""

    series: Series
    title: str


def choose_field_plots(contract: Contract) -> list[FieldPlot]:
    """Return the field metrics to plot. Each field gets its most telling one before any gets a second."""
    time_columns = contract.window.columns if contract.window else ()
    plots_by_field = []
    for time_column in time_columns:
        table = time_column.table
        prefix = f"{table.name}." if len(contract.tables) > 1 else ""
        for *_, field in iter_field_paths(table.fields):
            if field is not time_column.field and not (field.members or field.derived):
                plots_by_field.append(list(_list_plots(table.name, prefix, field, field.private or table.private)))
    return [plot for plot in chain(*zip_longest(*plots_by_field)) if plot][:MAX_FIELD_PLOTS]


def list_plotted_numbers(
    metrics: Mapping[Series, float], passed: int, failed: int, field_plots: Sequence[FieldPlot]
) -> dict[str, float]:
    """Return a window's numbers by the titles of their plots. Dagster sorts those, so the capitalised come first."""
    numbers: dict[str, float] = {}
    of_objects = {series: value for series, value in metrics.items() if series.field is None}
    if row_counts := [value for series, value in of_objects.items() if series.metric == "rows"]:
        numbers["Rows"] = int(sum(row_counts))
    if passed or failed:
        numbers["Pass rate, %"] = 1000 * passed // (passed + failed) / 10  # rounded down, so that 100 means all
    numbers |= _list_declared(of_objects)
    for series, title in field_plots:
        if series in metrics:
            is_share = series.metric == "null_share"
            numbers[title] = _round(100 * metrics[series], _PERCENT_DIGITS) if is_share else _round(metrics[series])
    return {escape_control_chars(title): value for title, value in numbers.items()}


def describe_problems(problems: Sequence[Result]) -> str:
    """Return a window's worst problems as plain text, and a count of the rest."""
    shown = [f"{result.id}: {truncate(result.message, _MAX_MESSAGE_CHARS)}" for result in problems[:_MAX_PROBLEMS]]
    if left_out := len(problems) - len(shown):
        shown.append(f"and {left_out:,} more")
    return escape_control_chars(" \u2022 ".join(shown))


def _list_declared(metrics: Mapping[Series, float]) -> dict[str, float]:
    """Return the first few declared metrics by their titles, which name the object if two have the same name."""
    declared = sorted((series.metric, series.object, value) for series, value in metrics.items())
    shown = [entry for entry in declared if entry[0] != "rows"][:MAX_DECLARED_PLOTS]
    names = [name for name, _, _ in shown]
    return {
        f"declared {name}" if names.count(name) == 1 else f"declared {object_name}.{name}": _round(value)
        for name, object_name, value in shown
    }


def _list_plots(object_name: str, prefix: str, field: Field, is_private: bool) -> Iterator[FieldPlot]:
    """Yield the plots that suit a field, the most telling first. A private field has only counts."""
    is_key = field.unique or field.key_position is not None
    is_quantity = field.type in ("integer", "number") and not (is_key or is_private)
    suits = {
        "median": is_quantity,
        "null_share": not (field.required or is_key),
        "distinct": field.type in ("string", "integer", "number") and not (is_key or is_quantity),
        "mean": is_quantity,
    }
    for metric in filter(suits.get, suits):
        unit = f", {field.unit}" if field.unit and metric in ("median", "mean") else ""
        title = f"field {prefix}{field.path}: {_WORDING[metric]}{unit}"
        yield FieldPlot(Series(object_name, field.path, metric, None), title)


def _round(value: float, digits: int = _SIGNIFICANT_DIGITS) -> float:
    """Return a count as it is, and any other value without its last digits."""
    return value if isinstance(value, int) else float(f"{value:.{digits}g}")
