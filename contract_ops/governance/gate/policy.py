"""Decide whether the changes to a contract may be merged.

A breaking change blocks the merge unless an exemption applies: nobody uses what changed, all who do have approved,
the old major version stays in service, or the notice period has run out. Everything that protects consumers is read
from the old contract, so that a change cannot exempt itself.
"""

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
from contract_ops.governance.gate.change_types import PROTECTED_DIRECTIONS, Bump, Change
from contract_ops.governance.gate.compare import compare_contracts
from contract_ops.governance.gate.policy_changes import gives_full_notice

MAX_CONSUMERS_SHOWN = 20

_ENDS_ALL_FIELDS = (change_types.CONTRACT_REMOVED, change_types.CONTRACT_RETIRED, change_types.OBJECT_REMOVED)
_ADD_AN_APPROVAL = "add an entry to changePolicy.approvals"


@dataclass(frozen=True)
class AssessedChange:
    """A change, with whom it affects and whether it blocks the merge."""

    change: Change
    breaking: bool
    bump: Bump
    consumers: tuple[str, ...] = ()
    missing_approvals: tuple[str, ...] = ()  # the consumers whose approval would let it through
    blocks: bool = False
    remedy: str | None = None  # how to get it through, or why it is let through

    @property
    def subject(self) -> str:
        """What changed, as `object.field` or `object`. It is empty for a change to the contract itself."""
        return ".".join(part for part in (self.change.object, self.change.field) if part)

    def to_dict(self) -> dict[str, Any]:
        """Return the change as it is printed in JSON and stored."""
        return {
            "rule": self.change.type.name,
            "object": self.change.object,
            "field": self.change.field,
            "breaking": self.breaking,
            "consumers": list(self.consumers),
            "message": self.change.message,
            "blocks": self.blocks,
            "review": self.change.type.needs_review,
            "remedy": self.remedy,
        }


@dataclass(frozen=True)
class GateResult:
    """The gate's decision on one contract. `old` is None for a new contract, and `new` for a removed one."""

    old: Contract | None
    new: Contract | None
    changes: Sequence[AssessedChange]  # the most serious first
    version_error: str | None = None
    report_only: bool = False  # the contract's maturity is ad-hoc, so nothing blocks

    @property
    def contract(self) -> Contract:
        """The new contract, or the old one if it was removed."""
        contract = self.new or self.old
        assert contract
        return contract

    @property
    def bump(self) -> Bump:
        """The largest version bump that any of the changes needs."""
        return max((change.bump for change in self.changes), default=Bump.NONE)

    @property
    def blocked(self) -> bool:
        """Whether the merge must be stopped."""
        if self.report_only:
            return False
        return bool(self.version_error) or any(change.blocks for change in self.changes)

    def to_dict(self) -> dict[str, Any]:
        """Return the result as it is printed in JSON and stored."""
        return {
            "contract": self.contract.id,
            "verdict": "blocked" if self.blocked else "allowed",
            "bump": str(self.bump),
            "changes": [change.to_dict() for change in self.changes],
            "old_version": self.old and self.old.version,
            "new_version": self.new and self.new.version,
            "version_fault": self.version_error,
        }


@dataclass(frozen=True)
class ContractChange:
    """A proposed new version of a contract, or its removal, with all that the gate needs to evaluate it."""

    old: Contract
    new: Contract | None
    today: date
    compatibility: str | None = None  # overrides that of the old contract
    keeps_old_version: bool = False  # the old major version stays in service beside the new one
    successor: Contract | None = None  # another major version, whose approvals count if this one is removed
    existing_approvals: Sequence[Approval] = ()  # those that its other major versions already had
    observed_consumers: Sequence[Consumer] = ()  # readers that are not registered
    has_version: bool = True  # a producer's own schema has none
    broken_references: Sequence[Change] = ()  # the foreign keys of other contracts that the change breaks
    found_changes: Sequence[Change] | None = None  # in place of those between `old` and `new`

    def evaluate(self) -> GateResult:
        """Compare the two versions, assess each change, and check the new version number."""
        if self.found_changes is not None:
            changes = self.found_changes
        elif self.new:
            changes = compare_contracts(self.old, self.new, self.today)
        else:
            changes = [Change(change_types.CONTRACT_REMOVED, "the contract was removed")]
        assessed = [self._assess(change) for change in changes]
        assessed += [self._assess_broken_reference(change) for change in self.broken_references]
        assessed.sort(key=lambda change: (not change.blocks, not change.breaking, -change.bump))
        result = GateResult(self.old, self.new, assessed, report_only=self.old.change_policy.maturity == "ad-hoc")
        return replace(result, version_error=self._find_version_error(result.bump))

    def _assess(self, change: Change) -> AssessedChange:
        """Decide whether one change is breaking, and whom it affects."""
        affected = self._find_affected_consumers(change)
        protected = PROTECTED_DIRECTIONS[self.compatibility or self.old.change_policy.compatibility]
        if not change.type.removes_protection and not change.type.breaks & protected:
            return _assess_compatible(change, affected)
        if stage := self._unprotected_stage(change):
            remedy = f"allowed: it was {stage}"
            return AssessedChange(change, breaking=False, bump=change.type.bump, consumers=affected, remedy=remedy)
        return self._assess_breaking(change, affected)

    def _assess_broken_reference(self, change: Change) -> AssessedChange:
        """Assess the breaking of another contract's foreign key, which only that contract's approval exempts."""
        referrer = str(change.consumer)
        assessed = AssessedChange(change, breaking=True, bump=change.type.bump, consumers=(referrer,))
        if any(approval.consumer == referrer for approval in self._find_approvals(change)):
            return replace(assessed, remedy=f"allowed: approved by {referrer}")
        remedy = f"change or remove that foreign key in {referrer}"
        if self.new:
            remedy += f"; or get an entry in changePolicy.approvals from {referrer}"
        return replace(assessed, missing_approvals=(referrer,), blocks=True, remedy=remedy)

    def _find_affected_consumers(self, change: Change) -> tuple[str, ...]:
        """Return the names of the registered and the observed consumers that use what changed."""
        consumers = [*self.old.consumers, *self.observed_consumers]
        if change.consumer:
            names = [consumer.name for consumer in consumers if consumer.name == change.consumer]
        else:
            path = None if change.type.affects_whole_object else change.field
            places = [(change.object, path), *change.other_places]
            names = [
                consumer.name
                for consumer in consumers
                if any(consumer_uses(self.old, consumer, *place) for place in places)
            ]
        return tuple(dict.fromkeys(names))

    def _unprotected_stage(self, change: Change) -> str | None:
        """Return "experimental" or "retired" if what changed was so, and therefore free to change."""
        is_experimental = any(field.lifecycle.stage == "experimental" for field in self._old_field_path(change))
        if is_experimental and not change.type.affects_whole_object:
            return "experimental"
        return "retired" if self.old.status == "retired" else None

    def _assess_breaking(self, change: Change, affected: tuple[str, ...]) -> AssessedChange:
        """Decide whether a breaking change is exempt, or blocks the merge."""
        approvers = {approval.consumer for approval in self._find_approvals(change)}
        missing = tuple(name for name in affected if name not in approvers)
        bump = change.type.bump if change.type.removes_protection else Bump.MAJOR
        assessed = AssessedChange(change, breaking=True, bump=bump, consumers=affected)
        exemption = self._consumer_exemption(change, affected, missing) or self._transition_exemption(change)
        if not exemption:
            return replace(assessed, missing_approvals=missing, blocks=True, remedy=self._remedy_for(change, missing))
        if change.type.removes_protection or not self.new:
            return replace(assessed, remedy=f"allowed: {exemption}")
        return replace(assessed, remedy=f"allowed in a major version: {exemption}")

    def _consumer_exemption(self, change: Change, affected: Sequence[str], missing: Sequence[str]) -> str | None:
        """Return why a breaking change is allowed if no consumer uses what changed, or all who do have approved.

        With no consumer registered, everything counts as used, and only the removal of a protection can be approved.
        """
        if missing:
            return None
        if self.old.consumers:
            return f"approved by {join_limited(affected)}" if affected else "no registered consumer uses it"
        if change.type.removes_protection and self._find_approvals(change):
            return "it has an approval"
        return None

    def _transition_exemption(self, change: Change) -> str | None:
        """Return why a breaking change is allowed if consumers can keep the old version, or have had their notice."""
        old_version_suffices = not change.type.removes_protection or change.type is change_types.CONSUMER_DROPPED
        if self.keeps_old_version and old_version_suffices:
            return f"version {self.old.major} stays beside it"
        field_paths = self._fields_needing_notice(change)
        if field_paths and all(map(self._has_notice_run_out, field_paths)):
            return "its notice has run out"
        return None

    def _fields_needing_notice(self, change: Change) -> list[FieldPath]:
        """Return the fields whose sunsets would together exempt a change. It is empty if no notice can."""
        if change.type in _ENDS_ALL_FIELDS:
            tables = [table for table in self.old.tables if change.object in (None, table.name)]
            return [(field,) for table in tables for field in table.fields]
        return [] if change.type.removes_protection else [self._old_field_path(change)]

    def _has_notice_run_out(self, field_path: FieldPath) -> bool:
        """Return whether a field, or one that contains it, was given full notice and has reached its sunset."""
        notice_period = self.old.change_policy.notice_period
        lifecycles = [field.lifecycle for field in field_path]
        return any(
            gives_full_notice(lifecycle, notice_period) and lifecycle.sunset_on <= self.today
            for lifecycle in lifecycles
            if lifecycle.sunset_on
        )

    def _remedy_for(self, change: Change, missing: Sequence[str]) -> str:
        """Return the ways in which a blocked change could get through, as one sentence."""
        get_approvals = f"get an entry in changePolicy.approvals from {join_limited(missing, MAX_CONSUMERS_SHOWN)}"
        if change.type is change_types.CONTRACT_REMOVED:
            approval = get_approvals if missing else _ADD_AN_APPROVAL
            return f"first set 'status: retired' and {approval}; then remove the file"
        remedies = [get_approvals] if missing else []
        if change.type.removes_protection:
            if not self.old.consumers:
                remedies.append(_ADD_AN_APPROVAL)
            return "; or ".join(remedies)
        if not self.old.consumers:  # and until then, no approval lets it through
            remedies = ["register the consumers first, as with none everything counts as used"]
        if deprecation := self._deprecation_remedy(change):
            remedies.insert(0, deprecation)
        remedies.append(f"keep version {self.old.major} beside the new one")
        return "; or ".join(remedies)

    def _deprecation_remedy(self, change: Change) -> str | None:
        """Return how deprecating the changed field would get a change through, or None if that does not apply."""
        field_path = self._old_field_path(change)
        if not field_path:
            return None
        lifecycle = field_path[-1].lifecycle
        notice_period = self.old.change_policy.notice_period
        if gives_full_notice(lifecycle, notice_period):
            return f"wait for its sunset on {lifecycle.sunset_on}"
        if change.type.affects_whole_object or change.type in change_types.QUALITY_RULE_CHANGES:
            return None
        deprecate = f"deprecate this one with {format_duration(notice_period)} of notice, and wait"
        return deprecate if change.type is change_types.FIELD_REMOVED else f"add a new field, {deprecate}"

    def _find_approvals(self, change: Change) -> list[Approval]:
        """Return the approvals that cover a change.

        An approval is for one version. One that names no version counts only in the pull request that adds it.
        """
        contract = self.new or self.successor
        if not contract:
            return []
        existing = [*self.old.change_policy.approvals, *self.existing_approvals]
        approvals = []
        for approval in contract.change_policy.approvals:
            is_for_this_version = approval.version in (None, contract.version)
            is_left_over = approval in existing and approval.version in (None, self.old.version)
            if is_for_this_version and not is_left_over and _approval_covers(approval, change):
                approvals.append(approval)
        return approvals

    def _find_version_error(self, needed: Bump) -> str | None:
        """Return what is wrong with the new version number, if anything.

        A major bump is always enforced, and a smaller one only where the contract's maturity is strict.
        """
        if not self.new:
            return None
        if not self.has_version:
            return "change the contract first, in a new major version" if needed is Bump.MAJOR else None
        old_version = self.old.version
        new_version = self.new.version
        if _parse_version(new_version) < _parse_version(old_version):
            return f"the version went down from {old_version} to {new_version}"
        is_enforced = needed is Bump.MAJOR or self.old.change_policy.maturity == "strict"
        if is_enforced and _bump_between(old_version, new_version) < needed:
            return f"these changes need a {needed} version: {bump_version(old_version, needed)}, not {new_version}"
        return None

    def _old_field_path(self, change: Change) -> FieldPath:
        """Return the changed field in the old contract, or an empty path if the change is to no such field."""
        for table in self.old.tables:
            if change.field and table.name == change.object:
                for field_path in iter_field_paths(table.fields):
                    if field_path[-1].path == change.field:
                        return field_path
        return ()


def evaluate_new_contract(contract: Contract) -> GateResult:
    """Return the result for a contract that has no earlier version, which is always allowed."""
    change = Change(change_types.CONTRACT_ADDED, "the contract is new")
    return GateResult(None, contract, [AssessedChange(change, breaking=False, bump=Bump.MINOR)])


def _assess_compatible(change: Change, affected: tuple[str, ...]) -> AssessedChange:
    """Assess a change that the compatibility mode allows. Consumers are named only if it could matter to them."""
    concerns_consumers = change.type.breaks or change.type.needs_review or change.type is change_types.FIELD_DEPRECATED
    review = "check that by hand" if change.type is change_types.NOT_COMPARED else "check that the meaning is the same"
    return AssessedChange(
        change,
        breaking=False,
        bump=change.type.bump,
        consumers=affected if concerns_consumers else (),
        remedy=review if change.type.needs_review else None,
    )


def _approval_covers(approval: Approval, change: Change) -> bool:
    """Return whether an approval names no field, a changed object, or a changed field or one that contains it."""
    if approval.field is None:
        return True
    return any(
        approval.field == object_name or is_within(path, approval.field.removeprefix(f"{object_name}."))
        for object_name, path in ((change.object, change.field), *change.other_places)
    )


def bump_version(version: str, bump: Bump) -> str:
    """Return the semantic version that follows `version` after a bump."""
    major, minor, patch = _parse_version(version)
    next_versions = {
        Bump.MAJOR: f"{major + 1}.0.0",
        Bump.MINOR: f"{major}.{minor + 1}.0",
        Bump.PATCH: f"{major}.{minor}.{patch + 1}",
    }
    return next_versions.get(bump, version)


def _bump_between(old: str, new: str) -> Bump:
    """Return the most significant part in which two versions differ."""
    parts = zip((Bump.MAJOR, Bump.MINOR, Bump.PATCH), _parse_version(old), _parse_version(new), strict=True)
    return next((bump for bump, old_number, new_number in parts if old_number != new_number), Bump.NONE)


def _parse_version(version: str) -> tuple[int, ...]:
    """Return a version's major, minor and patch numbers. Any that it lacks is 0."""
    match = re.search(r"([0-9]{1,9})(?:\.([0-9]{1,9}))?(?:\.([0-9]{1,9}))?", version)
    return tuple(int(number or 0) for number in match.groups()) if match else (0, 0, 0)
