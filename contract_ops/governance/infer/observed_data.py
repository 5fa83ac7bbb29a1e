"""The rows that rules and keys are inferred from, and the queries that both need."""

from __future__ import annotations

from typing import Any

from contract_ops.common.formatting import pluralize
from contract_ops.contracts.model import Field
from contract_ops.engines.duckdb.relation import Relation
from contract_ops.governance.infer.cadence import Cadence, recent_rows_sql


class ObservedData:
    """A table's recent rows: those of its last windows if it has a cadence, or else all of them."""

    def __init__(self, relation: Relation, cadence: Cadence | None) -> None:
        self.relation = relation
        self.has_windows = cadence is not None
        self.recent_rows = recent_rows_sql(relation, cadence.time_column) if cadence else relation.sql
        (self.recent_row_count,) = self.aggregate("count(*)")

    @property
    def description(self) -> str:
        """The recent rows as a comment names them, such as `1,050 rows of the last 21 windows`."""
        rows = pluralize(self.recent_row_count, "row")
        return f"{rows} of the last {len(self.relation.windows)} windows" if self.has_windows else rows

    def aggregate(self, *aggregates: str, rows: str | None = None) -> tuple[Any, ...]:
        """Return the values of SQL aggregates over the recent rows, or over the subquery `rows`."""
        query = f"SELECT {', '.join(aggregates)} FROM {rows or self.recent_rows}"
        return self.relation.connection.execute(query).fetchall()[0]

    def value_sql(self, field: Field) -> str:
        """Return the SQL for a column's value, cast to its logical type."""
        return self.relation.locate((field,)).cell.value
