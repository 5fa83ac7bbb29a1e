"""Sum up a contract for the people who read its health."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta

from contract_ops.common.formatting import listed, number, span
from contract_ops.contracts.model import Contract, Field, Promise, chains
from contract_ops.model.status import Column, Summary, User
from contract_ops.rules.row_level import rejection_rule
from contract_ops.rules.rule import Method, Rule

_COUNTED = (Method.ROWS, Method.VOLUME, Method.KEY, Method.REFERENCE, Method.CONDITION, Method.SQL)


def summarise(contract: Contract, rules: Sequence[Rule], asset: str) -> Summary:
    several = len(contract.tables) > 1
    reaches = [promise.objective.window for promise in contract.promises if promise.objective]
    reaches += [rule.argument["baseline"] for rule in rules if rule.name == "distance"]
    return Summary(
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
            _column(chain[-1], f"{t.name}." * several) for t in contract.tables for chain in chains(t.fields)
        ),
        consumers=tuple(
            User(each.name, each.team, each.criticality, "everything" if each.uses is None else listed(each.uses, 30))
            for each in contract.consumers
        ),
        promises=tuple(map(_promise, contract.promises)),
        limits={rule.id: limits for rule in rules if (limits := _limits(rule)) and limits != (0.0,)}
        | _rejection_limits(contract),
        needs=max(reaches, default=timedelta()),
    )


def _column(field: Field, prefix: str) -> Column:
    life = field.lifecycle
    stage = [life.stage, life.sunset_on and f"until {life.sunset_on}", life.replaced_by and f"use {life.replaced_by}"]
    words = ", ".join(part for part in stage if part)
    return Column(
        prefix + field.path, field.type or "any", field.required, field.unique, field.unit, words, field.description
    )


def _promise(promise: Promise) -> str:
    words = f"{promise.kind} {promise.stated}" + (f" of {listed(promise.elements)}" if promise.elements else "")
    if promise.objective:
        words += f", kept {number(promise.objective.target_percent)}% of {span(promise.objective.window)}"
    return words


def _rejection_limits(contract: Contract) -> dict[str, tuple[float, ...]]:
    most = contract.dead_letter.max_rejected_percent if contract.dead_letter else None
    return {} if most is None else {rejection_rule(contract, table).id: (float(most),) for table in contract.tables}


def _limits(rule: Rule) -> tuple[float, ...]:
    if rule.method is Method.CLOCK and rule.argument.within:
        return (rule.argument.within.total_seconds(),)
    if rule.name == "distance":
        return (float(rule.argument["threshold"]),)
    return (
        tuple(max(min(float(bound), 1e300), -1e300) for bound in rule.limit.bounds) if rule.method in _COUNTED else ()
    )
