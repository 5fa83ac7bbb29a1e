"""Show a contract's rules as Dagster asset checks, and a run's report as their results."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

import dagster as dg

from contract_ops.alerts.failures import affected_consumers
from contract_ops.alerts.incident_manager import CLOSING_REASON_BY_STATUS
from contract_ops.common.clock import Clock
from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import join_limited
from contract_ops.common.settings import Settings
from contract_ops.contracts.model import Contract
from contract_ops.model.results import UNREPAIRED, HistoryKey, Report, Result, urgency_key
from contract_ops.model.status import ContractStatus
from contract_ops.monitor.failure_details import explain_results
from contract_ops.monitor.requested_days import RequestedPeriod
from contract_ops.monitor.runner import Runner
from contract_ops.orchestration.dagster_internals import ticks_before
from contract_ops.reporting import escaping, markdown
from contract_ops.reporting.action_links import ActionLinks
from contract_ops.reporting.answers import describe_answers
from contract_ops.reporting.dagster_names import check_name
from contract_ops.reporting.terminal import describe_coverage
from contract_ops.rules.results import make_result
from contract_ops.rules.rule import Rule
from contract_ops.store import status
from contract_ops.store.database import Store
from contract_ops.store.lookup import history_key_for

_MAX_RULES_DESCRIBED = 12
_BLOCKING_RULES = ("source", "present", "type")  # their failure can keep other rules from being measured


def check_specs(
    contract: Contract, rules: Sequence[Rule], key: dg.AssetKey, blocking: bool = False
) -> list[dg.AssetCheckSpec]:
    """Return the specs of a contract's asset checks."""
    return [
        dg.AssetCheckSpec(name, asset=key, description=_describe_check(group), blocking=blocking)
        for name, group in _group_by_check(contract, list_planned_results(rules)).items()
    ]


def list_planned_results(rules: Iterable[Rule]) -> list[Result]:
    """Return an empty result for each rule that gets a check. One that always skips gets none, as it would be green."""
    return [make_result(rule, "skip", "") for rule in rules if not rule.unmeasured or rule.unmeasured.status == "error"]


def run_asset_checks(
    contract: Contract,
    settings: Settings,
    asset: dg.AssetKey,
    keys: Iterable[dg.AssetCheckKey],
    data: Any = None,
    extra_results: Sequence[Result] = (),
    upstream: Collection[Contract] = (),
    recheck: RequestedPeriod | None = None,
    has_action_jobs: bool = False,
) -> tuple[Report, list[dg.AssetCheckResult]]:
    """Run a contract, recording and alerting, and return its newest report with the results of the chosen checks.

    `upstream` are the contracts that it depends on, whose own scheduled runs may be under way at the same time. The
    windows of `recheck` are evaluated again. With `has_action_jobs`, a failing check links to them.
    """
    try:
        runner = Runner(contract, Store(settings.store), settings, asset=asset.to_user_string())
        ticks = _find_last_ticks(upstream, settings)
        report = runner.run(data, extra_results=extra_results, upstream_ticks=ticks, recheck=recheck)[-1]
        runner.deliver_alerts()
        return report, build_check_results(runner, report, keys, has_action_jobs)
    except ContractOpsError as error:
        raise dg.Failure(str(error)) from None


def build_check_results(
    runner: Runner, report: Report, keys: Iterable[dg.AssetCheckKey], has_action_jobs: bool = False
) -> list[dg.AssetCheckResult]:
    """Return the results of the chosen checks in a report of this runner's."""
    results_by_check = _group_by_check(runner.contract, report.results)
    worst_by_check = [min(results, key=urgency_key) for results in results_by_check.values()]
    timezone = runner.contract.window.timezone if runner.contract.window else "UTC"
    with runner.store.reading() as db:
        explanations = explain_results(db, runner.history_key, runner.summary, report, worst_by_check, timezone)
        stored = status.load_one(db, runner.history_key, runner.summary, runner.clock.now())
    check_results = []
    for key in sorted(keys):
        results = results_by_check[key.name]
        context = _build_context(runner.contract, replace(stored, report=report), key.name, results, has_action_jobs)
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
