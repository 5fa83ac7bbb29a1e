"""Keep the `_status` checks of contracts and consumers up to date, and what other checks say of mutes.

They are drawn from the store, so they follow what happens outside Dagster too, such as `ack` or a missed schedule.
"""

from collections.abc import Iterator
from datetime import UTC, datetime

import dagster as dg

from contract_ops.alerts.failures import affected_consumers
from contract_ops.contracts.model import Contract
from contract_ops.model.results import WORST_FIRST, Result
from contract_ops.model.status import ContractStatus
from contract_ops.orchestration.board import BoardState
from contract_ops.orchestration.check_events import build_check_result, report_outside_run, to_evaluation
from contract_ops.orchestration.checks import DIGEST_KEY, list_planned_results
from contract_ops.orchestration.dagster_internals import load_shown_evaluations
from contract_ops.orchestration.lineage import consumer_key
from contract_ops.reporting.answers import describe_answers
from contract_ops.reporting.dagster_names import STATUS_CHECK, rule_ids_by_check
from contract_ops.reporting.markdown import replace_answers
from contract_ops.reporting.status_pages import (
    UsedContract,
    render_consumer_status,
    render_contract_status,
    shows_answers,
)
from contract_ops.rules.plan import plan_rules

CONTRACT_STATUS_DESCRIPTION = "The contract as a whole: what fails, whom it affects, who is on it, and every SLO."
CONSUMER_STATUS_DESCRIPTION = "Whether the data that this consumer uses keeps its contracts, and their SLOs."


def build_contract_status(status: ContractStatus) -> dg.AssetCheckResult:
    """Return the result of a contract's status check."""
    result = build_check_result(_status_key(status), status.status, render_contract_status(status))
    return result.with_metadata({"failing rules": len(status.report.problems)} if status.report else {})


def build_consumer_statuses(state: BoardState) -> list[dg.AssetCheckResult]:
    """Return the result of the status check of each consumer of the contracts that load."""
    used_by_consumer: dict[dg.AssetKey, list[UsedContract]] = {}
    for contract, status in state.contracts.items():
        for key, used in _list_uses(contract, status):
            used_by_consumer.setdefault(key, []).append(used)
    for broken in state.broken_files:
        for key in used_by_consumer.keys() & map(consumer_key, broken.summary.consumers):
            used_by_consumer[key].append(UsedContract(broken))
    results = []
    for key, uses in used_by_consumer.items():
        uses.sort(key=lambda use: WORST_FIRST.index(use.health))
        check_key = dg.AssetCheckKey(key, STATUS_CHECK)
        result = build_check_result(check_key, uses[0].health, render_consumer_status(uses))
        results.append(result.with_metadata({"failing rules": sum(len(use.failures) for use in uses)}))
    return results


def report_changed_statuses(instance: dg.DagsterInstance, state: BoardState) -> int:
    """Report each status check that Dagster shows otherwise than the store has it, and return how many."""
    results = [*map(build_contract_status, state.contracts.values()), *build_consumer_statuses(state)]
    result_by_key = {to_evaluation(result).asset_check_key: result for result in results}
    shown = load_shown_evaluations(instance, list(result_by_key))
    changed = {
        key: result
        for key, result in result_by_key.items()
        if key not in shown or shown[key].evaluation.description != result.description
    }
    for contract, status in state.contracts.items():
        key = _status_key(status)
        had_answers = key in shown and shows_answers(shown[key].evaluation.description or "")
        if key in changed and (had_answers or describe_answers(status)):
            _report_changed_answers(instance, contract, status)
    report_outside_run(instance, changed.values())
    return len(changed)


def _status_key(status: ContractStatus) -> dg.AssetCheckKey:
    """Return the key of a contract's status check."""
    return dg.AssetCheckKey(dg.AssetKey.from_user_string(status.summary.asset), STATUS_CHECK)


def _list_uses(contract: Contract, status: ContractStatus) -> Iterator[tuple[dg.AssetKey, UsedContract]]:
    """Yield the asset of each of a contract's consumers, with the failures and the waivers that affect it."""
    results_by_key: dict[dg.AssetKey, list[Result]] = {consumer_key(consumer): [] for consumer in contract.consumers}
    if report := status.report:
        for result in (*report.problems, *status.waived):
            for key in set(map(consumer_key, affected_consumers(contract, report, result))):
                results_by_key[key].append(result)
    for key, results in results_by_key.items():
        failures = [result for result in results if not result.has_waiver]
        yield key, UsedContract(status, failures, [result for result in results if result.has_waiver])


def _report_changed_answers(instance: dg.DagsterInstance, contract: Contract, status: ContractStatus) -> None:
    """Report a check's last result again where it no longer says truly what is muted or acknowledged.

    One that the newest report has outdated is left alone, as its run is about to report another.
    """
    if not status.report:
        return
    asset = _status_key(status).asset_key
    several_objects = status.summary.several_objects
    planned = list_planned_results(plan_rules(contract, drift=True))  # as the board has read only some of the results
    check_names = rule_ids_by_check([*planned, *status.report.results], several_objects)
    failing = rule_ids_by_check(status.report.problems, several_objects)
    shown = load_shown_evaluations(instance, [dg.AssetCheckKey(asset, name) for name in check_names])
    for key, (evaluation, timestamp) in shown.items():
        is_newer = datetime.fromtimestamp(timestamp, UTC) >= status.report.as_of
        is_left_as_unchanged = DIGEST_KEY in evaluation.metadata and evaluation.passed != (key.name in failing)
        description = replace_answers(evaluation.description or "", describe_answers(status, key.name))
        if description != evaluation.description and (is_newer or is_left_as_unchanged):
            again = dg.AssetCheckEvaluation(
                asset, key.name, evaluation.passed, evaluation.metadata, None, evaluation.severity, description
            )
            instance.report_runless_asset_event(again)
