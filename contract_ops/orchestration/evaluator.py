"""Evaluate a contract for its own asset, from the step of the contract, of its windows or of a shared run."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property

import dagster as dg

from contract_ops.common.errors import StoreError
from contract_ops.common.settings import Settings
from contract_ops.contracts.model import Contract
from contract_ops.contracts.upstream import find_upstream_contracts
from contract_ops.model.results import Report, Result
from contract_ops.model.status import ContractSummary
from contract_ops.monitor.requested_days import RequestedPeriod
from contract_ops.monitor.runner import Runner
from contract_ops.orchestration.boundary_assets import BoundaryAssets, build_boundary_assets
from contract_ops.orchestration.check_events import report_outside_run
from contract_ops.orchestration.checks import build_check_results, check_specs, run_contract
from contract_ops.orchestration.status_checks import build_contract_status
from contract_ops.orchestration.step_failures import failing_step
from contract_ops.orchestration.windows_asset import WindowsAsset, plan_windows_assets
from contract_ops.reporting.dagster_names import asset_name
from contract_ops.rules.plan import plan_rules
from contract_ops.rules.row_level import rejection_rate_rule
from contract_ops.rules.rule import Rule
from contract_ops.rules.summary import summarise_contract
from contract_ops.store import status
from contract_ops.store.database import Store
from contract_ops.store.lookup import history_key_for


@dataclass(frozen=True)
class ContractEvaluator:
    """A contract with its asset's key, the keys of the contracts that it depends on, and the asset of its windows."""

    contract: Contract
    key: dg.AssetKey
    upstream: Mapping[Contract, dg.AssetKey]
    windows: WindowsAsset | None
    settings: Settings

    @property
    def name(self) -> str:
        """The name of its asset, without the key's prefix."""
        return self.key.path[-1]

    @cached_property
    def rules(self) -> list[Rule]:
        """The contract's rules, with those of drift."""
        return plan_rules(self.contract, drift=True)

    @cached_property
    def summary(self) -> ContractSummary:
        """What the contract declares."""
        return summarise_contract(self.contract, self.rules, self.key.to_user_string())

    @cached_property
    def boundaries(self) -> list[BoundaryAssets]:
        """The assets into which each object's rows are split."""
        return build_boundary_assets(self.contract, self.key, self.settings)

    @cached_property
    def rule_checks(self) -> list[dg.AssetCheckSpec]:
        """The checks that every evaluation has a result for."""
        return check_specs(self.contract, self.rules, self.key)

    @cached_property
    def rate_checks(self) -> list[dg.AssetCheckSpec]:
        """The checks of the rejection rates, which have a result only if the rows are split."""
        rules = [rejection_rate_rule(self.contract, boundary.table) for boundary in self.boundaries]
        return check_specs(self.contract, rules, self.key)

    def evaluate(
        self, rejection_rates: Sequence[Result] | None = None, recheck: RequestedPeriod | None = None
    ) -> tuple[Report, list[dg.AssetCheckResult]]:
        """Run the contract, and return its newest report and the result of every check that was evaluated.

        `rejection_rates` is None if the rows were not split. The windows of `recheck` are evaluated again.
        """
        specs = self.rule_checks + ([] if rejection_rates is None else self.rate_checks)
        extra_results = rejection_rates or [boundary.unsplit_rate() for boundary in self.boundaries]
        with failing_step():
            runner = self.build_runner(Store(self.settings.store))
            report = run_contract(runner, extra_results, self.upstream, recheck)[-1]
            runner.deliver_alerts()
            return report, build_check_results(runner, report, [spec.key for spec in specs], has_action_jobs=True)

    def build_runner(self, store: Store) -> Runner:
        """Return a runner of the contract, whose alerts link to its asset."""
        return Runner(self.contract, store, self.settings, asset=self.key.to_user_string())

    def list_status_results(self, store: Store) -> list[dg.AssetCheckResult]:
        """Return the result of the status check, or none if the store is busy, as the board's sensor draws it too."""
        history_key = history_key_for(self.contract, self.settings)
        with suppress(StoreError), store.reading() as db:
            stored = status.load_one(db, history_key, self.summary, datetime.now(UTC))
            return [build_contract_status(status.add_failure_starts(db, stored))]
        return []

    def report_status(self, instance: dg.DagsterInstance) -> None:
        """Report the contract's status check, outside any run."""
        report_outside_run(instance, self.list_status_results(Store(self.settings.store)))


def contract_key(contract: Contract, key_prefix: str | None) -> dg.AssetKey:
    """Return the key of a contract's asset. Slashes divide the prefix into parts."""
    prefix_parts = filter(None, (key_prefix or "").split("/"))
    return dg.AssetKey([*prefix_parts, asset_name(contract)])


def plan_evaluators(keys: Mapping[Contract, dg.AssetKey], settings: Settings) -> list[ContractEvaluator]:
    """Return an evaluator for each of the contracts whose assets have these keys."""
    upstream = find_upstream_contracts(keys)
    windows = plan_windows_assets(keys, settings)
    return [
        ContractEvaluator(
            contract, key, {parent: keys[parent] for parent in upstream[contract]}, windows.get(contract), settings
        )
        for contract, key in keys.items()
    ]
