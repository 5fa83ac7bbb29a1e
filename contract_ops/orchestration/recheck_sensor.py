"""The sensor that checks a contract at once, where Dagster would else show an outdated result until its schedule.

That is when the contract is new or has new checks, when it missed its schedule while Dagster was not running, when
someone has accepted, dismissed or resolved its failures in Dagster, and when a shared run has handed it over.
"""

import json
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import TypedDict

import dagster as dg

from contract_ops.common.errors import StoreError
from contract_ops.common.settings import Settings
from contract_ops.model.status import GRACE_PERIOD
from contract_ops.orchestration.board import HealthBoard
from contract_ops.orchestration.checked_assets import BuiltContract, CheckedAsset
from contract_ops.orchestration.dagster_internals import list_stopped_schedules
from contract_ops.orchestration.incident_jobs import JOBS_THAT_CHANGE_RESULTS, name_contracts
from contract_ops.orchestration.schedules import SharedRuns
from contract_ops.orchestration.sensors import SENSOR_LOCK_WAIT_SECONDS
from contract_ops.orchestration.shared_run import find_last_run, load_handovers, request_shared_run
from contract_ops.reporting.dagster_names import short_checksum
from contract_ops.store import reports
from contract_ops.store.database import Store
from contract_ops.store.lookup import history_key_for

RECHECK_SENSOR = "contract_ops_recheck"
SENSOR_INTERVAL_SECONDS = 15


class _Cursor(TypedDict, total=False):
    """What the sensor remembers between ticks. Dagster stores it as JSON, so its keys must not change."""

    checks: dict[str, str]  # by job name, a checksum of the names of its checks
    without_history: list[str]  # the jobs of the contracts that the store had no report of
    read: str  # the time up to which the runs of people's actions have been read
    handovers: dict[str, str]  # by job name, the time of the last request of a shared run that was met


def build_recheck_sensor(
    built: Sequence[BuiltContract], broken: Collection[CheckedAsset], shared: SharedRuns, board: HealthBoard
) -> dg.SensorDefinition:
    """Build the sensor for these contracts and files that do not load. It leaves retired contracts alone."""
    active = [contract for contract in built if contract.checked.schedule]
    scheduled = [contract.checked for contract in active] + [file for file in broken if file.schedule]
    checksums = {checked.job.name: _checksum_checks(checked) for checked in scheduled}

    @dg.sensor(
        name=RECHECK_SENSOR,
        jobs=[*(checked.job for checked in scheduled), *shared.jobs] or None,
        description="Checks a contract at once if it is new, missed, answered, or handed over by a shared run.",
        minimum_interval_seconds=SENSOR_INTERVAL_SECONDS,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        cursor: _Cursor = json.loads(context.cursor or "{}")
        due = _find_new_checks(context.instance, cursor, checksums)
        due |= _find_new_histories(cursor, active, board.settings)
        due |= _find_missed(context, active, board)
        if due:
            stopped = list_stopped_schedules(context.instance)
            due -= {checked.job.name for checked in scheduled if checked.schedule_name in stopped}
        due |= _find_answered(context.instance, cursor, built) & checksums.keys()
        handed_over = _find_handed_over(context.instance, cursor, shared.name_by_own_job)
        requests = _request_runs(due, handed_over, shared, board.settings)
        return dg.SensorResult(requests, cursor=json.dumps(cursor))

    return sensor


def _request_runs(due: set[str], handed_over: set[str], shared: SharedRuns, settings: Settings) -> list[dg.RunRequest]:
    """Return a request for each of these jobs, or one for all that are due and can share a run, if they are many."""
    sharing = (due - handed_over) & shared.name_by_own_job.keys()
    if len(sharing) < settings.shared_run_min_contracts:
        sharing = set()
    own_runs = [dg.RunRequest(job_name=job) for job in sorted((due | handed_over) - sharing)]
    return [request_shared_run([shared.name_by_own_job[job] for job in sharing]), *own_runs] if sharing else own_runs


def _find_handed_over(instance: dg.DagsterInstance, cursor: _Cursor, job_names: Collection[str]) -> set[str]:
    """Return those of these jobs that a shared run has asked for. Each waits until its last run has ended."""
    answered = cursor.setdefault("handovers", {})
    asked = load_handovers(instance, job_names) if job_names else {}
    jobs = {job for job, asked_at in asked.items() if answered.get(job) != asked_at and not _is_running(instance, job)}
    answered |= {job: asked[job] for job in jobs}
    return jobs


def _is_running(instance: dg.DagsterInstance, job_name: str) -> bool:
    """Return whether a job's last run is under way. An old one may have died without Dagster's noticing."""
    last = find_last_run(instance, job_name)
    if last is None or last.dagster_run.is_finished:
        return False
    return datetime.now(UTC) - last.create_timestamp < GRACE_PERIOD


def _checksum_checks(checked: CheckedAsset) -> str:
    """Return a checksum of the names of an asset's checks."""
    return short_checksum(repr(sorted(key.name for key in checked.asset.check_keys)))


def _find_new_checks(instance: dg.DagsterInstance, cursor: _Cursor, checksums: Mapping[str, str]) -> set[str]:
    """Return the jobs that are new or have other checks than before. At the first tick, those that have never run."""
    before = cursor.get("checks")
    cursor["checks"] = dict(checksums)
    if before is None:
        return {job for job in checksums if not instance.get_run_ids(dg.RunsFilter(job_name=job), limit=1)}
    return {job for job, checksum in checksums.items() if before.get(job) != checksum}


def _find_new_histories(cursor: _Cursor, active: Sequence[BuiltContract], settings: Settings) -> set[str]:
    """Return the jobs of the contracts that the store has no report of, except those that were returned before."""
    with suppress(StoreError):  # the alerts sensor reports it
        with Store(settings.store, max_wait_seconds=SENSOR_LOCK_WAIT_SECONDS).reading() as db:
            stored = set(reports.list_history_keys(db))
        jobs = {each.checked.job.name for each in active if history_key_for(each.contract, settings) not in stored}
        new_jobs = jobs.difference(cursor.get("without_history", ()))
        cursor["without_history"] = sorted(jobs)
        return new_jobs
    return set()


def _find_missed(context: dg.SensorEvaluationContext, active: Sequence[BuiltContract], board: HealthBoard) -> set[str]:
    """Return the jobs of the overdue contracts, if this is the first tick after Dagster was down."""
    last_tick = context.last_tick_completion_time
    if not last_tick or time.time() - last_tick < GRACE_PERIOD.total_seconds():
        return set()
    statuses = board.read().contracts
    return {each.checked.job.name for each in active if statuses[each.contract].monitoring_error}


def _find_answered(instance: dg.DagsterInstance, cursor: _Cursor, built: Sequence[BuiltContract]) -> set[str]:
    """Return the jobs of the contracts whose failures were accepted, dismissed or resolved since the last tick."""
    now = datetime.now(UTC)
    read_until = min(datetime.fromisoformat(cursor["read"]), now) if "read" in cursor else now
    records = [
        record
        for job in JOBS_THAT_CHANGE_RESULTS
        for record in instance.get_run_records(
            dg.RunsFilter(job_name=job, statuses=[dg.DagsterRunStatus.SUCCESS], updated_after=read_until)
        )
    ]
    cursor["read"] = max([read_until, *(record.update_timestamp for record in records)]).isoformat()
    if not records:
        return set()
    contract_by_name = name_contracts([each.contract for each in built])
    answered = {contract_by_name.get(str(record.dagster_run.run_config.get("contract"))) for record in records}
    return {each.checked.job.name for each in built if each.contract in answered}
