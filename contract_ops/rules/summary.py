"""Sum up a contract for the people who read its health."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta

from contract_ops.common.formatting import format_duration, format_number, join_limited
from contract_ops.contracts.model import Contract, Field, Sla, iter_field_paths
from contract_ops.model.status import ColumnSummary, ConsumerSummary, ContractSummary
from contract_ops.rules.row_level import rejection_rate_rule
from contract_ops.rules.rule import MeasureKind, Rule

_COUNTED = (
    MeasureKind.ROWS,
    MeasureKind.ROW_COUNT,
    MeasureKind.KEY,
    MeasureKind.FOREIGN_KEY,
    MeasureKind.CONDITION,
    MeasureKind.SQL,
)


def summarise_contract(contract: Contract, rules: Sequence[Rule], asset: str) -> ContractSummary:
    several = len(contract.tables) > 1
    reaches = [promise.objective.window for promise in contract.slas if promise.objective]
    reaches += [rule.argument["baseline"] for rule in rules if rule.name == "distance"]
    return ContractSummary(
        version=contract.version,
        status=contract.status,
        purpose=contract.purpose or contract.name,
        domain=contract.domain,
        owner=contract.owner,
        channel=contract.channel,
        runbook=contract.runbook,
        asset=asset,
        several_objects=several,
        columns=tuple(
            _column(chain[-1], f"{t.name}." * several) for t in contract.tables for chain in iter_field_paths(t.fields)
        ),
        consumers=tuple(
            ConsumerSummary(
                each.name,
                each.team,
                each.criticality,
                "everything" if each.uses is None else join_limited(each.uses, 30),
            )
            for each in contract.consumers
        ),
        promises=tuple(map(_promise, contract.slas)),
        limits={rule.id: limits for rule in rules if (limits := _limits(rule)) and limits != (0.0,)}
        | _rejection_limits(contract),
        needs=max(reaches, default=timedelta()),
    )


def _column(field: Field, prefix: str) -> ColumnSummary:
    life = field.lifecycle
    stage = [life.stage, life.sunset_on and f"until {life.sunset_on}", life.replaced_by and f"use {life.replaced_by}"]
    words = ", ".join(part for part in stage if part)
    return ColumnSummary(
        prefix + field.path, field.type or "any", field.required, field.unique, field.unit, words, field.description
    )


def _promise(promise: Sla) -> str:
    words = f"{promise.kind} {promise.stated}" + (f" of {join_limited(promise.elements)}" if promise.elements else "")
    if promise.objective:
        words += (
            f", kept {format_number(promise.objective.target_percent)}% of {format_duration(promise.objective.window)}"
        )
    return words


def _rejection_limits(contract: Contract) -> dict[str, tuple[float, ...]]:
    most = contract.dead_letter.max_rejected_percent if contract.dead_letter else None
    return (
        {} if most is None else {rejection_rate_rule(contract, table).id: (float(most),) for table in contract.tables}
    )


def _limits(rule: Rule) -> tuple[float, ...]:
    if rule.kind is MeasureKind.FRESHNESS and rule.argument.within:
        return (rule.argument.within.total_seconds(),)
    if rule.name == "distance":
        return (float(rule.argument["threshold"]),)
    return tuple(max(min(float(bound), 1e300), -1e300) for bound in rule.limit.bounds) if rule.kind in _COUNTED else ()
