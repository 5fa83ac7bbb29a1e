"""Build a whole Dagster code location from contract files.

Each contract becomes an asset with checks, a job and a schedule. Beside them are the definitions about all contracts:
the status board, the weekly audit, the shared run, the jobs that act on incidents, the sensors and the nightly
retention job.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import partial

import dagster as dg

from contract_ops.common.settings import Settings, load_settings
from contract_ops.contracts.loader import load_all
from contract_ops.model.results import HistoryKey
from contract_ops.model.status import ContractStatus, ContractSummary
from contract_ops.monitor.contract_files import ContractFiles
from contract_ops.orchestration.audit_job import AUDIT_JOB, build_audit_definitions
from contract_ops.orchestration.board import HealthBoard
from contract_ops.orchestration.checked_assets import BuiltContract, CheckedAsset
from contract_ops.orchestration.health import BOARD_KEY, HEALTH_JOB, build_health_definitions
from contract_ops.orchestration.incident_jobs import build_incident_jobs
from contract_ops.orchestration.isolation import BrokenFiles, build_isolated
from contract_ops.orchestration.lineage import build_consumer_specs
from contract_ops.orchestration.recheck_sensor import build_recheck_sensor
from contract_ops.orchestration.retention import build_retention_definitions
from contract_ops.orchestration.schedules import SharedRuns, build_schedules, plan_shared_runs
from contract_ops.orchestration.sensors import build_alerts_sensor
from contract_ops.orchestration.shared_run import SHARED_JOB


def build_definitions(
    *paths: str | os.PathLike[str],
    store: str | os.PathLike[str] | None = None,
    server: str | None = None,
    key_prefix: str | None = None,
) -> dg.Definitions:
    """Build an asset with checks, a job and a running schedule for each contract in these files and folders.

    The definitions include the status board and the monitor's own jobs and sensors. A file that does not load, or
    that Dagster refuses, becomes a failing asset. `key_prefix` keeps the contracts' assets apart from others of the
    same name.
    """
    settings = load_settings(store=store and os.fspath(store), server=server).with_absolute_paths()
    return build_isolated(load_all(paths), key_prefix, settings, partial(_assemble, paths, settings))


def _assemble(
    paths: Sequence[str | os.PathLike[str]], settings: Settings, built: Sequence[BuiltContract], broken: BrokenFiles
) -> dg.Definitions:
    """Return the definitions of these contracts and broken files, together with those that are about them all."""
    keys = {each.contract: each.evaluator.key for each in built}
    files = ContractFiles(list(keys), list(broken), paths)
    checked_assets = [*(each.checked for each in built), *broken.values()]
    active = {each.contract: each.evaluator.summary for each in built if each.contract.status != "retired"}
    shared = plan_shared_runs(built, settings)
    board = HealthBoard(
        active,
        {error: _broken_file_status(checked) for error, checked in broken.items()},
        files,
        settings,
        shared.subject_by_contract,
    )
    consumers = build_consumer_specs(keys)
    definitions = dg.Definitions.merge(
        build_audit_definitions(list(active), settings),
        build_health_definitions(board),
        dg.Definitions(
            assets=[checked.asset for checked in checked_assets], jobs=[checked.job for checked in checked_assets]
        ),
        build_schedules(checked_assets, shared),
        dg.Definitions(
            assets=[*consumers, *(each.windows for each in built if each.windows)],
            jobs=build_incident_jobs(list(keys), settings),
            sensors=[
                build_alerts_sensor(files, _subjects_of_scheduled_jobs(checked_assets, shared), settings),
                build_recheck_sensor(built, broken.values(), shared, board),
            ],
        ),
    )
    with_status = [BOARD_KEY.asset_key, *keys.values(), *(consumer.key for consumer in consumers)]
    return dg.Definitions.merge(definitions, _build_retention(checked_assets, with_status, definitions, settings))


def _broken_file_status(broken: CheckedAsset) -> ContractStatus:
    """Return the board's row for a file that does not load."""
    return ContractStatus(
        history_key=HistoryKey(broken.subject, 0, ""),
        summary=ContractSummary(version="", asset=broken.asset.key.to_user_string()),
        monitoring_error="the file does not load",
    )


def _subjects_of_scheduled_jobs(checked_assets: Sequence[CheckedAsset], shared: SharedRuns) -> dict[str, str]:
    """Return, by job name, how an alert about a failed run names what the job checks."""
    subjects = {checked.job.name: checked.subject for checked in checked_assets if checked.schedule}
    subjects |= shared.subject_by_schedule_name
    return subjects | {AUDIT_JOB: "the weekly audit", SHARED_JOB: "the shared run"}


def _build_retention(
    checked_assets: Sequence[CheckedAsset],
    with_status: Sequence[dg.AssetKey],
    definitions: dg.Definitions,
    settings: Settings,
) -> dg.Definitions:
    """Build the job that prunes our recurring jobs' runs, our ticks, and the drawings of these assets' status."""
    job_names = [HEALTH_JOB, AUDIT_JOB, SHARED_JOB, *(checked.job.name for checked in checked_assets)]
    schedule_names = [schedule.name for schedule in definitions.schedules or ()]
    sensor_names = [sensor.name for sensor in definitions.sensors or ()]
    return build_retention_definitions(job_names, schedule_names + sensor_names, with_status, settings)
