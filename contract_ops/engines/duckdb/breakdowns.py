"""Count the rows that break a rule by label, file and time. Nothing here runs unless a rule has failed."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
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
_MAX_RETURNED_VALUES = MAX_BREAKDOWN_VALUES + 2  # one too many, and null
_MAX_RULES_PER_PASS = 20  # as each is counted for every value of every dimension
_PREVIEW_ROWS = 50_000  # enough to show that a dimension is too varied, nearly always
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
        too_varied = _find_too_varied(scanner.relation, rows, values, indexes)
        values = _without_too_varied(values, too_varied, indexes)
        (totals,) = _count_by_value(scanner.relation, rows, values, ["TRUE"])
        for rule, failing in _count_failing_rows(scanner, failures, values):
            excluded = own_fields(rule, scanner.failing_rows[rule].read_fields)
            wanted = [dimension for dimension in values if dimension.field not in excluded]
            for index in failures[rule]:
                by_dimension = {
                    dimension: ValueCounts(totals[index, dimension], failing[index, dimension])
                    for dimension in wanted
                    if index not in too_varied[dimension] and len(totals[index, dimension]) <= MAX_BREAKDOWN_VALUES
                }
                all_rows, all_failing = (found[index, _ALL_ROWS].total() for found in (totals, failing))
                breakdowns[rule.id, index] = Breakdown(all_rows, all_failing, by_dimension)
    return breakdowns


def _count_failing_rows(
    scanner: Scanner, failures: Mapping[Rule, CountsByIndex], values: Mapping[Dimension, str]
) -> Iterator[tuple[Rule, _Counts]]:
    """Yield each rule with its failing rows' counts. The rules that look at the same rows share a pass."""
    by_rows: dict[str, list[tuple[Rule, str]]] = defaultdict(list)
    for rule, counts in failures.items():
        rows, predicate = scanner.describe_failing(rule, counts)
        by_rows[rows].append((rule, predicate))
    for rows, shared in by_rows.items():
        for start in range(0, len(shared), _MAX_RULES_PER_PASS):
            rules, predicates = zip(*shared[start : start + _MAX_RULES_PER_PASS], strict=True)
            yield from zip(rules, _count_by_value(scanner.relation, rows, values, predicates), strict=True)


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


def _find_too_varied(
    relation: Relation, rows: str, values: Mapping[Dimension, str], indexes: list[int]
) -> dict[Dimension, set[int]]:
    """Return scopes in which each dimension has so many values that it would be slow to group by.

    Only a dimension that is too varied in the first rows is looked at in all, and only if some scopes are in doubt.
    """
    too_varied = _estimate_too_varied(relation, f"(FROM {rows} LIMIT {_PREVIEW_ROWS})", values)
    in_doubt = {name: values[name] for name, found in too_varied.items() if found and not found.issuperset(indexes)}
    return too_varied | (_estimate_too_varied(relation, rows, in_doubt) if in_doubt else {})


def _estimate_too_varied(relation: Relation, rows: str, values: Mapping[Dimension, str]) -> dict[Dimension, set[int]]:
    """Return the scopes in which each dimension has far too many values among some rows."""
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


def _count_by_value(
    relation: Relation, rows: str, values: Mapping[Dimension, str], predicates: Sequence[str]
) -> list[_Counts]:
    """Count the rows that meet each predicate by their scope and their value of each dimension, in one pass.

    Of a dimension with too many values in a scope, only enough are returned to show that.
    """
    values = {_ALL_ROWS: "''", **values}
    names = [f"value{number}" for number in range(len(values))]
    flags = [f"meets{number}" for number in range(len(predicates))]
    columns = (f"{text} AS {name}" for text, name in zip([*values.values(), *predicates], names + flags, strict=True))
    selected = f"SELECT {WINDOW}, {', '.join(columns)} FROM {rows} WHERE {' OR '.join(predicates)}"
    scope, by_scope = (WINDOW, f"{WINDOW}, ") if relation.timeline else ("0", "")  # one column groups much faster
    sums = ", ".join(f"count_if({flag})" for flag in flags) if len(flags) > 1 else "count(*)"
    texts = ", ".join(f"CAST({name} AS VARCHAR)" for name in names)
    query = f"""SELECT {scope}, [{sums}], [{texts}] FROM ({selected})
        GROUP BY GROUPING SETS ({", ".join(f"({by_scope}{name})" for name in names)})
        QUALIFY row_number() OVER (PARTITION BY {by_scope}grouping({", ".join(names)})) <= {_MAX_RETURNED_VALUES}"""
    counts: list[_Counts] = [defaultdict(Counter) for _ in predicates]
    for index, row_counts, found in relation.connection.execute(query).fetchall():
        for dimension, text in zip(values, found, strict=True):
            for own_counts, count in zip(counts, row_counts, strict=True) if text is not None else ():
                if count:
                    own_counts[index, dimension][text] += count
    return counts
