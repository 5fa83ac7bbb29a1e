"""The sensor that works between runs."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

import dagster as dg

from contract_ops.common.clock import Clock
from contract_ops.common.errors import StoreError
from contract_ops.common.settings import Settings
from contract_ops.contracts.model import Contract
from contract_ops.monitor.watchdog import GRACE_PERIOD, Watchdog
from contract_ops.store.database import Store

SENSOR_SECONDS = 30

_FINISHED = [dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE]


def watch_sensor(contracts: Sequence[Contract], jobs: Mapping[str, str], settings: Settings) -> dg.SensorDefinition:
    """`jobs` holds, by name, what each scheduled job checks."""

    @dg.sensor(
        name="contract_ops_alerts",
        description="Delivers alerts, reads reactions, reminds and escalates, and watches the monitor itself.",
        minimum_interval_seconds=SENSOR_SECONDS,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        clock = Clock()
        watchdog = Watchdog(contracts, Store(settings.store), settings, clock)
        state = json.loads(context.cursor or "{}")
        if datetime.fromisoformat(state.get("since", "0001-01-01T00:00Z")) > clock.now():  # the clock has stepped back
            state.pop("jobs")
        if "read" in state and datetime.fromisoformat(state["read"]) > clock.now() + GRACE_PERIOD:
            state["read"] = (clock.now() - GRACE_PERIOD).isoformat()
        if state.get("jobs") != sorted(jobs):  # a contract that is new here has missed no tick
            state |= {"jobs": sorted(jobs), "since": clock.now().isoformat()}
        try:
            watchdog.tick(_failed_runs(context, jobs, state), datetime.fromisoformat(state["since"]))
            state["said"] = False
        except StoreError as error:
            state["said"] = state.get("said") or watchdog.alert_without_store(str(error))
        return dg.SensorResult(cursor=json.dumps(state))

    return sensor


def _failed_runs(context: dg.SensorEvaluationContext, jobs: Mapping[str, str], state: dict[str, Any]) -> dict[str, str]:
    """It reads the runs that have finished since the last tick, and keeps the failures in `state`."""
    after = datetime.fromisoformat(state.get("read", state["since"]))
    failed = {job: error for job, error in state.get("failed", {}).items() if job in jobs}
    records = context.instance.get_run_records(
        dg.RunsFilter(statuses=_FINISHED, updated_after=after), order_by="update_timestamp", ascending=True
    )
    for record in records:
        run, state["read"] = record.dagster_run, record.update_timestamp.isoformat()
        if run.job_name in jobs:
            failed.pop(run.job_name, None)
            if run.is_failure:
                failed[run.job_name] = _error_of(context.instance, run.run_id)
    state["failed"] = failed
    return {jobs[job]: error for job, error in failed.items()}


def _error_of(instance: dg.DagsterInstance, run_id: str) -> str:
    for entry in instance.all_logs(run_id, of_type={dg.DagsterEventType.STEP_FAILURE, dg.DagsterEventType.RUN_FAILURE}):
        error = getattr(entry.dagster_event and entry.dagster_event.event_specific_data, "error", None)
        while error and error.cause:
            error = error.cause
        message: str = error.message if error else entry.message
        return message.strip().removeprefix("dagster._core.definitions.events.Failure: ")[:500]
    return "see the run's log"
