"""Build a whole Dagster code location from contract files.

Each contract becomes an asset with checks, a job and a schedule. Beside them are the definitions about all contracts:
the status board, the weekly audit, the jobs that act on incidents, the alerts sensor and the nightly retention job.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import dagster as dg

from contract_ops.common.errors import ContractError, ContractProblem
from contract_ops.common.settings import Settings, load_settings
from contract_ops.contracts.loader import load_all
from contract_ops.contracts.model import Contract, Schedule
from contract_ops.model.results import HistoryKey
from contract_ops.model.status import ContractStatus, ContractSummary
from contract_ops.monitor.contract_files import ContractFiles
from contract_ops.orchestration.assets import build_broken_asset, build_contract_asset, definition_name
from contract_ops.orchestration.audit_job import AUDIT_JOB, build_audit_definitions
from contract_ops.orchestration.dagster_internals import AssetJob
from contract_ops.orchestration.health import HEALTH_JOB, HealthBoard, build_health_definitions
from contract_ops.orchestration.incident_jobs import build_incident_jobs
from contract_ops.orchestration.lineage import build_consumer_specs, find_upstream_contracts
from contract_ops.orchestration.retention import build_retention_definitions
from contract_ops.orchestration.sensors import build_alerts_sensor
from contract_ops.reporting.dagster_names import asset_name
from contract_ops.rules.plan import plan_rules
from contract_ops.rules.summary import summarise_contract
from contract_ops.store.lookup import history_key_for

CHECK_JOB_ROLE = "check"  # the job of a contract, or of a file that does not load, is named "check_..."


@dataclass(frozen=True)
class _CheckedAsset:
    """The asset of a contract or of a file that does not load, with the job that checks it."""

    subject: str  # the contract's id or the file's name
    asset: dg.AssetsDefinition
    job: AssetJob
    schedule: dg.ScheduleDefinition | None  # None for a retired contract


def build_definitions(
    *paths: str | os.PathLike[str],
    store: str | os.PathLike[str] | None = None,
    server: str | None = None,
    key_prefix: str | None = None,
) -> dg.Definitions:
    """Build an asset with checks, a job and a running schedule for each contract in these files and folders.

    The definitions include the status board and the monitor's own jobs and sensors. A file that does not load becomes a
    failing asset. `key_prefix` keeps the contracts' assets apart from others of the same name.
    """
    settings = load_settings(store=store and os.fspath(store), server=server)
    return build_definitions_with_settings(paths, settings, key_prefix)


def build_definitions_with_settings(
    paths: Sequence[str | os.PathLike[str]], settings: Settings, key_prefix: str | None = None
) -> dg.Definitions:
    """Build the same definitions as `build_definitions`, with these settings in place of the environment's."""
    settings = settings.with_absolute_paths()
    loaded = load_all(paths)
    prefix = [key_prefix] if key_prefix else []
    keys = {contract: dg.AssetKey([*prefix, asset_name(contract)]) for contract in loaded.contracts}
    contract_assets, summaries, dagster_errors = _build_contract_assets(keys, settings)
    files = ContractFiles(list(summaries), (*loaded.errors, *dagster_errors), paths)
    broken_assets = [_build_broken_file_asset(error) for error in files.errors]
    checked_assets = [*contract_assets, *broken_assets]

    active = [contract for contract in summaries if contract.status != "retired"]
    board = HealthBoard(
        {history_key_for(contract, settings): summaries[contract] for contract in active},
        list(map(_broken_file_status, broken_assets)),
        settings,
    )
    definitions = dg.Definitions.merge(
        build_audit_definitions(active, settings),
        build_health_definitions(board),
        _gather_checked_assets(checked_assets),
        dg.Definitions(
            assets=build_consumer_specs({contract: keys[contract] for contract in summaries}),
            jobs=build_incident_jobs(list(summaries), settings),
            sensors=[build_alerts_sensor(files, _subjects_of_scheduled_jobs(checked_assets), settings)],
        ),
    )
    return dg.Definitions.merge(definitions, _build_retention(checked_assets, definitions, settings))


def _build_contract_assets(
    keys: Mapping[Contract, dg.AssetKey], settings: Settings
) -> tuple[list[_CheckedAsset], dict[Contract, ContractSummary], list[ContractError]]:
    """Return the assets and summaries of the contracts that Dagster accepts, and an error for each of the others."""
    upstream = find_upstream_contracts(keys)
    assets = []
    summaries = {}
    errors = []
    for contract, key in keys.items():
        rules = plan_rules(contract, drift=True)
        summary = summarise_contract(contract, rules, key.to_user_string())
        upstream_keys = [keys[parent] for parent in upstream[contract]]
        try:
            asset = build_contract_asset(contract, rules, summary, upstream_keys, settings)
        except (dg.DagsterInvalidDefinitionError, dg.DagsterInvariantViolationError) as error:
            errors.append(ContractError([ContractProblem(str(contract.path), None, f"Dagster refuses it: {error}")]))
            continue
        schedule = None if contract.status == "retired" else contract.schedule
        assets.append(_add_job_and_schedule(contract.id, asset, schedule))
        summaries[contract] = summary
    return assets, summaries, errors


def _build_broken_file_asset(error: ContractError) -> _CheckedAsset:
    """Build the failing asset of a file that does not load, on the default schedule."""
    return _add_job_and_schedule(Path(error.file).name, build_broken_asset(error), Schedule())


def _add_job_and_schedule(subject: str, asset: dg.AssetsDefinition, schedule: Schedule | None) -> _CheckedAsset:
    """Return an asset together with the job that runs its checks, and that job's schedule."""
    name = next(iter(asset.check_keys)).asset_key.path[-1]
    job = dg.define_asset_job(
        definition_name(name, CHECK_JOB_ROLE),
        dg.AssetSelection.assets(asset),
        executor_def=dg.in_process_executor,  # the run is one step, so a second process would only add start-up time
    )
    if not schedule:
        return _CheckedAsset(subject, asset, job, None)
    schedule_definition = dg.ScheduleDefinition(
        name=definition_name(name, "schedule"),
        job=job,
        cron_schedule=schedule.crons[0] if len(schedule.crons) == 1 else list(schedule.crons),
        execution_timezone=schedule.timezone,
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
    return _CheckedAsset(subject, asset, job, schedule_definition)


def _gather_checked_assets(checked_assets: Sequence[_CheckedAsset]) -> dg.Definitions:
    """Return these assets, their jobs and their schedules as definitions."""
    return dg.Definitions(
        assets=[checked.asset for checked in checked_assets],
        jobs=[checked.job for checked in checked_assets],
        schedules=[checked.schedule for checked in checked_assets if checked.schedule],
    )


def _broken_file_status(broken: _CheckedAsset) -> ContractStatus:
    """Return the board's row for a file that does not load."""
    return ContractStatus(
        history_key=HistoryKey(broken.subject, 0, ""),
        summary=ContractSummary(version="", asset=broken.asset.key.to_user_string()),
        monitoring_error="the file does not load",
    )


def _subjects_of_scheduled_jobs(checked_assets: Sequence[_CheckedAsset]) -> dict[str, str]:
    """Return, by job name, how an alert about a failed run names what the job checks."""
    subjects = {checked.job.name: checked.subject for checked in checked_assets if checked.schedule}
    return subjects | {AUDIT_JOB: "the weekly audit"}


def _build_retention(
    checked_assets: Sequence[_CheckedAsset], definitions: dg.Definitions, settings: Settings
) -> dg.Definitions:
    """Build the job that prunes the runs of our recurring jobs, and the ticks of our check schedules and sensors."""
    job_names = [HEALTH_JOB, AUDIT_JOB, *(checked.job.name for checked in checked_assets)]
    schedule_names = [checked.schedule.name for checked in checked_assets if checked.schedule]
    sensor_names = [sensor.name for sensor in definitions.sensors or ()]
    return build_retention_definitions(job_names, schedule_names + sensor_names, settings)
