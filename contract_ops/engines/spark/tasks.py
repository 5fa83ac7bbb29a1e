"""What one task does with its share of a table's files. This runs on the executors, and knows nothing of Spark."""

from __future__ import annotations

import os
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from contract_ops.common import sql
from contract_ops.contracts.model import NUMERIC, Chain, Table
from contract_ops.engines.duckdb.catalog import Catalog
from contract_ops.engines.duckdb.keys import Keys, are_alike, keys_of
from contract_ops.engines.duckdb.measure import Request, sandboxed
from contract_ops.engines.duckdb.profiling.profiler import Profiler, WindowTally
from contract_ops.engines.duckdb.relation import FILE, PART, ROW, WINDOW, Relation
from contract_ops.engines.duckdb.row_counts import Census
from contract_ops.engines.duckdb.scan import texts
from contract_ops.engines.duckdb.table_run import TableRun, counted_table, reading
from contract_ops.engines.scan_plan import Agenda
from contract_ops.model.measurements import Outcome, Shape, Slot
from contract_ops.rules.rule import Method, Rule
from contract_ops.sources.model import Listing
from contract_ops.sources.registry import refuse_changed

# What a task gives to the shuffle. `part` is numbered across the table, and `own_part` within the share.
COLUMNS = (
    "rule int, key string, window int, part int, share int, own_part int, file long, row long, shown array<string>"
)
WHOLE_ROWS = -1  # in place of a rule's number, for the hashes by which a profile counts repeated rows
_BATCH_ROWS = 100_000

Batches = Generator[Any, None, Any]


@dataclass(frozen=True)
class Share:
    request: Request
    table: Table
    listing: Listing
    number: int
    variables: Mapping[str, str]  # those that a contract's SQL may use, which an executor would not have

    @contextmanager
    def opened(self, cores: int) -> Iterator[tuple[Catalog, Relation, Census]]:
        os.environ.update(self.variables)
        with self.request.catalog() as catalog:
            catalog.connection.execute(f"SET threads = {cores}")
            catalog.listings = {self.table: self.listing}
            relation, census = counted_table(
                catalog, self.table, self.request.rules_of(self.table), self.request.windows
            )
            with reading(relation):
                yield catalog, relation, census
            refuse_changed(relation.source)


@dataclass(frozen=True)
class Survey:
    """A share's columns and rows, and for each of its parts what it is like, its files, and its word for a row."""

    shape: Shape
    census: Census
    layouts: list[str]
    labels: list[tuple[str, ...]]
    row_words: list[str]


@dataclass(frozen=True)
class Orders:
    """What the driver has settled for the whole table."""

    agenda: Agenda
    parts: Sequence[Sequence[int]]  # for each share, its parts' numbers
    targets: Mapping[Rule, Sequence[Chain]]  # of the references that can be followed


@dataclass(frozen=True)
class Findings:
    outcomes: dict[tuple[str, Slot], Outcome] = field(default_factory=dict)
    tallies: dict[Slot, WindowTally] = field(default_factory=dict)


def survey(share: Share, cores: int) -> Batches:
    yield from ()
    with share.opened(cores) as (_, relation, census):
        parts = relation.source.parts
        layouts = [repr([(each.name, each.form, str(each.type)) for each in part.columns]) for part in parts]
        return Survey(relation.shape, census, layouts, [p.labels for p in parts], [p.row_word for p in parts])


def measure(share: Share, cores: int, orders: Orders) -> Batches:
    """Gives the keys for the shuffle, and returns what could be counted here."""
    request, agenda, found = share.request, orders.agenda, Findings()
    with share.opened(cores) as (catalog, relation, census):
        run = TableRun(catalog, relation, census, agenda, request.clock)
        run.measure([r for r in agenda.rules if r.method in (Method.ROWS, Method.CLOCK, Method.CONDITION)], request.now)
        selects = [
            _keyed(number, rule, keys_of(relation, rule.keys, run.scanner.rows_for(rule)), orders.targets[rule])
            if rule.method is Method.REFERENCE
            else _keyed(number, rule, keys_of(relation, rule.keys))
            for number, rule in enumerate(agenda.rules)
            if rule.method is Method.KEY or rule in orders.targets
        ]
        if agenda.profiled:
            profiler = Profiler(run.scanner, request.contract)
            found.tallies.update(profiler.tally(count_repeats=False))
            selects.append((WHOLE_ROWS, f"CAST({profiler.row_hash} AS VARCHAR)", [], profiler.rows))
        for select in selects:
            yield from _batches(relation, share.number, orders.parts[share.number], *select)
        with sandboxed(catalog, [run], request.sql_timeout):
            run.measure_contract_sql()
        return replace(found, outcomes=run.scanner.into.outcomes)


def list_targets(share: Share, cores: int, number: int, chains: Sequence[Chain], targets: Sequence[Chain]) -> Batches:
    """Gives the keys that the reference with this number may refer to."""
    with share.opened(cores) as (_, relation, _):
        keys, parts = keys_of(relation, targets), range(len(relation.source.parts))
        yield from _batches(relation, share.number, parts, number, _key(keys, targets, chains), [], keys.sql)


def _keyed(number: int, rule: Rule, keys: Keys, targets: Sequence[Chain] = ()) -> tuple[int, str, list[str], str]:
    """A row that lacks its primary key gives a null."""
    shown = [cell.raw for chain, cell in zip(rule.keys, keys.cells, strict=True) if not chain[-1].secret]
    key = _key(keys, rule.keys, targets or rule.keys)
    if targets:
        return number, key, shown, f"{keys.sql} WHERE {' AND '.join(f'{value} IS NOT NULL' for value in keys.values)}"
    wanted = keys.compared(rule) + (f" OR {keys.lacking(rule)}" if rule.name == "primaryKey" else "")
    return number, f"CASE WHEN {keys.compared(rule)} THEN {key} END", shown, f"{keys.sql} WHERE {wanted}"


def _key(keys: Keys, chains: Sequence[Chain], others: Sequence[Chain]) -> str:
    """Text that is equal exactly where the values are, whichever types the shares hold them in."""
    members = []
    for cell, value, chain, other in zip(keys.cells, keys.values, chains, others, strict=True):
        text = f"CAST({value} AS VARCHAR)" if are_alike(chain, other) else cell.raw
        if are_alike(chain, other) and chain[-1].type in NUMERIC:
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
            {texts(shown)} AS shown
        FROM {rows}"""
    yield from relation.connection.sql(query).to_arrow_reader(_BATCH_ROWS)
