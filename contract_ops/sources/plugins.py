"""Read a server through a plug-in: a function that another package registers for the server's type."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from importlib.metadata import EntryPoint, entry_points
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from contract_ops.common.errors import SourceError
from contract_ops.common.formatting import join_limited, quote_value
from contract_ops.contracts.model import Contract, Server, Table
from contract_ops.sources.databases.registry import PLUGIN_GROUP, describe_unknown_type, type_name
from contract_ops.sources.locations import describe_cause, expand_variables
from contract_ops.sources.model import Source
from contract_ops.sources.retry import TransientSourceError, with_retry
from contract_ops.sources.spool import TimeFilter, spool, spool_selected


@dataclass(frozen=True)
class Scan:
    """What is asked of a plug-in that has the keyword-only parameter `scan`. It may always return more."""

    columns: tuple[str, ...] | None = None  # None for all
    time_filter: TimeFilter | None = None
    schema_only: bool = False  # no row is needed, but every column's name and type are


def read_plugin(source: Source, contract: Contract, table: Table, server: Server) -> None:
    """Add the rows that the server's plug-in returns to the source. Its connection errors and timeouts are retried."""
    plugin = _find_plugin(server)
    source.origin = f"{table.physical_name} on the server {quote_value(server.name)}"
    server_entry = {key: expand_variables(str(value)) for key, value in server.settings.items()}
    pool = source.context.pool
    source.transfer = transfer = pool.transfers[contract.id, table.name]

    def spool_whole(read: Callable[..., Any]) -> None:
        with _as_batch_reader(read(server_entry, table.physical_name)) as reader:
            spool(source, table.physical_name, reader.schema, pool.meter(reader, source.origin, transfer))

    def spool_needed(read: Callable[..., Any]) -> None:
        def scan(columns: list[str], time_filter: TimeFilter | None) -> Iterator[Any]:
            rows = read(server_entry, table.physical_name, scan=Scan(tuple(columns), time_filter))
            with _as_batch_reader(rows) as reader:
                for batch in pool.meter(reader, source.origin, transfer):
                    yield _keep_what_was_asked(batch, columns, time_filter)

        with _as_batch_reader(read(server_entry, table.physical_name, scan=Scan(schema_only=True))) as reader:
            schema = reader.schema
        spool_selected(source, table.physical_name, schema, scan)

    def attempt() -> None:
        try:
            read = plugin.load()
            (spool_needed if _takes_scan(read) else spool_whole)(read)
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


def _takes_scan(read: Callable[..., Any]) -> bool:
    """Return whether a plug-in's function has asked to be told which columns and rows are needed."""
    try:
        parameter = inspect.signature(read).parameters.get("scan")
    except ValueError:  # a compiled function may have no signature
        return False
    return parameter is not None and parameter.kind is inspect.Parameter.KEYWORD_ONLY


def _keep_what_was_asked(batch: Any, columns: list[str], time_filter: TimeFilter | None) -> Any:
    """Return a batch without the rows that a filter excludes, as two scans would otherwise both give them.

    Raises ValueError if it lacks one of the columns, which would pass for nulls.
    """
    if missing := [name for name in columns if name not in batch.schema.names]:
        raise ValueError(f"it left out the column {quote_value(missing[0])}")
    if time_filter is None:
        return batch
    times = batch[time_filter.column]
    is_early = pc.and_(pc.greater_equal(times, time_filter.floor), pc.less(times, time_filter.boundary))
    return batch.filter(pc.equal(pc.fill_null(is_early, False), time_filter.early))


def _as_batch_reader(rows: Any) -> Any:
    """Return a plug-in's result as an Arrow `RecordBatchReader`. Raises TypeError if it is not Arrow."""
    if isinstance(rows, pa.RecordBatchReader):
        return rows  # through Arrow's C interface, a Python exception would lose its type
    if not hasattr(rows, "__arrow_c_stream__"):
        raise TypeError(f"it returned a {type(rows).__name__}, not Arrow")
    return pa.RecordBatchReader.from_stream(rows)


def _find_plugin(server: Server) -> EntryPoint:
    """Return the one entry point that is named after the server's type. Raises SourceError."""
    name = type_name(server)
    installed = entry_points(group=PLUGIN_GROUP)
    by_target = {plugin.value: plugin for plugin in installed if plugin.name == name}
    if len(by_target) > 1:
        targets = join_limited(sorted(by_target))
        raise SourceError(f"{targets} all read servers of type {quote_value(name)}; uninstall all but one")
    if not by_target:
        raise SourceError(describe_unknown_type(server))
    (plugin,) = by_target.values()
    return plugin
