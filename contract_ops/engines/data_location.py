"""Say where an evaluation takes its data from: one of the contract's servers, or batches given in its place."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from contract_ops.common.errors import ContractOpsError, SourceError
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
    object_name: str | None = None  # the only object to read, if one was chosen
    offsets: Mapping[str, Offsets] = field(default_factory=dict)  # by object name, where topics are read from
    until: datetime | None = None  # messages written later are left for the next run
    # By a field's name, the values whose rows are in no window, as they belong to partitions that are not checked.
    left_out: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @classmethod
    def for_contract(
        cls, contract: Contract, server_name: str | None = None, data: Any = None, object_name: str | None = None
    ) -> DataLocation:
        """Locate a contract's data from what the user chose.

        Raises ContractOpsError for an unknown object. Failing to choose a server does not raise, as a batch needs
        none: the reason is kept in `server_error`. If that server was asked for by name, the batches are dropped, so
        that the error is reported.
        """
        if object_name:
            contract.table(object_name)  # raises if there is no such object
        batches = None if data is None else _batches_by_object(contract, data, object_name)
        try:
            server = contract.server(server_name)
        except ContractOpsError as error:
            usable_batches = batches if server_name is None else None
            return cls(None, server_error=str(error), batches=usable_batches, object_name=object_name)
        return cls(server, batches=batches, object_name=object_name)

    @property
    def server_name(self) -> str | None:
        """The chosen server's name, or None if there is no server."""
        return self.server.name if self.server else None

    @property
    def is_in_memory(self) -> bool:
        """Whether the data is given as batches, none of which is a path."""
        return self.batches is not None and not any(
            isinstance(batch, str | os.PathLike) for batch in self.batches.values()
        )

    @property
    def is_topic(self) -> bool:
        """Whether the data is read from Kafka."""
        return self.batches is None and self.server is not None and self.server.type == "kafka"

    @property
    def can_be_read_again(self) -> bool:
        """Whether a later run can read the same data, as it cannot a batch or a topic's messages."""
        return self.batches is None and not self.is_topic

    def covers(self, table: Table) -> bool:
        """Return whether an object is among those to be read."""
        return self.object_name in (None, table.name) and (self.batches is None or table.name in self.batches)

    def batch_for(self, table: Table) -> Any:
        """Return an object's batch, or None if it is read from the server. Raises SourceError if there is neither."""
        batch = (self.batches or {}).get(table.name)
        if batch is None and self.server_error:
            raise SourceError(self.server_error)
        return batch


def _batches_by_object(contract: Contract, data: Any, object_name: str | None) -> dict[str, Any]:
    """Return the user's data as a batch for each object name."""
    if not isinstance(data, Mapping):
        names = [object_name] if object_name else _guess_objects(contract, data)
        return dict.fromkeys(names, data)
    if not data:
        choices = join_limited(table.name for table in contract.tables)
        raise ContractOpsError(f"data holds no batch; give one for at least one of: {choices}")
    return {contract.table(name).name: batch for name, batch in data.items()}


def _guess_objects(contract: Contract, batch: Any) -> list[str]:
    """Return the names of the objects that a single batch is for: the one its file is named after, else the first.

    A DuckDB file, or a path with `{model}` in it, is for every object.
    """
    names = [table.name for table in contract.tables]
    if isinstance(batch, str | os.PathLike):
        path = Path(batch)
        if "{model}" in str(path) or format_from_suffix(path) == "duckdb":
            return names
        stem = path.name.split(".")[0]
        if namesake := next((table.name for table in contract.tables if stem in (table.name, table.physical_name)), ""):
            return [namesake]
    return names[:1]
