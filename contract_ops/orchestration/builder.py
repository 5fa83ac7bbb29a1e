"""A whole code location, from contract files."""

from __future__ import annotations

import os
from pathlib import Path

import dagster as dg
from dagster._core.definitions.unresolved_asset_job_definition import UnresolvedAssetJobDefinition

from contract_ops.common.errors import ContractError, ContractProblem
from contract_ops.common.settings import load_settings
from contract_ops.contracts.loader import load_all
from contract_ops.contracts.model import Schedule
from contract_ops.model.results import HistoryKey
from contract_ops.model.status import ContractStatus, ContractSummary
from contract_ops.orchestration.assets import broken_asset, contract_asset, definition_name
from contract_ops.orchestration.audit_job import AUDIT_JOB, audit_definitions
from contract_ops.orchestration.health import HEALTH_JOB, HealthBoard, health_definitions
from contract_ops.orchestration.incident_jobs import response_jobs
from contract_ops.orchestration.lineage import consumer_specs, upstream
from contract_ops.orchestration.retention import retention_definitions
from contract_ops.orchestration.sensors import watch_sensor
from contract_ops.reporting.dagster_names import asset_name
from contract_ops.rules.plan import plan_rules
from contract_ops.rules.summary import summarise_contract
from contract_ops.store.lookup import history_key_for


def build_definitions(
    *paths: str | os.PathLike[str],
    store: str | os.PathLike[str] | None = None,
    server: str | None = None,
    key_prefix: str | None = None,
) -> dg.Definitions:
    """An asset with checks, a job and a running schedule for each contract in these files and folders; and the board.

    `key_prefix` keeps the contracts' assets apart from others of the same name.
    """
    settings, found = (
        load_settings(store=store and os.fspath(store), server=server).with_absolute_paths(),
        load_all(paths),
    )
    keys = {each: dg.AssetKey([*filter(None, [key_prefix]), asset_name(each)]) for each in found.contracts}
    parents, errors = upstream(keys), list(found.errors)
    assets: list[tuple[dg.AssetsDefinition, Schedule | None, str]] = []
    summaries = {}
    for contract, key in keys.items():
        rules = plan_rules(contract, drift=True)
        summary = summarise_contract(contract, rules, key.to_user_string())
        try:
            asset = contract_asset(contract, rules, summary, [keys[each] for each in parents[contract]], settings)
        except (dg.DagsterInvalidDefinitionError, dg.DagsterInvariantViolationError) as error:
            errors.append(ContractError([ContractProblem(str(contract.path), None, f"Dagster refuses it: {error}")]))
            continue
        assets.append((asset, None if contract.status == "retired" else contract.schedule, contract.id))
        summaries[contract] = summary
    broken = []
    for each in errors:
        assets.append((broken_asset(each), Schedule(), Path(each.file).name))
        summary = ContractSummary(version="", asset=assets[-1][0].key.to_user_string())
        broken.append(
            ContractStatus(
                stream=HistoryKey(assets[-1][2], 0, ""), summary=summary, monitoring_error="the file does not load"
            )
        )
    watched = [contract for contract in summaries if contract.status != "retired"]
    jobs = [_job(asset) for asset, _, _ in assets]
    schedules = [_schedule(job, schedule) for job, (_, schedule, _) in zip(jobs, assets, strict=True) if schedule]
    subjects = {job.name: subject for job, (_, schedule, subject) in zip(jobs, assets, strict=True) if schedule}
    subjects[AUDIT_JOB] = "the weekly audit"
    ours = dg.Definitions.merge(
        audit_definitions(watched, settings),
        health_definitions(
            HealthBoard({history_key_for(c, settings): summaries[c] for c in watched}, broken, settings)
        ),
        dg.Definitions(
            assets=[*(asset for asset, _, _ in assets), *consumer_specs({c: keys[c] for c in summaries})],
            jobs=[*jobs, *response_jobs(list(summaries), settings)],
            schedules=schedules,
            sensors=[watch_sensor(watched, subjects, settings)],
        ),
    )
    instigators = [each.name for each in schedules] + [each.name for each in ours.sensors or ()]
    return dg.Definitions.merge(
        ours, retention_definitions([HEALTH_JOB, AUDIT_JOB, *(job.name for job in jobs)], instigators, settings)
    )


def _job(asset: dg.AssetsDefinition) -> UnresolvedAssetJobDefinition:
    # The run is one step, so a second process would only add its start-up time.
    name = definition_name(next(iter(asset.check_keys)).asset_key.path[-1], "check")
    return dg.define_asset_job(name, dg.AssetSelection.assets(asset), executor_def=dg.in_process_executor)


def _schedule(job: UnresolvedAssetJobDefinition, schedule: Schedule) -> dg.ScheduleDefinition:
    return dg.ScheduleDefinition(
        name=job.name.replace("check", "schedule", 1),
        job=job,
        cron_schedule=schedule.crons[0] if len(schedule.crons) == 1 else list(schedule.crons),
        execution_timezone=schedule.timezone,
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
