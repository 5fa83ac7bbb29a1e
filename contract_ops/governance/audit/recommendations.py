"""Run an audit: combine the evidence of delivery and of use, rank the recommendations, and grade the maturity.

`slo_attainment` assesses each rule by its stored results, and `field_use` each field by the queries that read it.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from contract_ops.common import progress
from contract_ops.common.formatting import join_limited
from contract_ops.common.settings import Settings
from contract_ops.contracts.model import Contract, FieldKey
from contract_ops.contracts.rule_catalog import MeasureKind
from contract_ops.governance.audit.consumers import ContractUsage
from contract_ops.governance.audit.field_use import FieldAssessor, recommend_undeclared_columns
from contract_ops.governance.audit.findings import Audit, AuditFinding, Recommendation
from contract_ops.governance.audit.history import ContractHistory, load_contract_history
from contract_ops.governance.audit.query_logs import read_workload
from contract_ops.governance.audit.slo_attainment import MIN_HISTORY_DAYS
from contract_ops.governance.column_usage import analyze_queries, check_dialect
from contract_ops.rules.ids import keep_stored_ids
from contract_ops.rules.plan import plan_rules
from contract_ops.rules.rule import Rule
from contract_ops.store import gate_results, rule_ids
from contract_ops.store.database import Store
from contract_ops.store.lookup import history_key_for

_STRICTER_PRIORITY_DIVISOR = 10  # making a contract stricter is less urgent than ending failures


def audit_contracts(
    contracts: Sequence[Contract], paths: Sequence[Path], store: Store, settings: Settings, now: datetime
) -> list[Audit]:
    """Audit each contract against its stored history and against the queries in `paths`.

    The readers that the queries show are stored, so that the gate can count them among the consumers.
    """
    check_dialect(settings.sql_dialect)
    with progress.step("reading queries"):
        workload = read_workload(paths, now, settings)
        dialects = {query.text: query.dialect for query in workload.queries if query.dialect}
        texts = (query.text for query in workload.queries)
        analyses = analyze_queries(contracts, texts, settings.sql_dialect, dialects)
    audits = []
    for index, contract in enumerate(progress.track(contracts, lambda contract: contract.id)):
        usage = ContractUsage(contract, workload, analyses[index])
        with store.reading() as db:
            stored_ids = rule_ids.load(db, history_key_for(contract, settings))
        rules = keep_stored_ids(plan_rules(contract, drift=True), stored_ids)
        history = load_contract_history(contract, rules, store, settings, now)
        audits.append(_audit_contract(contract, rules, usage, history, now))
        if usage.fields_by_reader:
            _save_observed_consumers(usage, store, now)
    return audits


def _save_observed_consumers(usage: ContractUsage, store: Store, now: datetime) -> None:
    """Store who reads which fields. Only a complete workload replaces what earlier audits saw."""
    contract_id = usage.contract.id
    with store.writing() as db:
        earlier = gate_results.load_observed_consumers(db).get(contract_id, ())
        consumers = usage.observed_consumers(earlier)
        gate_results.save_observed_consumers(db, contract_id, consumers, now, replace_existing=usage.is_complete)


def _audit_contract(
    contract: Contract, rules: Sequence[Rule], usage: ContractUsage, history: ContractHistory, now: datetime
) -> Audit:
    """Audit one contract from evidence that has been loaded already."""
    for_rules, rule_findings = _partition(rule_history.assess() for rule_history in history.rule_histories)
    assessor = FieldAssessor(contract, rules, usage, history, now)
    for_fields, field_findings = _partition(assessor.assess(key) for key in usage.fields)
    recommendations = [*_merge(for_rules, for_fields), *recommend_undeclared_columns(history)]
    findings = [*rule_findings, *field_findings, *usage.findings()]
    earned_maturity, next_level_needs = _grade_maturity(contract, history, recommendations, findings)
    remarks = list(usage.remarks())
    if history.days < MIN_HISTORY_DAYS:
        days = f"{history.days} of the {MIN_HISTORY_DAYS} days needed"
        remarks.insert(0, f"there is too little history to weigh its promises: {days}")
    return Audit(
        contract,
        uses={key: usage.classify(key) for key in usage.fields},
        recommendations=_rank(recommendations, usage),
        findings=findings,
        earned_maturity=earned_maturity,
        next_level_needs=next_level_needs,
        remarks=remarks,
        unparsed_runs=dict(usage.unparsed_runs.most_common()),
    )


def _partition(
    assessments: Iterable[Recommendation | AuditFinding | None],
) -> tuple[list[Recommendation], list[AuditFinding]]:
    """Separate the recommendations from the findings, keeping their order."""
    recommendations = []
    findings = []
    for assessment in assessments:
        if isinstance(assessment, Recommendation):
            recommendations.append(assessment)
        elif assessment:
            findings.append(assessment)
    return recommendations, findings


def _merge(for_rules: Sequence[Recommendation], for_fields: Sequence[Recommendation]) -> list[Recommendation]:
    """Join the recommendations about rules with those about fields, leaving out the rules of retiring fields.

    There is no point in changing the rules of a field that is on its way out, but their pain is a reason to hurry.
    """
    retiring = {_target(change) for change in for_fields if change.action in ("demote", "remove")}
    pain_by_target = {_target(change): change.pain for change in for_rules}
    return [
        *(change for change in for_rules if _target(change) not in retiring),
        *(replace(change, pain=pain_by_target.get(_target(change), 0)) for change in for_fields),
    ]


def _target(recommendation: Recommendation) -> tuple[str | None, str | None]:
    """Return the object and the field that a recommendation is about."""
    return recommendation.object, recommendation.field


def _rank(recommendations: Sequence[Recommendation], usage: ContractUsage) -> list[Recommendation]:
    """Give each recommendation its priority, and return them with the highest first."""
    ranked = [replace(recommendation, priority=_priority(recommendation, usage)) for recommendation in recommendations]
    return sorted(ranked, key=lambda recommendation: (-recommendation.priority, recommendation.subject))


def _priority(recommendation: Recommendation, usage: ContractUsage) -> float:
    """Return a recommendation's priority, from its reach: how many readers would feel the change, and how often.

    Loosening the contract ranks by the pain that it ends, over its reach. Making it stricter ranks by its reach.
    """
    fields = _affected_fields(recommendation, usage)
    readers = {reader for key in fields for reader in usage.readers_of(key)}
    runs = max((usage.runs_by_field[key] for key in fields), default=0)
    reach = 1 + len(readers) + math.log10(1 + runs)
    if recommendation.action in ("relax", "demote", "remove"):
        return (1 + recommendation.pain) / reach
    return reach / _STRICTER_PRIORITY_DIVISOR


def _affected_fields(recommendation: Recommendation, usage: ContractUsage) -> list[FieldKey]:
    """Return the fields whose readers would feel a change. Freshness concerns every field of its object."""
    of_object = [key for key in usage.fields if key[0] == recommendation.object]
    rule = recommendation.rule
    if recommendation.field is None or (rule and rule.kind is MeasureKind.FRESHNESS):
        return of_object
    return [key for key in of_object if key[1] == recommendation.field]


def _grade_maturity(
    contract: Contract,
    history: ContractHistory,
    recommendations: Sequence[Recommendation],
    findings: Sequence[AuditFinding],
) -> tuple[str, str | None]:
    """Return the maturity level that the contract has earned, and what it lacks for the next level, if there is one."""
    needed_for_defined = {
        "an owner": contract.owner,
        "a registered consumer": contract.consumers,
        "a week of history": history.days >= MIN_HISTORY_DAYS,
    }
    has_unmet_rules = any(change.rule and change.action in ("relax", "demote") for change in recommendations)
    has_unregistered_use = any(finding.kind in ("unregistered_reader", "outdated_uses") for finding in findings)
    needed_for_strict = {
        "a channel and a runbook": contract.channel and contract.runbook,
        "a gate that records its verdicts": history.has_gate_results,
        "promises that it keeps": not has_unmet_rules,
        "every reader registered": not has_unregistered_use,
    }
    for level, needed_for_next in (("ad-hoc", needed_for_defined), ("defined", needed_for_strict)):
        if lacking := [requirement for requirement, is_met in needed_for_next.items() if not is_met]:
            return level, join_limited(lacking)
    return "strict", None
