"""Evaluate a contract for its own asset, from whichever step asks: the contract's, or that of its windows."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property

import dagster as dg

from contract_ops.common.errors import StoreError
from contract_ops.common.settings import Settings
from contract_ops.contracts.model import Contract
from contract_ops.model.results import Report, Result
from contract_ops.model.status import ContractSummary
from contract_ops.monitor.requested_days import RequestedPeriod
from contract_ops.orchestration.boundary_assets import BoundaryAssets, build_boundary_assets
from contract_ops.orchestration.check_events import report_outside_run
from contract_ops.orchestration.checks import check_specs, run_asset_checks
from contract_ops.orchestration.status_checks import build_contract_status
from contract_ops.rules.row_level import rejection_rate_rule
from contract_ops.rules.rule import Rule
from contract_ops.store import status
from contract_ops.store.database import Store
from contract_ops.store.lookup import history_key_for


@dataclass(frozen=True)
class ContractEvaluator:
    """A contract with its asset's key, its rules, and the keys of the contracts that it depends on."""

    contract: Contract
    key: dg.AssetKey
    rules: Sequence[Rule]
    summary: ContractSummary
    upstream: Mapping[Contract, dg.AssetKey]
    settings: Settings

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
        return run_asset_checks(
            self.contract,
            self.settings,
            self.key,
            [spec.key for spec in specs],
            extra_results=rejection_rates or [boundary.unsplit_rate() for boundary in self.boundaries],
            upstream=self.upstream,
            recheck=recheck,
            has_action_jobs=True,
        )

    def report_status(self, instance: dg.DagsterInstance) -> None:
        """Report the contract's status check. If the store is busy, that is left to the board's sensor."""
        history_key = history_key_for(self.contract, self.settings)
        with suppress(StoreError):
            with Store(self.settings.store).reading() as db:
                stored = status.load_one(db, history_key, self.summary, datetime.now(UTC))
                stored = status.add_failure_starts(db, stored)
            report_outside_run(instance, [build_contract_status(stored)])
