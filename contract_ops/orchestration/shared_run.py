"""The job that evaluates many contracts in one run, as starting a run costs far more than most evaluations.

Workers evaluate the contracts, and this process writes to Dagster what has changed. A contract that is slow or crashes
is handed over to its own job, which the recheck sensor starts. It stays there until a run of its own is quick again.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple

import dagster as dg

from contract_ops.alerts.dispatcher import drain_outbox
from contract_ops.common.clock import Clock
from contract_ops.common.errors import StoreError
from contract_ops.common.formatting import pluralize
from contract_ops.common.settings import Settings
from contract_ops.common.workers import Unfinished, WorkerPool
from contract_ops.orchestration.assets import describe_materialization
from contract_ops.orchestration.check_events import to_evaluation
from contract_ops.orchestration.checks import DIGEST_KEY, build_changed_results, run_contract
from contract_ops.orchestration.dagster_internals import (
    load_runless_evaluations,
    read_bookmarks,
    store_runless_evaluations,
    write_bookmark,
)
from contract_ops.orchestration.evaluator import ContractEvaluator
from contract_ops.reporting.dagster_names import CHECK_JOB_ROLE, check_name, definition_name
from contract_ops.store.database import Store

SHARED_JOB = "evaluate_contracts"
MAX_SECONDS = 20.0  # for one contract. Beyond this, starting a run of its own adds little
MAX_OWN_RUN_SECONDS = 30.0  # of a contract that may join a shared run again. It includes Dagster's own work

_OP = f"{SHARED_JOB}_op"
_HANDOVER_PREFIX = "contract_ops/own_run/"  # of the bookmark that says when a job was last asked for

FindEvaluators = Callable[[Sequence[str]], Mapping[str, ContractEvaluator]]  # by the names of their assets


class _Changes(NamedTuple):
    """What Dagster has yet to show of one contract's evaluation."""

    metadata: dict[str, Any]  # of its materialization
    checks: list[dg.AssetCheckEvaluation]
    status: list[dg.AssetCheckEvaluation]  # empty if the store was busy
    has_window_changed: bool


def build_shared_job(
    find_evaluators: FindEvaluators, settings: Settings, offered: Collection[str] = ()
) -> dg.JobDefinition:
    """Build the job. A run names its contracts' assets, without any key prefix; the Launchpad has the `offered`."""

    @dg.op(name=_OP, config_schema={"contracts": [str]})
    def evaluate(context: dg.OpExecutionContext) -> None:
        names = list(dict.fromkeys(context.op_config["contracts"]))
        _evaluate_all(context, names, find_evaluators(names), settings)

    @dg.job(
        name=SHARED_JOB,
        description="Check many contracts in one run. One that is slow or crashes gets a run of its own.",
        config=_to_run_config(offered),
        executor_def=dg.in_process_executor,
        run_tags={"dagster/priority": "1"},  # so that it does not wait behind the runs of slow contracts
    )
    def job() -> None:
        evaluate()

    return job


def request_shared_run(names: Collection[str]) -> dg.RunRequest:
    """Return a request for a run of the contracts whose assets have these names."""
    return dg.RunRequest(job_name=SHARED_JOB, run_config=_to_run_config(names))


def _to_run_config(names: Collection[str]) -> dict[str, Any]:
    """Return the configuration of a run of these contracts."""
    return {"ops": {_OP: {"config": {"contracts": sorted(names)}}}}


def load_handovers(instance: dg.DagsterInstance, job_names: Collection[str]) -> dict[str, str]:
    """Return when a shared run last asked for a run of each of these jobs, if one ever did."""
    bookmarks = read_bookmarks(instance, {_HANDOVER_PREFIX + job for job in job_names})
    return {name.removeprefix(_HANDOVER_PREFIX): asked_at for name, asked_at in bookmarks.items()}


def find_last_run(instance: dg.DagsterInstance, job_name: str) -> dg.RunRecord | None:
    """Return a job's latest run, or None if it has none."""
    return next(iter(instance.get_run_records(dg.RunsFilter(job_name=job_name), limit=1)), None)


def _evaluate_all(
    context: dg.OpExecutionContext,
    names: Sequence[str],
    evaluators: Mapping[str, ContractEvaluator],
    settings: Settings,
) -> None:
    """Evaluate the contracts that need no run of their own, each after those that it depends on."""
    shared = [name for name in names if _joins_shared_run(context, name, name in evaluators)]
    store = Store(settings.store)
    workers_store = Store(settings.store)  # is never opened in this process, so that each worker opens it for itself

    def work(name: str, shown_digests: Mapping[str, str]) -> _Changes:
        return _evaluate(evaluators[name], workers_store, shown_digests)

    pool = WorkerPool(work, partial(_load_shown_digests, context.instance, evaluators), MAX_SECONDS)
    tasks = {name: [key.path[-1] for key in evaluators[name].upstream.values()] for name in shared}
    evaluated = written = 0
    for name, outcome in pool.run(tasks):
        if isinstance(outcome, Unfinished):
            _hand_over(context, name, outcome.reason)
            continue
        try:
            _report(context, evaluators[name], store, outcome)
        except Exception as error:
            _hand_over(context, name, f"its results could not be written to Dagster ({type(error).__name__})")
        else:
            evaluated += 1
            written += len(outcome.checks)
    with suppress(StoreError):  # the alerts sensor delivers them too, and reports a store that cannot be used
        drain_outbox(store, settings, Clock())
    context.log.info(f"Evaluated {evaluated:,} of {pluralize(len(names), 'contract')}. Checks changed: {written:,}.")


def _joins_shared_run(context: dg.OpExecutionContext, name: str, is_found: bool) -> bool:
    """Return whether to evaluate a contract here, and otherwise hand it over."""
    last = find_last_run(context.instance, definition_name(name, CHECK_JOB_ROLE))
    if not is_found:
        reason = "no contract that loads has this name"
    elif last and not last.dagster_run.is_finished:
        reason = "its last one has not ended"
    elif last and last.dagster_run.is_failure:
        reason = "its last one failed"
    elif last and last.start_time and last.end_time and last.end_time - last.start_time > MAX_OWN_RUN_SECONDS:
        reason = f"its last one took more than {MAX_OWN_RUN_SECONDS:g} s"
    else:
        return True
    _hand_over(context, name, reason)
    return False


def _hand_over(context: dg.OpExecutionContext, name: str, reason: str) -> None:
    """Ask for a run of a contract's own job."""
    job = definition_name(name, CHECK_JOB_ROLE)
    write_bookmark(context.instance, _HANDOVER_PREFIX + job, datetime.now(UTC).isoformat())
    context.log.warning(f"{name} gets a run of its own job, {job}: {reason}.")


def _load_shown_digests(
    instance: dg.DagsterInstance, evaluators: Mapping[str, ContractEvaluator], name: str
) -> dict[str, str]:
    """Return, by check name, the digest of each result that Dagster shows from an earlier shared run."""
    shown = load_runless_evaluations(instance, evaluators[name].key)
    return {each.check_name: str(each.metadata[DIGEST_KEY].value) for each in shown if DIGEST_KEY in each.metadata}


def _evaluate(evaluator: ContractEvaluator, store: Store, shown_digests: Mapping[str, str]) -> _Changes:
    """Evaluate and record one contract, in a worker. Its alerts are only queued, as Slack may be slow."""
    runner = evaluator.build_runner(store)
    *older_reports, report = run_contract(runner, upstream=evaluator.upstream)
    keys = [spec.key for spec in evaluator.rule_checks]
    # An older window's report changes every chart.
    checks = build_changed_results(runner, report, keys, {} if older_reports else shown_digests)
    several_objects = len(evaluator.contract.tables) > 1
    windowed_checks = {check_name(result, several_objects) for result in report.results if result.windowed}
    has_window_changed = any(check.check_name in windowed_checks for check in checks)
    status = list(map(to_evaluation, evaluator.list_status_results(store)))
    return _Changes(describe_materialization(report), list(map(to_evaluation, checks)), status, has_window_changed)


def _report(context: dg.OpExecutionContext, evaluator: ContractEvaluator, store: Store, changes: _Changes) -> None:
    """Write a contract's changes to Dagster, as part of no run.

    Dagster shows a check for as long as it belongs to the same run as the asset's last materialization, and takes all
    that is outside runs for one run. So an unchanged check stays in view.
    """
    checks, windows = changes.checks, evaluator.windows
    are_windows_due = windows and (changes.has_window_changed or not windows.writer.is_as_left(context.instance))
    if windows and are_windows_due and not windows.report(context, store):
        checks = [_without_digest(check) for check in checks]  # so that the next tick writes the remaining windows
    store_runless_evaluations(context.instance, [*checks, *changes.status])
    context.instance.report_runless_asset_event(dg.AssetMaterialization(evaluator.key, metadata=changes.metadata))


def _without_digest(check: dg.AssetCheckEvaluation) -> dg.AssetCheckEvaluation:
    """Return a check's result as one that no later result is taken to equal."""
    return check.with_metadata({key: value for key, value in check.metadata.items() if key != DIGEST_KEY})
