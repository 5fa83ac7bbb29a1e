"""Recommend changes to fields by how they are used: retire those that nobody reads, and require the critical ones."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta

from contract_ops.common.formatting import format_duration, join_limited, pluralize
from contract_ops.contracts.model import Contract, Field, FieldKey, Table, iter_field_paths
from contract_ops.contracts.rule_catalog import MeasureKind
from contract_ops.contracts.usage import is_within
from contract_ops.governance.audit.consumers import UNUSED_AFTER, ContractUsage
from contract_ops.governance.audit.findings import Action, AuditFinding, Recommendation
from contract_ops.governance.audit.history import ContractHistory
from contract_ops.governance.audit.slo_attainment import MIN_HISTORY_DAYS, covers_full_week
from contract_ops.governance.gate.quality import describe_rule
from contract_ops.governance.gate.reach import list_subjects
from contract_ops.rules.row_level import ROW_LEVEL_KINDS
from contract_ops.rules.rule import Rule
from contract_ops.rules.schema import undeclared_columns_of

# A field that a rule of these kinds reads is needed even if no query reads it.
_STRUCTURAL_KINDS = (MeasureKind.FRESHNESS, MeasureKind.FOREIGN_KEY)


@dataclass(frozen=True)
class FieldAssessor:
    """Compares what a contract demands of each field with what its consumers do with it."""

    contract: Contract
    rules: Sequence[Rule]
    usage: ContractUsage
    history: ContractHistory
    now: datetime

    def assess(self, key: FieldKey) -> Recommendation | AuditFinding | None:
        """Return a recommendation or a finding for a field that is unused, or that is critical but optional."""
        use = self.usage.classify(key)
        if use == "unused" and self.usage.is_complete:
            return self._assess_unused(key)
        if use == "critical" and _can_become_required(self.usage.fields[key]):
            return self._assess_critical_optional(key)
        return None

    def _assess_unused(self, key: FieldKey) -> Recommendation | None:
        """Recommend removing an unused field that has a sunset date, and deprecating one that has rules to meet."""
        field = self.usage.fields[key]
        rules = self._rules_reading(key)
        if self._is_structural(field, rules) or self._has_unused_parent(key):
            return None
        unread = "no query reads it"
        if not self.usage.workload.has_sql_files:
            unread += f" in {format_duration(UNUSED_AFTER)}"
        if field.lifecycle.sunset_on:
            return self._recommend_removal(key, field.lifecycle.sunset_on, f"it is deprecated, and {unread}")
        if enforced := _enforced_rule_names(rules):
            sunset = (self.now + self.contract.change_policy.notice_period).date()
            evidence = f"it is enforced ({join_limited(enforced)}), but {unread}"
            return _recommend("demote", key, evidence, f"make it optional and deprecate it; remove it on {sunset}")
        return None

    def _rules_reading(self, key: FieldKey) -> list[Rule]:
        """Return the rules that read the field or any of its members."""
        object_name, path = key
        return [
            rule
            for rule in self.rules
            if rule.table
            and rule.table.name == object_name
            and any(is_within(field_path[-1].path, path) for field_path in rule.needed_paths)
        ]

    def _is_structural(self, field: Field, rules: Sequence[Rule]) -> bool:
        """Return whether the contract itself needs the field: for its windows, its freshness or a key."""
        window = self.contract.window
        if window and any(column.field is field for column in (*window.columns, *window.updated_columns)):
            return True
        return any(rule.kind in _STRUCTURAL_KINDS or rule.name == "primaryKey" for rule in rules)

    def _has_unused_parent(self, key: FieldKey) -> bool:
        """Return whether the field is a member of an unused field, whose recommendation covers it."""
        object_name, path = key
        return any(
            self.usage.classify((object_name, other_path)) == "unused"
            for other_object, other_path in self.usage.fields
            if other_object == object_name and other_path != path and is_within(path, other_path)
        )

    def _recommend_removal(self, key: FieldKey, sunset: date, evidence: str) -> Recommendation:
        """Recommend removing a field from its sunset date on. A person must do it if other rules name the field."""
        not_before = sunset if sunset > self.now.date() else None
        dependents = _describe_dependent_rules(self.contract, self.contract.table(key[0]), self.usage.fields[key])
        change = f"remove it on {not_before}" if not_before else "remove it"
        if dependents:
            change += f", with {join_limited(dependents)}"
        return _recommend("remove", key, evidence, change, automatic=not dependents, not_before=not_before)

    def _assess_critical_optional(self, key: FieldKey) -> Recommendation | AuditFinding | None:
        """Recommend requiring an optional field that is critical, or return a finding if it recently had nulls."""
        points = self.history.null_counts.get(key, [])
        last_week = [point for point in points if points[-1].at - point.at < timedelta(days=MIN_HISTORY_DAYS)]
        evidence = f"it is optional, but critical to {join_limited(sorted(self.usage.readers_of(key)))}"
        if nulls := sum(point.value or 0 for point in last_week):
            percent = 100 * nulls / sum(point.rows or 0 for point in last_week)
            subject = ".".join(key)
            message = f"{subject}: {evidence}, and {percent:.3g}% of its values are null"
            return AuditFinding("optional_but_relied_on", subject, message)
        if covers_full_week(last_week):
            evidence += f", and it had no null in {MIN_HISTORY_DAYS} days"
            return _recommend("promote", key, evidence, "require it")
        if key in self.usage.runs_by_field:
            change = f"require it, once history shows {MIN_HISTORY_DAYS} days with no null"
            return _recommend("promote", key, evidence, change, automatic=False)
        return None


def recommend_undeclared_columns(history: ContractHistory) -> Iterator[Recommendation]:
    """Yield a recommendation to declare each column that the source emits and the contract ignores.

    An object that lacks a declared column is skipped. Its extra column may be that one renamed, which is an error.
    """
    if history.days < MIN_HISTORY_DAYS:
        return
    failures = [result for result in history.newest_results if result.status == "fail"]
    objects_lacking_columns = {result.object for result in failures if result.rule == "present"}
    for result in failures:
        if result.rule != "undeclared" or result.object in objects_lacking_columns:
            continue
        for name in undeclared_columns_of(result):
            columns = pluralize(int(result.value or 0), "column")
            yield Recommendation(
                action="add",
                object=result.object,
                field=name,
                evidence=f"the source emits it, one of {columns} that the contract ignores",
                change="declare it, or stop sending it",
                automatic=False,
            )


def _can_become_required(field: Field) -> bool:
    """Return whether the field is optional, has a name (which an array's items lack), and is not deprecated."""
    is_optional = not field.required and field.key_position is None
    return is_optional and bool(field.name) and field.lifecycle.stage != "deprecated"


def _enforced_rule_names(rules: Sequence[Rule]) -> list[str]:
    """Return the sorted names of the rules that demand more of a field's values than their type."""
    names = {rule.name for rule in rules if rule.kind in (*ROW_LEVEL_KINDS, MeasureKind.SQL)}
    return sorted(names - {"type", "physicalType"})


def _describe_dependent_rules(contract: Contract, table: Table, field: Field) -> list[str]:
    """Describe the quality rules outside a field that name it, and that would fail without it."""
    descriptions = []
    for field_path in ((), *iter_field_paths(table.fields)):
        if field in field_path:
            continue
        for rule in (field_path[-1] if field_path else table).quality:
            subjects = list_subjects(contract, table, rule.kind, field_path, rule.arguments)
            if any(field in read_path for _, read_path in subjects):
                descriptions.append(describe_rule(rule))
    return descriptions


def _recommend(
    action: Action, key: FieldKey, evidence: str, change: str, *, automatic: bool = True, not_before: date | None = None
) -> Recommendation:
    """Return a recommendation about a field."""
    object_name, path = key
    return Recommendation(
        action=action,
        object=object_name,
        field=path,
        evidence=evidence,
        change=change,
        automatic=automatic,
        not_before=not_before,
    )
