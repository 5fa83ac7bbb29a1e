"""Hold one read-only connection to a database, whose queries are tagged and limited in time."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import pyarrow as pa

from contract_ops.common import tempdirs
from contract_ops.common.errors import ContractOpsError
from contract_ops.sources.databases.columns import Column
from contract_ops.sources.databases.database import Database

_ROWS_AT_A_TIME = 10_000


class Session(ABC):
    """A connection that sees one snapshot, if its server has them. Its methods raise the driver's errors."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.has_read_a_table = False
        self.answers: dict[str, Any] = {}  # by query, so that a run asks each question once

    @abstractmethod
    def describe(self, database: Database, name: str) -> tuple[str, list[Column]]:
        """Return the name as SQL and the columns of a table in the schema of `database`. Raises SourceError."""

    @abstractmethod
    def fetch_batches(self, query: str, schema: Any) -> Generator[Any, None, None]:
        """Yield a query's rows as Arrow batches of a schema, to whose columns they are matched by position."""

    @abstractmethod
    def stream_rows(self, query: str) -> Iterator[Sequence[Any]]:
        """Yield a query's rows as Python values."""

    @abstractmethod
    def close(self) -> None:
        """End the transaction and its locks. This never raises, even if the connection is lost."""

    def tagged(self, query: str) -> str:
        """Return a query with the comment by which the server's log shows whose it is."""
        return f"/* contract-ops contract={self.database.target.tag} */ {query}"


class AlchemySession(Session):
    """A session through SQLAlchemy."""

    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self.connection = database.create_engine().connect()
        try:
            database.begin(self.connection)
        except BaseException:
            self.close()
            raise

    def describe(self, database: Database, name: str) -> tuple[str, list[Column]]:
        """Return the name as SQL and the columns of a table in the schema of `database`. Raises SourceError."""
        database.quotes = self.database.quotes
        self._require_connection()
        return database.describe(self.connection, name)

    def fetch_batches(self, query: str, schema: Any) -> Generator[Any, None, None]:
        """Yield a query's rows as Arrow batches of a schema, to whose columns they are matched by position."""
        self._require_connection()
        for batch in self.database.fetch(self.connection, self.tagged(query), schema):
            yield conform_by_position(batch, schema)

    def stream_rows(self, query: str) -> Iterator[Sequence[Any]]:
        """Yield a query's rows as Python values."""
        self._require_connection()
        for rows in self.database.fetch_rows(self.connection, self.tagged(query), _ROWS_AT_A_TIME):
            yield from map(tuple, rows)

    def close(self) -> None:
        """End the transaction and its locks. This never raises, even if the connection is lost."""
        with suppress(Exception):
            self.connection.close()
        with suppress(Exception):
            self.connection.engine.dispose()

    def _require_connection(self) -> None:
        """Refuse to read once the connection was lost, as SQLAlchemy would make one that `begin` has not prepared."""
        if self.connection.invalidated:
            raise ConnectionError("it was lost during an earlier query")


def conform_by_position(batch: Any, schema: Any) -> Any:
    """Return a batch with a schema's names and types."""
    arrays = [column.cast(arrow_type) for column, arrow_type in zip(batch.columns, schema.types, strict=True)]
    return pa.record_batch(arrays, schema=schema)


@contextmanager
def explain_errors(database: Database, origin: str, is_private: bool, is_connecting: bool = False) -> Iterator[None]:
    """Turn whatever a driver raises in the block into a SourceError that names the cause and shows no secret."""
    try:
        yield
    except ContractOpsError:
        raise
    except Exception as error:  # the makers' clients raise their own errors through SQLAlchemy
        raise tempdirs.as_resource_error(error) or database.explain(error, origin, is_private, is_connecting) from None
