"""One thing that a contract asks of its data."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto
from fractions import Fraction
from typing import Any

from contract_ops.contracts.model import Field, FieldPath, Severity, Table
from contract_ops.contracts.thresholds import NONE_ALLOWED, Limit
from contract_ops.model.measurements import Unmeasured


class MeasureKind(Enum):
    """How a rule is measured."""

    SCHEMA = auto()  # from the columns and files alone
    ROWS = auto()  # by counting the rows that one predicate picks
    ROW_COUNT = auto()
    KEY = auto()
    FOREIGN_KEY = auto()
    CONDITION = auto()
    SQL = auto()
    FRESHNESS = auto()
    PROFILE = auto()  # against history
    ERROR_BUDGET = auto()  # from a promise's earlier verdicts
    NONE = auto()


@dataclass(frozen=True, kw_only=True, eq=False)
class Rule:
    id: str = ""
    name: str  # the `rule` of its results
    kind: MeasureKind
    table: Table | None
    field_path: FieldPath = ()
    key_paths: tuple[FieldPath, ...] = ()  # the fields of a key or a reference
    argument: Any = None
    limit: Limit = NONE_ALLOWED
    severity: Severity = "error"
    windowed: bool = False
    unmeasured: Unmeasured | None = None  # known from the contract alone
    declared_id: str | None = None
    description: str | None = None
    runbook: str | None = None
    line: int = 0

    @property
    def field(self) -> Field | None:
        return self.field_path[-1] if self.field_path else None

    @property
    def needed_paths(self) -> tuple[FieldPath, ...]:
        return self.key_paths or ((self.field_path,) if self.field_path else ())

    @property
    def allowed_values(self) -> tuple[Any, ...]:
        """The values that an `enum` or `invalidValues` rule lists. It is empty for any other rule."""
        if self.name == "invalidValues":
            return tuple(self.argument.get("validValues", ()))
        return tuple(self.argument) if self.name == "enum" else ()

    def value_for(self, violations: int, rows: int) -> Fraction:
        return Fraction(100 * violations, max(rows, 1)) if self.limit.percent else Fraction(violations)
