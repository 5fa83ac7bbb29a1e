"""Gather from the store what explains a result in Dagster: since when, and its charts."""

from __future__ import annotations

from collections.abc import Sequence

from contract_ops.model.results import HistoryKey, Report, Result
from contract_ops.model.status import ContractSummary
from contract_ops.monitor.check_charts import CheckCharts
from contract_ops.reporting.commands import failed_rows_command
from contract_ops.reporting.explanation import Explanation
from contract_ops.store.database import Transaction
from contract_ops.store.failure_starts import load_failure_starts


def explain_results(
    db: Transaction,
    history_key: HistoryKey,
    summary: ContractSummary,
    report: Report,
    results: Sequence[Result],
    timezone: str = "UTC",
) -> dict[str, Explanation]:
    """Return an explanation of each of these results of a report, by result id. Charts are dated in `timezone`."""
    starts = load_failure_starts(db, history_key, report, [result for result in results if result.health != "pass"])
    charts = CheckCharts(history_key, summary, report, timezone).draw(db, results)
    return {
        result.id: Explanation(result, starts.get(result.id), charts[result.id], failed_rows_command(report, result))
        for result in results
    }
