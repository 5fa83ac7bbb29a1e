"""What the store's queries are written against, whichever database holds it."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from contract_ops.common import sql

BATCH_ROWS = 10_000  # a row may hold a profile of many kilobytes

# PostgreSQL refuses NUL, and both databases a lone surrogate. Each is stored as a noncharacter and its code.
_UNSTORABLE = re.compile("[\0\ud800-\udfff\uffff]")
_ESCAPED = re.compile("\uffff([0-9a-f]{4})")


class Transaction(ABC):
    """Runs SQL that DuckDB and PostgreSQL share, with `?` for a parameter.

    It takes and gives any text, and times with their zone, though the tables hold them in plain UTC.
    """

    def query(self, statement: str, *parameters: object) -> list[dict[str, Any]]:
        names, rows = self._execute(statement, [_stored(value) for value in parameters])
        return [dict(zip(names, map(_restored, row), strict=True)) for row in rows]

    def query_batches(self, statement: str, *parameters: object) -> Any:
        """An Arrow reader of the values as they are stored, for an answer too large to hold."""
        return self._stream(statement, [_stored(value) for value in parameters])

    def insert(self, table: str, rows: Sequence[Mapping[str, object]]) -> None:
        if len(rows) == 1:
            names, marks = ", ".join(map(sql.identifier, rows[0])), ", ".join("?" * len(rows[0]))
            self.query(f"INSERT INTO {sql.identifier(table)} ({names}) VALUES ({marks})", *rows[0].values())
        elif rows:
            self._insert(table, {name: [_stored(row[name]) for row in rows] for name in rows[0]})

    def next_id(self, table: str, column: str) -> int:
        """Safe, because a store has one writer at a time."""
        return int(self.query(f"SELECT coalesce(max({column}), 0) + 1 AS id FROM {table}")[0]["id"])

    def list_columns(self, table: str) -> list[str]:
        return self._execute(f"SELECT * FROM {sql.identifier(table)} LIMIT 0", [])[0]

    def list_tables(self) -> list[str]:
        query = """SELECT table_name FROM information_schema.tables
                   WHERE table_schema = current_schema() AND table_type = 'BASE TABLE'"""
        return sorted(row["table_name"] for row in self.query(query))

    @abstractmethod
    def append_batch(self, table: str, batch: Any) -> None:
        """Add one of the batches that `batches` gives."""

    @abstractmethod
    def run_migration_statement(self, statement: str) -> None:
        """Run a statement of a migration."""

    @abstractmethod
    def _execute(self, statement: str, parameters: list[object]) -> tuple[list[str], Sequence[Sequence[object]]]: ...

    @abstractmethod
    def _stream(self, statement: str, parameters: list[object]) -> Any: ...

    @abstractmethod
    def _insert(self, table: str, columns: dict[str, list[object]]) -> None: ...


def in_stored_values(expression: str, values: Iterable[object]) -> str:
    """`sql.among`, for text or times as the store holds them."""
    return sql.in_list(expression, (_stored(value) if isinstance(value, str) else value for value in values))


def _stored(value: object) -> object:
    if isinstance(value, str):
        return _UNSTORABLE.sub(lambda found: f"\uffff{ord(found[0]):04x}", value)
    return value.astimezone(UTC).replace(tzinfo=None) if isinstance(value, datetime) else value


def _restored(value: object) -> object:
    if isinstance(value, str) and "\uffff" in value:
        return _ESCAPED.sub(lambda found: chr(int(found[1], 16)), value)
    return value.replace(tzinfo=UTC) if isinstance(value, datetime) else value
