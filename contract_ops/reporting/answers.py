"""Say how people have answered a contract's failures: who acknowledged them, and what is muted."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace

from contract_ops.common.formatting import format_time, join_limited, truncate
from contract_ops.model.incidents import Mute
from contract_ops.model.results import UNREPAIRED
from contract_ops.model.status import ContractStatus
from contract_ops.reporting.dagster_names import rule_ids_by_check

_MAX_NAME_CHARS = 60
_MAX_REASON_CHARS = 200
_MAX_MUTED_SHOWN = 3


def describe_answers(contract: ContractStatus, check: str | None = None) -> list[str]:
    """Return a sentence for the acknowledgement and for each mute: of the contract, or of one of its asset checks."""
    if not (contract.mutes or (contract.incident and contract.incident.acknowledged_at)):
        return []
    results = contract.report.results if contract.report else ()
    ids_by_check = rule_ids_by_check(results, contract.summary.several_objects)
    rule_ids = ids_by_check.get(check, set()) if check else None
    return [*_describe_acknowledgement(contract, rule_ids), *_describe_mutes(contract.mutes, ids_by_check, rule_ids)]


def _describe_acknowledgement(contract: ContractStatus, rule_ids: Collection[str] | None) -> Iterator[str]:
    """Yield who acknowledged the open incident, if someone has and it is about any of these rules."""
    incident = contract.incident
    if not (incident and incident.acknowledged_at):
        return
    if rule_ids is None or any(failure.id in rule_ids for failure in incident.causes):
        name = truncate(incident.acknowledged_by or "someone", _MAX_NAME_CHARS)
        yield f"Acknowledged by {name} at {format_time(incident.acknowledged_at)}."


def _describe_mutes(
    mutes: Collection[Mute], ids_by_check: dict[str, set[str]], rule_ids: Collection[str] | None
) -> Iterator[str]:
    """Yield a sentence for each mute of these rules. Rules that were muted together share one."""
    rules_by_mute: dict[Mute, set[str | None]] = {}
    for mute in mutes:
        if rule_ids is None or mute.rule is None or mute.rule.removesuffix(f".{UNREPAIRED}") in rule_ids:
            rules_by_mute.setdefault(replace(mute, rule=None), set()).add(mute.rule)
    for mute, rules in rules_by_mute.items():
        muted = "everything" if None in rules else _name_rules(set(filter(None, rules)), ids_by_check)
        reason = truncate(mute.reason.removesuffix("."), _MAX_REASON_CHARS)
        yield f"Muted ({muted}) until {format_time(mute.until)} by {truncate(mute.by, _MAX_NAME_CHARS)}: {reason}."


def _name_rules(rule_ids: set[str], ids_by_check: dict[str, set[str]]) -> str:
    """List rules by the names of the asset checks that they make up, and any that are left by their ids."""
    whole_checks = [check for check, ids in ids_by_check.items() if ids <= rule_ids]
    others = rule_ids.difference(*(ids_by_check[check] for check in whole_checks))
    return join_limited([*whole_checks, *sorted(others)], _MAX_MUTED_SHOWN)
