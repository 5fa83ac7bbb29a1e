"""Measure a contract's rules. A failure to measure is a value, and costs only the rules that it touches."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from datetime import datetime

import duckdb

from contract_ops.contracts.model import Chain, Contract, Table
from contract_ops.engine import keys, probes, queries, sandbox
from contract_ops.engine.catalog import Catalog, Origin, connect, kept_database
from contract_ops.engine.relation import Relation
from contract_ops.engine.scan import Probe, Scanner
from contract_ops.errors import SourceError
from contract_ops.measurements import Count, Measurements, Slot, TableMeasurements, Unmeasured
from contract_ops.phrases import quoted
from contract_ops.results import Window
from contract_ops.rules.rule import Method, Rule
from contract_ops.sources.opening import unreadable


@dataclass(frozen=True, kw_only=True)
class Request:
    origin: Origin
    as_of: datetime
    now: datetime  # the real clock, by which rows are dated in the future
    windows: Sequence[Window] = ()
    profiled: bool = False
    sql_timeout: float = 60

    def clock(self, contract: Contract) -> dict[Slot, datetime]:
        """The time at which each window is judged: an older one as it closed, the newest now."""
        times: dict[Slot, datetime] = {w: w.end + contract.window.delay for w in self.windows[:-1] if contract.window}
        return times | dict.fromkeys([None, *self.windows[-1:]], self.as_of)


def measure(contract: Contract, rules: Sequence[Rule], request: Request) -> Measurements:
    reaching = any(rule.method in (Method.SQL, Method.CONDITION, Method.REFERENCE) for rule in rules)
    with closing(kept_database.session() if request.origin.in_memory and not reaching else connect()) as connection:
        catalog = Catalog(connection, contract, request.origin, any(rule.method is Method.SQL for rule in rules))
        measured: dict[str, TableMeasurements | Unmeasured] = {}
        runs = []
        for table in contract.tables:
            if not request.origin.covers(table):
                measured[table.name] = Unmeasured("this object is not part of what was checked", "skip")
                continue
            try:
                runs.append(_TableRun(catalog, table, [rule for rule in rules if rule.table is table], request))
                measured[table.name] = runs[-1].into
            except SourceError as error:
                measured[table.name] = Unmeasured(str(error))
        if any(run.conditions or run.queries for run in runs):
            sandbox.lock_down(connection, catalog.files)
            with sandbox.time_limit(connection, request.sql_timeout):
                for run in runs:
                    run.measure_contract_sql()
        return measured


class _TableRun:
    """Measures one table's built-in rules when made, and keeps the contract's own SQL for the sandbox."""

    def __init__(self, catalog: Catalog, table: Table, rules: list[Rule], request: Request) -> None:
        self.catalog, self.request, self.relation = catalog, request, catalog.open(table)
        self.into = TableMeasurements(self.relation.shape, progress=catalog.progress.get(table))
        self.scanner = Scanner(
            self.relation, self.into, any(f.secret for t in catalog.contract.tables for f in t.fields)
        )
        self.conditions: list[Probe] = []
        self.queries: list[tuple[Rule, list[Relation]]] = []
        self.clock = request.clock(catalog.contract)
        window = catalog.contract.window
        self.column = window.column_of(table) if window and request.windows else None
        if window and self.column:
            self.relation.cut(window, self.column.chain, request.windows)
        measurable = [rule for rule in rules if not self._is_blocked(rule, rule.needs)]
        try:
            self._measure(measurable)
        except duckdb.Error as error:
            raise unreadable(self.relation.source.origin, error) from None

    def _measure(self, rules: list[Rule]) -> None:
        shared = [probe for rule in rules if (probe := self._probe(rule))]
        self.scanner.scan(shared, self.relation.sql)
        for rule in rules:
            with self._isolated(rule):
                self._measure_alone(rule)
        self._skip_windows_without_the_column(rules)
        if self.request.profiled and not (self.column and self._obstacle(self.relation, [self.column.chain])):
            from contract_ops.engine.profiling import profile

            self.into.profiles = profile(self.relation, self.catalog.contract, rules)

    def _probe(self, rule: Rule) -> Probe | None:
        if rule.method is Method.ROWS:
            return probes.row_probe(rule, self.relation)
        if rule.method is Method.CLOCK:
            return probes.arrival_probe(rule, self.relation, self.request.as_of, self.request.now)
        shape = self.relation.shape
        if (
            rule.name == "present"
            and rule.field
            and shape.fields[rule.field].absent_parts
            and not shape.lacks(rule.field)
        ):
            return probes.absence_probe(rule, self.relation) if self.relation.windows else None
        return None

    def _measure_alone(self, rule: Rule) -> None:
        connection, table = self.relation.connection, self.relation.table
        if rule.method is Method.KEY:
            keys.measure_repeats(self.scanner, rule)
        elif rule.method is Method.REFERENCE:
            parent, targets = self.catalog.follow(rule.argument)
            if obstacle := self._obstacle(parent, targets):
                raise ValueError(obstacle.reason)
            keys.measure_orphans(self.scanner, rule, parent, targets)
        elif rule.method is Method.CONDITION:
            reach = sandbox.inspect_condition(connection, sandbox.prepared(rule.argument["expression"], rule, "NULL"))
            if not self._is_blocked(rule, queries.mentioned(table, reach)):
                self.conditions.append(queries.condition_probe(rule, self.relation, reach, self.clock))
        elif rule.method is Method.SQL:
            tables = self.catalog.contract.tables
            names = [name for each in tables for name in (each.physical_name, each.name)]
            reach = sandbox.inspect_query(connection, sandbox.prepared(rule.argument["query"], rule, "NULL"), names)
            if not self._is_blocked(rule, queries.mentioned(table, reach)):
                others = [other for other in queries.tables_mentioned(tables, reach) if other is not table]
                self.queries.append((rule, [self.catalog.open(other) for other in others]))

    def measure_contract_sql(self) -> None:
        if self.conditions:
            self.scanner.scan(self.conditions, queries.with_names(self.relation))
        for rule, others in self.queries:
            with self._isolated(rule):
                queries.measure_query(self.scanner, rule, others, self.clock)

    @contextmanager
    def _isolated(self, rule: Rule) -> Iterator[None]:
        try:
            yield
        except (duckdb.Error, sandbox.Refused) as error:
            self.scanner.fail(rule, error)
        except SourceError as error:
            # A producer who checks a batch may have no way to reach the tables that it refers to.
            why = Unmeasured(f"the object that it refers to could not be read: {error}")
            self.scanner.give_up(rule, why if self.request.origin.batches is None else replace(why, status="skip"))
        except ValueError as error:
            self.scanner.give_up(rule, Unmeasured(str(error)))

    def _is_blocked(self, rule: Rule, needs: Sequence[Chain]) -> bool:
        if rule.name == "present":  # it is the rule that reports its own field's absence
            needs = [chain[:-1] for chain in needs]
        windowed = [self.column.chain] if self.column and rule.windowed else []
        obstacle = self._obstacle(self.relation, [*needs, *windowed])
        if (
            obstacle
            and obstacle.status == "error"
            and not (rule.name == "type" and rule.field and self.into.shape.fields[rule.field].ambiguity)
        ):
            obstacle = replace(obstacle, status="skip")  # the field's `type` reports it, once
        if obstacle and not rule.unmeasured:
            self.scanner.give_up(rule, obstacle)
        return bool(obstacle or rule.unmeasured)

    @staticmethod
    def _obstacle(relation: Relation, needs: Sequence[Chain]) -> Unmeasured | None:
        for field in (field for chain in needs for field in chain):
            if relation.shape.lacks(field):
                return Unmeasured(f"the column {quoted(field.path)} is absent", "skip")
            if ambiguity := relation.shape.fields[field].ambiguity:
                return Unmeasured(f"{quoted(field.path)} in {relation.shape.origin} cannot be read: {ambiguity}")
        return None

    def _skip_windows_without_the_column(self, rules: list[Rule]) -> None:
        for present in (rule for rule in rules if rule.name == "present" and rule.field):
            for window in self.relation.windows:
                lacking = self.into.outcomes.get((present.id, window))
                if isinstance(lacking, Count) and lacking.violations == lacking.rows > 0:
                    why = Unmeasured(f"the column {quoted(present.chain[-1].path)} is absent", "skip")
                    affected = (r for r in rules if r.windowed and any(present.field in chain for chain in r.needs))
                    self.into.outcomes |= {(rule.id, window): why for rule in affected}
