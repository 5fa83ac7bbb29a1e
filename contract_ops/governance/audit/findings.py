"""The values that an audit returns: recommendations, findings, and the audit of one contract that holds them."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from datetime import date
from typing import Any, Literal

from contract_ops.contracts.model import Contract, FieldKey
from contract_ops.rules.rule import Rule

Action = Literal["relax", "tighten", "demote", "promote", "remove", "add"]
FieldUse = Literal["critical", "read", "unused", "unknown"]


@dataclass(frozen=True, kw_only=True)
class Recommendation:
    """A proposed change to one rule or, if `rule` is None, to a field."""

    action: Action
    object: str | None
    field: str | None
    evidence: str
    change: str  # what to do, in words
    rule: Rule | None = None
    limit: tuple[float, ...] = ()  # the new one: a percentage, seconds, or the least and the most rows
    automatic: bool = True  # whether `--write` can make the change
    not_before: date | None = None
    pain: float = 0.0  # a score of the incidents, failing days and bad rows that the change would end
    priority: float = 0.0  # the highest is listed first

    @property
    def subject(self) -> str:
        """The object and the field, as `orders.total`."""
        return ".".join(part for part in (self.object, self.field) if part)

    @property
    def phase(self) -> int:
        """1 if `--write` can make the change now, and 2 if it needs a person or has to wait."""
        return 1 if self.automatic and not self.not_before else 2

    def to_dict(self) -> dict[str, Any]:
        """Return the recommendation as the `audit` command prints it in JSON."""
        return {
            "action": self.action,
            "object": self.object,
            "field": self.field,
            "evidence": self.evidence,
            "change": self.change,
            "phase": self.phase,
            "rule": self.rule.id if self.rule else None,
            "priority": round(self.priority, 2),
        }


@dataclass(frozen=True)
class AuditFinding:
    """Something to know or to fix, which no change to a rule or an SLA would settle."""

    kind: str
    subject: str
    message: str


@dataclass(frozen=True)
class Audit:
    """Everything that an audit found about one contract."""

    contract: Contract
    uses: dict[FieldKey, FieldUse]
    recommendations: list[Recommendation]
    findings: list[AuditFinding]
    earned_maturity: str
    next_level_needs: str | None  # what the next level of maturity requires, in words
    remarks: list[str] = dataclasses.field(default_factory=list)  # on the limits of the evidence
    unparsed_runs: dict[str, int] = dataclasses.field(default_factory=dict)  # by query shape, most frequent first

    def to_dict(self) -> dict[str, Any]:
        """Return the audit as the `audit` command prints it in JSON."""
        return {
            "contract": self.contract.id,
            "fields": [{"object": table, "field": path, "use": use} for (table, path), use in self.uses.items()],
            "proposals": [recommendation.to_dict() for recommendation in self.recommendations],
            "findings": [vars(finding) for finding in self.findings],
            "maturity": {"declared": self.contract.change_policy.maturity, "earned": self.earned_maturity},
            "remarks": self.remarks,
            "unparsed": [{"query": shape, "runs": runs} for shape, runs in self.unparsed_runs.items()],
        }
