"""Find the history key for a contract, or for the name that a person has typed."""

from __future__ import annotations

from contextlib import suppress

from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import join_limited, quote_value, suggest_alternative
from contract_ops.common.settings import Settings
from contract_ops.contracts.model import Contract
from contract_ops.model.incidents import MONITOR_HISTORY_KEY
from contract_ops.model.results import HistoryKey
from contract_ops.store import reports
from contract_ops.store.database import Transaction


def find_history_key(db: Transaction, name: str, server: str | None) -> HistoryKey:
    """Return the key of the stored history that `name` means: a contract's id, or ID@MAJOR.

    Without @MAJOR it is the newest major version, and without `server` the server that was evaluated last. The name
    "contract-ops" means the monitor itself, unless a contract has that id. Raises `ContractOpsError` if none matches.
    """
    stored_keys = reports.list_history_keys(db)
    named = [key for key in stored_keys if name in (key.contract, f"{key.contract}@{key.major}")]
    if not named:
        if name == MONITOR_HISTORY_KEY.contract:
            return MONITOR_HISTORY_KEY
        suggestion = suggest_alternative(name, {key.contract for key in stored_keys})
        raise ContractOpsError(f"no contract {quote_value(name)} has a history; {suggestion}")
    on_server = [key for key in named if server in (None, key.server)]
    if not on_server:
        servers = join_limited({key.server for key in named})
        raise ContractOpsError(
            f"{quote_value(name)} has no history on the server {quote_value(server)}, only on: {servers}"
        )
    return max(on_server, key=lambda key: key.major)


def history_key_for(contract: Contract, settings: Settings) -> HistoryKey:
    """Return the key under which a contract's runs are recorded. Its server is "" if none can be chosen.

    A run on a misspelt server is recorded under the default one, so that the next good run resolves its incident.
    """
    for server_name in (settings.server, None):
        with suppress(ContractOpsError):
            return HistoryKey(contract.id, contract.major, contract.server(server_name).name)
    return HistoryKey(contract.id, contract.major, "")
