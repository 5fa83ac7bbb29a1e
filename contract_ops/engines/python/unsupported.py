"""Say which rules cannot be checked on one record, and why."""

from __future__ import annotations

from contract_ops.contracts.rule_catalog import AGGREGATE_KINDS, MeasureKind
from contract_ops.engines.python.keys import is_key_in_array
from contract_ops.rules.row_level import rejects_rows
from contract_ops.rules.rule import Rule

_REASONS_BY_KIND = {
    MeasureKind.ROW_COUNT: "it counts the rows of a batch",
    MeasureKind.FOREIGN_KEY: "it needs the rows that the key refers to",
    MeasureKind.CONDITION: "it is written in SQL, which needs DuckDB",
    MeasureKind.SQL: "it is a SQL query over a whole batch",
    **dict.fromkeys(AGGREGATE_KINDS, "it is an aggregate over a whole batch"),
    MeasureKind.FRESHNESS: "it is a promise about when data arrives",
    MeasureKind.PROFILE: "it compares a batch with history",
    MeasureKind.ERROR_BUDGET: "it is judged from a promise's history",
}


def unapplied_reason(rule: Rule) -> str | None:
    """Return why a rule cannot be applied in full to one record, or None if it can."""
    if rule.unmeasured:
        return rule.unmeasured.reason
    if rule.kind in _REASONS_BY_KIND:
        return _REASONS_BY_KIND[rule.kind]
    if rule.name == "source":
        return "it is about reaching the data"
    if rule.severity != "error":
        return "it is a warning, which rejects no record"
    if rule.kind is not MeasureKind.SCHEMA and not rejects_rows(rule):
        return "its limit judges a batch, not one record"
    return _describe_key_limits(rule) if rule.kind is MeasureKind.KEY else None


def _describe_key_limits(rule: Rule) -> str:
    """Return why a key is not checked in full, and what one record can still show of it."""
    checked = []
    if rule.name == "primaryKey":
        checked.append("a null part")
    if is_key_in_array(rule):
        checked.append("a repeat within one record")
    reason = "it compares rows with each other"
    return f"{reason}; only {' or '.join(checked)} is a violation" if checked else reason
