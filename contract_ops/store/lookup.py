"""Find the history that a person means by a contract's id."""

from __future__ import annotations

from contextlib import suppress

from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import listed, quoted, suggestion
from contract_ops.common.settings import Settings
from contract_ops.contracts.model import Contract
from contract_ops.model.incidents import SELF
from contract_ops.model.results import Stream
from contract_ops.store import reports
from contract_ops.store.database import Transaction


def find_stream(db: Transaction, name: str, server: str | None) -> Stream:
    """The newest major version unless `name` ends in @MAJOR, on the given server or the one last evaluated."""
    known = reports.streams(db)
    named = [stream for stream in known if name in (stream.contract, f"{stream.contract}@{stream.major}")]
    if not named and name == SELF.contract:
        return SELF
    if not named:
        raise ContractOpsError(
            f"no contract {quoted(name)} has a history; {suggestion(name, {s.contract for s in known})}"
        )
    on_server = [stream for stream in named if server in (None, stream.server)]
    if not on_server:
        servers = listed({stream.server for stream in named})
        raise ContractOpsError(f"{quoted(name)} has no history on the server {quoted(server)}, only on: {servers}")
    return max(on_server, key=lambda stream: stream.major)


def stream_of(contract: Contract, settings: Settings) -> Stream:
    """A misspelt server is recorded under the default one, so that the next good run ends its incident."""
    for name in (settings.server, None):
        with suppress(ContractOpsError):
            return Stream(contract.id, contract.major, contract.server(name).name)
    return Stream(contract.id, contract.major, "")
