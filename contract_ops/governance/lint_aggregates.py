"""Find what would keep a `metric` or `reconcile` rule from being judged, without reading data."""

from __future__ import annotations

import re
from collections.abc import Iterator

from contract_ops.contracts.model import Contract, Table
from contract_ops.contracts.reconciliation import align_windows, find_counterpart
from contract_ops.contracts.rule_catalog import MeasureKind
from contract_ops.governance.gate.sql_text import SqlText
from contract_ops.rules.rule import Rule

_ONE_COUNT = re.compile(r"\s*(count|count_if|countif)\s*\(", re.IGNORECASE)


def check_aggregate_rule(contract: Contract, rule: Rule) -> Iterator[str]:
    """Yield each problem of a rule that has an aggregate, as the rest of a sentence that begins with its id."""
    assert rule.table
    if contract.engine == "spark":
        yield "cannot be distributed on Spark; run this contract with the engine 'duckdb'"
    if rule.kind is MeasureKind.FORECAST and _seems_private(rule, rule.table):
        yield "will be skipped: its values are private, so it has no past to be compared with; give it a limit"
    if rule.kind is MeasureKind.RECONCILIATION:
        try:
            other = find_counterpart(contract, rule.argument["against"])
            if rule.windowed:
                align_windows(contract, rule.table, rule.argument, other)
        except ValueError as error:
            yield f"cannot be measured: {error}"
        else:
            is_same_sql = rule.argument["expression"] == rule.argument["againstExpression"]
            if other.table is rule.table and is_same_sql and "againstColumn" not in rule.argument:
                yield "compares an aggregate with itself, so it cannot fail; correct 'against'"


def _seems_private(rule: Rule, table: Table) -> bool:
    """Return whether a metric is by a private field, or names one and is no count."""
    if any(field_path[-1].private for field_path in rule.key_paths):
        return True
    expression = rule.argument["expression"]
    named = SqlText.parse(expression, table, rule.field_path).find_fields(table)
    return not _ONE_COUNT.match(expression) and any(field_path[-1].contains_private for field_path in named)
