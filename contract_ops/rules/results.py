"""Build a `Result` from a rule and its outcome."""

from __future__ import annotations

from fractions import Fraction
from typing import Any

from contract_ops.model.measurements import Unmeasured
from contract_ops.model.results import Result, Status
from contract_ops.rules.rule import Rule


def make_result(
    rule: Rule, status: Status, message: str, value: Fraction | float | None = None, **attributes: Any
) -> Result:
    """Return the rule's result. `attributes` are further fields of `Result`, and may replace the rule's severity."""
    attributes = {"severity": rule.severity, "runbook": rule.runbook, **attributes}
    return Result(
        id=rule.id,
        planned_id=rule.planned_id,
        object=rule.table.name if rule.table else None,
        field=rule.field.path if rule.field else None,
        rule=rule.name,
        status=status,
        windowed=rule.windowed,
        message=message,
        value=None if value is None else to_json_number(value),
        **attributes,
    )


def make_unmeasured_result(rule: Rule, unmeasured: Unmeasured) -> Result:
    """Return the skip or error of a rule that could not be measured."""
    return make_result(rule, unmeasured.status, unmeasured.reason, column_absent=unmeasured.column_absent)


def to_json_number(value: Fraction | float) -> float:
    """Return a whole number as an int, and any other as a float."""
    return int(value) if value == int(value) else float(value)
