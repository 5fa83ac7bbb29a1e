"""Count the rows that break a rule by label, file and time. Nothing here runs unless a rule has failed."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress

import duckdb

from contract_ops.common import sql
from contract_ops.contracts.model import FieldPath
from contract_ops.engines.duckdb.relation import FILE, PART, WINDOW, Relation
from contract_ops.engines.duckdb.scan import Scanner
from contract_ops.engines.locating import Breakdowns, CountsByIndex, own_fields
from contract_ops.engines.time_buckets import EARLIEST_TIME, LATEST_TIME
from contract_ops.model.breakdowns import MAX_BREAKDOWN_VALUES, Breakdown, Dimension, ValueCounts
from contract_ops.rules.rule import Rule

_MAX_ESTIMATED_VALUES = 3 * MAX_BREAKDOWN_VALUES  # leaves room for the error of DuckDB's estimate
_ALL_ROWS = Dimension("label", "")  # every row has the value ""

_Counts = defaultdict[tuple[int, Dimension], Counter[str]]  # by scope index and dimension


def break_down(
    scanner: Scanner, failures: Mapping[Rule, CountsByIndex], dimensions: Mapping[Dimension, FieldPath]
) -> Breakdowns:
    """Return the breakdown of each failure. A query that fails costs only breakdowns, and leaves the results alone."""
    breakdowns: Breakdowns = {}
    with suppress(duckdb.Error):
        indexes = sorted({index for counts in failures.values() for index in counts})
        rows = scanner.rows_in_scopes(tuple(indexes)) if scanner.plan.timeline else scanner.relation.sql
        values = {dimension: _value_sql(scanner.relation, dimension, path) for dimension, path in dimensions.items()}
        too_varied = _find_too_varied(scanner.relation, rows, values)
        values = _without_too_varied(values, too_varied, indexes)
        totals = _count_by_value(scanner.relation, rows, values)
        for rule, counts in failures.items():
            failing_rows = scanner.failing_rows[rule]
            excluded = own_fields(rule, failing_rows.read_fields)
            wanted = {dimension: value for dimension, value in values.items() if dimension.field not in excluded}
            failing = _count_by_value(scanner.relation, scanner.select_failing(rule, counts), wanted)
            for index in counts:
                by_dimension = {
                    dimension: ValueCounts(totals[index, dimension], failing[index, dimension])
                    for dimension in wanted
                    if index not in too_varied[dimension]
                }
                all_rows, all_failing = (found[index, _ALL_ROWS].total() for found in (totals, failing))
                breakdowns[rule.id, index] = Breakdown(all_rows, all_failing, by_dimension)
    return breakdowns


def _value_sql(relation: Relation, dimension: Dimension, field_path: FieldPath) -> str:
    """Return SQL for a row's value of a dimension, in whichever type is quickest to group by."""
    if dimension.kind == "file":
        labels = [sql.array(part.labels) for part in relation.source.parts]
        cases = " ".join(f"WHEN {index} THEN {of_part}[{FILE} + 1]" for index, of_part in enumerate(labels))
        return f"CASE {PART} {cases} END"
    cell = relation.locate(field_path).cell
    if dimension.kind == "label":
        return cell.value if field_path[-1].type else cell.raw
    is_real = f"{cell.value} >= {sql.literal(EARLIEST_TIME)} AND {cell.value} < {sql.literal(LATEST_TIME)}"
    return f"CASE WHEN {is_real} THEN date_trunc('{dimension.kind}', CAST({cell.value} AS TIMESTAMP)) END"


def _find_too_varied(relation: Relation, rows: str, values: Mapping[Dimension, str]) -> dict[Dimension, set[int]]:
    """Return the scopes in which each dimension has far too many values to be counted."""
    estimates = ", ".join([WINDOW, *(f"approx_count_distinct({value})" for value in values.values())])
    found = relation.connection.execute(f"SELECT {estimates} FROM {rows} GROUP BY {WINDOW}").fetchall()
    return {
        dimension: {row[0] for row in found if row[column] > _MAX_ESTIMATED_VALUES}
        for column, dimension in enumerate(values, 1)
    }


def _without_too_varied(
    values: Mapping[Dimension, str], too_varied: Mapping[Dimension, set[int]], indexes: list[int]
) -> dict[Dimension, str]:
    """Return the SQL of each dimension as null in the scopes where it is too varied, and none if that is in all."""
    return {
        dimension: f"CASE WHEN NOT {sql.in_list(WINDOW, too_varied[dimension])} THEN {value} END"
        if too_varied[dimension]
        else value
        for dimension, value in values.items()
        if not too_varied[dimension].issuperset(indexes)
    }


def _count_by_value(relation: Relation, rows: str, values: Mapping[Dimension, str]) -> _Counts:
    """Count some rows by their scope and their value of each dimension, in one pass."""
    values = {_ALL_ROWS: "''", **values}
    names = [f"value{number}" for number in range(len(values))]
    columns = ", ".join(f"{value} AS {name}" for value, name in zip(values.values(), names, strict=True))
    texts = ", ".join(f"CAST({name} AS VARCHAR)" for name in names)
    grouping_sets = ", ".join(f"({WINDOW}, {name})" for name in names)
    query = f"""SELECT {WINDOW}, count(*), {texts} FROM (SELECT {WINDOW}, {columns} FROM {rows})
                GROUP BY GROUPING SETS ({grouping_sets})"""
    counts: _Counts = defaultdict(Counter)
    for index, count, *found in relation.connection.execute(query).fetchall():
        for dimension, text in zip(values, found, strict=True):
            if text is not None:
                counts[index, dimension][text] += count
    return counts
