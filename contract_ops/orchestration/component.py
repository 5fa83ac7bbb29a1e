"""Offer `build_definitions` as a Dagster component, which `dg` lists and a `defs.yaml` configures."""

import os
from pathlib import Path

import dagster as dg
from pydantic import Field

from contract_ops.common.errors import ContractOpsError
from contract_ops.common.settings import is_file_store
from contract_ops.contracts.loader import load_all
from contract_ops.orchestration.attach import contract_checks
from contract_ops.orchestration.builder import build_definitions
from contract_ops.orchestration.own_assets import Read

BLOCKING_DESCRIPTION = "Whether an error stops what is downstream: true, or the ids of the contracts for which it does."
READ_DESCRIPTION = "What the checks read: partition, table or value, for all contracts or by their ids."

_DEFAULT_KEY_PREFIX = "contracts"


class ContractsComponent(dg.Component, dg.Model, dg.Resolvable):
    """Monitors data contracts (ODCS), each as an asset with checks, a job and a schedule.

    It also adds the status board and the monitor's own jobs and sensors, so use it once in a code location. Relative
    paths start from the folder of the `defs.yaml`.
    """

    paths: str | list[str] = Field(
        description="Contract files or folders.", examples=[["{{ context.project_root }}/contracts"]]
    )
    store: str | None = Field(
        None,
        description="The history: a DuckDB file, or a postgresql:// URL. By default, the setting 'store'.",
        repr=False,  # a URL may hold a password
    )
    server: str | None = Field(None, description="The server to read, of contracts that have several.")
    key_prefix: str | None = Field(None, description="Keeps the contracts' assets apart from others of the same name.")
    checks_on: str | list[str] | None = Field(
        None,
        description="Components, by their paths in defs/, whose assets also get the contracts' checks.",
        examples=["dbt"],
    )
    blocking: bool | list[str] = Field(False, description=BLOCKING_DESCRIPTION)
    read: Read | dict[str, Read] | None = Field(None, description=READ_DESCRIPTION)

    @classmethod
    def get_spec(cls) -> dg.ComponentTypeSpec:
        """Return the tags under which the component is listed."""
        return dg.ComponentTypeSpec(tags=["data-contracts", "data-quality"])

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        """Build the definitions of the contracts. Raise `ContractOpsError` for a path at which there is nothing."""
        paths, store = locate_paths(context, self.paths, self.store)
        if not self.checks_on:
            if self.blocking or self.read:
                raise ContractOpsError(
                    f"{context.path}: 'blocking' and 'read' need 'checks_on'; name a component there"
                )
            return build_definitions(*paths, store=store, server=self.server, key_prefix=self.key_prefix)
        key_prefix = self.key_prefix or _DEFAULT_KEY_PREFIX  # as the contracts are named like the assets
        monitor = build_definitions(*paths, store=store, server=self.server, key_prefix=key_prefix)
        # The board shows a file that does not load. If it was to block, bad data would pass, so that is an error.
        contracts = paths if self.blocking else load_all(paths).contracts
        assets = [asset for name in _as_list(self.checks_on) for asset in _list_assets(context, name)]
        checks = contract_checks(
            contracts, assets, blocking=self.blocking, store=store, server=self.server, read=self.read
        )
        return dg.Definitions.merge(monitor, dg.Definitions(asset_checks=checks))


def locate_paths(
    context: dg.ComponentLoadContext, given: str | list[str], store: str | None
) -> tuple[list[Path], str | Path | None]:
    """Return a component's contract paths and its store. Raise `ContractOpsError` for a path with nothing at it."""
    folder = context.path if context.path.is_dir() else context.path.parent
    paths = [_locate(folder, path) for path in _as_list(given)]
    if not paths:
        raise ContractOpsError(f"{folder}: 'paths' is empty; name a contract file or a folder of them")
    if missing := next((path for path in paths if not path.exists()), None):
        raise ContractOpsError(
            f"{folder}: 'paths' names {missing}, which does not exist; a relative path starts from this folder, "
            "and '{{ context.project_root }}/...' from the project's"
        )
    return paths, _locate(folder, store) if store and is_file_store(store) else store or None


def _list_assets(context: dg.ComponentLoadContext, name: str) -> list[dg.AssetsDefinition]:
    """Return the assets of the component at a path in `defs/`. Raise `ContractOpsError` if there are none."""
    path = _locate(context.defs_module_path, name)
    is_other = path.exists() and not context.path.is_relative_to(path)
    defined = context.build_defs(path).assets if is_other else None
    if assets := [asset for asset in defined or () if isinstance(asset, dg.AssetsDefinition)]:
        return assets
    remedy = "name another component's folder, starting from defs/"
    raise ContractOpsError(f"{context.path}: 'checks_on' names {path}, which defines no assets to check; {remedy}")


def _as_list(given: str | list[str]) -> list[str]:
    return [given] if isinstance(given, str) else given


def _locate(folder: Path, path: str) -> Path:
    """Return an absolute path for one that may be relative to a folder. Its symbolic links are kept."""
    return Path(os.path.normpath((folder / Path(path).expanduser()).absolute()))
