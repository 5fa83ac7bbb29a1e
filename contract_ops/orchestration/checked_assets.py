"""Build what belongs to one contract, or to one file that does not load: an asset, its job and its schedule."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import dagster as dg

from contract_ops.common.errors import ContractError
from contract_ops.common.settings import Settings
from contract_ops.contracts.model import Contract, Schedule
from contract_ops.model.status import ContractSummary
from contract_ops.orchestration.assets import (
    build_broken_asset,
    build_contract_asset,
    build_windows_asset,
)
from contract_ops.orchestration.dagster_internals import AssetJob, ticks_before
from contract_ops.orchestration.evaluator import ContractEvaluator
from contract_ops.orchestration.lineage import build_consumer_specs
from contract_ops.orchestration.windows_asset import WindowsAsset
from contract_ops.reporting.dagster_names import CHECK_JOB_ROLE, asset_name, definition_name
from contract_ops.rules.plan import plan_rules
from contract_ops.rules.summary import summarise_contract


class DagsterName(NamedTuple):
    """A name that must be unique among the definitions of its kind."""

    kind: str
    name: str


@dataclass(frozen=True)
class CheckedAsset:
    """The asset of a contract or of a file that does not load, with the job that checks it."""

    subject: str  # the contract's id or the file's name
    asset: dg.AssetsDefinition
    job: AssetJob
    schedule: dg.ScheduleDefinition | None  # None for a retired contract

    @property
    def names(self) -> list[DagsterName]:
        """The names that nothing else in the code location may have. The schedule's follows from the job's."""
        keys = sorted(DagsterName("asset", key.to_user_string()) for key in self.asset.keys)
        return [*keys, DagsterName("job", self.job.name), DagsterName("op", self.asset.op.name)]


@dataclass(frozen=True)
class BuiltContract:
    """A contract with its own definitions."""

    contract: Contract
    key: dg.AssetKey
    summary: ContractSummary
    checked: CheckedAsset
    windows: dg.AssetsDefinition | None = None


def build_contract(
    contract: Contract,
    upstream: Mapping[Contract, dg.AssetKey],
    key: dg.AssetKey,
    settings: Settings,
    windows: WindowsAsset | None = None,
) -> BuiltContract:
    """Build a contract's definitions, and try its consumers and its schedule, which others' definitions will use."""
    rules = plan_rules(contract, drift=True)
    summary = summarise_contract(contract, rules, key.to_user_string())
    evaluator = ContractEvaluator(contract, key, rules, summary, upstream, settings)
    asset = build_contract_asset(evaluator, windows)
    schedule = None if contract.status == "retired" else contract.schedule
    checked = _add_job_and_schedule(contract.id, asset, schedule)
    build_consumer_specs({contract: key})
    if schedule:
        next(ticks_before(schedule, datetime.now(UTC)))
    windows_asset = build_windows_asset(evaluator, windows) if windows else None
    return BuiltContract(contract, key, summary, checked, windows_asset)


def contract_key(contract: Contract, key_prefix: str | None) -> dg.AssetKey:
    """Return the key of a contract's asset. Slashes divide the prefix into parts."""
    prefix_parts = filter(None, (key_prefix or "").split("/"))
    return dg.AssetKey([*prefix_parts, asset_name(contract)])


def build_broken_file(error: ContractError, attempt: int) -> CheckedAsset:
    """Build the failing asset of a file that does not load, on the default schedule. Each attempt has another name."""
    return _add_job_and_schedule(Path(error.file).name, build_broken_asset(error, attempt), Schedule())


def _add_job_and_schedule(subject: str, asset: dg.AssetsDefinition, schedule: Schedule | None) -> CheckedAsset:
    """Return an asset together with the job that runs its checks, and that job's schedule."""
    name = next(iter(asset.check_keys)).asset_key.path[-1]
    job = dg.define_asset_job(
        definition_name(name, CHECK_JOB_ROLE),
        dg.AssetSelection.assets(asset).without_checks(),  # it reports them all the same; see `check_events`
        executor_def=dg.in_process_executor,  # the run is one step, so a second process would only add start-up time
    )
    if not schedule:
        return CheckedAsset(subject, asset, job, None)
    schedule_definition = dg.ScheduleDefinition(
        name=definition_name(name, "schedule"),
        job=job,
        cron_schedule=schedule.crons[0] if len(schedule.crons) == 1 else list(schedule.crons),
        execution_timezone=schedule.timezone,
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
    return CheckedAsset(subject, asset, job, schedule_definition)
