"""What remote sources keep until their DuckDB connection closes: fetched data, and open snapshots."""

from __future__ import annotations

import weakref
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pyarrow as pa
from duckdb import DuckDBPyConnection

from contract_ops.common import tempdirs
from contract_ops.sources.model import unique_sql_name


class SourceResources(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self.sessions: dict[str, Any] = {}  # by address

    def new_folder(self) -> Path:
        return self.enter_context(tempdirs.temporary_folder())


_BY_CONNECTION: dict[int, SourceResources] = {}


def resources_of(connection: DuckDBPyConnection) -> SourceResources:
    if (key := id(connection)) not in _BY_CONNECTION:
        _BY_CONNECTION[key] = SourceResources()
        # A connection has no hook for its closing, but that is when it lets go of what was registered with it.
        anchor = pa.table({"anchor": pa.nulls(0)})
        weakref.finalize(anchor, lambda: _BY_CONNECTION.pop(key).close())
        connection.register(unique_sql_name().strip('"'), anchor)
    return _BY_CONNECTION[key]
