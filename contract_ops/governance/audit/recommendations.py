"""Put delivery and use together, rank the proposals, and place the contract on the maturity ladder."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path

from contract_ops.common import progress
from contract_ops.common.formatting import format_duration, join_limited, pluralize
from contract_ops.common.settings import Settings
from contract_ops.contracts.model import Contract, Field, Table, iter_field_paths
from contract_ops.contracts.usage import is_within
from contract_ops.governance.audit.column_usage import check_dialect, readings
from contract_ops.governance.audit.consumers import UNREAD, Usage
from contract_ops.governance.audit.findings import Audit, AuditFinding, FieldKey, Recommendation
from contract_ops.governance.audit.query_logs import read_workload
from contract_ops.governance.audit.slo_attainment import NEEDED_DAYS, SlaHistory, has_days, runs_for_a_week
from contract_ops.governance.gate.quality_and_slas import describe_rule, rule_mentions_field
from contract_ops.model.results import Result, ResultPoint
from contract_ops.rules.plan import plan_rules
from contract_ops.rules.row_level import ROW_LEVEL_KINDS
from contract_ops.rules.rule import MeasureKind, Rule
from contract_ops.store import gate_results, incidents, reports
from contract_ops.store.baselines import BaselineRepository
from contract_ops.store.database import Store
from contract_ops.store.lookup import history_key_for

HORIZON = timedelta(days=90)
_STRUCTURAL = (MeasureKind.FRESHNESS, MeasureKind.FOREIGN_KEY)


@dataclass(frozen=True)
class _History:
    records: list[SlaHistory]
    nulls: dict[FieldKey, list[ResultPoint]]  # in each window or batch
    newest: Sequence[Result]
    gated: bool

    @property
    def days(self) -> int:
        return max((has_days(record.points) for record in self.records), default=0)


def audit_contracts(
    contracts: Sequence[Contract], paths: Sequence[Path], store: Store, settings: Settings, now: datetime
) -> list[Audit]:
    """What the queries show of use is stored, for the gate."""
    check_dialect(settings.sql_dialect)
    with progress.step("reading queries"):
        queries = read_workload(paths, now)
        read = readings(contracts, (query.text for query in queries.queries), settings.sql_dialect)
    audits = []
    for contract, own in progress.track(list(zip(contracts, read, strict=True)), lambda each: each[0].id):
        usage, rules = Usage(contract, queries, own), plan_rules(contract, drift=True)
        audits.append(_audit(contract, rules, usage, _history(contract, rules, store, settings, now), now))
        if usage.by_reader:
            with store.writing() as db:
                readers = usage.observed(gate_results.load_observed_consumers(db).get(contract.id, ()))
                gate_results.save_observed_consumers(db, contract.id, readers, now, replace_existing=usage.is_complete)
    return audits


def _history(contract: Contract, rules: Sequence[Rule], store: Store, settings: Settings, now: datetime) -> _History:
    stream = history_key_for(contract, settings)
    with store.reading() as db:
        end = reports.find_latest_as_of(db, stream, now) or now
        series = reports.load_series(db, stream, [rule.id for rule in rules], 100_000, end - HORIZON, end)
        observed, newest = (
            BaselineRepository(stream).load(db, end - timedelta(days=2 * NEEDED_DAYS), end),
            reports.load_history(db, stream, 1),
        )
        caused = [
            each.failures
            for each in incidents.load_all(db)
            if each.stream == stream and each.opened_at >= end - HORIZON
        ]
        mutes, gated = incidents.load_mute_periods(db, stream), gate_results.has_results(db, contract.id)
    records = []
    for rule in rules:
        points = series[rule.id]
        muted = sum(
            any(name in (None, rule.id) and start <= p.at < until for name, start, until in mutes) for p in points
        )
        records.append(
            SlaHistory(rule, points, muted / max(len(points), 1), sum(rule.id in failures for failures in caused))
        )
    nulls: dict[FieldKey, list[ResultPoint]] = {}
    for table, observations in observed.items():
        for each in observations:
            for path, profile in each.profile.fields.items():
                nulls.setdefault((table, path), []).append(ResultPoint(each.at, "pass", profile.nulls, profile.rows))
    return _History(records, nulls, newest[0].results if newest else (), gated)


def _audit(contract: Contract, rules: Sequence[Rule], usage: Usage, history: _History, now: datetime) -> Audit:
    found = [each for record in history.records for each in record.judge()]
    by_use = [
        each
        for name, field in usage.fields.items()
        for each in _by_use(contract, rules, usage, history, name, field, now)
    ]
    going = {
        (each.object, each.field)
        for each in by_use
        if isinstance(each, Recommendation) and each.action in ("demote", "remove")
    }
    pains = {(p.object, p.field): p.pain for p in found if isinstance(p, Recommendation)}
    # There is no point in easing the rules of a field that is on its way out, but their pain is a reason to hurry.
    found = [each for each in found if not isinstance(each, Recommendation) or (each.object, each.field) not in going]
    found += [
        replace(each, pain=pains.get((each.object, each.field), 0)) if isinstance(each, Recommendation) else each
        for each in by_use
    ]
    found += [*_ignored_columns(history), *usage.findings()]
    proposals = [replace(each, priority=_priority(each, usage)) for each in found if isinstance(each, Recommendation)]
    findings = [each for each in found if isinstance(each, AuditFinding)]
    little = f"there is too little history to weigh its promises: {history.days} of the {NEEDED_DAYS} days needed"
    return Audit(
        contract,
        {name: usage.use(name) for name in usage.fields},
        sorted(proposals, key=lambda each: (-each.priority, each.subject)),
        findings,
        *_maturity(contract, history, proposals, findings),
        remarks=[little] * (history.days < NEEDED_DAYS) + list(usage.remarks()),
        unparsed=dict(usage.unparsed.most_common()),
    )


def _by_use(
    contract: Contract,
    rules: Sequence[Rule],
    usage: Usage,
    history: _History,
    name: FieldKey,
    field: Field,
    now: datetime,
) -> Iterator[Recommendation | AuditFinding]:
    table, path = name
    own = [
        r
        for r in rules
        if r.table and r.table.name == table and any(is_within(c[-1].path, path) for c in r.needed_paths)
    ]
    life, use = field.lifecycle, usage.use(name)
    if use == "unused" and usage.is_complete:
        windowed = any(column.field is field for column in (contract.window.columns if contract.window else ()))
        in_unused = any(
            is_within(path, other) and other != path and usage.use((t, other)) == "unused"
            for t, other in usage.fields
            if t == table
        )
        if windowed or in_unused or any(rule.kind in _STRUCTURAL or rule.name == "primaryKey" for rule in own):
            return
        enforced = sorted(
            {
                r.name
                for r in own
                if r.kind in (*ROW_LEVEL_KINDS, MeasureKind.SQL) and r.name not in ("type", "physicalType")
            }
        )
        unread = "no query reads it" + ("" if usage.queries.has_sql_files else f" in {format_duration(UNREAD)}")
        if life.sunset_on:
            holders = _holders(contract.table(table), field)
            later = life.sunset_on if life.sunset_on > now.date() else None
            change = f"remove it{f' on {later}' if later else ''}" + f", with {join_limited(holders)}" * bool(holders)
            yield Recommendation(
                action="remove",
                object=table,
                field=path,
                evidence=f"it is deprecated, and {unread}",
                change=change,
                not_before=later,
                automatic=not holders,
            )
        elif enforced:
            change = (
                f"make it optional and deprecate it; remove it on {(now + contract.change_policy.notice_period).date()}"
            )
            yield Recommendation(
                action="demote",
                object=table,
                field=path,
                evidence=f"it is enforced ({join_limited(enforced)}), but {unread}",
                change=change,
            )
    elif (
        use == "critical"
        and not field.required
        and field.key_position is None
        and field.name
        and life.stage != "deprecated"
    ):
        points = history.nulls.get(name, [])
        week = [point for point in points if points[-1].at - point.at < timedelta(days=NEEDED_DAYS)]
        relied = f"it is optional, but critical to {join_limited(sorted(usage.readers(name)))}"
        if any(point.value for point in week):
            share = 100 * sum(point.value or 0 for point in week) / sum(point.rows or 0 for point in week)
            yield AuditFinding(
                "optional_but_relied_on",
                f"{table}.{path}",
                f"{table}.{path}: {relied}, and {share:.3g}% of its values are null",
            )
        elif runs_for_a_week(week):
            yield Recommendation(
                action="promote",
                object=table,
                field=path,
                evidence=f"{relied}, and it had no null in {NEEDED_DAYS} days",
                change="require it",
            )
        elif name in usage.runs:
            change = f"require it, once history shows {NEEDED_DAYS} days with no null"
            yield Recommendation(
                action="promote", object=table, field=path, evidence=relied, change=change, automatic=False
            )


def _holders(table: Table, field: Field) -> list[str]:
    """The rules beside a field that name it, and would fail without it."""
    rules = [
        *table.quality,
        *(rule for chain in iter_field_paths(table.fields) if field not in chain for rule in chain[-1].quality),
    ]
    return [describe_rule(rule) for rule in rules if rule_mentions_field(rule, field)]


def _ignored_columns(history: _History) -> Iterator[Recommendation]:
    """Not the new name of a column that has gone: that is a fault."""
    absent = {result.object for result in history.newest if result.rule == "present" and result.status == "fail"}
    for result in history.newest if history.days >= NEEDED_DAYS else ():
        if result.rule == "undeclared" and result.status == "fail" and result.object not in absent:
            for name in re.findall("'(.*?)'(?:, | and |$)", result.message.partition(": ")[2]):
                evidence = f"the source emits it, one of {pluralize(int(result.value or 0), 'column')} that the contract ignores"
                yield Recommendation(
                    action="add",
                    object=result.object,
                    field=name,
                    evidence=evidence,
                    change="declare it, or stop sending it",
                    automatic=False,
                )


def _priority(proposal: Recommendation, usage: Usage) -> float:
    """Pain removed, over how many readers would feel the change and how often."""
    whole = proposal.field is None or bool(proposal.rule and proposal.rule.kind is MeasureKind.FRESHNESS)
    names = [name for name in usage.fields if name[0] == proposal.object and (whole or name[1] == proposal.field)]
    readers, runs = (
        {who for name in names for who in usage.readers(name)},
        max((usage.runs[n] for n in names), default=0),
    )
    reach = 1 + len(readers) + math.log10(1 + runs)
    return (1 + proposal.pain) / reach if proposal.action in ("relax", "demote", "remove") else reach / 10


def _maturity(
    contract: Contract, history: _History, proposals: Sequence[Recommendation], findings: Sequence[AuditFinding]
) -> tuple[str, str | None]:
    defined = {
        "an owner": contract.owner,
        "a registered consumer": contract.consumers,
        "a week of history": history.days >= NEEDED_DAYS,
    }
    strict = {
        "a channel and a runbook": contract.channel and contract.runbook,
        "a gate that records its verdicts": history.gated,
        "promises that it keeps": not any(each.rule and each.action in ("relax", "demote") for each in proposals),
        "every reader registered": not any(each.kind in ("unregistered_reader", "outdated_uses") for each in findings),
    }
    for rung, needs in (("ad-hoc", defined), ("defined", strict)):
        if lacking := [name for name, met in needs.items() if not met]:
            return rung, join_limited(lacking)
    return "strict", None
