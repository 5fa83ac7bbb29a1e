"""Build what belongs to one contract, or to one file that does not load: an asset and its job."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import dagster as dg

from contract_ops.common.errors import ContractError
from contract_ops.contracts.model import Contract, Schedule
from contract_ops.orchestration.assets import (
    build_broken_asset,
    build_contract_asset,
    build_windows_asset,
)
from contract_ops.orchestration.dagster_internals import SmallAssetJob, ticks_before
from contract_ops.orchestration.evaluator import ContractEvaluator
from contract_ops.orchestration.lineage import build_consumer_specs
from contract_ops.reporting.dagster_names import CHECK_JOB_ROLE, definition_name


class DagsterName(NamedTuple):
    """A name that must be unique among the definitions of its kind."""

    kind: str
    name: str


@dataclass(frozen=True)
class CheckedAsset:
    """The asset of a contract or of a file that does not load, with the job that checks it, and when that is due."""

    subject: str  # the contract's id or the file's name
    asset: dg.AssetsDefinition
    job: SmallAssetJob
    schedule: Schedule | None  # None for a retired contract
    schedule_name: str

    @property
    def names(self) -> list[DagsterName]:
        """The names that nothing else in the code location may have. The schedule's follows from the job's."""
        keys = sorted(DagsterName("asset", key.to_user_string()) for key in self.asset.keys)
        return [*keys, DagsterName("job", self.job.name), DagsterName("op", self.asset.op.name)]


@dataclass(frozen=True)
class BuiltContract:
    """A contract with its own definitions."""

    evaluator: ContractEvaluator
    checked: CheckedAsset
    windows: dg.AssetsDefinition | None

    @property
    def contract(self) -> Contract:
        """The contract itself."""
        return self.evaluator.contract


def build_contract(evaluator: ContractEvaluator) -> BuiltContract:
    """Build a contract's definitions, and try its consumers and its schedule, which others' definitions will use."""
    contract = evaluator.contract
    schedule = None if contract.status == "retired" else contract.schedule
    checked = _add_job(contract.id, build_contract_asset(evaluator), schedule)
    build_consumer_specs({contract: evaluator.key})
    if schedule:
        next(ticks_before(schedule, datetime.now(UTC)))
    windows_asset = build_windows_asset(evaluator, evaluator.windows) if evaluator.windows else None
    return BuiltContract(evaluator, checked, windows_asset)


def build_broken_file(error: ContractError, attempt: int) -> CheckedAsset:
    """Build the failing asset of a file that does not load, on the default schedule. Each attempt has another name."""
    return _add_job(Path(error.file).name, build_broken_asset(error, attempt), Schedule())


def _add_job(subject: str, asset: dg.AssetsDefinition, schedule: Schedule | None) -> CheckedAsset:
    """Return an asset together with the job that runs its checks."""
    name = next(iter(asset.check_keys)).asset_key.path[-1]
    job = SmallAssetJob(
        definition_name(name, CHECK_JOB_ROLE),
        dg.AssetSelection.assets(asset).without_checks(),  # it reports them all the same; see `check_events`
        executor_def=dg.in_process_executor,  # the run is one step, so a second process would only add start-up time
    )
    return CheckedAsset(subject, asset, job, schedule, definition_name(name, "schedule"))
