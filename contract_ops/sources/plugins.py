"""Read a server through a plug-in: a function that another package registers for the server's type."""

from __future__ import annotations

from dataclasses import replace
from importlib.metadata import EntryPoint, entry_points
from typing import Any

import pyarrow as pa

from contract_ops.common.errors import SourceError
from contract_ops.common.formatting import join_limited, quote_value
from contract_ops.contracts.model import Server, Table
from contract_ops.sources.locations import describe_cause, expand_variables
from contract_ops.sources.model import Source
from contract_ops.sources.retry import TransientSourceError, with_retry
from contract_ops.sources.spool import spool

ENTRY_POINT_GROUP = "contract_ops.sources"

_BUILT_IN_TYPES = ("duckdb", "iceberg", "kafka", "local", "postgres", "s3")
_MAX_SHOWN_TYPES = 20


def read_plugin(source: Source, table: Table, server: Server) -> None:
    """Add the rows that the server's plug-in returns to the source. Its connection errors and timeouts are retried."""
    plugin = _find_plugin(server)
    source.origin = f"{table.physical_name} on the server {quote_value(server.name)}"
    server_entry = {key: expand_variables(str(value)) for key, value in server.settings.items()}

    def attempt() -> None:
        try:
            with _as_batch_reader(plugin.load()(server_entry, table.physical_name)) as reader:
                spool(source, table.physical_name, reader.schema, reader)
        except SourceError:
            raise
        except Exception as error:  # another package's code may raise anything
            error_type = TransientSourceError if isinstance(error, ConnectionError | TimeoutError) else SourceError
            cause = describe_cause(error, server, table)
            if not table.has_private_values:
                cause = f"{type(error).__name__}: {cause}"
            remedy = f"check the server, and {plugin.value}"
            raise error_type(f"{source.origin} cannot be read ({cause}); {remedy}") from None

    with_retry(attempt, source.context.timeout)
    source.parts[-1] = replace(source.parts[-1], exact_types=False)  # a driver chose these types, not the producer


def _as_batch_reader(rows: Any) -> Any:
    """Return a plug-in's result as an Arrow `RecordBatchReader`. Raises TypeError if it is not Arrow."""
    if isinstance(rows, pa.RecordBatchReader):
        return rows  # through Arrow's C interface, a Python exception would lose its type
    if not hasattr(rows, "__arrow_c_stream__"):
        raise TypeError(f"it returned a {type(rows).__name__}, not Arrow")
    return pa.RecordBatchReader.from_stream(rows)


def _find_plugin(server: Server) -> EntryPoint:
    """Return the one entry point that is named after the server's type. Raises SourceError.

    ODCS's list of types is closed, so a `custom` server is known by its format.
    """
    name = str(server.settings.get("format", "custom")) if server.type == "custom" else server.type
    installed = entry_points(group=ENTRY_POINT_GROUP)
    by_target = {plugin.value: plugin for plugin in installed if plugin.name == name}
    if len(by_target) > 1:
        targets = join_limited(sorted(by_target))
        raise SourceError(f"{targets} all read servers of type {quote_value(name)}; uninstall all but one")
    if not by_target:
        types = join_limited(sorted({*_BUILT_IN_TYPES, *installed.names}), _MAX_SHOWN_TYPES)
        raise SourceError(
            f"the server {quote_value(server.name)} is of type {quote_value(name)}, which cannot be read; "
            f"install a source plug-in for it, pass --data, or use one of: {types}"
        )
    (plugin,) = by_target.values()
    return plugin
