"""Offer `build_definitions` as a Dagster component, which `dg` lists and a `defs.yaml` configures."""

import os
from pathlib import Path

import dagster as dg
from pydantic import Field

from contract_ops.common.errors import ContractOpsError
from contract_ops.common.settings import is_file_store
from contract_ops.orchestration.builder import build_definitions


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

    @classmethod
    def get_spec(cls) -> dg.ComponentTypeSpec:
        """Return the tags under which the component is listed."""
        return dg.ComponentTypeSpec(tags=["data-contracts", "data-quality"])

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        """Build the definitions of the contracts. Raise `ContractOpsError` for a path at which there is nothing."""
        folder = context.path if context.path.is_dir() else context.path.parent
        given = [self.paths] if isinstance(self.paths, str) else self.paths
        if not given:
            raise ContractOpsError(f"{folder}: 'paths' is empty; name a contract file or a folder of them")
        paths = [_locate(folder, path) for path in given]
        if missing := next((path for path in paths if not path.exists()), None):
            raise ContractOpsError(
                f"{folder}: 'paths' names {missing}, which does not exist; a relative path starts from this folder, "
                "and '{{ context.project_root }}/...' from the project's"
            )
        store = _locate(folder, self.store) if self.store and is_file_store(self.store) else self.store
        return build_definitions(*paths, store=store or None, server=self.server, key_prefix=self.key_prefix)


def _locate(folder: Path, path: str) -> Path:
    """Return an absolute path for one that may be relative to a folder. Its symbolic links are kept."""
    return Path(os.path.normpath((folder / Path(path).expanduser()).absolute()))
