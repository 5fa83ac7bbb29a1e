"""Measure one table's rules. A failure to measure is a value, and costs only the rules that it touches."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime

import duckdb

from contract_ops.common.errors import SourceError
from contract_ops.contracts.model import Chain, Table
from contract_ops.engines.duckdb import aggregates, custom_sql, keys, sandbox
from contract_ops.engines.duckdb.catalog import Catalog
from contract_ops.engines.duckdb.relation import Relation
from contract_ops.engines.duckdb.row_counts import Census, take_census
from contract_ops.engines.duckdb.scan import Probe, Scanner
from contract_ops.engines.pushdown import quiet_span
from contract_ops.engines.scan_plan import Agenda, obstacle
from contract_ops.model.results import Window
from contract_ops.rules.rule import Method, Rule
from contract_ops.sources.registry import refuse_changed, unreadable


@contextmanager
def reading(relation: Relation) -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        refuse_changed(relation.source)
        raise unreadable(relation.source.origin, error) from None


def counted_table(
    catalog: Catalog, table: Table, rules: Sequence[Rule], windows: Sequence[Window]
) -> tuple[Relation, Census]:
    """The table, cut into windows if it has them. Raises SourceError."""
    relation, windowing = catalog.open(table), catalog.contract.window
    if windowing and windows and (column := windowing.column_of(table)):
        quiet = quiet_span(relation.clock, rules, windows) if relation.clock else None
        relation.cut(windowing, column.chain, windows, quiet)
    with reading(relation):
        return relation, take_census(relation)


class TableRun:
    """Measures the built-in rules first, and keeps the contract's own SQL for the sandbox."""

    def __init__(self, catalog: Catalog, relation: Relation, census: Census, agenda: Agenda, clock: custom_sql.Clock):
        self.catalog, self.relation, self.agenda, self.clock = catalog, relation, agenda, clock
        secret = any(field.secret for table in catalog.contract.tables for field in table.fields)
        self.scanner = Scanner(relation, census, agenda, secret)
        self.read = [relation]  # and every table that its rules refer to
        self.conditions: list[Probe] = []
        self.queries: list[tuple[Rule, list[Relation]]] = []

    def measure(self, rules: Sequence[Rule], now: datetime) -> None:
        with reading(self.relation):
            self.scanner.scan(
                aggregates.row_probes([rule for rule in rules if rule.method is Method.ROWS], self.relation)
            )
            for rule in rules:
                with self._isolated(rule):
                    self._measure_alone(rule, now)
            self.scanner.add_keys()

    def _measure_alone(self, rule: Rule, now: datetime) -> None:
        connection, table = self.relation.connection, self.relation.table
        if rule.method is Method.CLOCK:
            aggregates.measure_arrival(self.scanner, rule, self.clock[None], now)
        elif rule.method is Method.KEY:
            keys.measure_repeats(self.scanner, rule)
        elif rule.method is Method.REFERENCE:
            parent, targets = self.catalog.follow(rule.argument)
            if why := obstacle(parent.shape, targets):
                raise ValueError(why.reason)
            self.read.append(parent)
            keys.measure_orphans(self.scanner, rule, parent, targets)
        elif rule.method is Method.CONDITION:
            reach = sandbox.inspect_condition(connection, sandbox.prepared(rule.argument["expression"], rule, "NULL"))
            if not self._is_blocked(rule, custom_sql.mentioned(table, reach)):
                self.conditions.append(custom_sql.condition_probe(rule, self.relation, reach, self.clock))
        elif rule.method is Method.SQL:
            tables = self.catalog.contract.tables
            names = [name for each in tables for name in (each.physical_name, each.name)]
            reach = sandbox.inspect_query(connection, sandbox.prepared(rule.argument["query"], rule, "NULL"), names)
            if not self._is_blocked(rule, custom_sql.mentioned(table, reach)):
                others = [other for other in custom_sql.tables_mentioned(tables, reach) if other is not table]
                self.queries.append((rule, [self.catalog.open(other) for other in others]))
                self.read += self.queries[-1][1]

    def measure_contract_sql(self) -> None:
        with reading(self.relation):
            self.scanner.scan(self.conditions, lambda rows: custom_sql.with_names(self.relation, rows))
            self.scanner.add_keys()
        for rule, others in self.queries:
            with self._isolated(rule):
                custom_sql.measure_query(self.scanner, rule, others, self.clock)

    @contextmanager
    def _isolated(self, rule: Rule) -> Iterator[None]:
        try:
            yield
        except (duckdb.Error, sandbox.Refused) as error:
            self.scanner.fail(rule, error)
        except (SourceError, ValueError) as error:
            self.scanner.give_up(rule, self.catalog.references.unfollowed(error))

    def _is_blocked(self, rule: Rule, needs: Sequence[Chain]) -> bool:
        if why := self.agenda.why_not(rule, needs):
            self.scanner.give_up(rule, why)
        return bool(why)
