"""Measure the rules that a contract writes in SQL: conditions and queries."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from fractions import Fraction

from contract_ops.common import sql
from contract_ops.common.formatting import join_limited, quote_value
from contract_ops.contracts.model import FieldPath, Table
from contract_ops.engines.duckdb.relation import WINDOW, Relation
from contract_ops.engines.duckdb.sandbox import ReferencedNames, RejectedSqlError, expand_sql
from contract_ops.engines.duckdb.scan import RuleAggregate, Scanner
from contract_ops.model.measurements import Measurement, SqlMetric, Unmeasured, WindowKey
from contract_ops.rules.rule import Rule

WindowTimes = Mapping[WindowKey, datetime]  # what `now()` is in each window


def referenced_fields(table: Table, reach: ReferencedNames) -> list[FieldPath]:
    _refuse_rivals(reach.columns, [(field.name.lower(), field.name) for field in table.fields], "fields")
    return [(field,) for field in table.fields if {field.name.lower(), field.column.lower()} & reach.columns]


def referenced_tables(tables: Sequence[Table], reach: ReferencedNames) -> list[Table]:
    names = [(name.lower(), table.name) for table in tables for name in (table.name, table.physical_name)]
    _refuse_rivals(reach.tables, names, "objects")
    found = [table for table in tables if {table.name.lower(), table.physical_name.lower()} & reach.tables]
    for table in found:
        referenced_fields(table, reach)
    return found


def _refuse_rivals(used: set[str], owners: Sequence[tuple[str, str]], what: str) -> None:
    """SQL ignores case, so DuckDB would quietly take the first of `a` and `A` for both."""
    for name in sorted(used):
        if len(rivals := sorted({owner for spelled, owner in owners if spelled == name})) > 1:
            raise RejectedSqlError(
                f"in SQL, {quote_value(name)} could be any of the {what} {join_limited(map(quote_value, rivals))}; "
                "give one another 'name', and keep its name in the data as 'physicalName'"
            )


def with_declared_names(relation: Relation, rows: str | None = None) -> str:
    """The typed relation, or some rows of it, with its columns under their declared names as well."""
    named = (f"{value} AS {sql.identifier(name)}" for name, value in relation.named_columns().items())
    return f"(SELECT {', '.join(['*', *named])} FROM {rows or relation.sql}) AS {sql.identifier(relation.table.name)}"


def condition_aggregate(rule: Rule, relation: Relation, reach: ReferencedNames, clock: WindowTimes) -> RuleAggregate:
    now = sql.literal(clock[None])
    if rule.windowed:
        now = f"coalesce({sql.array(clock[window] for window in relation.windows)}[{WINDOW} + 1], {now})"
    expression = f"({expand_sql(rule.argument['expression'], rule, now)}\n)"
    if str(relation.connection.sql(f"SELECT {expression} FROM {with_declared_names(relation)}").types[0]) != "BOOLEAN":
        raise RejectedSqlError("a condition must come out true or false, as in 'total >= 0'")
    about = [rule.field_path] if rule.field_path else referenced_fields(relation.table, reach)
    located = {chain[-1].path: relation.locate(chain) for chain in about if not chain[-1].contains_classified}
    return RuleAggregate(
        rule, f"NOT {expression}", {path: each.first_match(each.cell.raw, "TRUE") for path, each in located.items()}
    )


def measure_query(scanner: Scanner, rule: Rule, others: Sequence[Relation], clock: WindowTimes) -> None:
    """The rule's own object shows one window at a time, and the others all their rows."""
    for other in others:
        _expose(other, other.sql)
    for slot, index in scanner.windows_for(rule).items():
        _expose(scanner.relation, scanner.relation.sql if index is None else scanner.rows_in_windows((index,)))
        query = expand_sql(rule.argument["query"], rule, sql.literal(clock[slot]))
        rows = scanner.relation.connection.execute(query).fetchmany(2)
        scanner.output.measurements[rule.id, slot] = _answer(rows, scanner.output.row_counts[slot])


def _expose(relation: Relation, rows: str) -> None:
    columns = ", ".join(f"{value} AS {sql.identifier(name)}" for name, value in relation.named_columns().items()) or "1"
    for name in {relation.table.physical_name, relation.table.name}:
        relation.connection.execute(
            f"CREATE OR REPLACE TEMP VIEW {sql.identifier(name)} AS SELECT {columns} FROM {rows}"
        )


def _answer(rows: list[tuple[object, ...]], table_rows: int) -> Measurement:
    if len(rows) > 1 or (rows and len(rows[0]) > 1):
        return Unmeasured("the query must return one row with one value; aggregate it, as with count(*)")
    value = rows[0][0] if rows else None
    if value is None:
        if not table_rows:
            return Unmeasured("there are no rows for the query to measure", "skip")
        return Unmeasured("the query returned no value; give it a default, as with coalesce(..., 0)")
    if not isinstance(value, int | float | Decimal) or not math.isfinite(value):
        return Unmeasured("the query must return a finite number, or true or false")
    return SqlMetric(Fraction(str(value)) if isinstance(value, float) else Fraction(value))
