"""What an audit finds."""

from __future__ import annotations

from dataclasses import dataclass
from dataclasses import field as default
from datetime import date
from typing import Any, Literal

from contract_ops.contracts.model import Contract
from contract_ops.rules.rule import Rule

Action = Literal["relax", "tighten", "demote", "promote", "remove", "add"]
FieldUse = Literal["critical", "read", "unused", "unknown"]
FieldKey = tuple[str, str]  # an object, and a field's path


@dataclass(frozen=True, kw_only=True)
class Recommendation:
    action: Action
    object: str | None
    field: str | None
    evidence: str
    change: str  # what to do, in words
    rule: Rule | None = None
    limit: tuple[float, ...] = ()  # the new one, in percent, seconds, or rows from and to
    automatic: bool = True  # whether `--write` can make it
    not_before: date | None = None
    pain: float = 0.0
    priority: float = 0.0

    @property
    def subject(self) -> str:
        return ".".join(part for part in (self.object, self.field) if part)

    @property
    def phase(self) -> int:
        return 1 if self.automatic and not self.not_before else 2

    def to_dict(self) -> dict[str, Any]:
        named = {name: getattr(self, name) for name in ("action", "object", "field", "evidence", "change", "phase")}
        return named | {"rule": self.rule and self.rule.id, "priority": round(self.priority, 2)}


@dataclass(frozen=True)
class AuditFinding:
    """Something to know or to mend, which no change of a promise would settle."""

    kind: str
    subject: str
    message: str


@dataclass(frozen=True)
class Audit:
    contract: Contract
    uses: dict[FieldKey, FieldUse]
    recommendations: list[Recommendation]
    findings: list[AuditFinding]
    earned: str
    lacking: str | None  # for the next rung
    remarks: list[str] = default(default_factory=list)  # on the evidence itself
    unparsed: dict[str, int] = default(default_factory=dict)  # runs, by shape

    def to_dict(self) -> dict[str, Any]:
        return {
            "contract": self.contract.id,
            "fields": [{"object": table, "field": path, "use": use} for (table, path), use in self.uses.items()],
            "proposals": [proposal.to_dict() for proposal in self.recommendations],
            "findings": [vars(finding) for finding in self.findings],
            "maturity": {"declared": self.contract.change_policy.maturity, "earned": self.earned},
            "remarks": self.remarks,
            "unparsed": [{"query": shape, "runs": runs} for shape, runs in self.unparsed.items()],
        }
