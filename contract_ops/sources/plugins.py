"""Read a server of another type through a function that some package has registered for it."""

from __future__ import annotations

from dataclasses import replace
from importlib.metadata import EntryPoint, entry_points

import pyarrow as pa

from contract_ops.common.errors import SourceError
from contract_ops.common.formatting import join_limited, quote_value
from contract_ops.contracts.model import Server, Table
from contract_ops.sources.locations import expand_variables, redact_error
from contract_ops.sources.model import Source
from contract_ops.sources.retry import TransientSourceError, with_retry
from contract_ops.sources.spool import spool

GROUP = "contract_ops.sources"

_BUILT_IN = ("duckdb", "iceberg", "kafka", "local", "postgres", "s3")


def read_plugin(source: Source, table: Table, server: Server) -> None:
    plugin = _plugin_for(server)
    source.origin = f"{table.physical_name} on the server {quote_value(server.name)}"
    entry = {key: expand_variables(str(value)) for key, value in server.settings.items()}

    def attempt() -> None:
        try:
            rows = plugin.load()(entry, table.physical_name)
            if not hasattr(rows, "__arrow_c_stream__"):
                raise TypeError(f"it returned a {type(rows).__name__}, not Arrow")
            # Through Arrow's C interface, a Python exception would lose its type.
            with rows if isinstance(rows, pa.RecordBatchReader) else pa.RecordBatchReader.from_stream(rows) as reader:
                spool(source, table.physical_name, reader.schema, reader)
        except SourceError:
            raise
        except Exception as error:  # another package's code may raise anything
            kind = TransientSourceError if isinstance(error, ConnectionError | TimeoutError) else SourceError
            cause = f"{type(error).__name__}: {redact_error(error, server, table)}"
            raise kind(f"{source.origin} cannot be read ({cause}); check the server, and {plugin.value}") from None

    with_retry(attempt)
    source.parts[-1] = replace(source.parts[-1], exact_types=False)  # a driver chose these types, not the producer


def _plugin_for(server: Server) -> EntryPoint:
    """The standard's list of types is closed, so a `custom` server is known by its format."""
    name = str(server.settings.get("format", "custom")) if server.type == "custom" else server.type
    installed = entry_points(group=GROUP)
    found = {plugin.value: plugin for plugin in installed if plugin.name == name}
    if len(found) > 1:
        raise SourceError(
            f"{join_limited(sorted(found))} all read servers of type {quote_value(name)}; uninstall all but one"
        )
    if not found:
        types = join_limited(sorted({*_BUILT_IN, *installed.names}), 20)
        raise SourceError(
            f"the server {quote_value(server.name)} is of type {quote_value(name)}, which cannot be read; "
            f"install a source plug-in for it, pass --data, or use one of: {types}"
        )
    return found.popitem()[1]
