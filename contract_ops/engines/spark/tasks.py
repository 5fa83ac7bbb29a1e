"""What one task does with its share of a table's files. This runs on the executors, and knows nothing of Spark."""

from __future__ import annotations

import os
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from contract_ops.common import sql
from contract_ops.contracts.model import NUMERIC_TYPES, FieldPath, Table
from contract_ops.engines.duckdb.catalog import Catalog
from contract_ops.engines.duckdb.keys import KeyRows, can_compare_as_values, select_keys
from contract_ops.engines.duckdb.measure import MeasureRequest, run_sandboxed
from contract_ops.engines.duckdb.profiling.profiler import Profiler, WindowAccumulator
from contract_ops.engines.duckdb.relation import FILE, PART, ROW, WINDOW, Relation
from contract_ops.engines.duckdb.row_counts import WindowRowCounts
from contract_ops.engines.duckdb.scan import sample_texts_sql
from contract_ops.engines.duckdb.table_run import TableRun, open_and_count, translate_read_errors
from contract_ops.engines.scan_plan import ScanPlan
from contract_ops.model.measurements import Measurement, ObservedSchema, WindowKey
from contract_ops.rules.rule import MeasureKind, Rule
from contract_ops.sources.model import FileListing
from contract_ops.sources.registry import raise_if_changed

# What a task gives to the shuffle. `part` is numbered across the table, and `own_part` within the share.
KEY_COLUMNS = (
    "rule int, key string, window int, part int, share int, own_part int, file long, row long, shown array<string>"
)
ROW_HASH_RULE = -1  # in place of a rule's number, for the hashes by which a profile counts repeated rows
_BATCH_ROWS = 100_000

TaskOutput = Generator[Any, None, Any]


@dataclass(frozen=True)
class FileSplit:
    request: MeasureRequest
    table: Table
    listing: FileListing
    number: int
    variables: Mapping[str, str]  # those that a contract's SQL may use, which an executor would not have

    @contextmanager
    def open(self, cores: int) -> Iterator[tuple[Catalog, Relation, WindowRowCounts]]:
        os.environ.update(self.variables)
        with self.request.open_catalog() as catalog:
            catalog.connection.execute(f"SET threads = {cores}")
            catalog.listings = {self.table: self.listing}
            relation, census = open_and_count(
                catalog, self.table, self.request.rules_of(self.table), self.request.windows
            )
            with translate_read_errors(relation):
                yield catalog, relation, census
            raise_if_changed(relation.source)


@dataclass(frozen=True)
class SplitSurvey:
    """A share's columns and rows, and for each of its parts what it is like, its files, and its word for a row."""

    schema: ObservedSchema
    row_counts: WindowRowCounts
    layouts: list[str]
    labels: list[tuple[str, ...]]
    row_words: list[str]


@dataclass(frozen=True)
class TaskPlan:
    """What the driver has settled for the whole table."""

    scan_plan: ScanPlan
    parts: Sequence[Sequence[int]]  # for each share, its parts' numbers
    targets: Mapping[Rule, Sequence[FieldPath]]  # of the references that can be followed


@dataclass(frozen=True)
class SplitMeasurements:
    outcomes: dict[tuple[str, WindowKey], Measurement] = field(default_factory=dict)
    tallies: dict[WindowKey, WindowAccumulator] = field(default_factory=dict)


def survey_split(share: FileSplit, cores: int) -> TaskOutput:
    yield from ()
    with share.open(cores) as (_, relation, census):
        parts = relation.source.parts
        layouts = [repr([(each.name, each.form, str(each.type)) for each in part.columns]) for part in parts]
        return SplitSurvey(relation.schema, census, layouts, [p.labels for p in parts], [p.row_noun for p in parts])


def measure_split(share: FileSplit, cores: int, orders: TaskPlan) -> TaskOutput:
    """Gives the keys for the shuffle, and returns what could be counted here."""
    request, agenda, found = share.request, orders.scan_plan, SplitMeasurements()
    with share.open(cores) as (catalog, relation, census):
        run = TableRun(catalog, relation, census, agenda, request.as_of_by_window)
        run.measure_built_in(
            [r for r in agenda.rules if r.kind in (MeasureKind.ROWS, MeasureKind.FRESHNESS, MeasureKind.CONDITION)],
            request.now,
        )
        selects = [
            _keyed(
                number, rule, select_keys(relation, rule.key_paths, run.scanner.rows_for(rule)), orders.targets[rule]
            )
            if rule.kind is MeasureKind.FOREIGN_KEY
            else _keyed(number, rule, select_keys(relation, rule.key_paths))
            for number, rule in enumerate(agenda.rules)
            if rule.kind is MeasureKind.KEY or rule in orders.targets
        ]
        if agenda.should_profile:
            profiler = Profiler(run.scanner, request.contract)
            found.tallies.update(profiler.accumulate(count_repeats=False))
            selects.append((ROW_HASH_RULE, f"CAST({profiler.row_hash} AS VARCHAR)", [], profiler.rows))
        for select in selects:
            yield from _batches(relation, share.number, orders.parts[share.number], *select)
        with run_sandboxed(catalog, [run], request.sql_timeout):
            run.measure_custom_sql()
        return replace(found, outcomes=run.scanner.output.measurements)


def list_target_keys(
    share: FileSplit, cores: int, number: int, chains: Sequence[FieldPath], targets: Sequence[FieldPath]
) -> TaskOutput:
    """Gives the keys that the reference with this number may refer to."""
    with share.open(cores) as (_, relation, _):
        keys, parts = select_keys(relation, targets), range(len(relation.source.parts))
        yield from _batches(relation, share.number, parts, number, _key(keys, targets, chains), [], keys.sql)


def _keyed(
    number: int, rule: Rule, keys: KeyRows, targets: Sequence[FieldPath] = ()
) -> tuple[int, str, list[str], str]:
    """A row that lacks its primary key gives a null."""
    shown = [
        cell.raw for chain, cell in zip(rule.key_paths, keys.cells, strict=True) if not chain[-1].contains_classified
    ]
    key = _key(keys, rule.key_paths, targets or rule.key_paths)
    if targets:
        return number, key, shown, f"{keys.sql} WHERE {' AND '.join(f'{value} IS NOT NULL' for value in keys.values)}"
    wanted = keys.comparable_predicate(rule) + (
        f" OR {keys.missing_predicate(rule)}" if rule.name == "primaryKey" else ""
    )
    return number, f"CASE WHEN {keys.comparable_predicate(rule)} THEN {key} END", shown, f"{keys.sql} WHERE {wanted}"


def _key(keys: KeyRows, chains: Sequence[FieldPath], others: Sequence[FieldPath]) -> str:
    """Text that is equal exactly where the values are, whichever types the shares hold them in."""
    members = []
    for cell, value, chain, other in zip(keys.cells, keys.values, chains, others, strict=True):
        text = f"CAST({value} AS VARCHAR)" if can_compare_as_values(chain, other) else cell.raw
        if can_compare_as_values(chain, other) and chain[-1].type in NUMERIC_TYPES:
            wide = f"coalesce(try_cast({text} AS DECIMAL(38, 18)), 0)"
            exact = f"contains({text}, 'e') AND CAST(CAST({wide} AS VARCHAR) AS DOUBLE) = {value}"
            text = f"CASE WHEN {value} = 0 THEN '0' WHEN {exact} THEN CAST({wide} AS VARCHAR) ELSE {text} END"
            text = rf"regexp_replace({text}, '\.0*$|(\.[0-9]*[1-9])0+$', '\1')"
        members.append(text)
    return f"CAST(to_json([{', '.join(members)}]) AS VARCHAR)"


def _batches(
    relation: Relation, share: int, parts: Sequence[int], rule: int, key: str, shown: list[str], rows: str
) -> Iterator[Any]:
    query = f"""SELECT CAST({rule} AS INTEGER) AS rule, {key} AS key, CAST({WINDOW} AS INTEGER) AS "window",
            CAST({sql.array(parts)}[{PART} + 1] AS INTEGER) AS part, CAST({share} AS INTEGER) AS share,
            CAST({PART} AS INTEGER) AS own_part, CAST({FILE} AS BIGINT) AS file, CAST({ROW} AS BIGINT) AS "row",
            {sample_texts_sql(shown)} AS shown
        FROM {rows}"""
    yield from relation.connection.sql(query).to_arrow_reader(_BATCH_ROWS)
