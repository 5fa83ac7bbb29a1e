"""Show a contract's rules as Dagster asset checks, and a run's report as their results."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import dagster as dg

from contract_ops.alerts.failures import affected_consumers
from contract_ops.alerts.incident_manager import CLOSING_REASON_BY_STATUS
from contract_ops.common.clock import Clock
from contract_ops.common.formatting import join_limited
from contract_ops.common.settings import Settings
from contract_ops.contracts.model import Contract
from contract_ops.contracts.rule_catalog import MeasureKind, spec_of
from contract_ops.model.results import UNREPAIRED, HistoryKey, Report, Result, urgency_key
from contract_ops.model.status import ContractStatus
from contract_ops.monitor.failure_details import explain_results
from contract_ops.monitor.requested_days import RequestedPeriod
from contract_ops.monitor.runner import Runner
from contract_ops.orchestration.dagster_internals import ticks_before
from contract_ops.reporting import escaping, markdown
from contract_ops.reporting.action_links import ActionLinks
from contract_ops.reporting.answers import describe_answers
from contract_ops.reporting.dagster_names import check_name, short_digest
from contract_ops.reporting.terminal import describe_coverage
from contract_ops.rules.results import make_result
from contract_ops.rules.rule import Rule
from contract_ops.store import reports, status
from contract_ops.store.database import Transaction
from contract_ops.store.lookup import history_key_for

DIGEST_KEY = "digest"  # of the metadata by which a shared run knows that a result is shown already

_MAX_RULES_DESCRIBED = 12
_BLOCKING_RULES = ("source", "present", "type")  # their failure can keep other rules from being measured


def check_specs(contract: Contract, rules: Sequence[Rule], key: dg.AssetKey) -> list[dg.AssetCheckSpec]:
    """Return the specs of a contract's asset checks."""
    return [
        dg.AssetCheckSpec(name, asset=key, description=_describe_check(group))
        for name, group in _group_by_check(contract, list_planned_results(rules)).items()
    ]


def list_planned_results(rules: Iterable[Rule]) -> list[Result]:
    """Return an empty result for each rule that gets a check. One that always skips gets none, as it would be green."""
    return [make_result(rule, "skip", "") for rule in rules if not rule.unmeasured or rule.unmeasured.status == "error"]


def run_contract(
    runner: Runner,
    extra_results: Sequence[Result] = (),
    upstream: Collection[Contract] = (),
    recheck: RequestedPeriod | None = None,
) -> list[Report]:
    """Run a contract, recording it and queuing its alerts, and return its reports, oldest first.

    `upstream` are the contracts that it depends on, whose own scheduled runs may be under way at the same time. The
    windows of `recheck` are evaluated again.
    """
    ticks = _find_last_ticks(upstream, runner.settings)
    return runner.run(extra_results=extra_results, upstream_ticks=ticks, recheck=recheck)


class _Finding(NamedTuple):
    """What one check has to say, apart from its history."""

    key: dg.AssetCheckKey
    results: list[Result]
    context: markdown.CheckContext


def build_check_results(
    runner: Runner, report: Report, keys: Iterable[dg.AssetCheckKey], has_action_jobs: bool = False
) -> list[dg.AssetCheckResult]:
    """Return the results of the chosen checks in a runner's report. With `has_action_jobs`, a failure links to them."""
    with runner.store.reading() as db:
        return _describe(db, runner, report, _list_findings(db, runner, report, keys, has_action_jobs))


def build_changed_results(
    runner: Runner, report: Report, keys: Iterable[dg.AssetCheckKey], shown_digests: Mapping[str, str]
) -> list[dg.AssetCheckResult]:
    """Return the results that differ from those with these digests, by check name. Each carries its own digest."""
    with runner.store.reading() as db:
        fingerprint = reports.load_fingerprints(db, runner.history_key).get(report.window) if report.window else None
        blockers = [result.id for result in report.problems if result.rule in _BLOCKING_RULES]
        of_report = (fingerprint, report.window, report.covers.start, report.unchecked, blockers)
        findings = _list_findings(db, runner, report, keys, has_action_jobs=True)
        digests = {finding.key.name: _digest_finding(finding, report, of_report) for finding in findings}
        changed = [finding for finding in findings if digests[finding.key.name] != shown_digests.get(finding.key.name)]
        described = _describe(db, runner, report, changed)
    return [
        result.with_metadata({**result.metadata, DIGEST_KEY: digests[finding.key.name]})
        for finding, result in zip(changed, described, strict=True)
    ]


def _digest_finding(finding: _Finding, report: Report, of_report: object) -> str:
    """Return a digest of what a check shows. `of_report` is what every check shows of its report."""
    compared = [_without_ageing(result, report) for result in finding.results]
    return short_digest((of_report, finding.key, compared, finding.context))


def _without_ageing(result: Result, report: Report) -> Result:
    """Return what is compared of a result. A met freshness SLA differs only for a new row, or at twice the age."""
    if result.status != "pass" or result.value is None or spec_of(result.rule).kind is not MeasureKind.FRESHNESS:
        return result
    newest_row_time = report.as_of - timedelta(seconds=result.value)
    age_doublings = int(result.value).bit_length()
    return replace(result, value=age_doublings, message=str(newest_row_time))


def _list_findings(
    db: Transaction, runner: Runner, report: Report, keys: Iterable[dg.AssetCheckKey], has_action_jobs: bool
) -> list[_Finding]:
    """Return what each of the chosen checks has found, in the order of their names."""
    results_by_check = _group_by_check(runner.contract, report.results)
    present = status.add_answers(
        db, ContractStatus(history_key=runner.history_key, summary=runner.summary, report=report), runner.clock.now()
    )
    findings = []
    for key in sorted(keys):
        results = results_by_check[key.name]
        findings.append(
            _Finding(key, results, _build_context(runner.contract, present, key.name, results, has_action_jobs))
        )
    return findings


def _describe(
    db: Transaction, runner: Runner, report: Report, findings: Sequence[_Finding]
) -> list[dg.AssetCheckResult]:
    """Return each finding as the result of its check, with its history."""
    if not findings:
        return []
    worst_by_check = [min(finding.results, key=urgency_key) for finding in findings]
    timezone = runner.contract.window.timezone if runner.contract.window else "UTC"
    explanations = explain_results(db, runner.history_key, runner.summary, report, worst_by_check, timezone)
    check_results = []
    for key, results, context in findings:
        description = markdown.check_description(results, explanations, describe_coverage(report), context)
        check_results.append(_build_check_result(key, results, report, description))
    return check_results


def _build_context(
    contract: Contract, present: ContractStatus, check: str, results: Sequence[Result], has_action_jobs: bool
) -> markdown.CheckContext:
    """Return what a check says beside its results: who has answered it, whom it affects, and what can be done."""
    assert present.report
    failures = sorted((result for result in results if result.health != "pass"), key=urgency_key)
    affected = {consumer for failure in failures for consumer in affected_consumers(contract, present.report, failure)}
    actions = ""
    if failures and has_action_jobs:
        links = ActionLinks(present.history_key, present.summary.asset)
        actions = links.to_answer(present.incident, failures, check)
    consumer_names = [consumer.name for consumer in contract.consumers if consumer in affected]
    return markdown.CheckContext(describe_answers(present, check), consumer_names, actions)


def _find_last_ticks(contracts: Iterable[Contract], settings: Settings) -> dict[HistoryKey, datetime]:
    """Return when each contract that can alert was last due, by its history."""
    now = Clock().now()
    return {
        history_key_for(contract, settings): next(ticks_before(contract.schedule, now))
        for contract in contracts
        if contract.status not in CLOSING_REASON_BY_STATUS
    }


def _build_check_result(
    key: dg.AssetCheckKey, results: list[Result], report: Report, description: str
) -> dg.AssetCheckResult:
    """Combine the results that share an asset check. What a blocker kept from being measured does not pass."""
    blockers = (result for result in report.problems if result.rule in _BLOCKING_RULES)
    healths = {result.health for result in results}
    all_skipped = all(result.status == "skip" for result in results)
    is_blocked = all_skipped and any(_explains_skip(blocker, results[0]) for blocker in blockers)
    return dg.AssetCheckResult(
        asset_key=key.asset_key,
        check_name=key.name,
        passed=healths == {"pass"} and not is_blocked,
        severity=dg.AssetCheckSeverity.ERROR if healths & {"fail", "error"} else dg.AssetCheckSeverity.WARN,
        description=description,
        metadata=_plot_metadata(results) | _segment_metadata(results),
    )


def _group_by_check(contract: Contract, results: Iterable[Result]) -> dict[str, list[Result]]:
    """Group results by the name of the asset check that shows them."""
    groups: dict[str, list[Result]] = {}
    for result in results:
        groups.setdefault(check_name(result, len(contract.tables) > 1), []).append(result)
    return groups


def _describe_check(results: Sequence[Result]) -> str:
    """Return a check's description: the rules that it shows, and their subject if they share one."""
    subjects = {result.subject for result in results}
    rules = join_limited(dict.fromkeys(result.rule for result in results), _MAX_RULES_DESCRIBED)
    return escaping.escape_markdown(f"{subjects.pop()}: {rules}" if len(subjects) == 1 else rules)


def _explains_skip(blocker: Result, skipped: Result) -> bool:
    """Return whether a failure of the source, a column or a type is why another rule was skipped."""
    if blocker.object != skipped.object:
        return False
    return blocker.field in (None, skipped.field) or blocker.status == "error" or skipped.column_absent


def _segment_metadata(results: Sequence[Result]) -> dict[str, Any]:
    """Return the segment of the worst result that names one, as in the JSON output."""
    segments = (result.segment for result in sorted(results, key=urgency_key) if result.segment)
    segment = next(segments, None)
    return {"segment": dg.MetadataValue.json(segment.to_dict())} if segment else {}


def _plot_metadata(results: list[Result]) -> dict[str, Any]:
    """Return the one number that Dagster plots for a check: its rule's value, or else how many of its rules fail."""
    rule_results = [result for result in results if result.rule != UNREPAIRED]
    values = [result.value for result in rule_results if result.value is not None]
    if len(rule_results) == 1:
        return {"value": float(values[0])} if values else {}
    return {"failing rules": sum(result.health != "pass" for result in results)}
