"""Which rules judge a single row, and what a row is told when it breaks one."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from fractions import Fraction

from contract_ops.contracts.model import Contract, Table
from contract_ops.rules import messages
from contract_ops.rules.rule import MeasureKind, Rule

ROW_LEVEL_KINDS = (MeasureKind.ROWS, MeasureKind.CONDITION, MeasureKind.KEY, MeasureKind.FOREIGN_KEY)
_LEAST_PERCENT = Fraction(1, 10**12)


@dataclass(frozen=True)
class Violation:
    """A rule that a row broke. It holds none of the row's values."""

    id: str
    field: str | None
    rule: str
    message: str

    @classmethod
    def of(cls, rule: Rule) -> Violation:
        return cls(
            rule.id,
            rule.field.path if rule.field else None,
            rule.name,
            f"expected {messages.describe_expectation(rule)}",
        )

    def to_dict(self) -> dict[str, str | None]:
        return asdict(self)


def rejection_rate_rule(contract: Contract, table: Table) -> Rule:
    """The share of rows that a split rejects. Only a split measures it, so it is in no plan."""
    name, runbook = "rejectionRate", table.runbook or contract.runbook
    return Rule(id=f"{table.name}.{name}", name=name, kind=MeasureKind.NONE, table=table, runbook=runbook)


def rejects_rows(rule: Rule) -> bool:
    """A warning lets its row pass, and a rule with a tolerance judges the batch."""
    one = _LEAST_PERCENT if rule.limit.percent else 1
    return (
        rule.kind in ROW_LEVEL_KINDS
        and rule.severity == "error"
        and rule.limit.is_met_by(0)
        and not rule.limit.is_met_by(one)
    )
