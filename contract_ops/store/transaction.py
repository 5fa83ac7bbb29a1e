"""The interface that the store's queries are written against, whichever database holds it."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from contract_ops.common import sql

BATCH_ROWS = 10_000  # a row may hold a profile of many kilobytes

# PostgreSQL refuses NUL, and both databases a lone surrogate. Each is stored as a noncharacter and its code.
_UNSTORABLE_CHARACTER = re.compile("[\0\ud800-\udfff\uffff]")
_ESCAPED_CHARACTER = re.compile("\uffff([0-9a-f]{4})")


class Transaction(ABC):
    """Runs SQL that DuckDB and PostgreSQL share, with `?` for a parameter.

    It takes and returns any text, escaping what a database cannot hold. It takes and returns times with their zone,
    though the tables hold them in plain UTC.
    """

    def query(self, statement: str, *parameters: object) -> list[dict[str, Any]]:
        """Run any statement, and return its rows as dicts by column name."""
        names, rows = self._execute(statement, [_to_stored(value) for value in parameters])
        return [dict(zip(names, map(from_stored, row), strict=True)) for row in rows]

    def query_batches(self, statement: str, *parameters: object) -> Any:
        """Run a query whose result is too large to hold, and return an Arrow reader of the values as stored."""
        return self._execute_batches(statement, [_to_stored(value) for value in parameters])

    def insert(self, table: str, rows: Sequence[Mapping[str, object]]) -> None:
        """Insert rows, each a mapping of column name to value. All must have the same columns."""
        if len(rows) == 1:
            columns = ", ".join(map(sql.identifier, rows[0]))
            placeholders = ", ".join("?" * len(rows[0]))
            self.query(f"INSERT INTO {sql.identifier(table)} ({columns}) VALUES ({placeholders})", *rows[0].values())
        elif rows:
            self._insert_columns(table, {name: [_to_stored(row[name]) for row in rows] for name in rows[0]})

    def next_id(self, table: str, column: str) -> int:
        """Return one more than the highest id in a column. This is safe because a store has one writer at a time."""
        return int(self.query(f"SELECT coalesce(max({column}), 0) + 1 AS id FROM {table}")[0]["id"])

    def list_columns(self, table: str) -> list[str]:
        """Return the names of a table's or a view's columns, in order."""
        names, _ = self._execute(f"SELECT * FROM {sql.identifier(table)} LIMIT 0", [])
        return names

    def list_tables(self) -> list[str]:
        """Return the names of the store's tables, sorted, without its views."""
        query = """SELECT table_name FROM information_schema.tables
                   WHERE table_schema = current_schema() AND table_type = 'BASE TABLE'"""
        return sorted(row["table_name"] for row in self.query(query))

    @abstractmethod
    def append_batch(self, table: str, batch: Any) -> None:
        """Insert an Arrow batch that `query_batches` has read, from this kind of database or the other."""

    @abstractmethod
    def run_migration_statement(self, statement: str) -> None:
        """Run one statement of a migration, adapted to this database."""

    @abstractmethod
    def _execute(self, statement: str, parameters: list[object]) -> tuple[list[str], Sequence[Sequence[object]]]:
        """Run a statement with parameters in their stored form, and return its column names and its rows."""

    @abstractmethod
    def _execute_batches(self, statement: str, parameters: list[object]) -> Any:
        """Run a query with parameters in their stored form, and return an Arrow reader of its rows."""

    @abstractmethod
    def _insert_columns(self, table: str, columns: dict[str, list[object]]) -> None:
        """Insert many rows, given as a list of stored values for each column."""


def in_stored_values(expression: str, values: Iterable[object]) -> str:
    """Return a SQL condition that `expression` is one of `values`, with text escaped as the store holds it."""
    return sql.in_list(expression, (_to_stored(value) if isinstance(value, str) else value for value in values))


def _to_stored(value: object) -> object:
    """Return a value as the store holds it: text with unstorable characters escaped, and a time in plain UTC."""
    if isinstance(value, str):
        return _UNSTORABLE_CHARACTER.sub(lambda match: f"\uffff{ord(match[0]):04x}", value)
    return value.astimezone(UTC).replace(tzinfo=None) if isinstance(value, datetime) else value


def from_stored(value: object) -> object:
    """Return the value that `_to_stored` was given, with a time in UTC."""
    if isinstance(value, str) and "\uffff" in value:
        return _ESCAPED_CHARACTER.sub(lambda match: chr(int(match[1], 16)), value)
    return value.replace(tzinfo=UTC) if isinstance(value, datetime) else value
