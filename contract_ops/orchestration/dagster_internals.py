"""The private parts of Dagster that this package relies on.

They may change in any release, so `pyproject.toml` caps Dagster at the version that is tested. Check this module before
raising the cap. A test makes sure that no other module uses them.
"""

import logging
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import wraps
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import dagster as dg
from dagster._core.definitions.assets.definition.asset_spec import SYSTEM_METADATA_KEY_AUTO_CREATED_STUB_ASSET
from dagster._core.definitions.assets.graph.asset_graph import AssetGraph
from dagster._core.definitions.data_version import DATA_VERSION_TAG
from dagster._core.definitions.decorators.op_decorator import DecoratedOpFunction
from dagster._core.definitions.definitions_load_context import DefinitionsLoadContext, DefinitionsLoadType
from dagster._core.definitions.partitions.context import partition_loading_context
from dagster._core.definitions.unresolved_asset_job_definition import UnresolvedAssetJobDefinition
from dagster._core.events import AssetMaterializationPlannedData
from dagster._core.instance import RUNLESS_JOB_NAME, RUNLESS_RUN_ID
from dagster._core.scheduler.instigation import InstigatorStatus, SensorInstigatorData
from dagster._core.storage.event_log import SqlEventLogStorage, SqliteEventLogStorage
from dagster._core.storage.event_log.schema import AssetCheckExecutionsTable, AssetKeyTable, SqlEventLogStorageTable
from dagster._utils.schedules import schedule_execution_time_iterator
from sqlalchemy import func, select

from contract_ops.contracts.model import Schedule

Partitions: TypeAlias = dg.PartitionsDefinition[str]
StepContext: TypeAlias = dg.AssetCheckExecutionContext | dg.AssetExecutionContext
AnyContext: TypeAlias = dg.AssetExecutionContext | dg.OpExecutionContext
FAILURE_MESSAGE_PREFIX = "dagster._core.definitions.events.Failure: "  # of a `dagster.Failure` in a run's log
INTERRUPTED_ERROR = "DagsterExecutionInterruptedError"  # the class of the error of a run that got a signal to stop
DEFAULT_REPOSITORY_NAME = "__repository__"  # of the repository that Dagster makes of a `Definitions`
IMPLICIT_ASSET_JOB = "__ASSET_JOB"  # the job of the Materialize button, and of backfills


class SmallAssetJob(UnresolvedAssetJobDefinition):
    """A job of a few assets, which is resolved among only those and the assets that they depend on.

    Dagster would go through every asset for every job, which takes most of a minute for a thousand contracts.
    """

    def resolve(self, asset_graph: AssetGraph, *arguments: Any, **options: Any) -> dg.JobDefinition:
        """Return the job's definition."""
        selected = {asset_graph.get(key).assets_def for key in self.selection.resolve(asset_graph)}
        parents = {asset_graph.get(key).assets_def for asset in selected for key in asset.dependency_keys}
        return super().resolve(AssetGraph.from_assets(selected | parents), *arguments, **options)


def is_loading_for_run() -> bool:
    """Return whether Dagster is loading the code location again, in order to execute one run."""
    return DefinitionsLoadContext.get().load_type is DefinitionsLoadType.RECONSTRUCTION


def ticks_before(schedule: Schedule, until: datetime) -> Iterator[datetime]:
    """Yield the times up to `until` at which Dagster's scheduler runs a schedule, latest first, in UTC."""
    ticks = schedule_execution_time_iterator(until.timestamp(), schedule.crons, schedule.timezone, ascending=False)
    return (tick.astimezone(UTC) for tick in ticks)


def read_bookmarks(instance: dg.DagsterInstance, names: set[str]) -> Mapping[str, str]:
    """Return the texts that `write_bookmark` has stored in the instance under any of these names."""
    return instance.daemon_cursor_storage.get_cursor_values(names)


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


def identify_last_events(instance: dg.DagsterInstance, asset: dg.AssetKey) -> str:
    """Return what changes whenever an asset is materialized, planned by another run, or wiped."""
    storage = instance.event_log_storage
    if not isinstance(storage, SqlEventLogStorage):  # this way costs ten times as much
        entries = (record.asset_entry for record in instance.get_asset_records([asset]))
        return repr([(entry.last_materialization_storage_id, entry.last_run_id) for entry in entries])
    assets = AssetKeyTable.c
    query = select(assets.last_materialization_timestamp, assets.last_run_id)
    with storage.index_connection() as connection:
        return repr(connection.execute(query.where(assets.asset_key == asset.to_string())).fetchall())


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


def find_partitions(context: StepContext, key: dg.AssetKey) -> Partitions | None:
    """Return the partitions definition of an asset that the running job materializes or depends on."""
    return context.job_def.asset_layer.get(key).partitions_def


def is_undefined(context: StepContext, key: dg.AssetKey) -> bool:
    """Return whether the code location knows an asset only by its key, so that it may have any partitions."""
    return SYSTEM_METADATA_KEY_AUTO_CREATED_STUB_ASSET in context.job_def.asset_layer.get(key).metadata


def allow_missing_partitions(checks: dg.AssetChecksDefinition) -> None:
    """Let the I/O manager leave out the partitions of the checks' input that were never materialized.

    `multi_asset_check` refuses an `AssetIn` that has metadata, so it is added afterwards.
    """
    for definition in checks.op.input_defs:
        definition._raw_metadata = {**definition.metadata, "allow_missing_partitions": True}


def is_in_run(context: StepContext, keys: Collection[dg.AssetCheckKey]) -> bool:
    """Return whether any step of the run has selected one of these checks."""
    return not context.job_def.asset_layer.asset_graph.asset_check_keys.isdisjoint(keys)


def wrap_multi_asset(
    asset: dg.AssetsDefinition, more_checks: Sequence[dg.AssetCheckSpec], wrapper: Callable[..., Iterator[Any]]
) -> dg.AssetsDefinition:
    """Define a subsettable multi-asset again, with more checks and with its name, resources, config and policies.

    Its step calls `wrapper` with the context, and with the asset's own function as one that takes only a context.
    """
    op = asset.op
    compute = op.compute_fn
    assert isinstance(compute, DecoratedOpFunction)

    @wraps(compute.decorated_fn)  # Dagster reads the resources and the config from the signature
    def step(context: dg.AssetExecutionContext, **arguments: Any) -> Iterator[Any]:
        yield from wrapper(context, lambda narrowed: compute.decorated_fn(narrowed, **arguments))

    return dg.multi_asset(
        name=op.name,
        description=op.description,
        specs=list(asset.specs),
        check_specs=[*asset.check_specs, *more_checks],
        can_subset=True,
        config_schema=None if compute.has_config_arg() else getattr(op.config_schema.config_type, "fields", None),
        required_resource_keys=None if compute.get_resource_args() else set(op.required_resource_keys),
        resource_defs=asset.resource_defs or None,
        hooks=asset.hook_defs,
        op_tags=op.tags,
        backfill_policy=asset.backfill_policy,
        retry_policy=op.retry_policy,
        pool=op.pool,
        allow_arbitrary_check_specs=True,  # dbt's tests on sources
    )(step)


def list_dimensions(definition: Partitions) -> dict[str, Partitions]:
    """Return the dimensions of a partitions definition by name. The only one of a plain definition has none."""
    if isinstance(definition, dg.MultiPartitionsDefinition):
        return {dimension.name: dimension.partitions_def for dimension in definition.partitions_defs}
    return {"": definition}


def list_run_partitions(context: StepContext, definition: Partitions) -> dict[str, dict[str, str]]:
    """Return the key of each partition that a run is for, with its key in each of `list_dimensions`."""
    with partition_loading_context(dynamic_partitions_store=context.instance):
        is_range = context.has_partition_key_range
        keys = definition.get_partition_keys_in_range(context.partition_key_range) if is_range else None
    keys = keys or [context.partition_key]
    if isinstance(definition, dg.MultiPartitionsDefinition):
        return {key: dict(definition.get_partition_key_from_str(key).keys_by_dimension) for key in keys}
    return {key: {"": key} for key in keys}


def time_edges_of(definition: dg.TimeWindowPartitionsDefinition, key: str) -> tuple[datetime, datetime]:
    """Return the start and the end of a time partition, in the partitions' own zone."""
    window = definition.time_window_for_partition_key(key)
    return window.start, window.end


def begins_at_midnight(definition: dg.TimeWindowPartitionsDefinition) -> bool:
    """Return whether every partition begins at midnight, in the partitions' own zone."""
    minute, hour, *_ = [*definition.cron_schedule.split(), ""]
    if minute.startswith("@"):
        return minute != "@hourly"
    return not (minute + hour).strip("0")


class ShownEvaluation(NamedTuple):
    """The result that the UI shows of a check, and when it was reported."""

    evaluation: dg.AssetCheckEvaluation
    timestamp: float


def load_shown_evaluations(
    instance: dg.DagsterInstance, keys: Sequence[dg.AssetCheckKey]
) -> dict[dg.AssetCheckKey, ShownEvaluation]:
    """Return the latest result of each of these checks. One that a run has planned since shows none."""
    records = instance.event_log_storage.get_latest_asset_check_execution_by_key(keys)
    return {
        key: ShownEvaluation(record.evaluation, record.event.timestamp)
        for key, record in records.items()
        if record.event and isinstance(record.evaluation, dg.AssetCheckEvaluation)
    }


def load_runless_evaluations(instance: dg.DagsterInstance, asset: dg.AssetKey) -> list[dg.AssetCheckEvaluation]:
    """Return the latest result of each of an asset's checks, where that was reported outside any run.

    It is empty unless the instance keeps its events in a SQL database.
    """
    storage = instance.event_log_storage
    if not isinstance(storage, SqlEventLogStorage):
        return []
    checks = AssetCheckExecutionsTable.c
    latest_ids = select(func.max(checks.id)).where(checks.asset_key == asset.to_string()).group_by(checks.check_name)
    query = select(checks.evaluation_event).where(checks.id.in_(latest_ids) & (checks.run_id == RUNLESS_RUN_ID))
    with storage.index_connection() as connection:
        entries = [dg.deserialize_value(text, dg.EventLogEntry) for text in connection.execute(query).scalars()]
    return [entry.get_dagster_event().asset_check_evaluation_data for entry in entries]


def store_runless_evaluations(instance: dg.DagsterInstance, evaluations: Sequence[dg.AssetCheckEvaluation]) -> None:
    """Store check results as `report_runless_asset_event` does, but in one transaction, which costs a tenth as much."""
    storage = instance.event_log_storage
    if not (isinstance(storage, SqlEventLogStorage) and evaluations):
        for evaluation in evaluations:
            instance.report_runless_asset_event(evaluation)
        return
    with storage.index_transaction() as connection:
        for evaluation in evaluations:
            event = dg.DagsterEvent(
                dg.DagsterEventType.ASSET_CHECK_EVALUATION.value, RUNLESS_JOB_NAME, event_specific_data=evaluation
            )
            entry = dg.EventLogEntry(  # type: ignore[no-untyped-call]
                error_info=None,
                level=logging.INFO,
                user_message="",
                run_id=RUNLESS_RUN_ID,
                timestamp=time.time(),
                job_name=RUNLESS_JOB_NAME,
                dagster_event=event,
            )
            row = storage._event_to_row(entry)
            event_key = connection.execute(SqlEventLogStorageTable.insert(), row).inserted_primary_key
            assert event_key
            execution = {
                "asset_key": evaluation.asset_key.to_string(),
                "check_name": evaluation.check_name,
                "run_id": RUNLESS_RUN_ID,
                "execution_status": "SUCCEEDED" if evaluation.passed else "FAILED",
                "evaluation_event": row["event"],
                "evaluation_event_timestamp": row["timestamp"],
                "evaluation_event_storage_id": event_key[0],
            }
            connection.execute(AssetCheckExecutionsTable.insert(), execution)


def skip_tick(context: dg.ScheduleEvaluationContext, reason: str) -> dg.SkipReason:
    """Return a reason to skip a schedule's tick, and spare Dagster opening its instance, which is most of a tick."""
    context._instance_ref = None
    return dg.SkipReason(reason)


def list_stopped_schedules(instance: dg.DagsterInstance) -> set[str]:
    """Return the names of the schedules that someone has turned off, in every code location that has the name."""
    states = instance.all_instigator_state()
    running = {state.instigator_name for state in states if state.status is not InstigatorStatus.STOPPED}
    return {state.instigator_name for state in states} - running


def has_only_local_runs(instance: dg.DagsterInstance) -> bool:
    """Return whether an instance keeps its runs in a file, and executes them as children of its own server."""
    is_in_file = isinstance(instance.event_log_storage, SqliteEventLogStorage)
    return is_in_file and isinstance(instance.run_launcher, dg.DefaultRunLauncher)


def load_last_tick_times(instance: dg.DagsterInstance) -> dict[str, float]:
    """Return when the last finished tick of each sensor began, by the sensor's name."""
    return {
        state.instigator_name: state.instigator_data.last_tick_timestamp or 0
        for state in instance.all_instigator_state()
        if isinstance(state.instigator_data, SensorInstigatorData)
    }


def delete_runless_events(instance: dg.DagsterInstance, assets: Collection[dg.AssetKey], before: datetime) -> None:
    """Delete what was reported outside any run about these unpartitioned assets before a time.

    Each check keeps its latest result.
    """
    storage = instance.event_log_storage
    if not isinstance(storage, SqlEventLogStorage):
        return
    checks, events = AssetCheckExecutionsTable.c, SqlEventLogStorageTable.c
    cutoff = before.astimezone(UTC).replace(tzinfo=None)
    for key in (asset.to_string() for asset in assets):
        latest_ids = select(func.max(checks.id)).where(checks.asset_key == key).group_by(checks.check_name)
        is_old_result = (
            (checks.asset_key == key)
            & (checks.run_id == RUNLESS_RUN_ID)
            & (checks.evaluation_event_timestamp < cutoff)
            & checks.id.not_in(latest_ids)
        )
        of_old_results = events.id.in_(select(checks.evaluation_event_storage_id).where(is_old_result))
        is_old_event = (events.asset_key == key) & (events.run_id == RUNLESS_RUN_ID) & (events.timestamp < cutoff)
        with storage.index_connection() as connection:
            connection.execute(SqlEventLogStorageTable.delete().where(of_old_results))
            connection.execute(SqlEventLogStorageTable.delete().where(is_old_event))
            connection.execute(AssetCheckExecutionsTable.delete().where(is_old_result))
    if isinstance(storage, SqliteEventLogStorage):  # which also has a copy of each such event that nothing reads
        with storage.run_connection(RUNLESS_RUN_ID) as connection:
            connection.execute(SqlEventLogStorageTable.delete().where(events.timestamp < cutoff))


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
