"""Evaluate one rule on one scope of a table, to find out whether it has a breach there."""

from __future__ import annotations

import math
from dataclasses import replace
from fractions import Fraction

from contract_ops.contracts.rule_catalog import MeasureKind
from contract_ops.model.aggregates import Aggregates, Reconciliation
from contract_ops.model.breaches import ScopeResult
from contract_ops.model.measurements import Scope, SqlMetric, TableMeasurements, Unmeasured, ViolationCount
from contract_ops.rules.aggregates import evaluate_metric, evaluate_reconciliation
from contract_ops.rules.evaluate import evaluate_count, evaluate_query, evaluate_row_count
from contract_ops.rules.results import make_result
from contract_ops.rules.rule import Rule


def evaluate_scope(rule: Rule, measured: TableMeasurements, scope: Scope, usual_rows: int | None) -> ScopeResult | None:
    """Return a tracked rule's pass or failure in a scope, or None if it could not be measured there.

    For a scope that is not a whole window, `usual_rows` is the size of one. Only rows make a breach: a column that is
    stored in the wrong type fails its rule in every window alike, and is left to the newest report.
    """
    rows = measured.row_counts[scope]
    match measured.measurements.get((rule.id, scope)):
        case ViolationCount() as count:
            return _evaluate_violations(rule, count, scope, usual_rows)
        case SqlMetric() as metric:
            distance = _distance_from_limit(rule, metric.value)
            size = order_of_magnitude(distance) if metric.private else distance
            return ScopeResult(scope, evaluate_query(rule, metric, rows), size)
        case Aggregates() | Reconciliation() as aggregates:
            return _evaluate_aggregates(rule, aggregates, scope)
        case Unmeasured(reason, "skip", column_absent=False) if not rows:
            return ScopeResult(scope, make_result(rule, "pass", reason))
        case None if rule.kind is MeasureKind.ROW_COUNT:
            return ScopeResult(scope, evaluate_row_count(rule, rows), _distance_from_limit(rule, Fraction(rows)))
    return None


def _evaluate_aggregates(rule: Rule, measured: Aggregates | Reconciliation, scope: Scope) -> ScopeResult | None:
    """Return the result of a metric or a reconciliation. A metric with no rows to measure passes."""
    if isinstance(measured, Reconciliation):
        result, distance = evaluate_reconciliation(rule, measured)
    else:
        result, distance = evaluate_metric(rule, measured)
        result = replace(result, status="pass") if result.status == "skip" else result
    if result.status not in ("pass", "fail"):
        return None
    return ScopeResult(scope, result, order_of_magnitude(distance) if measured.private else distance)


def _evaluate_violations(rule: Rule, count: ViolationCount, scope: Scope, usual_rows: int | None) -> ScopeResult:
    """Return the result of a count of bad rows. With no rows to take a percentage of, it passes."""
    result = evaluate_count(rule, count)
    fails = result.status == "fail" and (usual_rows is None or _breaks_limit_early(rule, count, usual_rows))
    return ScopeResult(scope, replace(result, status="fail" if fails else "pass"), count.violations, count.row_ids)


def _breaks_limit_early(rule: Rule, count: ViolationCount, usual_rows: int) -> bool:
    """Return whether rows that are not a whole window already break a rule's limit.

    A percentage is taken of at least `usual_rows`, or else the first null of a day would be 100% of it. A limit that
    asks for a least number of such rows has to wait for the window to close.
    """
    value = rule.value_for(count.violations, max(count.rows, usual_rows))
    return rule.limit.is_met_by(0) and not rule.limit.is_met_by(value)


def order_of_magnitude(distance: float) -> float:
    """Round a distance down to a power of two, which shows that a breach has grown but gives no value away."""
    _, exponent = math.frexp(distance)
    return math.ldexp(0.5, exponent)


def _distance_from_limit(rule: Rule, value: Fraction) -> float:
    """Return how far a value is from the nearest bound of the rule's limit."""
    return min(abs(float(value) - float(bound)) for bound in rule.limit.bounds)
