"""The alerts sensor, which runs the watchdog between contracts' runs and tells it which runs have failed."""

import json
from collections.abc import Container, Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any, TypedDict

import dagster as dg

from contract_ops.common.clock import Clock
from contract_ops.common.errors import StoreError
from contract_ops.common.settings import Settings
from contract_ops.model.status import GRACE_PERIOD
from contract_ops.monitor.contract_files import ContractFiles
from contract_ops.monitor.watchdog import Watchdog
from contract_ops.orchestration.dagster_internals import FAILURE_MESSAGE_PREFIX, INTERRUPTED_ERROR, ticks_before
from contract_ops.store.database import Store

SENSOR_INTERVAL_SECONDS = 30
# Dagster kills a sensor's tick after 60 s, and one that finds the store busy needs time to say so.
SENSOR_LOCK_WAIT_SECONDS = 35

_FINISHED_STATUSES = [dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE]
_SCHEDULE_TAG = "dagster/schedule_name"
_MAX_ERROR_CHARS = 500  # of a failed run's error, which goes into the cursor and into an alert


class _Cursor(TypedDict, total=False):
    """What the sensor remembers between ticks. Dagster stores it as JSON, so its keys must not change."""

    jobs: list[str]  # the names of the jobs that are watched
    since: str  # the time since when exactly those have been watched
    read: str  # the time up to which finished runs have been read
    failed: dict[str, str]  # by job name, the error of its last run, if that failed
    files: list[str]  # the contract files that were watched at the last whole tick
    said: bool  # whether the alert that the store cannot be used has been sent


def build_alerts_sensor(
    files: ContractFiles, subjects_by_job: Mapping[str, str], settings: Settings
) -> dg.SensorDefinition:
    """Build the sensor. `subjects_by_job` holds, for each scheduled job's name, what an alert calls its subject.

    Where several schedules run one job on different contracts, it has their names too, and each counts as a job.
    """

    @dg.sensor(
        name="contract_ops_alerts",
        description="Delivers alerts, reads reactions, reminds and escalates, and watches the monitor itself.",
        minimum_interval_seconds=SENSOR_INTERVAL_SECONDS,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        clock = Clock()
        cursor: _Cursor = json.loads(context.cursor or "{}")
        watched = replace(files, earlier_files=frozenset(cursor.get("files", ())))
        store = Store(settings.store, max_wait_seconds=SENSOR_LOCK_WAIT_SECONDS)
        watchdog = Watchdog(watched, store, settings, clock, ticks_before)
        _refresh_cursor(cursor, sorted(subjects_by_job), clock.now())
        _read_finished_runs(context.instance, cursor, subjects_by_job)
        errors_by_subject = {subjects_by_job[job]: error for job, error in cursor["failed"].items()}
        try:
            watchdog.tick(errors_by_subject, datetime.fromisoformat(cursor["since"]))
            cursor["said"] = False
            cursor["files"] = sorted(files.files)
        except StoreError as error:
            cursor["said"] = cursor.get("said") or watchdog.alert_without_store(str(error))
        return dg.SensorResult(cursor=json.dumps(cursor))

    return sensor


def _refresh_cursor(cursor: _Cursor, job_names: list[str], now: datetime) -> None:
    """Update the cursor for a change in the watched jobs, and for a clock that has stepped back."""
    has_clock_stepped_back = "since" in cursor and datetime.fromisoformat(cursor["since"]) > now
    if has_clock_stepped_back or cursor.get("jobs") != job_names:  # a contract that is new here has missed no tick
        cursor["jobs"] = job_names
        cursor["since"] = now.isoformat()
    if "read" in cursor and datetime.fromisoformat(cursor["read"]) > now + GRACE_PERIOD:
        cursor["read"] = (now - GRACE_PERIOD).isoformat()


def _read_finished_runs(instance: dg.DagsterInstance, cursor: _Cursor, job_names: Container[str]) -> None:
    """Read the runs that have finished since the last tick, and update the cursor's errors of these jobs."""
    read_until = datetime.fromisoformat(cursor.get("read", cursor["since"]))
    errors = {job: error for job, error in cursor.get("failed", {}).items() if job in job_names}
    new_runs = dg.RunsFilter(statuses=_FINISHED_STATUSES, updated_after=read_until)
    for record in instance.get_run_records(new_runs, order_by="update_timestamp", ascending=True):
        cursor["read"] = record.update_timestamp.isoformat()
        run = record.dagster_run
        if run.job_name in job_names:
            schedule_name = run.tags.get(_SCHEDULE_TAG, "")
            name = schedule_name if schedule_name in job_names else run.job_name
            errors.pop(run.job_name, None)
            errors.pop(name, None)
            if run.is_failure:
                errors[name] = _read_run_error(instance, run.run_id)
    cursor["failed"] = errors


def _read_run_error(instance: dg.DagsterInstance, run_id: str) -> str:
    """Return the message of the root cause of a run's first failure."""
    entries = instance.all_logs(run_id, of_type={dg.DagsterEventType.STEP_FAILURE, dg.DagsterEventType.RUN_FAILURE})
    if not entries:
        return "see the run's log"
    entry = entries[0]
    error = _find_error(entry)
    if not error:  # as when the job could not be loaded
        engine_entries = instance.all_logs(run_id, of_type=dg.DagsterEventType.ENGINE_EVENT)
        error = next(filter(None, map(_find_error, engine_entries)), None)
    while error and error.cause:
        error = error.cause
    if error and error.cls_name == INTERRUPTED_ERROR:
        return "it was interrupted, as when Dagster is stopped"
    message: str = error.message if error else entry.message
    return message.strip().removeprefix(FAILURE_MESSAGE_PREFIX)[:_MAX_ERROR_CHARS]


def _find_error(entry: dg.EventLogEntry) -> Any:
    """Return Dagster's record of the exception that an event reports, or None if it reports none."""
    return getattr(entry.dagster_event and entry.dagster_event.event_specific_data, "error", None)
