"""Measure a contract on a cluster, in two rounds: learn what each table is like, then count."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from contract_ops.common.errors import SourceError
from contract_ops.contracts.model import FieldPath, Table
from contract_ops.contracts.variables import CONTRACT_VARIABLE_PREFIX
from contract_ops.engines.duckdb.measure import NOT_COVERED, MeasureRequest
from contract_ops.engines.foreign_keys import ForeignKeyResolver
from contract_ops.engines.pushdown import plan_selection
from contract_ops.engines.scan_plan import ScanPlan, unreadable_field_reason
from contract_ops.engines.spark import jobs, tasks
from contract_ops.engines.spark.merging import MergedSchema
from contract_ops.engines.spark.session import get_session, translate_spark_errors
from contract_ops.engines.spark.tasks import FileSplit, SplitMeasurements, TaskPlan
from contract_ops.model.measurements import Measurements, TableMeasurements, Unmeasured, WindowKey
from contract_ops.rules.rule import MeasureKind, Rule
from contract_ops.sources.files.partition_pruning import early_partition_times
from contract_ops.sources.model import FileListing, SourceFile
from contract_ops.sources.registry import list_files

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_SHARE_BYTES = 256 * 2**20
_FEWEST_SHARES = 8
_LOCALLY = "run this contract with the engine 'duckdb'"
_WHOLE_QUERY = Unmeasured(f"a SQL rule cannot be distributed; write it as a condition, or {_LOCALLY}")


def measure(request: MeasureRequest, master: str | None) -> Measurements:
    cluster = _Cluster(request, master)
    measured: dict[str, TableMeasurements | Unmeasured] = {table.name: NOT_COVERED for table in request.contract.tables}
    for table in filter(request.location.covers, request.contract.tables):
        try:
            measured[table.name] = cluster.measure(table)
        except SourceError as error:
            measured[table.name] = Unmeasured(str(error))
    return measured


class _Cluster:
    def __init__(self, request: MeasureRequest, master: str | None) -> None:
        self.request, self.master = request, master
        self.references = ForeignKeyResolver(request.contract, request.location)
        self._surveyed: dict[Table, tuple[list[FileSplit], MergedSchema]] = {}

    def survey(self, request: MeasureRequest, table: Table) -> tuple[list[FileSplit], MergedSchema]:
        if table not in self._surveyed:
            listing = _listing(request, table)
            shares, whole = self._survey(request, table, listing)
            server, agreed = request.location.server, whole.agreed_settings()
            if server and agreed and any(field.ambiguity for field in whole.schema.fields.values()):
                origin = replace(request.location, server=replace(server, reader=replace(server.reader, **agreed)))
                shares, whole = self._survey(replace(request, location=origin), table, listing)
            self._surveyed[table] = shares, whole
        return self._surveyed[table]

    def _survey(
        self, request: MeasureRequest, table: Table, listing: FileListing
    ) -> tuple[list[FileSplit], MergedSchema]:
        sent = replace(request, window_cache=None, location=replace(request.location, batches=None, server_error=None))
        wanted = plan_selection(request.contract, table, request.rules, request.windows)
        nulls = request.location.server.reader.null_values if request.location.server else ()
        early = (
            ()
            if wanted.early_row_columns or listing.format == "parquet"
            else early_partition_times(listing.files, table, wanted, nulls)
        )
        variables = {name: value for name, value in os.environ.items() if name.startswith(CONTRACT_VARIABLE_PREFIX)}
        shares = [
            FileSplit(sent, table, each, number, variables) for number, each in enumerate(_divided(listing, early))
        ]
        spark = get_session(self.master)
        with translate_spark_errors(), jobs.run_tasks(spark, tasks.survey_split, shares) as (surveys, _):
            return shares, MergedSchema(table, surveys)

    def measure(self, table: Table) -> TableMeasurements:
        shares, whole = self.survey(self.request, table)
        agenda = self.request.plan_scan(table, whole.schema, whole.row_counts)
        given_up = {rule: _WHOLE_QUERY for rule in agenda.rules if rule.kind is MeasureKind.SQL}
        parents = {}
        for rule in (rule for rule in agenda.rules if rule.kind is MeasureKind.FOREIGN_KEY):
            try:
                parents[rule] = self._parent(rule)
            except (ValueError, SourceError) as error:
                given_up[rule] = self.references.explain_error(error)
        orders = TaskPlan(agenda, whole.parts, {rule: targets for rule, (_, targets) in parents.items()})
        into, spark = agenda.empty_measurements(), get_session(self.master)
        with translate_spark_errors(), jobs.run_tasks(spark, tasks.measure_split, shares, orders) as (found, keys):
            for at in dict.fromkeys(at for each in found for at in each.outcomes):
                own = [each.outcomes[at] for each in found if at in each.outcomes]
                into.measurements[at] = whole.outcome(own, into.row_counts[at[1]])
            numbers = [number for number, rule in enumerate(agenda.rules) if rule.kind is MeasureKind.KEY]
            offenders = jobs.find_duplicates(keys, numbers) if numbers else []
            for rule, (theirs, targets) in parents.items():
                numbers.append(number := agenda.rules.index(rule))
                with jobs.run_tasks(spark, tasks.list_target_keys, theirs, number, rule.key_paths, targets) as (
                    _,
                    known,
                ):
                    offenders += jobs.find_orphans(keys, number, known)
            for number in numbers:
                _record(into, agenda, whole, agenda.rules[number], [row for row in offenders if row["rule"] == number])
            _profile(into, agenda, found, keys)
        into.measurements |= {
            (rule.id, slot): why for rule, why in given_up.items() for slot in (None, *agenda.windows)
        }
        agenda.complete(into)
        return into

    def _parent(self, rule: Rule) -> tuple[list[FileSplit], list[FieldPath]]:
        contract, table, targets = self.references.resolve(rule.argument)
        request = self.request
        if contract is not request.contract:
            request = replace(
                request, contract=contract, location=self.references.location_of(contract), rules=(), windows=()
            )
        shares, whole = self.survey(request, table)
        if why := unreadable_field_reason(whole.schema, targets):
            raise ValueError(why.reason)
        return shares, targets


def _listing(request: MeasureRequest, table: Table) -> FileListing:
    origin = request.location
    batch = (origin.batches or {}).get(table.name)
    if batch is None and origin.server_error:
        raise SourceError(origin.server_error)
    listing = None if origin.is_topic else list_files(request.contract, table, origin.server, batch)
    if listing is None:
        raise SourceError(f"only plain files can be distributed, and '{table.name}' is not in any; {_LOCALLY}")
    return listing


def _divided(listing: FileListing, early: Collection[SourceFile]) -> list[FileListing]:
    """Into runs of whole files, in their order, of about one size. Early partitions stay in one, which prunes them."""
    goal = min(_SHARE_BYTES, sum(file.size for file in listing.files if file not in early) // _FEWEST_SHARES)
    last_early = max((index for index, file in enumerate(listing.files) if file in early), default=-1)
    runs: list[list[SourceFile]] = [[]]
    size = 0
    for index, file in enumerate(listing.files):
        if index > last_early and size > 0 and size + file.size // 2 > goal and file.size:
            runs.append([])
            size = 0
        runs[-1].append(file)
        size += file.size
    return [replace(listing, files=tuple(files)) for files in runs]


def _record(into: TableMeasurements, agenda: ScanPlan, whole: MergedSchema, rule: Rule, rows: Sequence[Any]) -> None:
    names = [chain[-1].path for chain in rule.key_paths if not chain[-1].contains_classified]
    slots: dict[WindowKey, Sequence[Any]] = {None: rows}
    if rule.windowed:
        slots = {window: [row for row in rows if row["window"] == i] for i, window in enumerate(agenda.windows)}
    into.measurements |= {
        (rule.id, slot): whole.offenders(own, names, into.row_counts[slot]) for slot, own in slots.items()
    }


def _profile(into: TableMeasurements, agenda: ScanPlan, found: Sequence[SplitMeasurements], keys: DataFrame) -> None:
    repeats = jobs.count_duplicate_rows(keys) if found[0].tallies else {}
    for slot, tally in found[0].tallies.items():
        for other in found[1:]:
            tally.merge(other.tallies[slot])
        tally.repeats = repeats.get(agenda.windows.index(slot) if slot else 0, 0)
        into.profiles[slot] = tally.finish()
