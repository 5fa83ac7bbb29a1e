"""One thing that a contract asks of its data."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto
from fractions import Fraction
from typing import Any

from contract_ops.contracts.model import Chain, Field, Severity, Table
from contract_ops.contracts.thresholds import NONE_ALLOWED, Limit
from contract_ops.model.measurements import Unmeasured


class Method(Enum):
    """How a rule is measured."""

    SHAPE = auto()  # from the columns and files alone
    ROWS = auto()  # by counting the rows that one predicate picks
    VOLUME = auto()
    KEY = auto()
    REFERENCE = auto()
    CONDITION = auto()
    SQL = auto()
    CLOCK = auto()
    PROFILE = auto()  # against history
    BUDGET = auto()  # from a promise's earlier verdicts
    NONE = auto()


@dataclass(frozen=True, kw_only=True, eq=False)
class Rule:
    id: str = ""
    name: str  # the `rule` of its results
    method: Method
    table: Table | None
    chain: Chain = ()
    keys: tuple[Chain, ...] = ()  # the fields of a key or a reference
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
        return self.chain[-1] if self.chain else None

    @property
    def needs(self) -> tuple[Chain, ...]:
        return self.keys or ((self.chain,) if self.chain else ())

    def value(self, violations: int, rows: int) -> Fraction:
        return Fraction(100 * violations, max(rows, 1)) if self.limit.percent else Fraction(violations)
