"""Open the inputs that commands share: the contracts and the history store."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from contract_ops.cli.output import print_note
from contract_ops.common import progress
from contract_ops.common.errors import StoreError
from contract_ops.contracts.model import Contract
from contract_ops.model.results import Health
from contract_ops.reporting.ci import CiCase

if TYPE_CHECKING:
    from contract_ops.contracts.loader import LoadedContracts
    from contract_ops.store.database import Store


def load_contracts(
    paths: list[Path] | None, cases: list[CiCase] | None = None
) -> tuple[tuple[Contract, ...], list[Health]]:
    """Return the contracts that load, and an `error` status for each that does not, as `load_contract_files` finds."""
    loaded = load_contract_files(paths, cases)
    return loaded.contracts, ["error"] * len(loaded.errors)


def load_contract_files(paths: list[Path] | None, cases: list[CiCase] | None = None) -> LoadedContracts:
    """Return the contracts that load, and the error of each file that does not.

    Each error is printed. If `cases` is given, a case for each of its problems is appended, for a CI report.
    """
    from contract_ops.contracts.loader import load_all

    with progress.step("loading contracts"):
        loaded = load_all(paths or ())
    for error in loaded.errors:
        print_note(error)
        if cases is not None:
            cases.extend(
                CiCase(problem.file, "loads", "error", problem.message, problem.file, problem.line)
                for problem in error.problems
            )
    return loaded


def open_existing_store(location: str | None) -> Store:
    """Return the store at `location`, or else that of the settings. Raises `StoreError` if it does not exist."""
    from contract_ops.common.settings import load_settings
    from contract_ops.store.database import Store

    store = Store(load_settings(store=location).store)
    if not store.exists:
        raise StoreError(f"there is no history at {store.location}; make some with 'contract-ops run', or pass --store")
    return store
