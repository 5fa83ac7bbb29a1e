"""Read the newest version of a Delta table."""

from __future__ import annotations

from typing import Any

import pyarrow as pa

from contract_ops.common import sql
from contract_ops.common.errors import SourceError, require_extra
from contract_ops.contracts.model import Server, Table
from contract_ops.sources.lakehouse.common import bucket_access, local_path, read_with_retry
from contract_ops.sources.locations import Location
from contract_ops.sources.model import Source
from contract_ops.sources.retry import longest_wait
from contract_ops.sources.spool import TimeFilter, spool_selected

with require_extra("Delta Lake", "delta"):
    from deltalake import DeltaTable
    from deltalake.exceptions import TableNotFoundError


def read_delta(source: Source, table: Table, place: Location, server: Server | None) -> None:
    def read() -> None:
        delta = _load(place)

        def scan(columns: list[str], cut: TimeFilter | None) -> Any:
            return pa.RecordBatchReader.from_stream(delta.scan(columns, _predicate(cut) if cut else None))

        spool_selected(source, table.physical_name, pa.schema(delta.schema().to_arrow()), scan)
        source.origin = f"version {delta.version()} of {place.origin}"
        source.versions = {table.physical_name: f"{delta.metadata().id}:{delta.version()}"}

    read_with_retry(source, table, server, read)


def _load(place: Location) -> DeltaTable:
    try:
        if not place.bucket:
            return DeltaTable(local_path(place))
        options = {f"aws_{name}": value for name, value in bucket_access(place).items()}
        wait = f"{round(longest_wait() * 1000)}ms"
        options |= {"allow_http": "true", "max_retries": "0", "connect_timeout": wait}  # we do the retrying
        return DeltaTable(f"s3://{place.bucket.name}/{place.key}", storage_options=options)
    except TableNotFoundError:
        raise SourceError(f"there is no Delta table at {place.origin}; name the folder that holds _delta_log") from None


def _predicate(cut: TimeFilter) -> str:
    column, edge = sql.identifier(cut.column), sql.literal(cut.boundary.isoformat())
    return f"{column} < {edge}" if cut.early else f"{column} >= {edge} OR {column} IS NULL"
