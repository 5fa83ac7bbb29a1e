"""Gather from the store what explains a result in Dagster and in the HTML report: since when, and its charts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from contract_ops.drift.chart_data import build_chart_data
from contract_ops.model.observations import Observation
from contract_ops.model.profiles import WHOLE_TABLE
from contract_ops.model.results import AGE_RULES, UNREPAIRED, HistoryKey, Report, Result, ResultPoint
from contract_ops.model.status import ContractSummary
from contract_ops.reporting.charts import comparison_chart, history_chart
from contract_ops.reporting.commands import failed_rows_command
from contract_ops.reporting.explanation import Explanation
from contract_ops.store import reports
from contract_ops.store.baselines import BaselineRepository
from contract_ops.store.database import Transaction
from contract_ops.store.failure_starts import load_failure_starts

MAX_CHART_POINTS = 90

_SECONDS_PER_HOUR = 3600
# By rule. Any other rule's value counts failing rows.
_CHART_TITLES = {
    "source": "Rows",
    "present": "Files without the column",
    "undeclared": "Undeclared columns",
    "rowCount": "Rows",
    "sql": "The query's answer",
    "metric": "The metric's value",
    "reconcile": "Gap to the other side",
    "distance": "Distance",
    "drift": "Drift score",
    "errorBudget": "Error budget left, %",
    "rejectionRate": "Rejected rows, %",
    **dict.fromkeys(AGE_RULES, "Age of the newest row, hours"),
}


def explain_results(
    db: Transaction, history_key: HistoryKey, summary: ContractSummary, report: Report, results: Sequence[Result]
) -> dict[str, Explanation]:
    """Return an explanation of each of these results of a report, by result id."""
    series = reports.load_series(db, history_key, [result.rule_id for result in results])
    observations = {}
    if any(map(_has_drifted, results)):
        observations = BaselineRepository(history_key).load(db, report.as_of, report.as_of)
    starts = load_failure_starts(db, history_key, report, [result for result in results if result.health != "pass"])
    explanations = {}
    for result in results:
        points = [point for point in series[result.rule_id] if point.at <= report.as_of]
        charts = _draw_charts(result, points, summary, observations.get(result.object or "", ()))
        explanations[result.id] = Explanation(
            result, starts.get(result.id), charts, failed_rows_command(report, result)
        )
    return explanations


def _has_drifted(result: Result) -> bool:
    """Return whether the result is a drift finding or a failed distance test."""
    return result.rule in ("drift", "distance") and result.status == "fail"


def _draw_charts(
    result: Result, points: Sequence[ResultPoint], summary: ContractSummary, observations: Sequence[Observation]
) -> list[str]:
    """Draw a result's charts as SVG. Drift shows the statistic that moved, or failing that its score."""
    if result.rule == UNREPAIRED and result.cause:
        return _draw_value_chart(replace(result, id=result.rule_id, rule=result.cause), points, summary)
    drift_charts = _draw_drift_charts(result, observations) if _has_drifted(result) else []
    if result.rule == "drift" and (drift_charts or not _has_drifted(result)):
        return drift_charts
    return _draw_value_chart(result, points, summary) + drift_charts


def _draw_value_chart(result: Result, points: Sequence[ResultPoint], summary: ContractSummary) -> list[str]:
    """Draw the rule's values over time, with its limits. The list is empty if the rule has had no value."""
    unit = _SECONDS_PER_HOUR if result.rule in AGE_RULES else 1
    values = [(point.at, point.value / unit, point.status != "pass") for point in points if point.value is not None]
    if not values:
        return []
    default_title = "Failing rows, %" if result.id in summary.percent_rules else "Failing rows"
    limits = [limit / unit for limit in summary.limits.get(result.id, ())]
    return [history_chart(_CHART_TITLES.get(result.rule, default_title), values[-MAX_CHART_POINTS:], limits)]


def _draw_drift_charts(result: Result, observations: Sequence[Observation]) -> list[str]:
    """Draw the statistic that drifted over time, and the field's present distribution beside its usual one."""
    if result.window_result:  # the finding is in an older window, and these charts are of the newest
        return []
    comparable = [observation for observation in observations if observation.windowed == result.windowed]
    if not comparable:
        return []
    statistic, comparison = build_chart_data(comparable, result.field or WHOLE_TABLE, result.cause)
    charts = []
    if statistic and result.rule == "drift":
        charts.append(history_chart(statistic.title, statistic.points, usual=statistic.usual))
    if comparison:
        charts.append(comparison_chart(comparison.title, comparison.bins, comparison.usual, comparison.current))
    return charts
