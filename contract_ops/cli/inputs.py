"""The contracts and the history that a command works on."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from contract_ops.cli.options import note
from contract_ops.common import progress
from contract_ops.common.errors import StoreError
from contract_ops.contracts.model import Contract
from contract_ops.model.results import Health
from contract_ops.reporting.ci import CiCase

if TYPE_CHECKING:
    from contract_ops.store.database import Store


def load_contracts(
    paths: list[Path] | None, cases: list[CiCase] | None = None
) -> tuple[tuple[Contract, ...], list[Health]]:
    """The contracts that load, and an error for each that does not."""
    from contract_ops.contracts.loader import load_all

    with progress.step("loading contracts"):
        found = load_all(paths or ())
    for error in found.errors:
        note(error)
        if cases is not None:
            cases += [
                CiCase(each.file, "loads", "error", each.message, each.file, each.line) for each in error.problems
            ]
    return found.contracts, ["error"] * len(found.errors)


def open_existing_store(location: str | None) -> Store:
    from contract_ops.common.settings import load_settings
    from contract_ops.store.database import Store

    store = Store(load_settings(store=location).store)
    if not store.exists:
        raise StoreError(f"there is no history at {store.location}; make some with 'contract-ops run', or pass --store")
    return store
