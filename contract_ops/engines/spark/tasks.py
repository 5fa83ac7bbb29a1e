"""Do the work of one task on its split of a table's files. This runs on the executors, and knows nothing of Spark.

A task is a generator. It yields Arrow batches of keys, for Spark to compare across splits, and returns a small result
for the driver.
"""

from __future__ import annotations

import os
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa

from contract_ops.common import sql
from contract_ops.common.privacy import withhold_error_text
from contract_ops.contracts.model import FieldPath, Table
from contract_ops.contracts.rule_catalog import MeasureKind
from contract_ops.engines.duckdb.breakdowns import break_down
from contract_ops.engines.duckdb.catalog import Catalog
from contract_ops.engines.duckdb.fine_digits import NO_FINE_DIGITS
from contract_ops.engines.duckdb.keys import (
    KeyRows,
    can_compare_as_values,
    claim_order_sql,
    compares_fine_digits,
    select_keys,
)
from contract_ops.engines.duckdb.measure import open_catalog, run_sandboxed
from contract_ops.engines.duckdb.other_windows import time_order_sql
from contract_ops.engines.duckdb.profiling.profiler import Profiler, WindowAccumulator
from contract_ops.engines.duckdb.relation import FILE, PART, ROW, ROW_POSITION, WINDOW, Relation
from contract_ops.engines.duckdb.row_ids import joined_texts_sql, value_text_sql
from contract_ops.engines.duckdb.samples import sample_texts_sql
from contract_ops.engines.duckdb.scan import FailingRows, Scanner
from contract_ops.engines.duckdb.table_run import TableRun, open_and_count, translate_read_errors
from contract_ops.engines.interface import MeasureRequest
from contract_ops.engines.locating import CountsByIndex
from contract_ops.engines.row_counts import WindowRowCounts
from contract_ops.engines.scan_plan import ScanPlan
from contract_ops.engines.timeline import NOT_YET
from contract_ops.model.breakdowns import Dimension
from contract_ops.model.measurements import Measurement, ObservedSchema, Scope, WindowKey
from contract_ops.model.results import Window
from contract_ops.rules.rule import Rule
from contract_ops.sources.model import FileListing, SourcePart
from contract_ops.sources.registry import raise_if_changed

# The columns that a task yields, with their Spark types.
KEY_COLUMNS = {
    "rule": "int",  # an index into the scan plan's rules
    "key": "string",
    "id_text": "string",  # what the id of a violation is made of, where that differs from the key
    "window": "int",  # the scope index
    "time_order": "long",  # as `time_order_sql` gives it
    "part": "int",  # numbered across the table
    "split": "int",
    "own_part": "int",  # numbered within the split
    "file": "long",
    "row": "long",
    "sample": "array<string>",
}
ROW_HASH_RULE = -1  # in place of a rule's index, for the hashes by which a profile counts duplicate rows
_BATCH_ROWS = 100_000
_KINDS_MEASURED_PER_SPLIT = (MeasureKind.ROWS, MeasureKind.FRESHNESS, MeasureKind.CONDITION)

TaskOutput = Generator[Any, None, Any]


@dataclass(frozen=True)
class FileSplit:
    """Some of a table's files, with all that one task needs to read them."""

    request: MeasureRequest
    table: Table
    listing: FileListing
    index: int
    variables: Mapping[str, str]  # those that a contract's SQL may use, which an executor would not have

    @contextmanager
    def open(self, cores: int) -> Iterator[tuple[Catalog, Relation, WindowRowCounts]]:
        """Open and count the split's files. Raises SourceError if they cannot be read, or change while open."""
        os.environ.update(self.variables)
        with withhold_error_text(self.table.has_private_values), open_catalog(self.request) as catalog:
            catalog.connection.execute(f"SET threads = {cores}")
            catalog.listings = {self.table: self.listing}
            relation, row_counts = open_and_count(catalog, self.table, self.request)
            with translate_read_errors(relation):
                yield catalog, relation, row_counts
            raise_if_changed(relation.source)


@dataclass(frozen=True)
class SplitSurvey:
    """What the first round finds in one split. Each list has an entry for each of the split's parts."""

    schema: ObservedSchema
    row_counts: WindowRowCounts
    layouts: list[str]  # equal for parts that have the same columns
    labels: list[tuple[str, ...]]  # how messages name the files
    row_nouns: list[str]  # such as "row" or "line"


@dataclass(frozen=True)
class TaskPlan:
    """What the driver has decided for the whole table, and sends to each task of the second round."""

    scan_plan: ScanPlan
    part_numbers: Sequence[Sequence[int]]  # for each split, the number of each of its parts in the whole table
    foreign_key_targets: Mapping[Rule, Sequence[FieldPath]]  # of the foreign keys that can be followed


@dataclass(frozen=True)
class SplitMeasurements:
    """What the second round can count within one split."""

    measurements: dict[tuple[str, Scope], Measurement]
    accumulators: dict[WindowKey, WindowAccumulator]
    parts_elsewhere: dict[Window, set[int]]  # for `ScanPlan.complete`, but numbered within the split


@dataclass(frozen=True)
class LocatingPlan:
    """The failures that the driver wants broken down, which it sends to each task of a third round."""

    scan_plan: ScanPlan
    failures: Mapping[Rule, CountsByIndex]
    dimensions: Mapping[Dimension, FieldPath]
    key_violations: Mapping[Rule, Sequence[tuple[int, ...]]]  # the split, own part, file and row of each


class _KeyQuery(NamedTuple):
    """The SQL for the keys that one rule sends to the shuffle."""

    rule_index: int
    key: str
    sample_values: list[str]
    rows: str
    time_order: str = "NULL"
    id_texts: Sequence[str] = ()


def survey_split(split: FileSplit, cores: int) -> TaskOutput:
    """Return a split's `SplitSurvey`."""
    yield from ()  # it has no keys to give, but every task is a generator
    with split.open(cores) as (_, relation, row_counts):
        parts = relation.source.parts
        return SplitSurvey(
            schema=relation.schema,
            row_counts=row_counts,
            layouts=[_describe_layout(part) for part in parts],
            labels=[part.labels for part in parts],
            row_nouns=[part.row_noun for part in parts],
        )


def measure_split(split: FileSplit, cores: int, task_plan: TaskPlan) -> TaskOutput:
    """Yield a split's keys and row hashes, and return its `SplitMeasurements`."""
    request = split.request
    plan = task_plan.scan_plan
    with split.open(cores) as (catalog, relation, row_counts):
        run = TableRun(catalog, relation, row_counts, plan, request.as_of_by_window)
        run.measure_built_in([rule for rule in plan.rules if rule.kind in _KINDS_MEASURED_PER_SPLIT], request.now)
        queries = list(_key_queries(run.scanner, task_plan))
        accumulators = {}
        if plan.should_profile:
            profiler = Profiler(run.scanner, request.contract)
            accumulators = dict(profiler.accumulate(count_duplicates=False))
            queries.append(_KeyQuery(ROW_HASH_RULE, f"CAST({profiler.row_hash_sql} AS VARCHAR)", [], profiler.rows_sql))
        for query in queries:
            yield from _read_keys(relation, split.index, task_plan.part_numbers[split.index], query)
        with run_sandboxed(catalog, [run], request.sql_timeout):
            run.measure_custom_sql()
        return SplitMeasurements(run.scanner.output.measurements, accumulators, run.parts_elsewhere)


def break_down_split(split: FileSplit, cores: int, plan: LocatingPlan) -> TaskOutput:
    """Return a split's `Breakdowns`."""
    yield from ()
    request = split.request
    with split.open(cores) as (catalog, relation, row_counts):
        run = TableRun(catalog, relation, row_counts, plan.scan_plan, request.as_of_by_window)
        run.measure_built_in([rule for rule in plan.failures if rule not in plan.key_violations], request.now)
        for rule, positions in plan.key_violations.items():
            own = [position[1:] for position in positions if position[0] == split.index]
            run.scanner.failing_rows[rule] = FailingRows.at_positions(_stage_positions(relation, own))
        with run_sandboxed(catalog, [run], request.sql_timeout):
            run.measure_custom_sql()
        return break_down(run.scanner, plan.failures, plan.dimensions)


def _stage_positions(relation: Relation, positions: Sequence[tuple[int, ...]]) -> str:
    """Store rows' positions in a temporary table, and return its name."""
    columns = {str(index): pa.array([position[index] for position in positions], pa.int64()) for index in range(3)}
    return relation.source.stage(f"FROM incoming AS positions({ROW_POSITION})", pa.table(columns))


def list_target_keys(
    split: FileSplit, cores: int, rule_index: int, key_paths: Sequence[FieldPath], targets: Sequence[FieldPath]
) -> TaskOutput:
    """Yield the keys, in a split of the parent table, that a foreign key may refer to."""
    with split.open(cores) as (_, relation, _):
        keys = select_keys(relation, targets)
        query = _KeyQuery(rule_index, _key_text_sql(keys, targets, key_paths), [], keys.sql)
        yield from _read_keys(relation, split.index, range(len(relation.source.parts)), query)


def _describe_layout(part: SourcePart) -> str:
    """Return a text that is equal for parts whose columns have the same names, forms and types."""
    return repr([(column.name, column.form, str(column.type)) for column in part.columns])


def _key_queries(scanner: Scanner, task_plan: TaskPlan) -> Iterator[_KeyQuery]:
    """Yield a query for each unique key, and for each foreign key that can be followed."""
    for rule_index, rule in enumerate(task_plan.scan_plan.rules):
        if rule.kind is MeasureKind.KEY:
            yield _unique_key_query(scanner, rule_index, rule)
        elif rule in task_plan.foreign_key_targets:
            yield _foreign_key_query(scanner, rule_index, rule, task_plan.foreign_key_targets[rule])


def _unique_key_query(scanner: Scanner, rule_index: int, rule: Rule) -> _KeyQuery:
    """Return the query for a unique or primary key. A row that lacks its primary key gives a null."""
    keys = select_keys(scanner.relation, rule.key_paths)
    comparable = keys.comparable_predicate(rule)
    wanted = f"{comparable} OR {keys.missing_predicate(rule)}" if rule.name == "primaryKey" else comparable
    return _KeyQuery(
        rule_index,
        key=f"CASE WHEN {comparable} THEN {_key_text_sql(keys, rule.key_paths, rule.key_paths)} END",
        sample_values=[text for _, text in keys.sample_values(rule)],
        rows=f"{keys.sql} WHERE ({wanted}) AND {WINDOW} <> {NOT_YET}",
        time_order=claim_order_sql(scanner, rule, keys),
        id_texts=keys.id_texts(rule) if scanner.plan.with_row_ids else (),
    )


def _foreign_key_query(scanner: Scanner, rule_index: int, rule: Rule, targets: Sequence[FieldPath]) -> _KeyQuery:
    """Return the query for a foreign key. A key with a null in any field refers to nothing, and is left out."""
    keys = select_keys(scanner.relation, rule.key_paths, scanner.rows_for(rule))
    return _KeyQuery(
        rule_index,
        key=_key_text_sql(keys, rule.key_paths, targets),
        sample_values=[text for _, text in keys.sample_values(rule, targets)],
        rows=f"{keys.sql} WHERE {keys.complete_predicate()} AND {WINDOW} <> {NOT_YET}",
        time_order=time_order_sql(scanner.relation),
        id_texts=keys.id_texts(rule) if scanner.plan.with_row_ids else (),
    )


def _key_text_sql(keys: KeyRows, key_paths: Sequence[FieldPath], compared_with: Sequence[FieldPath]) -> str:
    """Return SQL for a key as text that is equal exactly where the values are, whichever types the splits use."""
    texts = [
        value_text_sql(field_path[-1], value) if can_compare_as_values(field_path, other) else cell.raw
        for cell, value, field_path, other in zip(keys.cells, keys.values, key_paths, compared_with, strict=True)
    ]
    for index, (field_path, other) in enumerate(zip(key_paths, compared_with, strict=True)):
        digits = keys.fine_digits[index]
        if compares_fine_digits(field_path, other) and digits != NO_FINE_DIGITS:
            texts[index] += f" || CASE WHEN {digits} = '' THEN '' ELSE ' ' || {digits} END"
    return joined_texts_sql(texts)


def _read_keys(relation: Relation, split_index: int, part_numbers: Sequence[int], query: _KeyQuery) -> Iterator[Any]:
    """Run a key query, and yield its rows as Arrow batches with the `KEY_COLUMNS`."""
    id_text = f"nullif({joined_texts_sql(query.id_texts)}, {query.key})" if query.id_texts else "NULL"
    select = f"""SELECT CAST({query.rule_index} AS INTEGER) AS rule, {query.key} AS key,
            CAST({id_text} AS VARCHAR) AS id_text, CAST({WINDOW} AS INTEGER) AS "window",
            CAST({query.time_order} AS BIGINT) AS time_order,
            CAST({sql.array(part_numbers)}[{PART} + 1] AS INTEGER) AS part,
            CAST({split_index} AS INTEGER) AS split, CAST({PART} AS INTEGER) AS own_part,
            CAST({FILE} AS BIGINT) AS file, CAST({ROW} AS BIGINT) AS "row",
            {sample_texts_sql(query.sample_values)} AS "sample"
        FROM {query.rows}"""
    yield from relation.connection.sql(select).to_arrow_reader(_BATCH_ROWS)
