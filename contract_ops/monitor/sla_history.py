"""Add what earlier runs say about a report's promises: error budgets, and whether a late feed has stopped."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

from contract_ops.contracts.model import Contract
from contract_ops.model.results import Point, Report, Stream
from contract_ops.rules.calendars import usual_interval
from contract_ops.rules.error_budgets import judge_budget
from contract_ops.rules.freshness import late_or_dead
from contract_ops.rules.rule import Method, Rule
from contract_ops.store import reports
from contract_ops.store.database import Store

RHYTHM = timedelta(days=60)  # how far back a feed's own rhythm is read


def with_history(report: Report, contract: Contract, rules: Sequence[Rule], store: Store, stream: Stream) -> Report:
    results = {result.id: result for result in report.results}
    for rule in (rule for rule in rules if rule.method is Method.CLOCK):
        result, objective = results[rule.id], rule.argument.objective
        if not objective and result.health != "fail":
            continue
        reach = max(objective.window if objective else timedelta(), RHYTHM if result.health == "fail" else timedelta())
        with store.reading() as db:
            past = reports.verdicts_between(db, stream, rule.id, report.as_of - reach, report.as_of)
        results[rule.id] = late_or_dead(rule, result, past, report.as_of)
        points = [*past, Point(report.as_of, reports.promise_status(result.status, result.severity), result.value)]
        for budget in rules:
            if budget.method is Method.BUDGET and budget.argument is rule.argument and budget.chain == rule.chain:
                interval = usual_interval(contract.schedule, report.as_of)
                results[budget.id] = judge_budget(budget, points, report.as_of, interval)
    return replace(report, results=tuple(results.values()))
