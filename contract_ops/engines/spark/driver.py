"""Measure a contract on a cluster, in two rounds: learn what each table is like, then count."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from contract_ops.common.errors import SourceError
from contract_ops.contracts.model import Chain, Table
from contract_ops.contracts.variables import PREFIX
from contract_ops.engines.duckdb.measure import NOT_COVERED, Request
from contract_ops.engines.foreign_keys import References
from contract_ops.engines.pushdown import selection
from contract_ops.engines.scan_plan import Agenda, obstacle
from contract_ops.engines.spark import jobs, tasks
from contract_ops.engines.spark.merging import Whole
from contract_ops.engines.spark.session import on_cluster, session
from contract_ops.engines.spark.tasks import Findings, Orders, Share
from contract_ops.model.measurements import Measurements, Slot, TableMeasurements, Unmeasured
from contract_ops.rules.rule import Method, Rule
from contract_ops.sources.files.partition_pruning import early_folders
from contract_ops.sources.model import File, Listing
from contract_ops.sources.registry import list_files

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_SHARE_BYTES = 256 * 2**20
_FEWEST_SHARES = 8
_LOCALLY = "run this contract with the engine 'duckdb'"
_WHOLE_QUERY = Unmeasured(f"a SQL rule cannot be distributed; write it as a condition, or {_LOCALLY}")


def measure(request: Request, master: str | None) -> Measurements:
    cluster = _Cluster(request, master)
    measured: dict[str, TableMeasurements | Unmeasured] = {table.name: NOT_COVERED for table in request.contract.tables}
    for table in filter(request.origin.covers, request.contract.tables):
        try:
            measured[table.name] = cluster.measure(table)
        except SourceError as error:
            measured[table.name] = Unmeasured(str(error))
    return measured


class _Cluster:
    def __init__(self, request: Request, master: str | None) -> None:
        self.request, self.master = request, master
        self.references = References(request.contract, request.origin)
        self._surveyed: dict[Table, tuple[list[Share], Whole]] = {}

    def survey(self, request: Request, table: Table) -> tuple[list[Share], Whole]:
        if table not in self._surveyed:
            listing = _listing(request, table)
            shares, whole = self._survey(request, table, listing)
            server, agreed = request.origin.server, whole.agreed_settings()
            if server and agreed and any(field.ambiguity for field in whole.shape.fields.values()):
                origin = replace(request.origin, server=replace(server, reader=replace(server.reader, **agreed)))
                shares, whole = self._survey(replace(request, origin=origin), table, listing)
            self._surveyed[table] = shares, whole
        return self._surveyed[table]

    def _survey(self, request: Request, table: Table, listing: Listing) -> tuple[list[Share], Whole]:
        sent = replace(request, memory=None, origin=replace(request.origin, batches=None, fault=None))
        wanted = selection(request.contract, table, request.rules, request.windows)
        nulls = request.origin.server.reader.null_values if request.origin.server else ()
        early = (
            () if wanted.early or listing.format == "parquet" else early_folders(listing.files, table, wanted, nulls)
        )
        variables = {name: value for name, value in os.environ.items() if name.startswith(PREFIX)}
        shares = [Share(sent, table, each, number, variables) for number, each in enumerate(_divided(listing, early))]
        spark = session(self.master)
        with on_cluster(), jobs.mapped(spark, tasks.survey, shares) as (surveys, _):
            return shares, Whole(table, surveys)

    def measure(self, table: Table) -> TableMeasurements:
        shares, whole = self.survey(self.request, table)
        agenda = self.request.agenda(table, whole.shape, whole.census)
        given_up = {rule: _WHOLE_QUERY for rule in agenda.rules if rule.method is Method.SQL}
        parents = {}
        for rule in (rule for rule in agenda.rules if rule.method is Method.REFERENCE):
            try:
                parents[rule] = self._parent(rule)
            except (ValueError, SourceError) as error:
                given_up[rule] = self.references.unfollowed(error)
        orders = Orders(agenda, whole.parts, {rule: targets for rule, (_, targets) in parents.items()})
        into, spark = agenda.blank(), session(self.master)
        with on_cluster(), jobs.mapped(spark, tasks.measure, shares, orders) as (found, keys):
            for at in dict.fromkeys(at for each in found for at in each.outcomes):
                own = [each.outcomes[at] for each in found if at in each.outcomes]
                into.outcomes[at] = whole.outcome(own, into.rows[at[1]])
            numbers = [number for number, rule in enumerate(agenda.rules) if rule.method is Method.KEY]
            offenders = jobs.surplus(keys, numbers) if numbers else []
            for rule, (theirs, targets) in parents.items():
                numbers.append(number := agenda.rules.index(rule))
                with jobs.mapped(spark, tasks.list_targets, theirs, number, rule.keys, targets) as (_, known):
                    offenders += jobs.orphans(keys, number, known)
            for number in numbers:
                _record(into, agenda, whole, agenda.rules[number], [row for row in offenders if row["rule"] == number])
            _profile(into, agenda, found, keys)
        into.outcomes |= {(rule.id, slot): why for rule, why in given_up.items() for slot in (None, *agenda.windows)}
        agenda.complete(into)
        return into

    def _parent(self, rule: Rule) -> tuple[list[Share], list[Chain]]:
        contract, table, targets = self.references.resolve(rule.argument)
        request = self.request
        if contract is not request.contract:
            request = replace(
                request, contract=contract, origin=self.references.origin_of(contract), rules=(), windows=()
            )
        shares, whole = self.survey(request, table)
        if why := obstacle(whole.shape, targets):
            raise ValueError(why.reason)
        return shares, targets


def _listing(request: Request, table: Table) -> Listing:
    origin = request.origin
    batch = (origin.batches or {}).get(table.name)
    if batch is None and origin.fault:
        raise SourceError(origin.fault)
    listing = None if origin.is_topic else list_files(request.contract, table, origin.server, batch)
    if listing is None:
        raise SourceError(f"only plain files can be distributed, and '{table.name}' is not in any; {_LOCALLY}")
    return listing


def _divided(listing: Listing, early: Collection[File]) -> list[Listing]:
    """Into runs of whole files, in their order, of about one size. Early partitions stay in one, which prunes them."""
    goal = min(_SHARE_BYTES, sum(file.size for file in listing.files if file not in early) // _FEWEST_SHARES)
    last_early = max((index for index, file in enumerate(listing.files) if file in early), default=-1)
    runs: list[list[File]] = [[]]
    size = 0
    for index, file in enumerate(listing.files):
        if index > last_early and size > 0 and size + file.size // 2 > goal and file.size:
            runs.append([])
            size = 0
        runs[-1].append(file)
        size += file.size
    return [replace(listing, files=tuple(files)) for files in runs]


def _record(into: TableMeasurements, agenda: Agenda, whole: Whole, rule: Rule, rows: Sequence[Any]) -> None:
    names = [chain[-1].path for chain in rule.keys if not chain[-1].secret]
    slots: dict[Slot, Sequence[Any]] = {None: rows}
    if rule.windowed:
        slots = {window: [row for row in rows if row["window"] == i] for i, window in enumerate(agenda.windows)}
    into.outcomes |= {(rule.id, slot): whole.offenders(own, names, into.rows[slot]) for slot, own in slots.items()}


def _profile(into: TableMeasurements, agenda: Agenda, found: Sequence[Findings], keys: DataFrame) -> None:
    repeats = jobs.repeated_rows(keys) if found[0].tallies else {}
    for slot, tally in found[0].tallies.items():
        for other in found[1:]:
            tally.merge(other.tallies[slot])
        tally.repeats = repeats.get(agenda.windows.index(slot) if slot else 0, 0)
        into.profiles[slot] = tally.finish()
