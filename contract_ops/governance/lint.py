"""Find what makes a contract paperwork: what nobody would be told, and what cannot be enforced."""

from __future__ import annotations

import re
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

from contract_ops.common.errors import ContractProblem
from contract_ops.common.formatting import quote_value, suggest_alternative
from contract_ops.contracts.model import NUMERIC_TYPES, Contract, Field, QualityRule, iter_field_paths, list_references
from contract_ops.contracts.servers import unusable_reason
from contract_ops.contracts.thresholds import Limit
from contract_ops.rules.ecma_regex import compile_pattern
from contract_ops.rules.plan import plan_rules

Finding = tuple[int | None, str]

_MONEY = {
    "amount",
    "balance",
    "cents",
    "cost",
    "fare",
    "fee",
    "fees",
    "price",
    "refund",
    "revenue",
    "salary",
    "subtotal",
    "tax",
    "total",
}
_NOT_MONEY = {"count", "id", "items", "pct", "percent", "quantity", "rate", "ratio", "rows", "seconds", "time"}
_PAIRS = (("minLength", "maxLength"), ("minItems", "maxItems"), ("minProperties", "maxProperties"))


def lint(contract: Contract) -> list[ContractProblem]:
    findings = [*_unanswered(contract), *_unenforced(contract), *_unknown_uses(contract), *_unusable(contract)]
    for table in contract.tables:
        findings += _impossible(table.quality, "")
        for field in (chain[-1] for chain in iter_field_paths(table.fields)):
            findings += [
                (field.line, f"'{field.path}' {fault}") for fault in (*_unitless(field), *_contradictions(field))
            ]
            findings += _impossible(field.quality, f" of '{field.path}'")
    problems = [*contract.warnings, *(ContractProblem(str(contract.path), line, message) for line, message in findings)]
    return sorted(problems, key=lambda problem: problem.line or 0)


def _unanswered(contract: Contract) -> Iterator[Finding]:
    if not contract.owner:
        yield None, "no owner is named, so an alert cannot say whose it is; add 'team'"
    if not contract.channel:
        yield None, "no Slack channel is named for alerts; add a 'support' entry with 'tool: slack'"
    if any(not rule.runbook for rule in plan_rules(contract) if rule.table) or not (
        contract.tables or contract.runbook
    ):
        yield None, "no runbook covers every rule; add an 'authoritativeDefinitions' entry with 'type: runbook'"
    if not contract.consumers:
        yield None, "no consumer is registered, so nobody knows whom a break hurts; add the 'consumers' property"
    timed = [t for t in contract.tables if t.drift and any(f.type in ("date", "timestamp") for f in t.fields)]
    if timed and not contract.window:
        yield timed[0].line, f"if '{timed[0].name}' grows, old rows will dilute any drift; add the 'window' property"


def _unenforced(contract: Contract) -> Iterator[Finding]:
    for rule in plan_rules(contract):
        if rule.unmeasured:
            fate = "will be skipped" if rule.unmeasured.status == "skip" else "cannot be measured"
            yield rule.line or None, f"{rule.id} {fate}: {rule.unmeasured.reason}"
        elif rule.name == "sql" and contract.engine == "spark":
            yield rule.line or None, f"{rule.id} cannot be distributed on Spark; write it as a condition"


def _unknown_uses(contract: Contract) -> Iterator[Finding]:
    tables = [table.name for table in contract.tables]
    for consumer in contract.consumers:
        for used in consumer.uses or ():
            if used.removesuffix(".*") not in tables and not contract.resolve(used):
                remedy = suggest_alternative(used, list_references(contract.tables))
                yield (
                    consumer.line,
                    f"the consumer {quote_value(consumer.name)} uses the unknown field {quote_value(used)}; {remedy}",
                )


def _unusable(contract: Contract) -> Iterator[Finding]:
    for server in contract.servers:
        if fault := unusable_reason(server):
            yield None, fault


def _unitless(field: Field) -> Iterator[str]:
    words = set(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", "_", field.name).lower()))
    if field.type in NUMERIC_TYPES and not field.unit and words & _MONEY and not words & _NOT_MONEY:
        yield "looks like money but has no unit, so cents could become euros unnoticed; add the 'unit' property"


def _contradictions(field: Field) -> Iterator[str]:
    options = field.options
    for low in ("minimum", "exclusiveMinimum"):
        for high in ("maximum", "exclusiveMaximum"):
            if low in options and high in options:
                touching = options[low] == options[high] and (low, high) != ("minimum", "maximum")
                if options[low] > options[high] or touching:
                    yield f"can hold no value, as its {low} and its {high} contradict each other; correct one"
    for low, high in _PAIRS:
        if options.get(low, 0) > options.get(high, options.get(low, 0)):
            yield f"can hold no value, as its {low} and its {high} contradict each other; correct one"
    for value in field.enum or ():
        if broken := next((name for name, limit in options.items() if _breaks(value, name, limit)), None):
            yield f"allows {quote_value(value)} in its enum, which contradicts its {broken}; correct one"
    never_null = field.required or field.key_position is not None
    for rule in field.quality:
        forbidden = never_null if rule.kind == "nullValues" else rule.kind == "duplicateValues" and field.unique
        if (
            forbidden
            and rule.limit
            and (rule.limit.is_met_by(Fraction(1, 1000) if rule.limit.percent else 1) or not rule.limit.is_met_by(0))
        ):
            what = "required" if rule.kind == "nullValues" else "unique"
            yield f"is {what}, which contradicts the tolerance of its {rule.kind} rule; remove one"
        valid = rule.arguments.get("validValues")
        if valid and field.enum and not set(valid) & set(field.enum):
            yield "can hold no value, as its enum and its validValues contradict each other; correct one"


def _breaks(value: Any, option: str, limit: Any) -> bool:
    match option:
        case "minimum" | "maximum":
            return bool(value < limit if option == "minimum" else value > limit)
        case "exclusiveMinimum" | "exclusiveMaximum":
            return bool(value <= limit if option == "exclusiveMinimum" else value >= limit)
        case "minLength" | "maxLength":
            return bool(len(value) < limit if option == "minLength" else len(value) > limit)
        case "multipleOf":
            return bool(Fraction(value) % Fraction(limit))
        case "pattern":
            try:
                return not compile_pattern(limit).is_found_in(value)
            except (ValueError, TimeoutError):
                return False
    return False


def _impossible(rules: tuple[QualityRule, ...], of: str) -> Iterator[Finding]:
    """Limits on one metric that no count meets together."""
    groups: dict[tuple[str, str, bool], list[QualityRule]] = {}
    for rule in rules:
        if rule.limit and rule.kind != "sql":
            groups.setdefault((rule.kind, repr(dict(rule.arguments)), rule.limit.percent), []).append(rule)
    for (kind, _, percent), group in groups.items():
        limits = [rule.limit for rule in group if rule.limit]
        if not any(all(limit.is_met_by(value) for limit in limits) for value in _candidates(limits, percent)):
            wanted = " and ".join(map(str, limits))
            yield (
                group[0].line,
                f"no data can meet the {kind} limits{of}, which contradict each other or any count ({wanted})",
            )


def _candidates(limits: list[Limit], percent: bool) -> list[Fraction]:
    """If any value meets all the limits, one at or beside their bounds does."""
    step = Fraction(1, 10**12) if percent else Fraction(1)
    bounds = [Fraction(bound) if percent else Fraction(int(bound)) for limit in limits for bound in limit.bounds]
    near = [Fraction(0), *(bound + offset for bound in bounds for offset in (-step, 0, step))]
    return [value for value in near if value >= 0 and (value <= 100 or not percent)]
