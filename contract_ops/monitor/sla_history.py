"""Add to a report what earlier runs say about its SLAs: their error budgets, and whether a late feed has stopped."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

from contract_ops.contracts.model import Contract
from contract_ops.contracts.rule_catalog import MeasureKind
from contract_ops.model.results import HistoryKey, Report, Result, ResultPoint
from contract_ops.rules.calendars import usual_interval
from contract_ops.rules.error_budgets import evaluate_error_budget
from contract_ops.rules.freshness import classify_late_feed
from contract_ops.rules.rule import Rule
from contract_ops.store import result_series
from contract_ops.store.database import Store

CADENCE_LOOKBACK = timedelta(days=60)  # how much history is read to learn how often a feed usually updates


def add_sla_history(
    report: Report, contract: Contract, rules: Sequence[Rule], store: Store, history_key: HistoryKey
) -> Report:
    """Return the report with its error budgets evaluated, and each failing freshness SLA classed as late or stopped."""
    results = {result.id: result for result in report.results}
    for rule in rules:
        if rule.kind is not MeasureKind.FRESHNESS:
            continue
        result = results[rule.id]
        lookback = _required_lookback(rule, result)
        if lookback is None:
            continue
        with store.reading() as db:
            past = result_series.load_sla_points(db, history_key, rule.id, report.as_of - lookback, report.as_of)
        results[rule.id] = classify_late_feed(rule, result, past, report.as_of)
        current = ResultPoint(report.as_of, result_series.to_sla_status(result.status, result.severity), result.value)
        for budget_rule in _find_budget_rules(rule, rules):
            run_interval = usual_interval(contract.schedule, report.as_of)
            results[budget_rule.id] = evaluate_error_budget(budget_rule, [*past, current], report.as_of, run_interval)
    return replace(report, results=tuple(results.values()))


def _required_lookback(sla_rule: Rule, result: Result) -> timedelta | None:
    """Return how much history an SLA needs, or None if it has no objective and is not failing."""
    lookbacks: list[timedelta] = []
    if objective := sla_rule.argument.objective:
        lookbacks.append(objective.window)
    if result.health == "fail":
        lookbacks.append(CADENCE_LOOKBACK)
    return max(lookbacks, default=None)


def _find_budget_rules(sla_rule: Rule, rules: Sequence[Rule]) -> list[Rule]:
    """Return the error budget rules that belong to the same SLA and field as a freshness rule."""
    return [
        rule
        for rule in rules
        if rule.kind is MeasureKind.ERROR_BUDGET
        and rule.argument is sla_rule.argument
        and rule.field_path == sla_rule.field_path
    ]
