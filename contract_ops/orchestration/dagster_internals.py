"""The private parts of Dagster that this package relies on.

They may change in any minor release, so `pyproject.toml` caps Dagster's version. Check this module before raising the
cap. No other module imports from `dagster._core` or `dagster._utils`.
"""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

import dagster as dg
from dagster._core.definitions.data_version import DATA_VERSION_TAG
from dagster._core.definitions.definitions_load_context import DefinitionsLoadContext, DefinitionsLoadType
from dagster._core.definitions.unresolved_asset_job_definition import UnresolvedAssetJobDefinition
from dagster._core.events import AssetMaterializationPlannedData
from dagster._core.storage.event_log import SqlEventLogStorage, SqliteEventLogStorage
from dagster._core.storage.event_log.schema import AssetCheckExecutionsTable
from dagster._utils.schedules import schedule_execution_time_iterator

from contract_ops.contracts.model import Schedule

AssetJob = UnresolvedAssetJobDefinition  # what `dagster.define_asset_job` returns
FAILURE_MESSAGE_PREFIX = "dagster._core.definitions.events.Failure: "  # of a `dagster.Failure` in a run's log
DEFAULT_REPOSITORY_NAME = "__repository__"  # of the repository that Dagster makes of a `Definitions`
IMPLICIT_ASSET_JOB = "__ASSET_JOB"  # the job of the Materialize button, and of backfills


def is_loading_for_run() -> bool:
    """Return whether Dagster is loading the code location again, in order to execute one run."""
    return DefinitionsLoadContext.get().load_type is DefinitionsLoadType.RECONSTRUCTION


def ticks_before(schedule: Schedule, time: datetime) -> Iterator[datetime]:
    """Yield the times up to `time` at which Dagster's scheduler runs a schedule, latest first, in UTC."""
    ticks = schedule_execution_time_iterator(time.timestamp(), schedule.crons, schedule.timezone, ascending=False)
    return (tick.astimezone(UTC) for tick in ticks)


def read_bookmark(instance: dg.DagsterInstance, name: str) -> str | None:
    """Return a text that `write_bookmark` has stored in the instance, or None if it has not."""
    return instance.daemon_cursor_storage.get_cursor_values({name}).get(name)


def write_bookmark(instance: dg.DagsterInstance, name: str, text: str) -> None:
    """Store a text in the instance under a name, in place of any other."""
    instance.daemon_cursor_storage.set_cursor_values({name: text})


def data_version_tags(version: str) -> dict[str, str]:
    """Return the tags that give a materialization a data version."""
    return {DATA_VERSION_TAG: version}


def load_data_versions(instance: dg.DagsterInstance, asset: dg.AssetKey, keys: Sequence[str] | None) -> dict[str, str]:
    """Return the data version of the latest materialization of these partitions, or of all, by partition key."""
    tags = instance.event_log_storage.get_latest_tags_by_partition(
        asset, dg.DagsterEventType.ASSET_MATERIALIZATION, [DATA_VERSION_TAG], keys
    )
    return {key: of_partition[DATA_VERSION_TAG] for key, of_partition in tags.items()}


def load_unfulfilled_plans(instance: dg.DagsterInstance, asset: dg.AssetKey) -> dict[str, dg.DagsterRun]:
    """Return the run that last planned each partition which has not been materialized since, by partition key.

    The UI shows such a partition as failed if that run has failed, and as in progress if it has not finished.
    """
    plans = instance.event_log_storage.get_latest_asset_partition_materialization_attempts_without_materializations(
        asset
    )
    runs = {run_id: instance.get_run_by_id(run_id) for run_id in {run_id for run_id, _ in plans.values()}}
    return {key: run for key, (run_id, _) in plans.items() if (run := runs[run_id])}


def find_or_add_failed_run(instance: dg.DagsterInstance, job_name: str, note: str) -> str:
    """Return the id of a job's run, which is first stored as failed, with a note in its log, if there is none.

    It has no failure event, so no sensor fires and nothing retries it.
    """
    if run_ids := instance.get_run_ids(dg.RunsFilter(job_name=job_name), limit=1):
        return run_ids[0]
    run = instance.add_run(dg.DagsterRun(job_name=job_name, status=dg.DagsterRunStatus.FAILURE))
    instance.report_engine_event(note, run)
    return run.run_id


def plan_partition(
    instance: dg.DagsterInstance, run_id: str, job_name: str, asset: dg.AssetKey, partition_key: str, message: str
) -> None:
    """Record that a run has planned a partition."""
    event = dg.DagsterEvent(
        dg.DagsterEventType.ASSET_MATERIALIZATION_PLANNED.value,
        job_name,
        event_specific_data=AssetMaterializationPlannedData(asset, partition_key),
        message=message,
    )
    instance.report_dagster_event(event, run_id)


def delete_check_results(instance: dg.DagsterInstance, run_ids: Sequence[str]) -> None:
    """Delete the asset check results of these runs, if the instance keeps its events in a SQL database."""
    storage = instance.event_log_storage
    if isinstance(storage, SqlEventLogStorage):
        statement = AssetCheckExecutionsTable.delete().where(AssetCheckExecutionsTable.c.run_id.in_(run_ids))
        with storage.index_connection() as connection:
            connection.execute(statement)


def delete_event_log_files(instance: dg.DagsterInstance, run_id: str) -> None:
    """Delete a run's own database and its journals, if the instance keeps its events in SQLite."""
    storage = instance.event_log_storage
    if isinstance(storage, SqliteEventLogStorage):
        for suffix in ("", "-wal", "-shm"):
            Path(storage.path_for_shard(run_id) + suffix).unlink(missing_ok=True)
