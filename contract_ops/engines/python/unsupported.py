"""Which rules one record cannot answer, and why."""

from __future__ import annotations

from contract_ops.engines.python.keys import in_array
from contract_ops.rules.row_level import rejects_rows
from contract_ops.rules.rule import MeasureKind, Rule

_NEEDS = {
    MeasureKind.ROW_COUNT: "it counts the rows of a batch",
    MeasureKind.FOREIGN_KEY: "it needs the rows that the key refers to",
    MeasureKind.CONDITION: "it is written in SQL, which needs DuckDB",
    MeasureKind.SQL: "it is a SQL query over a whole batch",
    MeasureKind.FRESHNESS: "it is a promise about when data arrives",
    MeasureKind.PROFILE: "it compares a batch with history",
    MeasureKind.ERROR_BUDGET: "it is judged from a promise's history",
}


def why_unapplied(rule: Rule) -> str | None:
    """None for a rule that is applied in full."""
    if rule.unmeasured:
        return rule.unmeasured.reason
    if rule.kind in _NEEDS:
        return _NEEDS[rule.kind]
    if rule.name == "source":
        return "it is about reaching the data"
    if rule.severity != "error":
        return "it is a warning, which rejects no record"
    if rule.kind is not MeasureKind.SCHEMA and not rejects_rows(rule):
        return "its limit judges a batch, not one record"
    if rule.kind is MeasureKind.KEY:
        seen = ["a null part"] * (rule.name == "primaryKey") + ["a repeat within one record"] * in_array(rule)
        return "it compares rows with each other" + (f"; only {' or '.join(seen)} is a violation" if seen else "")
    return None
