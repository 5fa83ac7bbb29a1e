"""What remote sources keep until their DuckDB connection closes: fetched data, and open snapshots."""

from __future__ import annotations

import weakref
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pyarrow as pa
from duckdb import DuckDBPyConnection

from contract_ops.common import tempdirs
from contract_ops.sources.model import private_name


class Holdings(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self.sessions: dict[str, Any] = {}  # by address

    def new_folder(self) -> Path:
        return self.enter_context(tempdirs.folder())


_BY_CONNECTION: dict[int, Holdings] = {}


def holdings_of(connection: DuckDBPyConnection) -> Holdings:
    if (key := id(connection)) not in _BY_CONNECTION:
        _BY_CONNECTION[key] = Holdings()
        # A connection has no hook for its closing, but that is when it lets go of what was registered with it.
        anchor = pa.table({"anchor": pa.nulls(0)})
        weakref.finalize(anchor, lambda: _BY_CONNECTION.pop(key).close())
        connection.register(private_name().strip('"'), anchor)
    return _BY_CONNECTION[key]
