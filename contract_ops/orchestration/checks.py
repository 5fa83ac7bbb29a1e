"""Show a contract's rules as Dagster asset checks, and a run's report as their results."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

import dagster as dg

from contract_ops.alerts.incident_manager import CLOSING_REASON_BY_STATUS
from contract_ops.common.clock import Clock
from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import join_limited
from contract_ops.common.settings import Settings
from contract_ops.contracts.model import Contract
from contract_ops.model.results import UNREPAIRED, HistoryKey, Report, Result, urgency_key
from contract_ops.monitor.failure_details import explain_results
from contract_ops.monitor.requested_days import RequestedPeriod
from contract_ops.monitor.runner import Runner
from contract_ops.orchestration.dagster_internals import ticks_before
from contract_ops.reporting import escaping, markdown
from contract_ops.reporting.dagster_names import check_name
from contract_ops.reporting.explanation import Explanation
from contract_ops.reporting.terminal import describe_coverage
from contract_ops.rules.results import make_result
from contract_ops.rules.rule import Rule
from contract_ops.store.database import Store
from contract_ops.store.lookup import history_key_for

_MAX_RULES_DESCRIBED = 12
_BLOCKING_RULES = ("source", "present", "type")  # their failure can keep other rules from being measured


def check_specs(
    contract: Contract, rules: Sequence[Rule], key: dg.AssetKey, blocking: bool = False
) -> list[dg.AssetCheckSpec]:
    """Return the specs of a contract's asset checks. A rule that always skips gets none, as it would show green."""
    results = (
        make_result(rule, "skip", "") for rule in rules if not rule.unmeasured or rule.unmeasured.status == "error"
    )
    return [
        dg.AssetCheckSpec(name, asset=key, description=_describe_check(group), blocking=blocking)
        for name, group in _group_by_check(contract, results).items()
    ]


def run_asset_checks(
    contract: Contract,
    settings: Settings,
    asset: dg.AssetKey,
    keys: Iterable[dg.AssetCheckKey],
    data: Any = None,
    extra_results: Sequence[Result] = (),
    upstream: Collection[Contract] = (),
    recheck: RequestedPeriod | None = None,
) -> tuple[Report, list[dg.AssetCheckResult]]:
    """Run a contract, recording and alerting, and return its newest report with the results of the chosen checks.

    `upstream` are the contracts that it depends on, whose own scheduled runs may be under way at the same time. The
    windows of `recheck` are evaluated again.
    """
    try:
        runner = Runner(contract, Store(settings.store), settings, asset=asset.to_user_string())
        ticks = _find_last_ticks(upstream, settings)
        report = runner.run(data, extra_results=extra_results, upstream_ticks=ticks, recheck=recheck)[-1]
        runner.deliver_alerts()
        return report, build_check_results(runner, report, keys)
    except ContractOpsError as error:
        raise dg.Failure(str(error)) from None


def build_check_results(runner: Runner, report: Report, keys: Iterable[dg.AssetCheckKey]) -> list[dg.AssetCheckResult]:
    """Return the results of the chosen checks in a report of this runner's."""
    results_by_check = _group_by_check(runner.contract, report.results)
    worst_by_check = [min(results, key=urgency_key) for results in results_by_check.values()]
    failures = [result for result in worst_by_check if result.health != "pass"]
    with runner.store.reading() as db:
        explanations = explain_results(db, runner.history_key, runner.summary, report, failures)
    return [_build_check_result(key, results_by_check[key.name], report, explanations) for key in sorted(keys)]


def _find_last_ticks(contracts: Iterable[Contract], settings: Settings) -> dict[HistoryKey, datetime]:
    """Return when each contract that can alert was last due, by its history."""
    now = Clock().now()
    return {
        history_key_for(contract, settings): next(ticks_before(contract.schedule, now))
        for contract in contracts
        if contract.status not in CLOSING_REASON_BY_STATUS
    }


def _build_check_result(
    key: dg.AssetCheckKey, results: list[Result], report: Report, explanations: Mapping[str, Explanation]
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
        description=markdown.check_description(results, explanations, describe_coverage(report)),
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
