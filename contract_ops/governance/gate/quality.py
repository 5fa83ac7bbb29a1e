"""Compare the `quality` rules of two versions of an object and of its fields."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from contract_ops.common.formatting import format_number, quote_value
from contract_ops.contracts.model import Field, FieldPath, QualityRule, Table, iter_field_paths
from contract_ops.contracts.thresholds import NONE_ALLOWED
from contract_ops.governance.gate import change_types
from contract_ops.governance.gate.change_types import Change, Difference
from contract_ops.governance.gate.fields import compare_allowed_values
from contract_ops.governance.gate.limits import admits_more
from contract_ops.governance.gate.pairing import Pairing, pair_by_keys
from contract_ops.governance.gate.reach import place_rule_change
from contract_ops.governance.gate.sql_text import SQL_ARGUMENTS, SqlText, find_sql
from contract_ops.governance.gate.unrated import compare_unrated


@dataclass(frozen=True)
class _ListedRule:
    """A quality rule of either version, with what it takes to compare it with one of the other."""

    rule: QualityRule
    field_path: FieldPath  # where it is listed in its own version; empty for the object
    owner: Field | None  # the same field in the new version, if that has it
    arguments: Mapping[str, Hashable]  # without what does not matter, such as the layout of SQL

    @property
    def sql(self) -> SqlText | None:
        """The rule's condition or query, if it has one."""
        return next((value for value in self.arguments.values() if isinstance(value, SqlText)), None)

    @property
    def metric(self) -> Hashable:
        """What the rule measures, whatever its limit. SQL measures the same wherever in its object it is listed."""
        return self.rule.kind, None if self.sql else self.owner, frozenset(self.arguments.items())


def describe_rule(rule: QualityRule) -> str:
    """Return how a message refers to a quality rule, such as `the rowCount rule 'volume'`."""
    return f"the {rule.kind} rule {quote_value(rule.id)}" if rule.id else f"the {rule.kind} rule"


def compare_quality(pairing: Pairing, old: Table, new: Table) -> Iterator[Change]:
    """Yield a change for each quality rule of an object or of its fields that was removed, added or edited."""
    pairs, removed, added = _pair_rules(pairing, old, new)

    def change_to(listed: _ListedRule, difference: Difference) -> Change:
        change = Change(*difference, old.name, line=_line_in_new_version(pairing, listed, new))
        return place_rule_change(change, pairing, old, listed.rule.kind, listed.field_path, listed.rule.arguments)

    for listed in (listed for listed in removed if not _is_replaced_by_key(listed)):
        change_type = change_types.DEFINITION_REWORDED if listed.rule.kind == "text" else change_types.RULE_REMOVED
        change = change_to(listed, (change_type, f"{describe_rule(listed.rule)} was removed"))
        went_with_its_field = listed.field_path and listed.field_path[-1] not in pairing.fields
        if not went_with_its_field or change.other_places:
            yield change
    yield from _describe_added_rules(pairing, added, old, new)
    for old_listed, new_listed in pairs:
        yield from (change_to(old_listed, difference) for difference in _compare_rule(old_listed, new_listed))


def _is_replaced_by_key(listed: _ListedRule) -> bool:
    """Return whether an old rule's field has gained a `required`, `unique` or `enum` that asks at least as much."""
    rule, new = listed.rule, listed.owner
    if not new or admits_more(NONE_ALLOWED, rule.limit or NONE_ALLOWED, rule.kind):
        return False
    old = listed.field_path[-1]
    if rule.kind == "invalidValues" and rule.arguments.keys() == {"validValues"}:
        return bool(new.enum and not old.enum and all(value in rule.arguments["validValues"] for value in new.enum))
    is_gained = {"nullValues": new.required and not old.required, "duplicateValues": new.unique and not old.unique}
    return is_gained.get(rule.kind, False) and not rule.arguments


def _pair_rules(
    pairing: Pairing, old: Table, new: Table
) -> tuple[list[tuple[_ListedRule, _ListedRule]], list[_ListedRule], list[_ListedRule]]:
    """Return the pairs of an old and a new rule, the removed rules and the added ones."""
    new_rules = list(_list_rules(pairing, new))
    new_metrics = {listed.metric for listed in new_rules}
    old_rules = [
        listed if listed.metric in new_metrics else _follow_renames(pairing, listed, old)
        for listed in _list_rules(pairing, old)
    ]
    return pair_by_keys(
        old_rules,
        new_rules,
        lambda listed: (listed.owner, listed.rule.id) if listed.rule.id else None,
        lambda listed: (listed.metric, listed.rule.limit, listed.rule.severity, listed.rule.description),
        lambda listed: listed.metric,
        lambda listed: (listed.owner, listed.rule.kind),
    )


def _describe_added_rules(pairing: Pairing, added: list[_ListedRule], old: Table, new: Table) -> Iterator[Change]:
    """Yield a change for each added rule, except those of a new field, which are part of its addition."""
    old_paths = {new_field: old_field.path for old_field, new_field in pairing.fields.items()}
    for listed in added:
        message = f"{describe_rule(listed.rule)} was added"
        if not listed.owner:
            yield Change(change_types.RULE_ADDED, message, old.name, line=new.line)
        elif listed.owner in old_paths:
            yield Change(change_types.RULE_ADDED, message, old.name, old_paths[listed.owner], listed.owner.line)


def _list_rules(pairing: Pairing, table: Table) -> Iterator[_ListedRule]:
    """Yield the rules of an object of either version, and those of its fields."""
    for field_path in ((), *iter_field_paths(table.fields)):
        owner = pairing.fields.get(field_path[-1], field_path[-1]) if field_path else None
        for rule in (field_path[-1] if field_path else table).quality:
            sql = find_sql(pairing.contract_of(table), rule.kind, rule.arguments, table, field_path)
            arguments = _normalize_arguments(pairing, rule, table)
            if sql:
                del arguments[SQL_ARGUMENTS[rule.kind]]
                arguments["sql"] = sql
            yield _ListedRule(rule, field_path, owner, arguments)


def _normalize_arguments(pairing: Pairing, rule: QualityRule, table: Table) -> dict[str, Any]:
    """Return a rule's arguments with lists as sets, and with the fields that it names as the new version has them."""
    arguments = dict(rule.arguments)
    for key, value in rule.arguments.items():
        if key == "properties":
            named = [field_path[-1] if (field_path := table.find(name)) else name for name in value]
            arguments[key] = frozenset(pairing.fields.get(field, field) for field in named)
        elif key == "by" and (field_path := table.find(value)):
            arguments[key] = pairing.fields.get(field_path[-1], field_path[-1])
        elif key == "againstExpression":  # its names are the other side's, so it follows no rename here
            arguments[key] = SqlText.parse(value, table, ()).tokens
        elif isinstance(value, list | tuple):
            arguments[key] = frozenset(map(repr, value))
        elif rule.kind == "custom":
            arguments[key] = " ".join(str(value).split())
        elif not isinstance(value, Hashable):
            arguments[key] = repr(value)
    return arguments


def _follow_renames(pairing: Pairing, listed: _ListedRule, table: Table) -> _ListedRule:
    """Return an old rule with the new names in its SQL. To follow a rename is no change, but it excuses no other."""
    if not listed.sql:
        return listed
    return replace(listed, arguments={**listed.arguments, "sql": listed.sql.rename(pairing.find_new_names(table))})


def _line_in_new_version(pairing: Pairing, listed: _ListedRule, new: Table) -> int:
    """Return the line of an old rule's field in the new contract, or else that of its object."""
    new_field = pairing.fields.get(listed.field_path[-1]) if listed.field_path else None
    return (new_field or new).line


def _compare_rule(old: _ListedRule, new: _ListedRule) -> Iterator[Difference]:
    """Yield the changes to one rule's arguments, limit, severity and wording."""
    name = describe_rule(old.rule)
    yield from _compare_demand(old, new)
    yield from compare_unrated(old.rule, new.rule)
    if old.rule.severity != new.rule.severity:
        if new.rule.severity == "warning":
            yield change_types.RULE_DOWNGRADED, f"{name} is now only a warning"
        else:
            yield change_types.RULE_TIGHTENED, f"{name} is now an error"
    if (old.rule.description, old.rule.runbook) != (new.rule.description, new.rule.runbook):
        change_type = change_types.DEFINITION_REWORDED if old.rule.kind == "text" else change_types.DETAIL_CHANGED
        yield change_type, f"the words of {name} changed"


def _compare_demand(old: _ListedRule, new: _ListedRule) -> Iterator[Difference]:
    """Yield the changes to whether a rule can be enforced, or else to its arguments and its limit."""
    name = describe_rule(old.rule)
    if new.rule.unenforced and not old.rule.unenforced:
        yield change_types.RULE_REMOVED, f"{name} is no longer checked: {new.rule.unenforced.reason}"
    elif old.rule.unenforced and not new.rule.unenforced and old.rule.kind == new.rule.kind:
        yield change_types.RULE_TIGHTENED, f"{name} can now be checked"
    else:
        yield from _compare_arguments(old, new)
        yield from _compare_limit(old.rule, new.rule)


def _compare_arguments(old: _ListedRule, new: _ListedRule) -> Iterator[Difference]:
    """Yield the change to what a rule measures. One whose direction cannot be told counts as loosening the rule."""
    changed = {key for key, _ in old.arguments.items() ^ new.arguments.items()}
    same_kind = old.rule.kind == new.rule.kind
    old_values = old.rule.arguments.get("validValues")
    new_values = new.rule.arguments.get("validValues")
    if same_kind and changed == {"validValues"} and old_values and new_values:
        classified = any(field.classified for field in (*old.field_path, *new.field_path))
        yield from compare_allowed_values(old_values, new_values, classified)
    elif same_kind and old.rule.kind == "distance" and changed == {"threshold"}:
        yield _describe_threshold_change(old.rule, new.rule)
    elif changed or not same_kind:
        yield change_types.RULE_LOOSENED, f"{describe_rule(old.rule)} now asks something else, which may be less"


def _describe_threshold_change(old: QualityRule, new: QualityRule) -> Difference:
    """Return the change to a distance rule's threshold."""
    before = old.arguments["threshold"]
    after = new.arguments["threshold"]
    # Chi-square's threshold is a p-value, below which the rule fails. The others are distances, above which it fails.
    is_looser = after <= before if old.arguments["method"] == "chi-square" else after > before
    change_type = change_types.RULE_LOOSENED if is_looser else change_types.RULE_TIGHTENED
    message = f"the threshold of {describe_rule(old)} went from {format_number(before)} to {format_number(after)}"
    return change_type, message


def _compare_limit(old: QualityRule, new: QualityRule) -> Iterator[Difference]:
    """Yield the change to a rule's limit. It is loosened if it accepts any value that it used to reject."""
    if old.kind == new.kind == "metric" and (old.limit is None) != (new.limit is None):
        test = (
            f"a limit ({new.limit}) and no longer its own past" if new.limit else "its own past and no longer a limit"
        )
        yield change_types.RULE_LOOSENED, f"{describe_rule(old)} is now compared with {test}"
        return
    before = old.limit or NONE_ALLOWED
    after = new.limit or NONE_ALLOWED
    if admits_more(after, before, old.kind):
        yield change_types.RULE_LOOSENED, f"{describe_rule(old)} went from {before} to {after}"
    elif admits_more(before, after, old.kind):
        yield change_types.RULE_TIGHTENED, f"{describe_rule(old)} went from {before} to {after}"
