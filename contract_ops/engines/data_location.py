"""Where an evaluation takes its data from."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import listed
from contract_ops.contracts.model import Contract, Server, Table
from contract_ops.model.measurements import Offsets
from contract_ops.sources.files.glob import format_of


@dataclass(frozen=True)
class Origin:
    """Where a contract's data is: on a server, or in batches that stand in for it."""

    server: Server | None
    fault: str | None = None  # why there is no server
    batches: Mapping[str, Any] | None = None  # by object name
    only: str | None = None
    offsets: Mapping[str, Offsets] = field(default_factory=dict)  # by object name, where topics are read from
    until: datetime | None = None  # messages written later are left for the next run

    @classmethod
    def of(cls, contract: Contract, server: str | None = None, data: Any = None, only: str | None = None) -> Origin:
        batches = None if data is None else _batches(contract, data, only and contract.table(only).name)
        try:
            return cls(contract.server(server), None, batches, only and contract.table(only).name)
        except ContractOpsError as error:
            if only:
                contract.table(only)
            return cls(None, str(error), batches if server is None else None, only)

    @property
    def in_memory(self) -> bool:
        return self.batches is not None and not any(
            isinstance(each, str | os.PathLike) for each in self.batches.values()
        )

    @property
    def is_topic(self) -> bool:
        return self.batches is None and self.server is not None and self.server.type == "kafka"

    def covers(self, table: Table) -> bool:
        return self.only in (None, table.name) and (self.batches is None or table.name in self.batches)


def _batches(contract: Contract, data: Any, only: str | None) -> dict[str, Any]:
    """One batch is for the chosen object, else for the one that its file is named after, else for the first."""
    names = [table.name for table in contract.tables]
    if isinstance(data, Mapping):
        if not data:
            raise ContractOpsError(f"data holds no batch; give one for at least one of: {listed(names)}")
        return {contract.table(name).name: batch for name, batch in data.items()}
    if not only and isinstance(data, str | os.PathLike):
        path = Path(data)
        if "{model}" in str(path) or format_of(path) == "duckdb":
            return dict.fromkeys(names, data)
        only = next((t.name for t in contract.tables if path.name.split(".")[0] in (t.name, t.physical_name)), None)
    return dict.fromkeys([only] if only else names[:1], data)
