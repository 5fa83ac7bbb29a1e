"""Where an evaluation takes its data from."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import join_limited
from contract_ops.contracts.model import Contract, Server, Table
from contract_ops.model.measurements import Offsets
from contract_ops.sources.files.glob import format_from_suffix


@dataclass(frozen=True)
class DataLocation:
    """Where a contract's data is: on a server, or in batches that stand in for it."""

    server: Server | None
    server_error: str | None = None  # why there is no server
    batches: Mapping[str, Any] | None = None  # by object name
    object_name: str | None = None
    offsets: Mapping[str, Offsets] = field(default_factory=dict)  # by object name, where topics are read from
    until: datetime | None = None  # messages written later are left for the next run

    @classmethod
    def for_contract(
        cls, contract: Contract, server_name: str | None = None, data: Any = None, object_name: str | None = None
    ) -> DataLocation:
        batches = (
            None
            if data is None
            else _batches_by_object(contract, data, object_name and contract.table(object_name).name)
        )
        try:
            return cls(contract.server(server_name), None, batches, object_name and contract.table(object_name).name)
        except ContractOpsError as error:
            if object_name:
                contract.table(object_name)
            return cls(None, str(error), batches if server_name is None else None, object_name)

    @property
    def is_in_memory(self) -> bool:
        return self.batches is not None and not any(
            isinstance(each, str | os.PathLike) for each in self.batches.values()
        )

    @property
    def is_topic(self) -> bool:
        return self.batches is None and self.server is not None and self.server.type == "kafka"

    def covers(self, table: Table) -> bool:
        return self.object_name in (None, table.name) and (self.batches is None or table.name in self.batches)


def _batches_by_object(contract: Contract, data: Any, only: str | None) -> dict[str, Any]:
    """One batch is for the chosen object, else for the one that its file is named after, else for the first."""
    names = [table.name for table in contract.tables]
    if isinstance(data, Mapping):
        if not data:
            raise ContractOpsError(f"data holds no batch; give one for at least one of: {join_limited(names)}")
        return {contract.table(name).name: batch for name, batch in data.items()}
    if not only and isinstance(data, str | os.PathLike):
        path = Path(data)
        if "{model}" in str(path) or format_from_suffix(path) == "duckdb":
            return dict.fromkeys(names, data)
        only = next((t.name for t in contract.tables if path.name.split(".")[0] in (t.name, t.physical_name)), None)
    return dict.fromkeys([only] if only else names[:1], data)
