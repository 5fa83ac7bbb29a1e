"""The nightly job that keeps Dagster's storage and our own from growing without end."""

from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from pathlib import Path

import dagster as dg
from dagster._core.storage.event_log import SqlEventLogStorage, SqliteEventLogStorage
from dagster._core.storage.event_log.schema import AssetCheckExecutionsTable

from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import pluralize
from contract_ops.common.settings import Settings
from contract_ops.store.database import Store
from contract_ops.store.retention import downsample

RETENTION_JOB = "prune_contract_history"
BATCH = 500  # runs


def retention_definitions(jobs: Collection[str], instigators: Collection[str], settings: Settings) -> dg.Definitions:
    """It touches only the runs of these jobs, and the ticks of these schedules and sensors."""

    @dg.op(name=f"{RETENTION_JOB}_op")
    def prune(context: dg.OpExecutionContext) -> None:
        before = datetime.now(UTC) - timedelta(days=settings.keep_runs_days)
        runs = sum(prune_runs(context.instance, job, before) for job in (*jobs, RETENTION_JOB))
        for state in context.instance.all_instigator_state():
            if state.instigator_name in instigators:
                context.instance.purge_ticks(state.instigator_origin_id, state.selector_id, before.timestamp())
        try:
            store = Store(settings.store)
            reports = downsample(store, timedelta(days=settings.keep_days), datetime.now(UTC)) if store.exists else 0
        except ContractOpsError as error:
            raise dg.Failure(str(error)) from None
        context.log.info(f"Removed {pluralize(runs, 'Dagster run')} and {pluralize(reports, 'old report')}.")

    @dg.job(
        name=RETENTION_JOB, description="Remove old runs, and thin old results.", executor_def=dg.in_process_executor
    )
    def job() -> None:
        prune()

    nightly = dg.ScheduleDefinition(
        name=f"{RETENTION_JOB}_nightly",
        job=job,
        cron_schedule="40 3 * * *",
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
    return dg.Definitions(jobs=[job], schedules=[nightly])


def prune_runs(instance: dg.DagsterInstance, job: str, before: datetime) -> int:
    """A job's last successful run stays however old it is, as the UI shows its results."""
    success, ended = [dg.DagsterRunStatus.SUCCESS], [dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED]
    last = {run.run_id for run in instance.get_runs(dg.RunsFilter(job_name=job, statuses=success), limit=1)}
    old, removed = dg.RunsFilter(job_name=job, statuses=success + ended, updated_before=before), 0
    while ids := [each for each in instance.get_run_ids(old, limit=BATCH) if each not in last]:
        _remove(instance, ids)
        removed += len(ids)
    return removed


def _remove(instance: dg.DagsterInstance, ids: list[str]) -> None:
    """Dagster's own `delete_run` leaves a run's check results, its logs and, with SQLite, its file."""
    events = instance.event_log_storage
    if isinstance(events, SqlEventLogStorage):
        with events.index_connection() as connection:
            connection.execute(AssetCheckExecutionsTable.delete().where(AssetCheckExecutionsTable.c.run_id.in_(ids)))
    for run_id in ids:
        instance.compute_log_manager.delete_logs(prefix=[run_id])
        instance.delete_run(run_id)
        for ending in ("", "-wal", "-shm") if isinstance(events, SqliteEventLogStorage) else ():
            Path(events.path_for_shard(run_id) + ending).unlink(missing_ok=True)  # type: ignore[attr-defined]
