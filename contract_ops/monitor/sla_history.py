"""Add what earlier runs say about a report's promises: error budgets, and whether a late feed has stopped."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

from contract_ops.contracts.model import Contract
from contract_ops.model.results import HistoryKey, Report, ResultPoint
from contract_ops.rules.calendars import usual_interval
from contract_ops.rules.error_budgets import evaluate_error_budget
from contract_ops.rules.freshness import classify_late_feed
from contract_ops.rules.rule import MeasureKind, Rule
from contract_ops.store import reports
from contract_ops.store.database import Store

CADENCE_LOOKBACK = timedelta(days=60)  # how far back a feed's own rhythm is read


def add_sla_history(
    report: Report, contract: Contract, rules: Sequence[Rule], store: Store, stream: HistoryKey
) -> Report:
    results = {result.id: result for result in report.results}
    for rule in (rule for rule in rules if rule.kind is MeasureKind.FRESHNESS):
        result, objective = results[rule.id], rule.argument.objective
        if not objective and result.health != "fail":
            continue
        reach = max(
            objective.window if objective else timedelta(), CADENCE_LOOKBACK if result.health == "fail" else timedelta()
        )
        with store.reading() as db:
            past = reports.load_sla_points(db, stream, rule.id, report.as_of - reach, report.as_of)
        results[rule.id] = classify_late_feed(rule, result, past, report.as_of)
        points = [*past, ResultPoint(report.as_of, reports.to_sla_status(result.status, result.severity), result.value)]
        for budget in rules:
            if (
                budget.kind is MeasureKind.ERROR_BUDGET
                and budget.argument is rule.argument
                and budget.field_path == rule.field_path
            ):
                interval = usual_interval(contract.schedule, report.as_of)
                results[budget.id] = evaluate_error_budget(budget, points, report.as_of, interval)
    return replace(report, results=tuple(results.values()))
