"""Offer `with_contract_checks` as a Dagster component. Only this module needs dagster-dbt, and no other imports it."""

from dataclasses import dataclass
from pathlib import Path

import dagster as dg
from dagster_dbt import DbtProjectComponent
from pydantic import Field

from contract_ops.orchestration.attach import with_contract_checks
from contract_ops.orchestration.component import BLOCKING_DESCRIPTION, READ_DESCRIPTION, locate_paths
from contract_ops.orchestration.own_assets import Read


class ContractSettings(dg.Model, dg.Resolvable):
    """The contracts of a dbt project, and how they run."""

    paths: str | list[str] = Field(description="Contract files or folders.")
    store: str | None = Field(None, description="The history: a DuckDB file, or a postgresql:// URL.", repr=False)
    server: str | None = Field(None, description="The server to read, of contracts that have several.")
    blocking: bool | list[str] = Field(False, description=BLOCKING_DESCRIPTION)
    read: Read | dict[str, Read] | None = Field(None, description=READ_DESCRIPTION)


@dataclass(kw_only=True)
class DbtProjectWithContracts(DbtProjectComponent):
    """A `DbtProjectComponent` that checks each model's contract, and can stop the models downstream of a bad one."""

    contracts: ContractSettings

    def build_defs_from_state(self, context: dg.ComponentLoadContext, state_path: Path | None) -> dg.Definitions:
        """Build dbt's assets with the contracts' checks."""
        defined = super().build_defs_from_state(context, state_path).assets or ()
        assets = [asset for asset in defined if isinstance(asset, dg.AssetsDefinition)]
        given = self.contracts
        paths, store = locate_paths(context, given.paths, given.store)
        return dg.Definitions(
            assets=with_contract_checks(
                paths, assets, blocking=given.blocking, store=store, server=given.server, read=given.read
            )
        )
