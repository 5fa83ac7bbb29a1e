"""Open a table's data, from its server or from a batch that is given in its place.

This is the entry point of the package. `open_table` chooses the reader, imports it only when it is needed, and turns
whatever goes wrong into a SourceError. A table is scanned more than once, so callers use `raise_if_changed` or
`detect_source_changes` afterwards to make sure that they saw one version of its files.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import duckdb

from contract_ops.common import tempdirs
from contract_ops.common.errors import SourceError
from contract_ops.common.formatting import truncate
from contract_ops.common.privacy import describe_withheld
from contract_ops.contracts.model import Contract, ReaderOptions, Server, Table
from contract_ops.sources.context import SourceContext
from contract_ops.sources.files.glob import file_version, wait_for_next_tick
from contract_ops.sources.files.listing import locate_table, read_listing
from contract_ops.sources.locations import (
    MAX_CAUSE_CHARACTERS,
    Location,
    candidate_locations,
    mask_private_partitions,
    raise_if_unusable,
)
from contract_ops.sources.model import FileListing, Selection, Source, SourceFile
from contract_ops.sources.retry import SourceChangedError, with_retry


def list_files(
    contract: Contract, table: Table, server: Server | None, data: Any = None, *, timeout: float
) -> FileListing | None:
    """List a table's files without reading them. Raises SourceError.

    Returns None if the data is not plain files: a data frame, a database, or a Delta or Iceberg table. Any write
    after this returns gives its file another version.
    """
    candidates = candidate_locations(contract, table, server, data)
    if not candidates:
        return None
    with _translate_os_errors(lambda: candidates[0].origin, table):
        found = locate_table(candidates, table, timeout)
    if not isinstance(found, FileListing):
        return None
    if not found.bucket:
        wait_for_next_tick(found.files)
    return found


def open_table(
    context: SourceContext,
    contract: Contract,
    table: Table,
    server: Server | None,
    data: Any = None,
    keep_malformed: bool = False,
    selection: Selection | None = None,
    listing: FileListing | None = None,
) -> Source:
    """Open a table's data for SQL. Raises SourceError.

    With a batch as `data`, or with a `listing`, the server only says how to read it. With `keep_malformed`, the source
    keeps every malformed record, and not only a few samples. Remote data is fetched now, into a private folder that is
    removed when the context ends. If a file changes meanwhile, the table is listed and read again, unless the
    caller gave the listing.
    """
    declared_columns = tuple(field.column for field in table.fields)
    reader = server.reader if server else ReaderOptions()

    def attempt() -> Source:
        source = Source(context, "a data frame", reader, declared_columns, selection or Selection())
        source.private = table.has_private_values
        source.derived_columns = frozenset(field.column for field in table.fields if field.derived)
        if keep_malformed:
            source.malformed_records = []
        try:
            with _translate_os_errors(lambda: source.origin, table):
                if listing:
                    read_listing(source, table, listing, server)
                else:
                    _read_table(source, contract, table, server, data)
        except duckdb.Error as error:
            raise_if_changed(source)
            raise unreadable_source_error(source.origin, error, source) from None
        except SourceError:
            raise_if_changed(source)  # a file that is still being written is not a damaged one
            raise
        return source

    return attempt() if listing else with_retry(attempt, context.timeout, retry_on=SourceChangedError)


def raise_if_changed(*sources: Source) -> None:
    """Raise SourceChangedError if a local file of these sources has changed since it was listed.

    A table is read more than once, so the results could otherwise be true of neither version.
    """
    for source in sources:
        for file in source.files:
            if _has_changed(file):
                remedy = "have its producer write it elsewhere, and then rename it"
                raise SourceChangedError(f"{file.label} changed while it was being read; {remedy}")


@contextmanager
def detect_source_changes(sources: Callable[[], Iterable[Source]]) -> Iterator[None]:
    """Raise SourceChangedError after the block if a file changed during it, in place of any error of the block's."""
    try:
        yield
    except Exception:
        raise_if_changed(*sources())
        raise
    raise_if_changed(*sources())


def unreadable_source_error(origin: str, error: Exception, source: Source | None = None) -> SourceError:
    """Return the error to raise when DuckDB failed to read the data that `origin` names.

    DuckDB's text is passed on only for a `source` that has no private values.
    """
    if resource_error := tempdirs.as_resource_error(error):
        return resource_error
    reason = str(error).partition("\n")[0].partition("Error: ")[2]
    cause = truncate(reason or str(error), MAX_CAUSE_CHARACTERS)
    if "lock" in cause.split():
        remedy = "close the program that is writing it"
    else:
        remedy = "check that it is whole and in the stated format"
    if source is None or source.private:
        labels = [file.label for file in (source.files if source else ()) if str(file.path) in reason]
        place = f"{labels[-1]}: " if labels and not origin.endswith(labels[-1]) else ""
        cause = place + describe_withheld(error)
    return SourceError(f"{origin} cannot be read ({cause}); {remedy}")


def _has_changed(file: SourceFile) -> bool:
    """Return whether a file was rewritten or removed since it was listed. A fetched or spooled copy cannot be."""
    if not file.version or file.key is not None:
        return False
    try:
        return file_version(file.path.stat()) != file.version
    except OSError:
        return True


@contextmanager
def _translate_os_errors(origin: Callable[[], str], table: Table) -> Iterator[None]:
    """Turn the block's OSError into a SourceError. `origin` is a function, as readers refine the name."""
    try:
        yield
    except OSError as error:
        place = mask_private_partitions(str(error.filename), table) if error.filename else origin()
        cause = describe_withheld(error) if table.has_private_values else error.strerror or error
        raise tempdirs.as_resource_error(error) or SourceError(f"{place} cannot be read: {cause}") from None


def _read_table(source: Source, contract: Contract, table: Table, server: Server | None, data: Any) -> None:
    """Fill the source from files, a lakehouse table, a data frame or a server, whichever holds the table."""
    if candidates := candidate_locations(contract, table, server, data):
        source.origin = candidates[0].origin
        found = locate_table(candidates, table, source.context.timeout)
        if isinstance(found, FileListing):
            read_listing(source, table, found, server)
        else:
            _read_lakehouse_table(source, table, found, server)
    elif data is not None:
        from contract_ops.sources.dataframes import read_dataframe

        read_dataframe(source, data)
    else:
        assert server
        raise_if_unusable(server)
        _read_server(source, contract, table, server)


def _read_lakehouse_table(source: Source, table: Table, location: Location, server: Server | None) -> None:
    """Fill the source from the Delta or Iceberg table at a location."""
    source.origin = location.origin
    source.format = location.format
    if location.format == "delta":
        from contract_ops.sources.lakehouse.delta import read_delta

        read_delta(source, table, location, server)
    else:
        from contract_ops.sources.lakehouse.iceberg import read_iceberg_files

        read_iceberg_files(source, table, location, server)


def _read_server(source: Source, contract: Contract, table: Table, server: Server) -> None:
    """Fill the source from a server that has no path: a database, an Iceberg catalog, or a plug-in's."""
    if server.type == "iceberg":
        from contract_ops.sources.lakehouse.iceberg import read_iceberg_catalog

        read_iceberg_catalog(source, contract, table, server)
        return
    from contract_ops.sources.databases.connecting import database_of_server
    from contract_ops.sources.databases.table import read_database
    from contract_ops.sources.plugins import read_plugin

    if database := database_of_server(contract, server, source.context.pool.settings):
        read_database(source, contract, table, database)
    else:
        read_plugin(source, contract, table, server)
