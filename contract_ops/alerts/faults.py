"""Say what a failure shows to be wrong with its data, and which faults upstream would explain it.

Both are stored with the failure, so that `alerts.upstream` can match them from the store alone.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from contract_ops.contracts.model import Contract, Table, iter_field_paths
from contract_ops.contracts.reconciliation import find_table
from contract_ops.contracts.upstream import file_of_reference, load_referenced
from contract_ops.model.incidents import Fault, FaultKind, Suspect
from contract_ops.model.results import AGE_RULES, Result
from contract_ops.rules.plan import plan_rules
from contract_ops.rules.rule import Rule

_UNREADABLE = (FaultKind.UNREADABLE,)
_MISSING_ROWS = (FaultKind.MISSING_ROWS,)
_EXTRA_ROWS = (FaultKind.EXTRA_ROWS,)
_BAD_VALUES = (FaultKind.BAD_VALUES,)

# Any other rule, and any other cause of drift, shows bad values in the fields that it reads.
_KINDS_BY_RULE = {
    **dict.fromkeys(("source", "present"), _UNREADABLE),
    **dict.fromkeys((*AGE_RULES, "wellFormed", "rejectionRate"), _MISSING_ROWS),
    **dict.fromkeys(("primaryKey", "unique", "duplicateValues"), _EXTRA_ROWS),
    **dict.fromkeys(("undeclared", "errorBudget"), ()),
}
_KINDS_BY_DRIFT_CAUSE = {"volume_drop": _MISSING_ROWS, "volume_jump": _EXTRA_ROWS, "duplicates": _EXTRA_ROWS}
_AGGREGATE_RULES = ("metric", "reconcile", "sql")  # too few or too many rows change their value too
_AGGREGATE_DRIFT_CAUSES = ("total_drop", "total_jump", "category_gone", "unexplained")


@dataclass(frozen=True)
class _Link:
    """One way in which a contract depends on another."""

    contract: str
    major: int | None = None  # None for any
    object: str | None = None  # the other's object, or None for any
    fields: tuple[str, ...] = ()  # those that the rule reads there
    rule: Rule | None = None  # the foreign key or the reconciliation, or None for an id in `upstream`

    @property
    def supplies_rows(self) -> bool:
        """Whether the contract's rows are made from the other's, and do not just refer to them."""
        return self.rule is None or self.rule.name == "reconcile"


class FaultFinder:
    """Describes the failures of one contract on one server."""

    def __init__(self, contract: Contract, server: str | None) -> None:
        self._rules = {rule.id: rule for rule in plan_rules(contract, server)}
        self._links = list(_list_links(contract, self._rules))

    def find_fault(self, result: Result) -> Fault | None:
        """Return what a failure shows of its data, or None if that is nothing that could reach a dependant."""
        kinds, fields = self._find_kinds(result), self._list_fields(result)
        if result.status == "error" and kinds != _UNREADABLE:
            return None
        if kinds == _BAD_VALUES and not fields:  # such as `count(*)`
            kinds = (*_MISSING_ROWS, *_EXTRA_ROWS) if result.rule in ("metric", "reconcile") else ()
        is_about_fields = kinds in (_BAD_VALUES, _UNREADABLE)
        return Fault(kinds, result.object, fields if is_about_fields else ()) if kinds else None

    def list_suspects(self, result: Result) -> tuple[Suspect, ...]:
        """Return the faults upstream that would explain a failure."""
        rule = self._find_rule(result)
        own_links = [link for link in self._links if rule and link.rule is rule]
        suspects = []
        for link in own_links or self._links:
            is_same_object = not (link.rule and link.rule.table) or link.rule.table.name == result.object
            kinds = _list_kinds_across(link, result) if own_links else self._list_kinds_passed_on(link, result)
            if kinds and is_same_object:
                fields = link.fields if own_links else self._list_related_fields(link, result)
                suspects.append(Suspect(link.contract, link.major, Fault(kinds, link.object, fields)))
        return tuple(dict.fromkeys(suspects))

    def _list_kinds_passed_on(self, link: _Link, result: Result) -> tuple[FaultKind, ...]:
        """Return the kinds of fault upstream that would explain the failure of a rule on the contract's own data."""
        if result.rule == "source":
            return _UNREADABLE
        if result.status == "error":
            return ()
        kinds = self._find_kinds(result)
        if result.rule == "errorBudget" or (kinds == _MISSING_ROWS and result.rule != "wellFormed"):
            return (*_UNREADABLE, *_MISSING_ROWS)
        if not link.supplies_rows:
            return ()
        if result.rule in _AGGREGATE_RULES or (result.rule == "drift" and result.cause in _AGGREGATE_DRIFT_CAUSES):
            return tuple(FaultKind)
        return kinds if kinds in (_EXTRA_ROWS, _BAD_VALUES, _UNREADABLE) else ()

    def _list_related_fields(self, link: _Link, result: Result) -> tuple[str, ...]:
        """Return the fields upstream that a failure's own come from: those of their names, or reconciled with them."""
        if not link.supplies_rows or self._find_kinds(result) == _MISSING_ROWS:
            return ()
        fields = self._list_fields(result)
        is_reconciled = link.rule and set(fields) & set(_list_fields_of_rule(link.rule))
        return (*fields, *link.fields) if is_reconciled else fields

    def _find_kinds(self, result: Result) -> tuple[FaultKind, ...]:
        """Return the kind of fault that a failure is, if it is any."""
        if result.rule == "drift":
            return _KINDS_BY_DRIFT_CAUSE.get(result.cause or "", _BAD_VALUES)
        if result.rule == "rowCount" and (rule := self._find_rule(result)):
            return _MISSING_ROWS if _needs_more_rows(rule, result.value or 0) else _EXTRA_ROWS
        return _KINDS_BY_RULE.get(result.rule, _BAD_VALUES)

    def _list_fields(self, result: Result) -> tuple[str, ...]:
        """Return the paths of the fields that a result is about."""
        if result.field:
            return (result.field,)
        rule = self._find_rule(result)
        return _list_fields_of_rule(rule) if rule else ()

    def _find_rule(self, result: Result) -> Rule | None:
        """Return a result's rule, or None for one that the contract does not declare."""
        return self._rules.get(result.planned_id or result.id)


def _list_kinds_across(link: _Link, result: Result) -> tuple[FaultKind, ...]:
    """Return the kinds of fault on the other side that would explain a failing foreign key or reconciliation."""
    if result.status == "error":
        return _UNREADABLE
    return tuple(kind for kind in FaultKind if link.supplies_rows or kind is not FaultKind.EXTRA_ROWS)


def _needs_more_rows(rule: Rule, rows: float) -> bool:
    """Return whether some greater number of rows would meet a `rowCount` rule."""
    counts = (Fraction(bound) + step for bound in rule.limit.bounds for step in (0, 1))
    return any(count > rows and rule.limit.is_met_by(count) for count in counts)


def _list_links(contract: Contract, rules: Mapping[str, Rule]) -> Iterator[_Link]:
    """Yield a link for each id in `upstream`, and each foreign key and reconciliation that names another contract."""
    yield from (_Link(name) for name in contract.upstream if name != contract.id)
    referenced = load_referenced(contract)
    for rule in rules.values():
        if rule.name in ("foreignKey", "reconcile") and (link := _follow_reference(contract, rule, referenced)):
            yield link


def _follow_reference(contract: Contract, rule: Rule, referenced: Mapping[Path, Contract]) -> _Link | None:
    """Return the link that a foreign key or a reconciliation makes, or None if it leads to no other contract."""
    targets = rule.argument if rule.name == "foreignKey" else [rule.argument.get("against", "")]
    file = file_of_reference(contract, targets[0]) if targets else None
    other = referenced.get(file) if file else None
    if not other:
        return None
    names = [target.rpartition("#")[2] for target in targets]
    if rule.name == "foreignKey":
        keys = [key for name in names if (key := other.resolve(name))]
        table, fields = keys[0].table if keys else None, tuple(key.field.path for key in keys)
    else:
        table = find_table(other, names[0])
        fields = _list_fields_named_in(rule.argument["againstExpression"], table)
    return _Link(other.id, other.major, table.name, fields, rule) if table else None


def _list_fields_of_rule(rule: Rule) -> tuple[str, ...]:
    """Return the paths of a rule's key or its groups, and of the fields that its SQL names."""
    keys = (field_path[-1].path for field_path in rule.key_paths)
    arguments = rule.argument if isinstance(rule.argument, Mapping) else {}
    named = _list_fields_named_in(arguments.get("expression") or arguments.get("query") or "", rule.table)
    return tuple(dict.fromkeys((*keys, *named)))


def _list_fields_named_in(sql: str, table: Table | None) -> tuple[str, ...]:
    """Return the paths of the innermost fields whose names occur in some SQL as whole words."""

    def is_named(name: str) -> bool:
        return bool(name and re.search(rf"(?<!\w){re.escape(name)}(?![\w(])", sql, re.IGNORECASE))

    named = [path for path in iter_field_paths(table.fields if table else ()) if all(is_named(f.column) for f in path)]
    outer = {field for path in named for field in path[:-1]}
    return tuple(path[-1].path for path in named if path[-1] not in outer)
