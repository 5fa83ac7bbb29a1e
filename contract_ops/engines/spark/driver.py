"""Measure a contract on a Spark cluster. This is the Spark engine's entry point, and runs on the driver.

Each table takes two rounds of tasks: a survey of its columns and row counts, from which one scan plan is made for the
whole table, and then the measuring itself. If a rule fails, a third round counts its rows by label, file and time.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from contract_ops.common.errors import SourceError
from contract_ops.contracts.model import FieldPath, Table
from contract_ops.contracts.rule_catalog import AGGREGATE_KINDS, MeasureKind
from contract_ops.contracts.variables import CONTRACT_VARIABLE_PREFIX
from contract_ops.engines import locating
from contract_ops.engines.duckdb.keys import shown_key_paths
from contract_ops.engines.duckdb.row_ids import merge_ids
from contract_ops.engines.foreign_keys import ForeignKeyResolver
from contract_ops.engines.interface import Engine, MeasureRequest
from contract_ops.engines.pushdown import plan_selection
from contract_ops.engines.scan_plan import ScanPlan, unreadable_field_reason
from contract_ops.engines.spark import jobs, tasks
from contract_ops.engines.spark.merging import MergedSchema
from contract_ops.engines.spark.session import get_session, translate_spark_errors
from contract_ops.engines.spark.tasks import FileSplit, LocatingPlan, SplitMeasurements, TaskPlan
from contract_ops.model.breakdowns import Breakdown
from contract_ops.model.measurements import Measurements, Scope, TableMeasurements, Unmeasured
from contract_ops.rules.rule import Rule
from contract_ops.sources.files.partition_pruning import early_partition_times
from contract_ops.sources.model import FileListing, SourceFile
from contract_ops.sources.registry import list_files

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

    from contract_ops.common.settings import Settings

_MAX_SPLIT_BYTES = 256 * 2**20  # a target, as a file is never divided
_MIN_SPLITS = 8  # also a target, so that a small table still uses several executors
_USE_DUCKDB = "run this contract with the engine 'duckdb'"
_SQL_NOT_DISTRIBUTED = Unmeasured(f"a SQL rule cannot be distributed; write it as a condition, or {_USE_DUCKDB}")
_AGGREGATE_NOT_DISTRIBUTED = Unmeasured(f"an aggregate in SQL cannot be distributed; {_USE_DUCKDB}")


class SparkEngine(Engine):
    """Measures plain files on a Spark cluster. Other sources, SQL rules and aggregates come back unmeasured."""

    def __init__(self, settings: Settings) -> None:
        self._master = settings.spark_master

    def measure(self, request: MeasureRequest) -> Measurements:
        """Measure every rule of the request, one table after another."""
        run = _ClusterRun(request, self._master)
        measurements = request.initial_measurements()
        for table in request.tables:
            try:
                measurements[table.name] = run.measure_table(table)
            except SourceError as error:
                measurements[table.name] = Unmeasured(str(error))
        return measurements


class _SurveyedTable(NamedTuple):
    """A table's splits, and what the first round found in them."""

    splits: list[FileSplit]
    merged: MergedSchema


class _ParentTable(NamedTuple):
    """The splits of the table that a foreign key refers to, and the fields that it refers to."""

    splits: list[FileSplit]
    targets: list[FieldPath]


class _ClusterRun:
    """Runs the Spark jobs of one request. Each table is surveyed once, even if foreign keys refer to it too."""

    def __init__(self, request: MeasureRequest, master: str | None) -> None:
        self._request = request
        self._master = master
        self._foreign_keys = ForeignKeyResolver(request.contract, request.location)
        self._surveyed: dict[Table, _SurveyedTable] = {}

    def measure_table(self, table: Table) -> TableMeasurements:
        """Survey and measure one table. Raises SourceError."""
        splits, merged = self._survey(self._request, table)
        plan = self._request.plan_scan(table, merged.schema, merged.row_counts)
        parents, unmeasured = self._follow_foreign_keys(plan)
        unmeasured |= {rule: _SQL_NOT_DISTRIBUTED for rule in plan.rules if rule.kind is MeasureKind.SQL}
        unmeasured |= {rule: _AGGREGATE_NOT_DISTRIBUTED for rule in plan.rules if rule.kind in AGGREGATE_KINDS}
        task_plan = TaskPlan(plan, merged.part_numbers, {rule: parent.targets for rule, parent in parents.items()})
        output = plan.empty_measurements()
        spark = get_session(self._master)
        private = any(surveyed.has_private_values for surveyed in self._surveyed)
        with (
            translate_spark_errors(private),
            jobs.run_tasks(spark, tasks.measure_split, splits, task_plan) as (results, keys),
        ):
            _record_split_measurements(output, merged, results)
            key_violations = _find_key_violations(spark, plan, keys, parents)
            for rule, violations in key_violations.items():
                sample_names = shown_key_paths(rule, task_plan.foreign_key_targets.get(rule, ()))
                _record_key_violations(output, plan, merged, rule, violations, sample_names)
            _record_profiles(output, plan, results, keys)
        for rule, reason in unmeasured.items():
            output.measurements |= plan.unmeasured_everywhere(rule, reason)
        with translate_spark_errors(private):
            self._locate_failures(table, plan, output, key_violations)
        plan.complete(output, merged.merge_parts_elsewhere([result.parts_elsewhere for result in results]))
        return output

    def _locate_failures(
        self, table: Table, plan: ScanPlan, output: TableMeasurements, key_violations: Mapping[Rule, jobs.KeyViolations]
    ) -> None:
        """Look for the segment in which each failure's rows are. That takes a round of tasks, if any rule fails."""
        failures = locating.select_failures(table, plan, output)
        positions = {
            rule: [(row["split"], row["own_part"], row["file"], row["row"]) for row in violations.positions]
            for rule, violations in key_violations.items()
            if rule in failures
        }
        if not failures:
            return
        dimensions = locating.choose_dimensions(table, plan, self._foreign_keys)
        task_plan = LocatingPlan(plan, failures, dimensions, positions)
        splits = self._surveyed[table].splits
        with jobs.run_tasks(get_session(self._master), tasks.break_down_split, splits, task_plan) as (by_split, _):
            complete = [key for key in by_split[0] if all(key in found for found in by_split)]
            breakdowns = {key: Breakdown.merge([found[key] for found in by_split]) for key in complete}
        locating.record_concentrations(plan, output, breakdowns)

    def _survey(self, request: MeasureRequest, table: Table) -> _SurveyedTable:
        """Return a table's survey, running it on first use.

        If one split finds a column ambiguous and others show how it is written, it is run again with their settings.
        """
        if table not in self._surveyed:
            listing = _list_table_files(request, table)
            surveyed = self._run_survey(request, table, listing)
            if settled_request := _with_agreed_settings(request, surveyed.merged):
                surveyed = self._run_survey(settled_request, table, listing)
            self._surveyed[table] = surveyed
        return self._surveyed[table]

    def _run_survey(self, request: MeasureRequest, table: Table, listing: FileListing) -> _SurveyedTable:
        """Divide a table's files into splits, and run the first round on them."""
        splits = _make_splits(request, table, listing)
        spark = get_session(self._master)
        private = table.has_private_values
        with translate_spark_errors(private), jobs.run_tasks(spark, tasks.survey_split, splits) as (surveys, _):
            return _SurveyedTable(splits, MergedSchema(table, surveys))

    def _follow_foreign_keys(self, plan: ScanPlan) -> tuple[dict[Rule, _ParentTable], dict[Rule, Unmeasured]]:
        """Return the parent table of each foreign key that can be followed, and the reason for each that cannot."""
        parents = {}
        unmeasured = {}
        for rule in plan.rules:
            if rule.kind is MeasureKind.FOREIGN_KEY:
                try:
                    parents[rule] = self._survey_parent(rule)
                except (ValueError, SourceError) as error:
                    unmeasured[rule] = self._foreign_keys.explain_error(error)
        return parents, unmeasured

    def _survey_parent(self, rule: Rule) -> _ParentTable:
        """Survey the table that a foreign key refers to. Raises ValueError or SourceError if it cannot be used."""
        contract, table, targets = self._foreign_keys.resolve(rule.argument)
        request = self._request
        if contract is not request.contract:
            location = self._foreign_keys.location_of(contract)
            request = replace(request, contract=contract, location=location, rules=(), windows=(), open_windows=())
        splits, merged = self._survey(request, table)
        if unreadable := unreadable_field_reason(merged.schema, targets):
            raise ValueError(unreadable.reason)
        return _ParentTable(splits, targets)


def _list_table_files(request: MeasureRequest, table: Table) -> FileListing:
    """List a table's files. Raises SourceError if its data is not in plain files."""
    location = request.location
    batch = location.batch_for(table)
    listing = None
    if not location.is_topic:
        listing = list_files(request.contract, table, location.server, batch, timeout=request.source_timeout)
    if listing is None:
        raise SourceError(f"only plain files can be distributed, and '{table.name}' is not in any; {_USE_DUCKDB}")
    return listing


def _with_agreed_settings(request: MeasureRequest, merged: MergedSchema) -> MeasureRequest | None:
    """Return the request with the reader settings that the splits agree on, or None if that would not help."""
    server = request.location.server
    settings = merged.agreed_settings()
    if not (server and settings and any(observed.ambiguity for observed in merged.schema.fields.values())):
        return None
    server = replace(server, reader=replace(server.reader, **settings))
    return replace(request, location=replace(request.location, server=server))


def _make_splits(request: MeasureRequest, table: Table, listing: FileListing) -> list[FileSplit]:
    """Divide a table's files among tasks, each with a copy of the request without what only the driver needs."""
    task_location = replace(request.location, batches=None, server_error=None)
    task_request = replace(
        request, window_cache={} if request.has_history else None, table_cache=None, location=task_location
    )
    variables = {name: value for name, value in os.environ.items() if name.startswith(CONTRACT_VARIABLE_PREFIX)}
    groups = _group_files(listing.files, _find_prunable_files(request, table, listing))
    return [
        FileSplit(task_request, table, replace(listing, files=tuple(files)), index, variables)
        for index, files in enumerate(groups)
    ]


def _find_prunable_files(request: MeasureRequest, table: Table, listing: FileListing) -> Collection[SourceFile]:
    """Return the files whose partition folders show that they are too old for the source to read."""
    selection = plan_selection(request.contract, table, request.rules, request.windows, request.has_history)
    if selection.early_row_columns or listing.format == "parquet":
        return ()
    server = request.location.server
    return early_partition_times(listing.files, table, selection, server.reader.null_values if server else ())


def _group_files(files: Sequence[SourceFile], prunable: Collection[SourceFile]) -> list[list[SourceFile]]:
    """Divide files, in their order, into groups of about the same size.

    The prunable files all stay in the first group, whose task then prunes them as one machine would.
    """
    target_bytes = min(_MAX_SPLIT_BYTES, sum(file.size for file in files if file not in prunable) // _MIN_SPLITS)
    last_prunable = max((index for index, file in enumerate(files) if file in prunable), default=-1)
    groups: list[list[SourceFile]] = [[]]
    group_bytes = 0
    for index, file in enumerate(files):
        if index > last_prunable and _should_start_group(group_bytes, file.size, target_bytes):
            groups.append([])
            group_bytes = 0
        groups[-1].append(file)
        group_bytes += file.size
    return groups


def _should_start_group(group_bytes: int, file_bytes: int, target_bytes: int) -> bool:
    """Return whether most of the next file would lie past the target. No group may consist of empty files alone."""
    return group_bytes > 0 and file_bytes > 0 and group_bytes + file_bytes // 2 > target_bytes


def _record_split_measurements(
    output: TableMeasurements, merged: MergedSchema, results: Sequence[SplitMeasurements]
) -> None:
    """Merge and record the measurements that each task made on its own."""
    for key in dict.fromkeys(key for result in results for key in result.measurements):
        _, scope = key
        by_split = [result.measurements[key] for result in results if key in result.measurements]
        output.measurements[key] = merged.merge_measurements(by_split, output.row_counts[scope])


def _find_key_violations(
    spark: SparkSession, plan: ScanPlan, keys: DataFrame, parents: Mapping[Rule, _ParentTable]
) -> dict[Rule, jobs.KeyViolations]:
    """Compare keys across splits, and return the violations of each unique key and foreign key."""
    violations = {}
    if unique_keys := {index: rule for index, rule in enumerate(plan.rules) if rule.kind is MeasureKind.KEY}:
        duplicates = jobs.find_duplicates(keys, list(unique_keys), plan.has_history)
        violations = {rule: duplicates.where("rule", index) for index, rule in unique_keys.items()}
    for rule, parent in parents.items():
        index = plan.rules.index(rule)
        arguments = (index, rule.key_paths, parent.targets)
        with jobs.run_tasks(spark, tasks.list_target_keys, parent.splits, *arguments) as (_, target_keys):
            violations[rule] = jobs.find_orphans(keys, index, target_keys, plan.has_history)
    return violations


def _record_key_violations(
    output: TableMeasurements,
    plan: ScanPlan,
    merged: MergedSchema,
    rule: Rule,
    violations: jobs.KeyViolations,
    sample_names: list[str],
) -> None:
    """Record the measurements of a unique key or a foreign key."""
    has_ids = not all(field_path[-1].contains_classified for field_path in rule.key_paths)
    by_scope: dict[Scope, jobs.KeyViolations] = {None: violations}
    if rule.windowed:
        by_scope = {scope: violations.where("window", index) for index, scope in enumerate(plan.scopes)}
    for scope, found in by_scope.items():
        count = merged.count_key_violations(found.first_rows, sample_names, output.row_counts[scope])
        if plan.with_row_ids and has_ids:
            count = replace(count, row_ids=merge_ids(row["ids"] for row in found.row_ids))
        output.measurements[rule.id, scope] = count
    if plan.timeline and plan.counts_elsewhere(rule):
        by_bucket = {row["time_order"]: row["count"] for row in violations.elsewhere}
        output.violations_elsewhere[rule.id] = plan.timeline.sum_by_window(by_bucket)


def _record_profiles(
    output: TableMeasurements, plan: ScanPlan, results: Sequence[SplitMeasurements], keys: DataFrame
) -> None:
    """Merge the tasks' accumulators, and record each window's profile."""
    first, *others = results
    if not first.accumulators:
        return
    duplicate_rows = jobs.count_duplicate_rows(keys)
    for window_key, accumulator in first.accumulators.items():
        for other in others:
            accumulator.merge(other.accumulators[window_key])
        window_index = plan.windows.index(window_key) if window_key else 0
        accumulator.duplicate_rows = duplicate_rows.get(window_index, 0)
        output.profiles[window_key] = accumulator.finish()
