"""Read the newest version of a Delta table."""

from __future__ import annotations

from typing import Any

import pyarrow as pa

from contract_ops.common.errors import SourceError, require_extra
from contract_ops.contracts.model import Server, Table
from contract_ops.sources.lakehouse.common import bucket_access_options, find_local_path, read_with_retry
from contract_ops.sources.locations import Location
from contract_ops.sources.model import Source
from contract_ops.sources.retry import request_timeout
from contract_ops.sources.spool import TimeFilter, spool_selected

with require_extra("Delta Lake", "delta"):
    from deltalake import DeltaTable
    from deltalake.exceptions import TableNotFoundError


def read_delta(source: Source, table: Table, location: Location, server: Server | None) -> None:
    """Add the selected rows of a Delta table's newest version to the source."""

    def read() -> None:
        delta = _load_table(location, source.context.timeout)

        def scan(columns: list[str], time_filter: TimeFilter | None) -> Any:
            predicate = time_filter.to_sql() if time_filter else None
            return pa.RecordBatchReader.from_stream(delta.scan(columns, predicate))

        spool_selected(source, table.physical_name, pa.schema(delta.schema().to_arrow()), scan)
        source.origin = f"version {delta.version()} of {location.origin}"
        source.versions = {table.physical_name: f"{delta.metadata().id}:{delta.version()}"}

    read_with_retry(source, table, server, read)


def _load_table(location: Location, timeout: float) -> DeltaTable:
    """Load the log of the Delta table at a location. Raises SourceError if there is none."""
    try:
        if not location.bucket:
            return DeltaTable(find_local_path(location))
        options = {f"aws_{name}": value for name, value in bucket_access_options(location, timeout).items()}
        options |= {
            "allow_http": "true",
            "max_retries": "0",  # we do the retrying
            "connect_timeout": f"{round(request_timeout(timeout) * 1000)}ms",
        }
        return DeltaTable(f"s3://{location.bucket.name}/{location.key}", storage_options=options)
    except TableNotFoundError:
        remedy = "name the folder that holds _delta_log"
        raise SourceError(f"there is no Delta table at {location.origin}; {remedy}") from None
