"""The nightly job that keeps Dagster's storage and our own from growing without end."""

from collections.abc import Collection
from datetime import UTC, datetime, timedelta

import dagster as dg

from contract_ops.common.formatting import pluralize
from contract_ops.common.settings import Settings
from contract_ops.orchestration.dagster_internals import (
    delete_check_results,
    delete_event_log_files,
    delete_runless_events,
)
from contract_ops.orchestration.step_failures import failing_step
from contract_ops.store.database import Store
from contract_ops.store.retention import downsample

RETENTION_JOB = "prune_contract_history"
_EVERY_NIGHT = "40 3 * * *"
_RUNS_PER_BATCH = 500  # bounds the size of one DELETE statement


def build_retention_definitions(
    job_names: Collection[str], instigator_names: Collection[str], assets: Collection[dg.AssetKey], settings: Settings
) -> dg.Definitions:
    """Build the retention job and its schedule.

    In Dagster it touches only its own runs, those of these jobs, the ticks of these schedules and sensors, and what
    was reported about these assets outside any run.
    """

    @dg.op(name=f"{RETENTION_JOB}_op")
    def prune(context: dg.OpExecutionContext) -> None:
        before = datetime.now(UTC) - timedelta(days=settings.keep_runs_days)
        runs = sum(prune_runs(context.instance, job_name, before) for job_name in (*job_names, RETENTION_JOB))
        _prune_ticks(context.instance, instigator_names, before)
        delete_runless_events(context.instance, assets, before)
        reports = _prune_reports(settings)
        context.log.info(f"Removed {pluralize(runs, 'Dagster run')} and {pluralize(reports, 'old report')}.")

    @dg.job(
        name=RETENTION_JOB, description="Remove old runs, and thin old results.", executor_def=dg.in_process_executor
    )
    def job() -> None:
        prune()

    schedule = dg.ScheduleDefinition(
        name=f"{RETENTION_JOB}_nightly",
        job=job,
        cron_schedule=_EVERY_NIGHT,
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
    return dg.Definitions(jobs=[job], schedules=[schedule])


def prune_runs(instance: dg.DagsterInstance, job_name: str, before: datetime) -> int:
    """Delete a job's runs that ended before a time, and return how many.

    Its last successful run stays however old it is, as the UI shows its results.
    """
    successes = dg.RunsFilter(job_name=job_name, statuses=[dg.DagsterRunStatus.SUCCESS])
    kept_ids = {run.run_id for run in instance.get_runs(successes, limit=1)}
    ended = [dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED]
    old_runs = dg.RunsFilter(job_name=job_name, statuses=ended, updated_before=before)
    deleted = 0
    while True:
        batch = instance.get_run_ids(old_runs, limit=_RUNS_PER_BATCH)
        run_ids = [run_id for run_id in batch if run_id not in kept_ids]
        if not run_ids:
            return deleted
        _delete_runs(instance, run_ids)
        deleted += len(run_ids)


def _delete_runs(instance: dg.DagsterInstance, run_ids: list[str]) -> None:
    """Delete runs entirely. Dagster's own `delete_run` leaves their check results, logs and SQLite files."""
    delete_check_results(instance, run_ids)
    for run_id in run_ids:
        instance.compute_log_manager.delete_logs(prefix=[run_id])
        instance.delete_run(run_id)
        delete_event_log_files(instance, run_id)


def _prune_ticks(instance: dg.DagsterInstance, instigator_names: Collection[str], before: datetime) -> None:
    """Delete the ticks of these schedules and sensors from before a time."""
    for state in instance.all_instigator_state():
        if state.instigator_name in instigator_names:
            instance.purge_ticks(state.instigator_origin_id, state.selector_id, before.timestamp())


def _prune_reports(settings: Settings) -> int:
    """Downsample the old reports in our own store, if it exists, and return how many were deleted."""
    with failing_step():
        store = Store(settings.store)
        return downsample(store, timedelta(days=settings.keep_days), datetime.now(UTC)) if store.exists else 0
