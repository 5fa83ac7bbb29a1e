"""A whole code location, from contract files."""

from __future__ import annotations

import os
from pathlib import Path

import dagster as dg

from contract_ops.contracts.loader import load_all
from contract_ops.contracts.model import Schedule
from contract_ops.errors import ContractError, Problem
from contract_ops.orchestration.assets import broken_asset, contract_asset, definition_name
from contract_ops.orchestration.responding import response_jobs
from contract_ops.orchestration.watching import watch_definitions
from contract_ops.render.links import asset_name
from contract_ops.settings import load_settings
from contract_ops.store.database import IN_MEMORY


def build_definitions(
    *paths: str | os.PathLike[str], store: str | os.PathLike[str] | None = None, server: str | None = None
) -> dg.Definitions:
    """An asset with checks, a job and a running schedule for each contract in these files and folders."""
    settings, found = load_settings(store=store and os.fspath(store), server=server), load_all(paths)
    if settings.store != IN_MEMORY:
        settings = settings.model_copy(update={"store": str(Path(settings.store).expanduser().absolute())})
    parts, sound, broken = [], [], list(found.broken)
    for contract in found.contracts:
        try:
            schedule = None if contract.status == "retired" else contract.schedule
            parts.append(_scheduled(contract_asset(contract, settings), schedule))
            sound.append(contract)
        except (dg.DagsterInvalidDefinitionError, dg.DagsterInvariantViolationError) as error:
            broken.append(ContractError([Problem(str(contract.path), None, f"Dagster refuses it: {error}")]))
    scheduled = [contract for contract in sound if contract.status != "retired"]
    jobs = {definition_name(asset_name(contract), "check"): contract.id for contract in scheduled}
    for each in broken:
        asset = broken_asset(each)
        parts.append(_scheduled(asset, Schedule()))
        jobs[definition_name(asset.key.path[0], "check")] = Path(each.file).name
    responses = dg.Definitions(jobs=response_jobs(sound, settings))
    return dg.Definitions.merge(responses, watch_definitions(scheduled, jobs, settings), *parts)


def _scheduled(asset: dg.AssetsDefinition, schedule: Schedule | None) -> dg.Definitions:
    name = asset.key.path[0]
    # The run is one step, so a second process would only add its start-up time.
    job = dg.define_asset_job(
        definition_name(name, "check"), dg.AssetSelection.assets(asset), executor_def=dg.in_process_executor
    )
    if schedule is None:
        return dg.Definitions(assets=[asset], jobs=[job])
    ticks = dg.ScheduleDefinition(
        name=definition_name(name, "schedule"),
        job=job,
        cron_schedule=schedule.crons[0] if len(schedule.crons) == 1 else list(schedule.crons),
        execution_timezone=schedule.timezone,
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
    return dg.Definitions(assets=[asset], jobs=[job], schedules=[ticks])
