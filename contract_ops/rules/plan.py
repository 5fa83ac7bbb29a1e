"""List a contract's rules. Each will give exactly one result."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from contract_ops.common.formatting import quote_value, suggest_alternative
from contract_ops.contracts.model import (
    Contract,
    FieldPath,
    ForeignKey,
    QualityRule,
    ResolvedField,
    Sla,
    Table,
    iter_field_paths,
    list_references,
)
from contract_ops.contracts.thresholds import NONE_ALLOWED
from contract_ops.model.measurements import Unmeasured
from contract_ops.rules import formats
from contract_ops.rules.ecma_regex import compile_pattern
from contract_ops.rules.rule import MeasureKind, Rule

# Options that say how to read or use a value, and ask nothing of it.
_DESCRIPTIVE = ("defaultTimezone", "distanceMetric", "embeddingModel", "embeddingModelVersion")
_QUALITY_METHODS = {
    "nullValues": MeasureKind.ROWS,
    "missingValues": MeasureKind.ROWS,
    "invalidValues": MeasureKind.ROWS,
    "duplicateValues": MeasureKind.KEY,
    "rowCount": MeasureKind.ROW_COUNT,
    "condition": MeasureKind.CONDITION,
    "sql": MeasureKind.SQL,
    "distance": MeasureKind.PROFILE,
}


def plan_rules(
    contract: Contract, server: str | None = None, *, windowed: bool = True, drift: bool = False
) -> list[Rule]:
    """With a server's name, promises made for other servers are skipped. A batch is not `windowed`.

    `drift` adds the automatic rules, which mean nothing without a history.
    """
    rules = [rule for table in contract.tables for rule in _table_rules(contract, table)]
    rules += [rule for table in contract.tables if drift and table.drift for rule in _drift_rules(table)]
    if not contract.tables:
        rules.append(
            _unmeasured(_bare("source"), "the contract declares no object; add one under 'schema'", error=True)
        )
    rules += [rule for promise in contract.slas for rule in _promise_rules(contract, promise, server)]
    rules += [
        _budget(rule)
        for rule in rules
        if rule.field_path and isinstance(rule.argument, Sla) and rule.argument.objective
    ]
    return _identified([_placed(rule, contract, windowed) for rule in rules])


def _bare(name: str) -> Rule:
    return Rule(name=name, kind=MeasureKind.NONE, table=None)


def _unmeasured(rule: Rule, reason: str, *, error: bool = False) -> Rule:
    return replace(rule, kind=MeasureKind.NONE, unmeasured=Unmeasured(reason, "error" if error else "skip"))


def _table_rules(contract: Contract, table: Table) -> Iterator[Rule]:
    shape = partial(Rule, kind=MeasureKind.SCHEMA, table=table, line=table.line)
    yield shape(name="source")
    yield shape(name="wellFormed")
    if table.undeclared_fields != "ignore" and table.fields:
        yield shape(name="undeclared", severity="error" if table.undeclared_fields == "fail" else "warning")
    for chain in iter_field_paths(table.fields):
        for rule in _field_rules(table, chain):
            derived = any(field.derived for field in chain)
            yield _unmeasured(rule, "a measure or dimension is computed by queries, not stored") if derived else rule
    keyed = [chain for chain in iter_field_paths(table.fields) if chain[-1].key_position is not None]
    if keyed:
        keyed.sort(key=lambda chain: chain[-1].key_position or 0)
        yield _keyed(Rule(name="primaryKey", kind=MeasureKind.KEY, table=table, line=keyed[0][-1].line), keyed)
    yield from (_reference(contract, table, key) for key in table.foreign_keys)
    yield from (_quality(table, (), quality) for quality in table.quality)


def _drift_rules(table: Table) -> Iterator[Rule]:
    rule = partial(Rule, name="drift", kind=MeasureKind.PROFILE, table=table)
    yield rule(line=table.line)
    for chain in iter_field_paths(table.fields):
        if all(field.drift and not field.derived for field in chain):
            yield rule(field_path=chain, line=chain[-1].line)


def _field_rules(table: Table, chain: FieldPath) -> Iterator[Rule]:
    field = chain[-1]
    rule = partial(Rule, kind=MeasureKind.ROWS, table=table, field_path=chain, line=field.line)
    if field.name:
        yield rule(name="present", kind=MeasureKind.SCHEMA)
    if field.type:
        yield rule(name="type")
    if field.physical:
        physical = rule(name="physicalType", argument=field.physical)
        unknown = f"{quote_value(field.physical.spelling)} is not a physical type that contract-ops knows"
        yield physical if field.physical.kinds else _unmeasured(physical, unknown)
    if field.required:
        yield rule(name="required")
    if field.unique:
        yield rule(name="unique", kind=MeasureKind.KEY, key_paths=(chain,))
    if field.enum is not None:
        yield rule(name="enum", argument=field.enum)
    for option, value in field.options.items():
        if option not in _DESCRIPTIVE and (value is not False or option == "timezone"):
            yield _checked(rule(name=option, argument=value, declared_id="keys" if option == "required" else None))
    yield from (_quality(table, chain, quality) for quality in field.quality)


def _checked(rule: Rule) -> Rule:
    """The rule, or why its pattern or format cannot be applied."""
    assert rule.field
    pattern = rule.argument.get("pattern") if rule.name == "invalidValues" else rule.argument
    if rule.name in ("pattern", "invalidValues") and pattern is not None:
        try:
            compile_pattern(pattern)
        except ValueError as error:
            return _unmeasured(rule, f"{error}; correct it", error=True)
    if rule.name == "invalidValues" and not rule.argument:
        return _unmeasured(rule, "it has no 'arguments' with 'validValues' or 'pattern', so no value is invalid")
    if rule.name == "format" and rule.field.type == "string":
        known = [*formats.PATTERNS, *formats.CODE_LISTS]
        if rule.argument in formats.UNCONSTRAINED:
            return _unmeasured(rule, f"any text is of the format '{rule.argument}'")
        if rule.argument not in known:
            return _unmeasured(
                rule, f"unknown format {quote_value(rule.argument)}; {suggest_alternative(rule.argument, known)}"
            )
    return rule


def _keyed(rule: Rule, keys: list[FieldPath]) -> Rule:
    rule = replace(rule, key_paths=tuple(keys), field_path=keys[0] if len(keys) == 1 else ())
    lists = {tuple(field for field in chain[:-1] if field.type != "object") for chain in keys}
    if len(lists) > 1:
        return _unmeasured(rule, "the parts of this key lie in different arrays; declare them in one", error=True)
    return rule if keys else _unmeasured(rule, "the object declares no field to compare")


def _reference(contract: Contract, table: Table, key: ForeignKey) -> Rule:
    rule = Rule(
        name="foreignKey",
        kind=MeasureKind.FOREIGN_KEY,
        table=table,
        argument=key.targets,
        declared_id=key.id,
        line=key.line,
    )
    sources = [contract.resolve(reference) for reference in key.fields]
    if all(source and source.table is table for source in sources):
        rule = _keyed(rule, [source.field_path for source in sources if source])
    elif all(sources):
        return _unmeasured(rule, f"'from' must name fields of '{table.name}'; move the relationship", error=True)
    if any(target.startswith(("http://", "https://")) for target in key.targets):
        return _unmeasured(rule, "contracts are not fetched from URLs; refer to a file beside this one")
    for reference in (*key.fields, *(target for target in key.targets if "#" not in target)):
        if not contract.resolve(reference):
            return _unmeasured(rule, _unknown(contract, reference), error=True)
    return rule


def _unknown(contract: Contract, reference: str) -> str:
    return f"the contract has no field {quote_value(reference)}; {suggest_alternative(reference, list_references(contract.tables))}"


def _quality(table: Table, chain: FieldPath, quality: QualityRule) -> Rule:
    rule = Rule(
        name=quality.kind,
        kind=_QUALITY_METHODS.get(quality.kind, MeasureKind.NONE),
        table=table,
        field_path=chain,
        argument=dict(quality.arguments),
        limit=quality.limit or NONE_ALLOWED,
        severity=quality.severity,
        declared_id=quality.id,
        description=quality.description,
        runbook=quality.runbook,
        line=quality.line,
    )
    if quality.kind == "text":
        return _unmeasured(rule, "a text rule is for people to read; write it as a condition or in SQL to enforce it")
    if quality.kind == "custom":
        return _unmeasured(rule, f"this rule is for the engine {quote_value(quality.arguments['engine'])}")
    if quality.kind == "duplicateValues":
        named = [found for name in quality.arguments.get("properties", ()) if (found := table.find(name))]
        return _keyed(rule, [chain] if chain else named or [(field,) for field in table.fields if not field.derived])
    return _checked(rule) if quality.kind == "invalidValues" else rule


def _promise_rules(contract: Contract, promise: Sla, server: str | None) -> Iterator[Rule]:
    rule = replace(
        _bare(promise.kind), argument=promise, declared_id=promise.id, runbook=promise.runbook, line=promise.line
    )
    if promise.within is None and promise.deadline is None:
        yield _unmeasured(rule, f"data cannot show whether {quote_value(promise.kind)} is kept")
        return
    elements = promise.elements or [str(target) for target in _default_elements(contract)]
    if not elements:
        yield _unmeasured(rule, "it names no timestamp to judge; add 'element: object.field'")
    for element in elements:
        target = contract.resolve(element)
        if target is None:
            yield _unmeasured(replace(rule, description=element), _unknown(contract, element), error=True)
            continue
        timed = replace(rule, kind=MeasureKind.FRESHNESS, table=target.table, field_path=target.field_path)
        if target.field.type not in ("date", "timestamp"):
            yield _unmeasured(
                timed, f"{quote_value(element)} is not a date or timestamp; name a field that is", error=True
            )
        elif server and promise.server not in (None, server):
            yield _unmeasured(timed, f"this promise is for the server {quote_value(promise.server)}")
        else:
            yield timed


def _budget(promised: Rule) -> Rule:
    rule = replace(promised, name="errorBudget")
    return (
        _unmeasured(rule, "its promise is not measured")
        if promised.unmeasured
        else replace(rule, kind=MeasureKind.ERROR_BUDGET)
    )


def _default_elements(contract: Contract) -> list[ResolvedField]:
    if contract.window:
        return list(contract.window.columns)
    timed = [ResolvedField(t, (f,)) for t in contract.tables for f in t.fields if f.type in ("date", "timestamp")]
    return timed if len(timed) == 1 else []


def _placed(rule: Rule, contract: Contract, windowed: bool) -> Rule:
    """Give the rule its nearest runbook, and say whether it is judged window by window."""
    column = contract.window.time_column_of(rule.table) if windowed and contract.window and rule.table else None
    # A row whose window column is unreadable is in no window, so only the whole dataset shows it.
    own_column = (
        column
        and rule.field in column.field_path
        and rule.kind in (MeasureKind.ROWS, MeasureKind.KEY, MeasureKind.CONDITION)
    )
    runbooks = (rule.runbook, rule.field and rule.field.runbook, rule.table and rule.table.runbook, contract.runbook)
    return replace(
        rule,
        windowed=bool(column)
        and not own_column
        and rule.kind not in (MeasureKind.SCHEMA, MeasureKind.FRESHNESS, MeasureKind.ERROR_BUDGET),
        runbook=next((runbook for runbook in runbooks if runbook), None),
    )


def _identified(rules: list[Rule]) -> list[Rule]:
    """Rules that would share an id are told apart by their content, which reordering leaves alone."""

    def plain(rule: Rule) -> str:
        parts = (rule.table and rule.table.name, rule.field and rule.field.path, rule.name, rule.declared_id)
        return ".".join(part for part in parts if part)

    shared, taken, named = Counter(map(plain, rules)), Counter[str](), []
    for rule in rules:
        name = plain(rule)
        if shared[name] > 1:
            content = (rule.argument, rule.limit, rule.severity, rule.description, [c[-1].path for c in rule.key_paths])
            if isinstance(rule.argument, Sla):
                content = (
                    rule.argument.stated,
                    rule.limit,
                    rule.severity,
                    rule.argument.server,
                    list(rule.argument.elements),
                )
            name += "." + hashlib.sha256(repr(content).encode()).hexdigest()[:6]
        taken[name] += 1
        named.append(replace(rule, id=name if taken[name] == 1 else f"{name}-{taken[name]}"))
    return named
