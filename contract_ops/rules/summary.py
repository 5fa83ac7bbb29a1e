"""Summarise a contract as plain values, which are stored so that the board and reports need no contract file."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import timedelta

from contract_ops.common.formatting import format_duration, format_number, join_limited
from contract_ops.contracts.model import Consumer, Contract, Field, Sla, iter_field_paths
from contract_ops.contracts.rule_catalog import MeasureKind
from contract_ops.model.status import ColumnSummary, ConsumerSummary, ContractSummary
from contract_ops.rules.row_level import ROW_LEVEL_KINDS, rejection_rate_rule
from contract_ops.rules.rule import Rule

_KINDS_WITH_LIMIT = (*ROW_LEVEL_KINDS, MeasureKind.ROW_COUNT, MeasureKind.SQL, MeasureKind.AGGREGATE)
_MAX_USES_SHOWN = 30
_MAX_CHART_VALUE = 1e300  # leaves a chart room to compute with a limit, without overflow


def summarise_contract(contract: Contract, rules: Sequence[Rule], asset: str) -> ContractSummary:
    """Return the contract's summary. `asset` is the Dagster asset that shows it."""
    return ContractSummary(
        version=contract.version,
        status=contract.status,
        purpose=contract.purpose or contract.name,
        domain=contract.domain,
        owner=contract.owner,
        channel=contract.channel,
        runbook=contract.runbook,
        asset=asset,
        several_objects=len(contract.tables) > 1,
        columns=tuple(_summarise_columns(contract)),
        consumers=tuple(map(_summarise_consumer, contract.consumers)),
        promises=tuple(map(_describe_sla, contract.slas)),
        limits=_chart_limits(contract, rules),
        percent_rules=tuple(rule.id for rule in rules if rule.limit.percent and rule.kind in ROW_LEVEL_KINDS),
        schedule=contract.schedule,
        needs=_history_needed(contract, rules),
    )


def _summarise_columns(contract: Contract) -> Iterator[ColumnSummary]:
    """Yield a summary of each field at any depth. With several objects, its name begins with its object's."""
    for table in contract.tables:
        prefix = f"{table.name}." if len(contract.tables) > 1 else ""
        for *_, field in iter_field_paths(table.fields):
            yield ColumnSummary(
                prefix + field.path,
                field.type or "any",
                field.required,
                field.unique,
                field.unit,
                _describe_lifecycle(field),
                field.description,
            )


def _describe_lifecycle(field: Field) -> str:
    """Return a field's stage with its sunset and replacement: "deprecated, until 2026-06-01, use total"."""
    lifecycle = field.lifecycle
    parts = [lifecycle.stage]
    if lifecycle.sunset_on:
        parts.append(f"until {lifecycle.sunset_on}")
    if lifecycle.replaced_by:
        parts.append(f"use {lifecycle.replaced_by}")
    return ", ".join(parts)


def _summarise_consumer(consumer: Consumer) -> ConsumerSummary:
    """Return a consumer's summary, with the fields that it uses as one phrase."""
    uses = "everything" if consumer.uses is None else join_limited(consumer.uses, _MAX_USES_SHOWN)
    return ConsumerSummary(consumer.name, consumer.team, consumer.criticality, uses)


def _describe_sla(sla: Sla) -> str:
    """Return an SLA in words: "freshness 6 h of orders.placed_at, kept 99% of 30 d"."""
    description = f"{sla.kind} {sla.stated}"
    if sla.elements:
        description += f" of {join_limited(sla.elements)}"
    if objective := sla.objective:
        description += f", kept {format_number(objective.target_percent)}% of {format_duration(objective.window)}"
    return description


def _history_needed(contract: Contract, rules: Sequence[Rule]) -> timedelta:
    """Return how far back the contract's error budgets and distance tests look, which retention must keep."""
    periods = [sla.objective.window for sla in contract.slas if sla.objective]
    periods += [rule.argument["baseline"] for rule in rules if rule.name == "distance"]
    return max(periods, default=timedelta())


def _chart_limits(contract: Contract, rules: Sequence[Rule]) -> dict[str, tuple[float, ...]]:
    """Return the limits that each rule's chart draws, by rule id. A limit of zero needs no line."""
    limits = {rule.id: bounds for rule in rules if (bounds := _limit_bounds(rule)) not in ((), (0.0,))}
    max_rejected = contract.dead_letter.max_rejected_percent if contract.dead_letter else None
    if max_rejected is not None:
        limits |= {rejection_rate_rule(contract, table).id: (float(max_rejected),) for table in contract.tables}
    return limits


def _limit_bounds(rule: Rule) -> tuple[float, ...]:
    """Return the bounds of a rule's limit, in the unit of its results' values."""
    if rule.kind is MeasureKind.FRESHNESS and rule.argument.within:
        return (rule.argument.within.total_seconds(),)
    if rule.name == "distance":
        return (float(rule.argument["threshold"]),)
    if rule.kind in _KINDS_WITH_LIMIT:
        return tuple(max(min(float(bound), _MAX_CHART_VALUE), -_MAX_CHART_VALUE) for bound in rule.limit.bounds)
    return ()
