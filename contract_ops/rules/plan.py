"""List the rules that a contract declares. Each will give exactly one result.

This is the first step of an evaluation, and reads no data. A rule that the contract alone shows to be unenforceable
stays in the plan with the reason, so that it is reported as a skip or an error and never dropped.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from contract_ops.common.formatting import quote_value, suggest_alternative
from contract_ops.contracts.model import (
    Contract,
    FieldPath,
    ForeignKey,
    QualityRule,
    ResolvedField,
    Sla,
    Table,
    Unenforced,
    iter_field_paths,
    list_references,
)
from contract_ops.contracts.rule_catalog import AGGREGATE_KINDS, CATALOG, DESCRIPTIVE_OPTIONS, MeasureKind, spec_of
from contract_ops.contracts.segments import explain_unfit_label_field
from contract_ops.contracts.thresholds import NONE_ALLOWED
from contract_ops.model.measurements import Unmeasured
from contract_ops.model.metrics import BUILT_IN_METRICS
from contract_ops.rules import formats
from contract_ops.rules.ecma_regex import compile_pattern
from contract_ops.rules.ids import assign_ids
from contract_ops.rules.rule import Rule

_NEVER_WINDOWED = (MeasureKind.SCHEMA, MeasureKind.FRESHNESS, MeasureKind.ERROR_BUDGET)
_TIME_TYPES = ("date", "timestamp")


def plan_rules(
    contract: Contract, server: str | None = None, *, windowed: bool = True, drift: bool = False
) -> list[Rule]:
    """Return the contract's rules, in the order in which a report lists their results.

    With a `server`, SLAs that were made for other servers are skipped. Pass `windowed=False` for a batch, which is
    evaluated whole. `drift` adds the automatic drift rules, which mean nothing without a history.
    """
    rules = [rule for table in contract.tables for rule in _table_rules(contract, table)]
    if drift:
        rules += [rule for table in contract.tables for rule in _drift_rules(table)]
    if not contract.tables:
        rules.append(_as_error(_new_rule("source", None), "the contract declares no object; add one under 'schema'"))
    rules += _sla_and_budget_rules(contract, server)
    rules = [replace(rule, runbook=_nearest_runbook(rule, contract)) for rule in rules]
    if windowed:
        rules = [replace(rule, windowed=_is_windowed(rule, contract)) for rule in rules]
    return assign_ids(rules)


def _new_rule(name: str, table: Table | None, field_path: FieldPath = (), **attributes: Any) -> Rule:
    """Return a rule of the catalogue. By default, its line is that of its field or object."""
    declaration = field_path[-1] if field_path else table
    attributes.setdefault("line", declaration.line if declaration else 0)
    return Rule(name=name, kind=spec_of(name).kind, table=table, field_path=field_path, **attributes)


def _as_skip(rule: Rule, reason: str) -> Rule:
    """Return the rule as one that is always skipped, for this reason."""
    return replace(rule, kind=MeasureKind.NONE, unmeasured=Unmeasured(reason, "skip"))


def _as_error(rule: Rule, reason: str) -> Rule:
    """Return the rule as one that is always an error, because the contract needs correcting."""
    return replace(rule, kind=MeasureKind.NONE, unmeasured=Unmeasured(reason, "error"))


def _as_unenforced(rule: Rule, unenforced: Unenforced) -> Rule:
    """Return the rule as the skip or error that the loader found it to be."""
    return replace(rule, kind=MeasureKind.NONE, unmeasured=Unmeasured(unenforced.reason, unenforced.status))


def _table_rules(contract: Contract, table: Table) -> Iterator[Rule]:
    """Yield the declared rules of one object and of its fields."""
    yield _new_rule("source", table)
    yield _new_rule("wellFormed", table)
    if table.undeclared_fields != "ignore" and table.fields:
        yield _new_rule("undeclared", table, severity="error" if table.undeclared_fields == "fail" else "warning")
    for field_path in iter_field_paths(table.fields):
        yield from _field_rules(table, field_path)
    yield from _primary_key_rules(table)
    yield from (_foreign_key_rule(contract, table, key) for key in table.foreign_keys)
    yield from (_quality_rule(table, (), quality) for quality in table.quality)


def _drift_rules(table: Table) -> Iterator[Rule]:
    """Yield a drift rule for the object's rows and for each stored field, unless the contract turns drift off."""
    if not table.drift:
        return
    yield _new_rule("drift", table)
    for field_path in iter_field_paths(table.fields):
        if all(field.drift and not field.derived for field in field_path):
            yield _new_rule("drift", table, field_path)


def _field_rules(table: Table, field_path: FieldPath) -> list[Rule]:
    """Return all of one field's rules. Those of a derived field are skipped."""
    rules = [*_attribute_rules(table, field_path), *_option_rules(table, field_path)]
    for key in field_path[-1].unenforced_keys:
        rule = _new_rule(key.rule, table, field_path, argument=(), line=key.line)
        rules.append(_as_unenforced(rule, key.unenforced))
    rules += [_quality_rule(table, field_path, quality) for quality in field_path[-1].quality]
    if any(field.derived for field in field_path):
        return [_as_skip(rule, "a measure or dimension is computed by queries, not stored") for rule in rules]
    return rules


def _attribute_rules(table: Table, field_path: FieldPath) -> Iterator[Rule]:
    """Yield the rules of a field's own keys: its name, its types, `required`, `unique` and `enum`."""
    field = field_path[-1]
    if field.name:
        yield _new_rule("present", table, field_path)
    if field.type:
        yield _new_rule("type", table, field_path)
    if field.physical:
        rule = _new_rule("physicalType", table, field_path, argument=field.physical)
        unknown = f"{quote_value(field.physical.spelling)} is not a physical type that contract-ops knows"
        yield rule if field.physical.kinds else _as_skip(rule, unknown)
    if field.required:
        yield _new_rule("required", table, field_path)
    if field.unique:
        yield _new_rule("unique", table, field_path, key_paths=(field_path,))
    if field.enum is not None:
        yield _new_rule("enum", table, field_path, argument=field.enum)


def _option_rules(table: Table, field_path: FieldPath) -> Iterator[Rule]:
    """Yield a rule for each of a field's `logicalTypeOptions` that asks something of its values."""
    field = field_path[-1]
    for option, value in field.options.items():
        is_turned_off = value is False and not spec_of(option).wording_without_argument
        if option in DESCRIPTIVE_OPTIONS or is_turned_off:
            continue
        # An object's list of required properties needs an id apart from that of `required: true`.
        declared_id = "keys" if option == "required" else None
        rule = _new_rule(option, table, field_path, argument=value, declared_id=declared_id)
        if option == "pattern":
            rule = _validate_pattern(rule, value)
        elif option == "format" and field.type == "string":
            rule = _validate_string_format(rule, value)
        yield rule


def _validate_pattern(rule: Rule, pattern: str) -> Rule:
    """Return the rule, as an error if its pattern does not compile."""
    try:
        compile_pattern(pattern)
    except ValueError as error:
        return _as_error(rule, f"{error}; correct it")
    return rule


def _validate_string_format(rule: Rule, name: str) -> Rule:
    """Return the rule, as a skip if its format is unknown or admits any text."""
    if name in formats.UNCONSTRAINED:
        return _as_skip(rule, f"any text is of the format '{name}'")
    known = [*formats.PATTERNS, *formats.CODE_LISTS]
    if name not in known:
        return _as_skip(rule, f"unknown format {quote_value(name)}; {suggest_alternative(name, known)}")
    return rule


def _primary_key_rules(table: Table) -> Iterator[Rule]:
    """Yield the object's primary key rule, if any field is part of one."""
    key_paths = [path for path in iter_field_paths(table.fields) if path[-1].key_position is not None]
    if key_paths:
        key_paths.sort(key=lambda path: path[-1].key_position or 0)
        yield _with_key(_new_rule("primaryKey", table, line=key_paths[0][-1].line), key_paths)


def _with_key(rule: Rule, key_paths: list[FieldPath]) -> Rule:
    """Return the rule with the fields of its key. A key of one field makes it a rule on that field."""
    rule = replace(rule, key_paths=tuple(key_paths), field_path=key_paths[0] if len(key_paths) == 1 else ())
    enclosing_arrays = {tuple(field for field in path[:-1] if field.type != "object") for path in key_paths}
    if len(enclosing_arrays) > 1:
        return _as_error(rule, "the parts of this key lie in different arrays; declare them in one")
    return rule if key_paths else _as_skip(rule, "the object declares no field to compare")


def _foreign_key_rule(contract: Contract, table: Table, key: ForeignKey) -> Rule:
    """Return the rule of a relationship. A target in another contract is resolved later, when it is measured."""
    rule = _new_rule("foreignKey", table, argument=key.targets, declared_id=key.id, line=key.line)
    if len(key.fields) != len(key.targets):
        return _as_error(rule, "'from' and 'to' must name as many fields as each other; correct one")
    sources = [source for reference in key.fields if (source := contract.resolve(reference))]
    if len(sources) == len(key.fields):
        if any(source.table is not table for source in sources):
            return _as_error(rule, f"'from' must name fields of '{table.name}'; move the relationship")
        rule = _with_key(rule, [source.field_path for source in sources])
    return _validate_references(rule, contract, key)


def _validate_references(rule: Rule, contract: Contract, key: ForeignKey) -> Rule:
    """Return a foreign key's rule, as a skip if it points to a URL, or an error if it names an unknown field."""
    if any(target.startswith(("http://", "https://")) for target in key.targets):
        return _as_skip(rule, "contracts are not fetched from URLs; refer to a file beside this one")
    local_targets = [target for target in key.targets if "#" not in target]
    for reference in (*key.fields, *local_targets):
        if not contract.resolve(reference):
            return _as_error(rule, _describe_unknown_field(contract, reference))
    return rule


def _describe_unknown_field(contract: Contract, reference: str) -> str:
    """Return the error for a reference to no field, with the nearest valid one."""
    remedy = suggest_alternative(reference, list_references(contract.tables))
    return f"the contract has no field {quote_value(reference)}; {remedy}"


def _quality_rule(table: Table, field_path: FieldPath, quality: QualityRule) -> Rule:
    """Return the rule of one entry in the `quality` list of a field, or of the object if the path is empty."""
    rule = _new_rule(
        quality.kind,
        table,
        field_path,
        argument=dict(quality.arguments),
        limit=quality.limit or NONE_ALLOWED,
        severity=quality.severity,
        declared_id=quality.id,
        description=quality.description,
        runbook=quality.runbook,
        line=quality.line,
    )
    if quality.unenforced:
        return _as_unenforced(rule, quality.unenforced)
    match quality.kind:
        case "text":
            return _as_skip(rule, "a text rule is for people to read; write it as a condition or in SQL to enforce it")
        case "custom":
            return _as_skip(rule, f"this rule is for the engine {quote_value(quality.arguments['engine'])}")
        case "metric" if quality.id in BUILT_IN_METRICS:
            taken = ", ".join(BUILT_IN_METRICS)
            return _as_error(rule, f"its id is the name of a built-in metric; choose an id that is none of: {taken}")
        case "metric":
            rule = rule if quality.limit else replace(rule, kind=MeasureKind.FORECAST)
            return _with_groups(rule, table, quality.arguments["by"]) if "by" in quality.arguments else rule
        case "duplicateValues":
            return _with_key(rule, [field_path]) if field_path else _with_compared_fields(rule, table, quality)
        case "invalidValues" if not quality.arguments:
            return _as_skip(rule, "it has no 'arguments' with 'validValues' or 'pattern', so no value is invalid")
        case "invalidValues" if "pattern" in quality.arguments:
            return _validate_pattern(rule, quality.arguments["pattern"])
    return rule


def _with_groups(rule: Rule, table: Table, name: str) -> Rule:
    """Return a metric with the field that its `by` names, as an error if that cannot divide the rows into groups."""
    field_path = table.find(name)
    if field_path is None:
        return _as_error(rule, _describe_unknown_name(table, name))
    if reason := explain_unfit_label_field(field_path):
        return _as_error(rule, f"'by' names {quote_value(name)}, which {reason}; name another field")
    return replace(rule, key_paths=(field_path,))


def _with_compared_fields(rule: Rule, table: Table, quality: QualityRule) -> Rule:
    """Return an object's `duplicateValues` with the fields that it names, or else with every column."""
    named = []
    for name in quality.arguments.get("properties", ()):
        field_path = table.find(name)
        if field_path is None:
            return _as_error(rule, _describe_unknown_name(table, name))
        named.append(field_path)
    return _with_key(rule, named or [(field,) for field in table.fields if not field.derived])


def _describe_unknown_name(table: Table, name: str) -> str:
    """Return the error for a name that none of an object's fields has, with the nearest valid one."""
    remedy = suggest_alternative(name, [path[-1].path for path in iter_field_paths(table.fields)])
    return f"'{table.name}' has no field {quote_value(name)}; {remedy}"


def _sla_and_budget_rules(contract: Contract, server: str | None) -> list[Rule]:
    """Return the rules of every SLA, and then an error budget for each of those that has an objective."""
    rules = [rule for sla in contract.slas for rule in _sla_rules(contract, sla, server)]
    return rules + [_error_budget_rule(rule) for rule in rules if rule.field_path and rule.argument.objective]


def _sla_rules(contract: Contract, sla: Sla, server: str | None) -> Iterator[Rule]:
    """Yield an SLA's rule for each timestamp that it covers, or one skip if data cannot show whether it is met."""
    is_another_rules_name = sla.kind in CATALOG and spec_of(sla.kind).kind is not MeasureKind.FRESHNESS
    name = "sla" if is_another_rules_name else sla.kind
    rule = _new_rule(name, None, argument=sla, declared_id=sla.id, runbook=sla.runbook, line=sla.line)
    if sla.unenforced:
        yield _as_unenforced(rule, sla.unenforced)
        return
    if sla.within is None and sla.deadline is None:
        yield _as_skip(rule, f"data cannot show whether {quote_value(sla.kind)} is kept")
        return
    elements = sla.elements or [str(resolved) for resolved in _default_sla_fields(contract)]
    if not elements:
        yield _as_skip(rule, "it names no timestamp to judge; add 'element: object.field'")
    for element in elements:
        yield _sla_rule_on_element(rule, contract, element, server)


def _sla_rule_on_element(rule: Rule, contract: Contract, element: str, server: str | None) -> Rule:
    """Return an SLA's rule applied to the field that `element` names."""
    resolved = contract.resolve(element)
    if resolved is None:
        return _as_error(replace(rule, description=element), _describe_unknown_field(contract, element))
    rule = replace(rule, table=resolved.table, field_path=resolved.field_path)
    if resolved.field.type not in _TIME_TYPES:
        return _as_error(rule, f"{quote_value(element)} is not a date or timestamp; name a field that is")
    if server and rule.argument.server not in (None, server):
        return _as_skip(rule, f"this promise is for the server {quote_value(rule.argument.server)}")
    return rule


def _default_sla_fields(contract: Contract) -> list[ResolvedField]:
    """Return the fields of an SLA that names none: the windows' time columns, or else the contract's only time."""
    if contract.window:
        return list(contract.window.columns)
    times = [
        ResolvedField(table, (field,))
        for table in contract.tables
        for field in table.fields
        if field.type in _TIME_TYPES
    ]
    return times if len(times) == 1 else []


def _error_budget_rule(sla_rule: Rule) -> Rule:
    """Return the rule that tracks an SLA's error budget."""
    rule = replace(sla_rule, name="errorBudget", kind=MeasureKind.ERROR_BUDGET)
    return _as_skip(rule, "its promise is not measured") if sla_rule.unmeasured else rule


def _nearest_runbook(rule: Rule, contract: Contract) -> str | None:
    """Return the runbook of the rule, or else of its field, its object or the contract."""
    owners = (rule, rule.field, rule.table, contract)
    return next((owner.runbook for owner in owners if owner and owner.runbook), None)


def _is_windowed(rule: Rule, contract: Contract) -> bool:
    """Return whether the rule is evaluated for each window, and not once for the whole dataset."""
    time_column = contract.window.time_column_of(rule.table) if contract.window and rule.table else None
    if time_column is None or rule.kind in _NEVER_WINDOWED:
        return False
    if contract.window and contract.window.all_rows:
        return rule.kind in (MeasureKind.PROFILE, *AGGREGATE_KINDS)
    # A row whose time is unreadable is in no window, so only the whole dataset shows that the time breaks a rule.
    is_on_time_column = rule.field in time_column.field_path
    return not (is_on_time_column and rule.kind in (MeasureKind.ROWS, MeasureKind.KEY, MeasureKind.CONDITION))
