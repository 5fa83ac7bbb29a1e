"""The `Rule` value: one thing that a contract asks of its data."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from contract_ops.contracts.model import Field, FieldPath, Severity, Table
from contract_ops.contracts.rule_catalog import MeasureKind
from contract_ops.contracts.thresholds import NONE_ALLOWED, Limit
from contract_ops.model.measurements import Unmeasured


@dataclass(frozen=True, kw_only=True, eq=False)
class Rule:
    """A rule of the catalogue, applied to one object or field with its argument, limit and severity."""

    id: str = ""  # the `id` of its results
    planned_id: str | None = None  # the id that the contract alone gives it, where its history has kept another
    name: str  # the `rule` of its results
    kind: MeasureKind
    table: Table | None
    field_path: FieldPath = ()  # empty for a rule on a whole object
    key_paths: tuple[FieldPath, ...] = ()  # the fields of a key or a foreign key, or a metric's `by`
    argument: Any = None
    limit: Limit = NONE_ALLOWED
    severity: Severity = "error"
    windowed: bool = False  # whether it is evaluated for each window, and not once for the whole dataset
    unmeasured: Unmeasured | None = None  # why it cannot be measured, where the contract alone shows that
    declared_id: str | None = None
    description: str | None = None
    runbook: str | None = None
    line: int = 0

    @property
    def field(self) -> Field | None:
        """The field that the rule is about, or None for a rule on a whole object."""
        return self.field_path[-1] if self.field_path else None

    @property
    def needed_paths(self) -> tuple[FieldPath, ...]:
        """The fields that must be readable for the rule to be measured."""
        if self.key_paths:
            return self.key_paths
        return (self.field_path,) if self.field_path else ()

    @property
    def allowed_values(self) -> tuple[Any, ...]:
        """The values that an `enum` or `invalidValues` rule lists. It is empty for any other rule."""
        if self.name == "invalidValues":
            return tuple(self.argument.get("validValues", ()))
        return tuple(self.argument) if self.name == "enum" else ()

    def value_for(self, violations: int, rows: int) -> Fraction:
        """Return what is compared with the limit: the number of violating rows, or their percentage."""
        return Fraction(100 * violations, max(rows, 1)) if self.limit.percent else Fraction(violations)
