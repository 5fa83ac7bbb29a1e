"""Gather from the store what shows a failure's history: since when, and its charts."""

from __future__ import annotations

from collections.abc import Sequence

from contract_ops.drift.chart_data import build_chart_data
from contract_ops.model.profiles import WHOLE_TABLE, Observation
from contract_ops.model.results import AGE_RULES, HistoryKey, Report, Result, ResultPoint, failing_since
from contract_ops.model.status import ContractSummary
from contract_ops.reporting.charts import comparison_chart, history_chart
from contract_ops.reporting.explanation import Explanation
from contract_ops.store import reports
from contract_ops.store.baselines import BaselineRepository
from contract_ops.store.database import Transaction

MAX_CHART_POINTS = 90


_TITLES = {
    "rowCount": "Rows",
    "errorBudget": "Error budget left, %",
    "distance": "Distance",
    "sql": "The query's answer",
}
_TITLES |= {
    "rejectionRate": "Rejected rows, %",
    "source": "Rows",
    "present": "Files without the column",
    "undeclared": "Undeclared columns",
}


def explain_results(
    db: Transaction, stream: HistoryKey, summary: ContractSummary, report: Report, results: Sequence[Result]
) -> dict[str, Explanation]:
    """By result id."""
    series = reports.load_series(db, stream, [result.id for result in results])
    drifted = [result for result in results if result.rule in ("drift", "distance") and result.status == "fail"]
    observed = BaselineRepository(stream).load(db, report.as_of, report.as_of) if drifted else {}
    found = {}
    for result in results:
        points = [point for point in series[result.id] if point.at <= report.as_of]
        charts = [] if result.rule == "drift" else _history(result, points, summary.limits.get(result.id, ()))
        if result in drifted:
            alike = [each for each in observed.get(result.object or "", ()) if each.windowed == result.windowed]
            charts += _drift(result, alike) or ([] if charts else _history(result, points, ()))
        found[result.id] = Explanation(result, failing_since(points), charts)
    return found


def _history(result: Result, points: Sequence[ResultPoint], limits: Sequence[float]) -> list[str]:
    unit = 3600 if result.rule in AGE_RULES else 1
    values = [(p.at, p.value / unit, p.status != "pass") for p in points if p.value is not None][-MAX_CHART_POINTS:]
    counted = (
        "Failing rows, %" if "%)" in result.message else "Drift score" if result.rule == "drift" else "Failing rows"
    )
    title = "Age of the newest row, hours" if unit > 1 else _TITLES.get(result.rule, counted)
    return [history_chart(title, values, [limit / unit for limit in limits])] if values else []


def _drift(result: Result, observations: Sequence[Observation]) -> list[str]:
    course, compared = (
        build_chart_data(observations, result.field or WHOLE_TABLE, result.cause) if observations else (None, None)
    )
    charts = (
        [history_chart(course.title, course.points, usual=course.usual)] if course and result.rule == "drift" else []
    )
    return charts + (
        [comparison_chart(compared.title, compared.bins, compared.usual, compared.current)] if compared else []
    )
