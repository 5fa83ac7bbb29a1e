"""The private parts of Dagster that this package relies on.

They may change in any minor release, so `pyproject.toml` caps Dagster's version. Check this module before raising the
cap. No other module imports from `dagster._core` or `dagster._utils`.
"""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

import dagster as dg
from dagster._core.definitions.definitions_load_context import DefinitionsLoadContext, DefinitionsLoadType
from dagster._core.definitions.unresolved_asset_job_definition import UnresolvedAssetJobDefinition
from dagster._core.storage.event_log import SqlEventLogStorage, SqliteEventLogStorage
from dagster._core.storage.event_log.schema import AssetCheckExecutionsTable
from dagster._utils.schedules import schedule_execution_time_iterator

from contract_ops.contracts.model import Schedule

AssetJob = UnresolvedAssetJobDefinition  # what `dagster.define_asset_job` returns
FAILURE_MESSAGE_PREFIX = "dagster._core.definitions.events.Failure: "  # of a `dagster.Failure` in a run's log
DEFAULT_REPOSITORY_NAME = "__repository__"  # of the repository that Dagster makes of a `Definitions`


def is_loading_for_run() -> bool:
    """Return whether Dagster is loading the code location again, in order to execute one run."""
    return DefinitionsLoadContext.get().load_type is DefinitionsLoadType.RECONSTRUCTION


def ticks_before(schedule: Schedule, time: datetime) -> Iterator[datetime]:
    """Yield the times up to `time` at which Dagster's scheduler runs a schedule, latest first, in UTC."""
    ticks = schedule_execution_time_iterator(time.timestamp(), schedule.crons, schedule.timezone, ascending=False)
    return (tick.astimezone(UTC) for tick in ticks)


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
