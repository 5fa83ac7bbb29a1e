"""Which rules can reject a single row, and what a rejected row is told. `split` and `RecordValidator` share this."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from fractions import Fraction

from contract_ops.contracts.model import Contract, Table
from contract_ops.contracts.rule_catalog import CATALOG, MeasureKind
from contract_ops.rules import messages
from contract_ops.rules.rule import Rule

# The rules whose measurement is a count of violating rows.
ROW_LEVEL_KINDS = (MeasureKind.ROWS, MeasureKind.CONDITION, MeasureKind.KEY, MeasureKind.FOREIGN_KEY)
_ONE_ROW_AS_PERCENT = Fraction(1, 10**12)  # of a batch larger than any real one


@dataclass(frozen=True)
class Violation:
    """A rule that a row broke. It holds none of the row's values."""

    id: str
    field: str | None
    rule: str
    message: str

    @classmethod
    def of(cls, rule: Rule) -> Violation:
        """Return the violation that any row which breaks this rule gets."""
        field = rule.field.path if rule.field else None
        expected = "the column to be there" if rule.name == "present" else messages.describe_expectation(rule)
        return cls(rule.id, field, rule.name, f"expected {expected}")

    def to_dict(self) -> dict[str, str | None]:
        """Return the violation as it appears in a dead letter."""
        return asdict(self)


def rejection_rate_rule(contract: Contract, table: Table) -> Rule:
    """Return the rule on the share of rows that a split rejects. Only a split measures it, so it is in no plan."""
    runbook = table.runbook or contract.runbook
    return Rule(
        id=f"{table.name}.rejectionRate", name="rejectionRate", kind=MeasureKind.NONE, table=table, runbook=runbook
    )


def has_failing_rows(rule_name: str) -> bool:
    """Return whether the rules of a name count rows that can be listed, as `failed-rows` does."""
    return rule_name == "wellFormed" or (rule_name in CATALOG and CATALOG[rule_name].kind in ROW_LEVEL_KINDS)


def rejects_rows(rule: Rule) -> bool:
    """Return whether a row that breaks this rule is rejected.

    A warning lets its row pass, and a rule that tolerates some bad rows is about the batch, not about any one row.
    """
    if rule.kind not in ROW_LEVEL_KINDS or rule.severity != "error":
        return False
    one_bad_row = _ONE_ROW_AS_PERCENT if rule.limit.percent else 1
    return rule.limit.is_met_by(0) and not rule.limit.is_met_by(one_bad_row)
