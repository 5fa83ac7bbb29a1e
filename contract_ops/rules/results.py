"""Build a rule's result."""

from __future__ import annotations

from fractions import Fraction
from typing import Any

from contract_ops.model.measurements import Unmeasured
from contract_ops.model.results import Result, Status
from contract_ops.rules.rule import Rule


def make_result(rule: Rule, status: Status, message: str, value: Fraction | float | None = None, **more: Any) -> Result:
    more = {"severity": rule.severity, "runbook": rule.runbook, **more}
    return Result(
        id=rule.id,
        object=rule.table.name if rule.table else None,
        field=rule.field.path if rule.field else None,
        rule=rule.name,
        status=status,
        windowed=rule.windowed,
        message=message,
        value=None if value is None else int(value) if value == int(value) else float(value),
        **more,
    )


def make_unmeasured_result(rule: Rule, why: Unmeasured) -> Result:
    return make_result(rule, why.status, why.reason)
