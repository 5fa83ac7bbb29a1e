"""Measure the rules that a contract writes in SQL.

A condition is an expression that each row must meet, and is counted in a scan like a row rule. A query returns one
number, and is run once for each window. Both are inspected by the `sandbox` first.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from fractions import Fraction

from contract_ops.common import sql
from contract_ops.common.formatting import join_limited, quote_value
from contract_ops.contracts.model import FieldPath, Table
from contract_ops.engines.duckdb.answer_sources import may_return_private_value
from contract_ops.engines.duckdb.nan_order import with_unordered_nan
from contract_ops.engines.duckdb.relation import WINDOW, Relation
from contract_ops.engines.duckdb.sandbox import (
    ReferencedNames,
    RejectedSqlError,
    bind,
    expand_sql,
    inspect_condition,
    inspect_query,
    parse_select,
)
from contract_ops.engines.duckdb.scan import RuleAggregate, Scanner
from contract_ops.model.measurements import Measurement, SqlMetric, Unmeasured, WindowKey
from contract_ops.rules.rule import Rule

WindowTimes = Mapping[WindowKey, datetime]  # what `now()` stands for in each closed window, and under None elsewhere


def inspect_condition_rule(relation: Relation, rule: Rule) -> ReferencedNames:
    """Return the names that a condition uses. Raises RejectedSqlError if it is not allowed."""
    return inspect_condition(relation.connection, expand_sql(rule.argument["expression"], rule, "NULL"))


def inspect_query_rule(relation: Relation, rule: Rule, tables: Sequence[Table]) -> ReferencedNames:
    """Return the names that a SQL rule uses. Raises RejectedSqlError unless it is one SELECT over these tables."""
    table_names = [name for table in tables for name in (table.physical_name, table.name)]
    return inspect_query(relation.connection, expand_sql(rule.argument["query"], rule, "NULL"), table_names)


def referenced_fields(table: Table, names: ReferencedNames) -> list[FieldPath]:
    """Return the columns of a table that some SQL names. Raises RejectedSqlError if a name is ambiguous."""
    _reject_ambiguous_fields(table, names)
    return [(field,) for field in table.fields if {field.name.lower(), field.column.lower()} & names.columns]


def referenced_tables(tables: Sequence[Table], names: ReferencedNames) -> list[Table]:
    """Return the tables that some SQL names. Raises RejectedSqlError if a table's or a column's name is ambiguous."""
    spellings = [(name.lower(), table.name) for table in tables for name in (table.name, table.physical_name)]
    _reject_ambiguous_names(names.tables, spellings, "objects")
    referenced = [table for table in tables if {table.name.lower(), table.physical_name.lower()} & names.tables]
    for table in referenced:
        _reject_ambiguous_fields(table, names)
    return referenced


def select_named_columns(relation: Relation) -> list[str]:
    """Return `typed value AS name` for each name that a contract's own SQL may use for a column."""
    return [f"{expression} AS {sql.identifier(name)}" for name, expression in relation.named_columns().items()]


def with_declared_names(relation: Relation, rows: str | None = None) -> str:
    """Return a subquery for a relation, or some `rows` of it, that also has its columns under their declared names."""
    columns = ", ".join(["*", *select_named_columns(relation)])
    return f"(SELECT {columns} FROM {rows or relation.sql}) AS {sql.identifier(relation.table.name)}"


def condition_aggregate(
    rule: Rule, relation: Relation, names: ReferencedNames, as_of_by_window: WindowTimes
) -> RuleAggregate:
    """Return the aggregate that counts the rows for which a condition is false. A null is no violation.

    Raises RejectedSqlError if the condition is not boolean.
    """
    now = sql.literal(as_of_by_window[None])
    if rule.windowed:
        window_times = sql.array(as_of_by_window[window] for window in relation.windows)
        now = f"coalesce({window_times}[{WINDOW} + 1], {now})"
    expression = f"({expand_sql(rule.argument['expression'], rule, now)}\n)"  # the newline ends a trailing comment
    query = f"SELECT {expression} FROM {with_declared_names(relation)}"
    result_type = bind(relation.connection, query, relation.source.private).types[0]
    if str(result_type) != "BOOLEAN":
        raise RejectedSqlError("a condition must come out true or false, as in 'total >= 0'")
    if _may_compare_floats(relation, names):
        expression = f"({expression} AND {with_unordered_nan(relation.connection, expression)})"
    read_paths = referenced_fields(relation.table, names)
    shown_paths = [rule.field_path] if rule.field_path else read_paths
    sample_values = {}
    for field_path in shown_paths:
        if not field_path[-1].contains_private:
            location = relation.locate(field_path)
            sample_values[field_path[-1].path] = location.first_match(location.cell.raw, "TRUE")
    return RuleAggregate(rule, f"NOT {expression}", sample_values, read_fields=tuple(path[-1] for path in read_paths))


def measure_query(
    scanner: Scanner, rule: Rule, other_relations: Sequence[Relation], as_of_by_window: WindowTimes
) -> None:
    """Run a SQL rule in each of its windows. Its own table shows one window at a time, and the others all rows."""
    relation = scanner.relation
    tables = [relation.table, *(other.table for other in other_relations)]
    has_private_values = any(table.has_private_values for table in tables)
    tree = parse_select(relation.connection, expand_sql(rule.argument["query"], rule, "NULL"))
    is_answer_private = may_return_private_value(tree, tables)
    for other in other_relations:
        _create_views(other, other.sql)
    for scope, index in scanner.scopes_for(rule).items():
        window = None if index is None else relation.windows[index]
        _create_views(relation, relation.sql if index is None else scanner.rows_in_scopes((index,)))
        query = expand_sql(rule.argument["query"], rule, sql.literal(as_of_by_window[window]))
        if has_private_values:  # a mistake in the query is told apart from an error on a value, whose text is withheld
            bind(relation.connection, query, private=True)
        rows = relation.connection.execute(query).fetchmany(2)  # enough to see that there is more than one
        metric = read_metric(rows, scanner.output.row_counts[scope], is_answer_private)
        scanner.output.measurements[rule.id, scope] = metric


def _may_compare_floats(relation: Relation, names: ReferencedNames) -> bool:
    """Return whether some SQL names a column that holds floats, at any depth."""
    types = (relation.type_of(relation.locate(path).cell) for path in referenced_fields(relation.table, names))
    return any("DOUBLE" in type_name or "FLOAT" in type_name for type_name in types)


def _reject_ambiguous_fields(table: Table, names: ReferencedNames) -> None:
    """Raise RejectedSqlError if some SQL uses a name that several of a table's fields have, ignoring case."""
    _reject_ambiguous_names(names.columns, [(field.name.lower(), field.name) for field in table.fields], "fields")


def _reject_ambiguous_names(used: set[str], spellings: Sequence[tuple[str, str]], noun: str) -> None:
    """Raise RejectedSqlError if a used name matches several tables or fields when case is ignored.

    DuckDB would quietly take the first of `a` and `A` for both. `spellings` pairs each lower-case name with its own.
    """
    for name in sorted(used):
        meanings = sorted({meaning for spelling, meaning in spellings if spelling == name})
        if len(meanings) > 1:
            raise RejectedSqlError(
                f"in SQL, {quote_value(name)} could be any of the {noun} {join_limited(map(quote_value, meanings))}; "
                "give one another 'name', and keep its name in the data as 'physicalName'"
            )


def _create_views(relation: Relation, rows: str) -> None:
    """Make some rows of a relation visible to a SQL rule, under the table's declared and physical names."""
    columns = ", ".join(select_named_columns(relation)) or "1"
    for name in {relation.table.physical_name, relation.table.name}:
        view = sql.identifier(name)
        relation.connection.execute(f"CREATE OR REPLACE TEMP VIEW {view} AS SELECT {columns} FROM {rows}")


def read_metric(rows: list[tuple[object, ...]], table_rows: int, private: bool) -> Measurement:
    """Return the one number that a query gave, or why its result is of no use."""
    if len(rows) > 1 or (rows and len(rows[0]) > 1):
        return Unmeasured("the query must return one row with one value; aggregate it, as with count(*)")
    value = rows[0][0] if rows else None
    if value is None:
        if not table_rows:
            return Unmeasured("there are no rows for the query to measure", "skip")
        return Unmeasured("the query returned no value; give it a default, as with coalesce(..., 0)")
    if not isinstance(value, int | float | Decimal) or not math.isfinite(value):
        return Unmeasured("the query must return a finite number, or true or false")
    return SqlMetric(Fraction(str(value)) if isinstance(value, float) else Fraction(value), private)
