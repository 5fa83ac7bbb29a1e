"""Decide whether a contract's changes may be merged. All that protects consumers is read from the old side."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

from contract_ops.common.formatting import format_duration, join_limited
from contract_ops.contracts.model import Approval, Consumer, Contract, FieldPath, iter_field_paths
from contract_ops.contracts.usage import consumer_uses, is_within
from contract_ops.governance.gate import change_types
from contract_ops.governance.gate.change_types import MODES, Bump, Change
from contract_ops.governance.gate.compare import compare_contracts


@dataclass(frozen=True)
class AssessedChange:
    change: Change
    breaking: bool
    bump: Bump
    consumers: tuple[str, ...] = ()
    missing_approvals: tuple[str, ...] = ()  # those whose approval would let it through
    blocks: bool = False
    remedy: str | None = None  # the way forward, or why it is let through

    @property
    def subject(self) -> str:
        return ".".join(part for part in (self.change.object, self.change.field) if part)

    def to_dict(self) -> dict[str, Any]:
        change = self.change
        shown = {"rule": change.kind.name, "object": change.object, "field": change.field, "breaking": self.breaking}
        more = {"blocks": self.blocks, "review": change.kind.review, "remedy": self.remedy}
        return shown | {"consumers": list(self.consumers), "message": change.message} | more


@dataclass(frozen=True)
class GateResult:
    old: Contract | None
    new: Contract | None
    changes: Sequence[AssessedChange]
    version_error: str | None = None
    report_only: bool = False

    @property
    def contract(self) -> Contract:
        known = self.new or self.old
        assert known
        return known

    @property
    def bump(self) -> Bump:
        return max((finding.bump for finding in self.changes), default=Bump.NONE)

    @property
    def blocked(self) -> bool:
        return not self.report_only and bool(self.version_error or any(finding.blocks for finding in self.changes))

    def to_dict(self) -> dict[str, Any]:
        return {
            "contract": self.contract.id,
            "verdict": "blocked" if self.blocked else "allowed",
            "bump": str(self.bump),
            "changes": [finding.to_dict() for finding in self.changes],
            "old_version": self.old and self.old.version,
            "new_version": self.new and self.new.version,
            "version_fault": self.version_error,
        }


@dataclass(frozen=True)
class ContractChange:
    old: Contract
    new: Contract | None
    today: date
    compatibility: str | None = None  # overrides the old side's compatibility
    beside: bool = False  # the old major version stays in service
    successor: Contract | None = None  # of a contract that is removed; its approvals count
    standing: Sequence[Approval] = ()  # those that its other major versions already had
    observed_consumers: Sequence[Consumer] = ()  # readers that are not registered
    has_version: bool = True  # a producer's own schema has none

    def evaluate(self) -> GateResult:
        changes = (
            compare_contracts(self.old, self.new, self.today)
            if self.new
            else [Change(change_types.CONTRACT_REMOVED, "the contract was removed")]
        )
        findings = sorted(
            map(self._finding, changes), key=lambda each: (not each.blocks, not each.breaking, -each.bump)
        )
        verdict = GateResult(self.old, self.new, findings, report_only=self.old.change_policy.maturity == "ad-hoc")
        return replace(verdict, version_error=self._version_fault(verdict.bump))

    def _finding(self, change: Change) -> AssessedChange:
        kind, chain = change.kind, self._chain(change)
        affected = tuple(
            dict.fromkeys(
                each.name for each in (*self.old.consumers, *self.observed_consumers) if self._affects(change, each)
            )
        )
        breaks = kind.guard or bool(kind.breaks & MODES[self.compatibility or self.old.change_policy.compatibility])
        if not breaks:
            remedy = "check that the meaning is the same" if kind.review else None
            return AssessedChange(
                change,
                False,
                kind.bump,
                affected if kind.breaks or kind.review or kind is change_types.FIELD_DEPRECATED else (),
                remedy=remedy,
            )
        experimental = not kind.whole and any(each.lifecycle.stage == "experimental" for each in chain)
        if experimental or self.old.status == "retired":
            return AssessedChange(
                change,
                False,
                kind.bump,
                affected,
                remedy=f"allowed: it was {'experimental' if experimental else 'retired'}",
            )
        waiting = tuple(name for name in affected if not any(each.consumer == name for each in self._approvals(change)))
        finding = AssessedChange(change, True, kind.bump if kind.guard else Bump.MAJOR, affected)
        if excuse := self._excuse(change, affected, waiting):
            return replace(
                finding, remedy=f"allowed{'' if kind.guard or not self.new else ' in a major version'}: {excuse}"
            )
        return replace(finding, missing_approvals=waiting, blocks=True, remedy=self._way_forward(change, waiting))

    def _excuse(self, change: Change, affected: Sequence[str], waiting: Sequence[str]) -> str | None:
        guard = change.kind.guard
        if self.old.consumers and not affected:
            return "no registered consumer uses it"
        if self.old.consumers and not waiting:
            return f"approved by {join_limited(affected)}"
        if guard and not self.old.consumers and not waiting and self._approvals(change):
            return "it has an approval"
        if self.beside and (not guard or change.kind is change_types.CONSUMER_DROPPED):
            return f"version {self.old.major} stays beside it"
        ends = change.kind in (
            change_types.CONTRACT_REMOVED,
            change_types.CONTRACT_RETIRED,
            change_types.OBJECT_REMOVED,
        )
        tables = [table for table in self.old.tables if change.object in (None, table.name)]
        every = (
            [(field,) for table in tables for field in table.fields] if ends else [] if guard else [self._chain(change)]
        )
        return "its notice has run out" if every and all(map(self._is_sunset, every)) else None

    def _way_forward(self, change: Change, waiting: Sequence[str]) -> str:
        ways = []
        if waiting:
            ways.append(f"get an entry in changePolicy.approvals from {join_limited(waiting, 20)}")
        if not self.old.consumers:
            ways.append(
                "add an entry to changePolicy.approvals"
                if change.kind.guard
                else "register the consumers first, as with none everything counts as used"
            )
        if change.kind is change_types.CONTRACT_REMOVED:
            approval = ways[0] if waiting else "add an entry to changePolicy.approvals"
            return f"first set 'status: retired' and {approval}; then remove the file"
        if change.kind.guard:
            return "; or ".join(ways)
        chain, notice = self._chain(change), self.old.change_policy.notice_period
        life = chain[-1].lifecycle if chain else None
        if life and life.deprecated_on and life.sunset_on and life.sunset_on - life.deprecated_on >= notice:
            ways.insert(0, f"wait for its sunset on {life.sunset_on}")
        elif life and not change.kind.whole and not change.kind.name.startswith("rule-"):
            beside = "" if change.kind is change_types.FIELD_REMOVED else "add a new field, "
            ways.insert(0, f"{beside}deprecate this one with {format_duration(notice)} of notice, and wait")
        return "; or ".join([*ways, f"keep version {self.old.major} beside the new one"])

    def _version_fault(self, needed: Bump) -> str | None:
        if not self.new:
            return None
        if not self.has_version:
            return "change the contract first, in a new major version" if needed is Bump.MAJOR else None
        before, after = _numbers(self.old.version), _numbers(self.new.version)
        if after < before:
            return f"the version went down from {self.old.version} to {self.new.version}"
        made = next(
            (bump for bump, a, b in zip((Bump.MAJOR, Bump.MINOR, Bump.PATCH), before, after, strict=True) if a != b),
            Bump.NONE,
        )
        if made < needed and (needed is Bump.MAJOR or self.old.change_policy.maturity == "strict"):
            return f"these changes need a {needed} version: {bump_version(self.old.version, needed)}, not {self.new.version}"
        return None

    def _chain(self, change: Change) -> FieldPath:
        tables = (table for table in self.old.tables if table.name == change.object and change.field)
        return next(
            (chain for table in tables for chain in iter_field_paths(table.fields) if chain[-1].path == change.field),
            (),
        )

    def _affects(self, change: Change, consumer: Consumer) -> bool:
        if change.consumer:
            return consumer.name == change.consumer
        return consumer_uses(self.old, consumer, change.object, None if change.kind.whole else change.field)

    def _is_sunset(self, chain: FieldPath) -> bool:
        lives = [each.lifecycle for each in chain]
        notice = self.old.change_policy.notice_period
        return any(
            life.deprecated_on and life.sunset_on and life.deprecated_on + notice <= life.sunset_on <= self.today
            for life in lives
        )

    def _approvals(self, change: Change) -> list[Approval]:
        """An approval is for one version. One that names none counts only in the change that adds it."""
        if not (source := self.new or self.successor):
            return []
        standing = [*self.old.change_policy.approvals, *self.standing]
        return [
            each
            for each in source.change_policy.approvals
            if each.version in (None, source.version)
            and (each not in standing or each.version not in (None, self.old.version))
            and (each.field is None or self._covers(each.field, change))
        ]

    def _covers(self, named: str, change: Change) -> bool:
        path = named.removeprefix(f"{change.object}.")
        return named == change.object or is_within(change.field, path)


def added(contract: Contract) -> GateResult:
    return GateResult(
        None, contract, [AssessedChange(Change(change_types.CONTRACT_ADDED, "the contract is new"), False, Bump.MINOR)]
    )


def bump_version(version: str, bump: Bump) -> str:
    major, minor, patch = _numbers(version)
    return {
        Bump.MAJOR: f"{major + 1}.0.0",
        Bump.MINOR: f"{major}.{minor + 1}.0",
        Bump.PATCH: f"{major}.{minor}.{patch + 1}",
    }.get(bump, version)


def _numbers(version: str) -> tuple[int, ...]:
    found = re.search(r"([0-9]{1,9})(?:\.([0-9]{1,9}))?(?:\.([0-9]{1,9}))?", version)
    return tuple(int(part or 0) for part in (found.groups() if found else (0, 0, 0)))
