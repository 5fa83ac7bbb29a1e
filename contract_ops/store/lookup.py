"""Find the history that a person means by a contract's id."""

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
    """The newest major version unless `name` ends in @MAJOR, on the given server or the one last evaluated."""
    known = reports.list_history_keys(db)
    named = [stream for stream in known if name in (stream.contract, f"{stream.contract}@{stream.major}")]
    if not named and name == MONITOR_HISTORY_KEY.contract:
        return MONITOR_HISTORY_KEY
    if not named:
        raise ContractOpsError(
            f"no contract {quote_value(name)} has a history; {suggest_alternative(name, {s.contract for s in known})}"
        )
    on_server = [stream for stream in named if server in (None, stream.server)]
    if not on_server:
        servers = join_limited({stream.server for stream in named})
        raise ContractOpsError(
            f"{quote_value(name)} has no history on the server {quote_value(server)}, only on: {servers}"
        )
    return max(on_server, key=lambda stream: stream.major)


def history_key_for(contract: Contract, settings: Settings) -> HistoryKey:
    """A misspelt server is recorded under the default one, so that the next good run ends its incident."""
    for name in (settings.server, None):
        with suppress(ContractOpsError):
            return HistoryKey(contract.id, contract.major, contract.server(name).name)
    return HistoryKey(contract.id, contract.major, "")
