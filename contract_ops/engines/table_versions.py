"""Tell whether a table has changed without reading its rows: by its files' versions, or by its server's digest."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from contract_ops.common.errors import SourceError
from contract_ops.contracts.model import Contract, Field, Server, Table
from contract_ops.engines.duckdb.connection import connect
from contract_ops.engines.interface import MeasureRequest
from contract_ops.model.measurements import Transfer
from contract_ops.sources.context import SourceContext
from contract_ops.sources.databases.registry import OTHER_SERVER_TYPES
from contract_ops.sources.model import Source
from contract_ops.sources.registry import list_files

if TYPE_CHECKING:
    from contract_ops.sources.databases.table import DatabaseTable


class TableVersion(NamedTuple):
    """A table's state at one moment."""

    identity: object  # whose `repr` changes with the table's rows, its columns and its place
    rows: int | None = None  # if they were counted
    transfer: Transfer | None = None  # what the run fetches of the table, if it is on a server


class TableVersions:
    """Looks up the present versions of tables. Close it afterwards."""

    def __init__(self, request: MeasureRequest) -> None:
        self._request = request
        self._cleanup = ExitStack()

    def close(self) -> None:
        """Release what the look-ups needed."""
        self._cleanup.close()

    def of_files(self, contract: Contract, table: Table, server: Server) -> TableVersion | None:
        """Return the version of a table of plain files, or None for any other. Raises SourceError."""
        listing = list_files(contract, table, server, timeout=self._request.source_timeout)
        if listing is None or listing.format == "duckdb":  # whose rows may also be in its log, or in other files
            return None
        return TableVersion(listing) if all(file.version for file in listing.files) else None

    def find(
        self, contract: Contract, table: Table, server: Server, fields: Collection[Field] | None = None
    ) -> TableVersion | None:
        """Return a table's version, or None if its source cannot tell one or cannot be read.

        With `fields`, it need not change with the values of other columns.
        """
        with suppress(SourceError):
            return self.of_files(contract, table, server) or self._of_database(contract, table, server, fields)
        return None

    @cached_property
    def _context(self) -> SourceContext:
        """The context in which databases are asked."""
        connection = connect(self._request.memory_limit)
        return self._cleanup.enter_context(SourceContext(connection, self._request.source_timeout))

    def _of_database(
        self, contract: Contract, table: Table, server: Server, fields: Collection[Field] | None
    ) -> TableVersion | None:
        """Return the version of a table whose server can hash rows, or None for any other. Raises SourceError."""
        if server.type in OTHER_SERVER_TYPES:
            return None
        from contract_ops.sources.databases.connecting import database_of_server  # these import Arrow, which is slow
        from contract_ops.sources.databases.table import read_in_snapshot

        database = database_of_server(contract, server, self._context.pool.settings)
        if database is None:
            return None
        source = Source(self._context, server.name, server.reader, ())
        return read_in_snapshot(source, contract, table, database, lambda found: _digest(contract, found, fields))


def _digest(contract: Contract, table: DatabaseTable, fields: Collection[Field] | None) -> TableVersion | None:
    """Have the server count and hash a table's rows, and return them with the names and types of all its columns."""
    from contract_ops.engines.server_side.time_steps import describe_columns, list_measured_columns

    hashed = [
        column
        for column in list_measured_columns(contract, table)
        if fields is None or table.field_of(column) in fields
    ]
    if not hashed:
        return None
    database = table.database
    hashes = f"SELECT {database.row_hash_sql(hashed)} AS h FROM {table.relation}"
    query = f"SELECT COUNT(*) AS n, {database.sum_sql('h')} AS total FROM ({hashes}) hashed"
    ((rows, hash_sum),) = table.summarise(query)
    del table.session.answers[query]  # a server without snapshots may answer otherwise later in the run
    return TableVersion((table.origin, describe_columns(table.columns), rows, hash_sum), rows, table.transfer)
