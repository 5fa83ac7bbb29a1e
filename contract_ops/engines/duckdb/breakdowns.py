"""Count the rows that break a rule by label, file and time. Nothing here runs unless a rule has failed."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import product

import duckdb

from contract_ops.common import sql
from contract_ops.contracts.model import FieldPath
from contract_ops.engines.duckdb.relation import FILE, PART, WINDOW, Relation
from contract_ops.engines.duckdb.scan import Scanner
from contract_ops.engines.locating import Breakdowns, CountsByIndex, own_fields
from contract_ops.engines.time_buckets import EARLIEST_TIME, LATEST_TIME
from contract_ops.model.breakdowns import MAX_BREAKDOWN_VALUES, Breakdown, Dimension, ValueCounts
from contract_ops.model.concentration import MIN_SHARE, find_concentration
from contract_ops.rules.rule import Rule

_MAX_ESTIMATED_VALUES = 3 * MAX_BREAKDOWN_VALUES  # leaves room for the error of DuckDB's estimate
_MAX_RETURNED_VALUES = MAX_BREAKDOWN_VALUES + 2  # one too many, and null
_MAX_RULES_PER_PASS = 20  # as each is counted for every value of every dimension
_PREVIEW_ROWS = 50_000  # enough to show that a dimension is too varied, nearly always
_ALL_ROWS = Dimension("label", "")  # every row has the value ""

_Counts = defaultdict[tuple[int, Dimension], Counter[str]]  # by scope index and dimension


def break_down(
    scanner: Scanner,
    failures: Mapping[Rule, CountsByIndex],
    dimensions: Mapping[Dimension, FieldPath],
    is_whole_table: bool = False,
) -> Breakdowns:
    """Return the breakdown of each failure. A query that fails costs only breakdowns, and leaves the results alone.

    With `is_whole_table` they will not be merged with others, so none is returned if none would show a segment.
    """
    relation = scanner.relation
    indexes = sorted({index for counts in failures.values() for index in counts})
    rows = scanner.rows_in_scopes(tuple(indexes)) if scanner.plan.timeline else relation.sql
    values = {dimension: _value_sql(relation, dimension, path) for dimension, path in dimensions.items()}
    with suppress(duckdb.Error):
        too_varied = _find_too_varied(relation, rows, values, indexes)
        values = _without_too_varied(values, too_varied, indexes)
        failing = dict(_count_failing_rows(scanner, failures, values))

        def combine(totals: _Counts, counted: Collection[Dimension]) -> Breakdowns:
            breakdowns = {}
            for rule, counts in failures.items():
                excluded = own_fields(rule, scanner.failing_rows[rule].read_fields)
                for index in counts:
                    usable = [name for name in counted if name.field not in excluded and index not in too_varied[name]]
                    breakdowns[rule.id, index] = _make_breakdown(totals, failing[rule], index, usable)
            return breakdowns

        # Most labels are ruled out by the failing rows alone, and then count only towards the test of another's chance.
        first = {name: values[name] for name in values if not is_whole_table or _may_hold_segment(name, failing)}
        (totals,) = _count_by_value(relation, rows, first, ["TRUE"])
        if others := {name: values[name] for name in values if name not in first}:
            if not any(map(find_concentration, combine(totals, first).values())):
                return {}
            totals |= _count_by_value(relation, rows, others, ["TRUE"])[0]
        return combine(totals, values)
    return {}


def _may_hold_segment(dimension: Dimension, failing: Mapping[Rule, _Counts]) -> bool:
    """Return whether one value of a dimension, or a run of its times, may have most of some failure's rows."""
    return dimension.kind not in ("label", "file") or any(
        max(by_value.values(), default=0) >= MIN_SHARE * counts[index, _ALL_ROWS].total()
        for counts in failing.values()
        for (index, name), by_value in counts.items()
        if name == dimension
    )


def _make_breakdown(totals: _Counts, failing: _Counts, index: int, dimensions: Sequence[Dimension]) -> Breakdown:
    """Return one scope's breakdown by those of some dimensions that have few enough values there."""
    by_dimension = {
        dimension: ValueCounts(totals[index, dimension], failing[index, dimension])
        for dimension in dimensions
        if len(totals[index, dimension]) <= MAX_BREAKDOWN_VALUES
    }
    return Breakdown(totals[index, _ALL_ROWS].total(), failing[index, _ALL_ROWS].total(), by_dimension)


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
    """Count the rows that meet each predicate by their scope and their value of each dimension, in one pass."""
    values = {_ALL_ROWS: "''", **values}
    query = _count_query(rows, list(values.values()), predicates, by_scope=relation.timeline is not None)
    counts: list[_Counts] = [defaultdict(Counter) for _ in predicates]
    for index, row_counts, texts in relation.connection.execute(query).fetchall():
        found = [(dimension, text) for dimension, text in zip(values, texts, strict=True) if text is not None]
        for (dimension, text), (own_counts, count) in product(found, zip(counts, row_counts, strict=True)):
            if count:
                own_counts[index, dimension][text] += count
    return counts


def _count_query(rows: str, values: Sequence[str], predicates: Sequence[str], by_scope: bool) -> str:
    """Return a query for a scope index, a count for each predicate, and a list in which one value is set, as text.

    Of an expression with too many values in a scope, it gives only enough to show that.
    """
    named = {f"value{number}": value for number, value in enumerate(values)}
    flags = {f"meets{number}": predicate for number, predicate in enumerate(predicates)}
    columns = ", ".join(f"{expression} AS {name}" for name, expression in (named | flags).items())
    counts = ", ".join(f"count_if({flag})" for flag in flags) if len(flags) > 1 else "count(*)"
    texts = ", ".join(f"CAST({name} AS VARCHAR)" for name in named)
    scope, scope_key = (WINDOW, f"{WINDOW}, ") if by_scope else ("0", "")  # one column groups much faster than two
    return f"""SELECT {scope}, [{counts}], [{texts}]
        FROM (SELECT {WINDOW}, {columns} FROM {rows} WHERE {" OR ".join(predicates)})
        GROUP BY GROUPING SETS ({", ".join(f"({scope_key}{name})" for name in named)})
        QUALIFY row_number() OVER (PARTITION BY {scope_key}grouping({", ".join(named)})) <= {_MAX_RETURNED_VALUES}"""
