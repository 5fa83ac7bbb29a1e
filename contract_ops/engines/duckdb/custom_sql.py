"""Measure the rules that a contract writes in SQL: conditions and queries."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from fractions import Fraction

from contract_ops.common import sql
from contract_ops.common.formatting import listed, quoted
from contract_ops.contracts.model import Chain, Table
from contract_ops.engines.duckdb.relation import WINDOW, Relation
from contract_ops.engines.duckdb.sandbox import Reach, Refused, prepared
from contract_ops.engines.duckdb.scan import Probe, Scanner
from contract_ops.model.measurements import Answer, Outcome, Slot, Unmeasured
from contract_ops.rules.rule import Rule

Clock = Mapping[Slot, datetime]  # what `now()` is in each window


def mentioned(table: Table, reach: Reach) -> list[Chain]:
    _refuse_rivals(reach.columns, [(field.name.lower(), field.name) for field in table.fields], "fields")
    return [(field,) for field in table.fields if {field.name.lower(), field.column.lower()} & reach.columns]


def tables_mentioned(tables: Sequence[Table], reach: Reach) -> list[Table]:
    names = [(name.lower(), table.name) for table in tables for name in (table.name, table.physical_name)]
    _refuse_rivals(reach.tables, names, "objects")
    found = [table for table in tables if {table.name.lower(), table.physical_name.lower()} & reach.tables]
    for table in found:
        mentioned(table, reach)
    return found


def _refuse_rivals(used: set[str], owners: Sequence[tuple[str, str]], what: str) -> None:
    """SQL ignores case, so DuckDB would quietly take the first of `a` and `A` for both."""
    for name in sorted(used):
        if len(rivals := sorted({owner for spelled, owner in owners if spelled == name})) > 1:
            raise Refused(
                f"in SQL, {quoted(name)} could be any of the {what} {listed(map(quoted, rivals))}; "
                "give one another 'name', and keep its name in the data as 'physicalName'"
            )


def with_names(relation: Relation, rows: str | None = None) -> str:
    """The typed relation, or some rows of it, with its columns under their declared names as well."""
    named = (f"{value} AS {sql.name(name)}" for name, value in relation.named_columns().items())
    return f"(SELECT {', '.join(['*', *named])} FROM {rows or relation.sql}) AS {sql.name(relation.table.name)}"


def condition_probe(rule: Rule, relation: Relation, reach: Reach, clock: Clock) -> Probe:
    now = sql.literal(clock[None])
    if rule.windowed:
        now = f"coalesce({sql.array(clock[window] for window in relation.windows)}[{WINDOW} + 1], {now})"
    expression = f"({prepared(rule.argument['expression'], rule, now)}\n)"
    if str(relation.connection.sql(f"SELECT {expression} FROM {with_names(relation)}").types[0]) != "BOOLEAN":
        raise Refused("a condition must come out true or false, as in 'total >= 0'")
    about = [rule.chain] if rule.chain else mentioned(relation.table, reach)
    located = {chain[-1].path: relation.locate(chain) for chain in about if not chain[-1].secret}
    return Probe(rule, f"NOT {expression}", {path: each.first(each.cell.raw, "TRUE") for path, each in located.items()})


def measure_query(scanner: Scanner, rule: Rule, others: Sequence[Relation], clock: Clock) -> None:
    """The rule's own object shows one window at a time, and the others all their rows."""
    for other in others:
        _expose(other, other.sql)
    for slot, index in scanner.slots(rule).items():
        _expose(scanner.relation, scanner.relation.sql if index is None else scanner.rows_in((index,)))
        query = prepared(rule.argument["query"], rule, sql.literal(clock[slot]))
        rows = scanner.relation.connection.execute(query).fetchmany(2)
        scanner.into.outcomes[rule.id, slot] = _answer(rows, scanner.into.rows[slot])


def _expose(relation: Relation, rows: str) -> None:
    columns = ", ".join(f"{value} AS {sql.name(name)}" for name, value in relation.named_columns().items()) or "1"
    for name in {relation.table.physical_name, relation.table.name}:
        relation.connection.execute(f"CREATE OR REPLACE TEMP VIEW {sql.name(name)} AS SELECT {columns} FROM {rows}")


def _answer(rows: list[tuple[object, ...]], table_rows: int) -> Outcome:
    if len(rows) > 1 or (rows and len(rows[0]) > 1):
        return Unmeasured("the query must return one row with one value; aggregate it, as with count(*)")
    value = rows[0][0] if rows else None
    if value is None:
        if not table_rows:
            return Unmeasured("there are no rows for the query to measure", "skip")
        return Unmeasured("the query returned no value; give it a default, as with coalesce(..., 0)")
    if not isinstance(value, int | float | Decimal) or not math.isfinite(value):
        return Unmeasured("the query must return a finite number, or true or false")
    return Answer(Fraction(str(value)) if isinstance(value, float) else Fraction(value))
