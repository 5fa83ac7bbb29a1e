"""Open a table's data: from its server, or from a batch that stands in for it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import duckdb

from contract_ops.common import tempdirs
from contract_ops.common.errors import SourceError
from contract_ops.common.formatting import truncate
from contract_ops.contracts.model import Contract, ReaderOptions, Server, Table
from contract_ops.sources.files.glob import file_version
from contract_ops.sources.files.listing import locate_table, read_listing
from contract_ops.sources.locations import Location, candidate_locations, raise_if_unusable
from contract_ops.sources.model import FileListing, Selection, Source, SourceFile
from contract_ops.sources.retry import SourceChangedError, with_retry


def list_files(contract: Contract, table: Table, server: Server | None, data: Any = None) -> FileListing | None:
    """None where the data is not plain files: a frame, a database, a Delta or Iceberg table. Raises SourceError."""
    candidates = candidate_locations(contract, table, server, data)
    if not candidates:
        return None
    with _reporting(lambda: candidates[0].origin):
        found = locate_table(candidates, table)
    return found if isinstance(found, FileListing) else None


def open_table(
    connection: duckdb.DuckDBPyConnection,
    contract: Contract,
    table: Table,
    server: Server | None,
    data: Any = None,
    keep_malformed: bool = False,
    selection: Selection | None = None,
    listing: FileListing | None = None,
) -> Source:
    """With `data` or a `listing`, the server only says how to read it. Raises SourceError.

    Remote data is fetched now, into a private folder that goes when the connection closes.
    """
    declared = tuple(field.column for field in table.fields)

    def attempt() -> Source:
        reader = server.reader if server else ReaderOptions()
        source = Source(connection, "a data frame", reader, declared, selection or Selection())
        source.malformed_records = [] if keep_malformed else None
        try:
            with _reporting(lambda: source.origin):
                if listing:
                    read_listing(source, table, listing, server)
                else:
                    _read(source, contract, table, server, data)
        except SourceError:
            raise_if_changed(source)  # a file that is still being written is not a damaged one
            raise
        return source

    return attempt() if listing else with_retry(attempt, after=SourceChangedError)


def raise_if_changed(*sources: Source) -> None:
    """A table is read more than once, so a file that changed in between could give a verdict on neither version."""
    for file in (file for source in sources for file in source.files):
        if file.version and file.key is None and _stamp_now(file) != file.version:  # what was fetched cannot change
            raise SourceChangedError(
                f"{file.label} changed while it was being read; "
                "have its producer write it elsewhere, and then rename it"
            )


def _stamp_now(file: SourceFile) -> str | None:
    try:
        return file_version(file.path.stat())
    except OSError:
        return None


@contextmanager
def detect_source_changes(sources: Callable[[], Iterable[Source]]) -> Iterator[None]:
    """Whatever the block made of a file that changed under it, an error included, gives way to `Moved`."""
    try:
        yield
    except Exception:
        raise_if_changed(*sources())
        raise
    raise_if_changed(*sources())


def unreadable_source_error(origin: str, error: duckdb.Error) -> SourceError:
    if lack := tempdirs.as_resource_error(error):
        return lack
    cause = truncate(str(error).splitlines()[0].partition("Error: ")[2] or str(error), 300)
    remedy = (
        "close the program that is writing it"
        if "lock" in cause.split()
        else "check that it is whole and in the stated format"
    )
    return SourceError(f"{origin} cannot be read ({cause}); {remedy}")


@contextmanager
def _reporting(origin: Callable[[], str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        fault = f"{error.filename or origin()} cannot be read: {error.strerror or error}"
        raise tempdirs.as_resource_error(error) or SourceError(fault) from None
    except duckdb.Error as error:
        raise unreadable_source_error(origin(), error) from None


def _read(source: Source, contract: Contract, table: Table, server: Server | None, data: Any) -> None:
    if candidates := candidate_locations(contract, table, server, data):
        source.origin = candidates[0].origin
        found = locate_table(candidates, table)
        if isinstance(found, FileListing):
            read_listing(source, table, found, server)
        else:
            _read_lake_table(source, table, found, server)
    elif data is not None:
        from contract_ops.sources.dataframes import read_dataframe

        read_dataframe(source, data)
    else:
        assert server
        raise_if_unusable(server)
        _read_server(source, contract, table, server)


def _read_lake_table(source: Source, table: Table, place: Location, server: Server | None) -> None:
    source.origin, source.format = place.origin, place.format
    if place.format == "delta":
        from contract_ops.sources.lakehouse.delta import read_delta

        read_delta(source, table, place, server)
    else:
        from contract_ops.sources.lakehouse.iceberg import read_iceberg_files

        read_iceberg_files(source, table, place, server)


def _read_server(source: Source, contract: Contract, table: Table, server: Server) -> None:
    if server.type in ("postgres", "postgresql"):
        from contract_ops.sources.postgres.table import read_postgres

        read_postgres(source, contract, table, server)
    elif server.type == "iceberg":
        from contract_ops.sources.lakehouse.iceberg import read_iceberg

        read_iceberg(source, contract, table, server)
    else:
        from contract_ops.sources.plugins import read_plugin

        read_plugin(source, table, server)
