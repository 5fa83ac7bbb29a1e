"""Measure the SQL aggregate of a `metric` or `reconcile` rule, in all of its windows and groups at once."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cache
from typing import Any

from contract_ops.common import sql
from contract_ops.contracts.model import FieldPath, WindowSpec
from contract_ops.engines.duckdb.answer_sources import may_return_private_value
from contract_ops.engines.duckdb.custom_sql import WindowTimes, referenced_fields, select_named_columns
from contract_ops.engines.duckdb.relation import WINDOW, Relation
from contract_ops.engines.duckdb.sandbox import (
    ReferencedNames,
    RejectedSqlError,
    bind,
    expand_sql,
    inspect_condition,
    parse_select,
)
from contract_ops.engines.duckdb.scan import Scanner
from contract_ops.engines.time_buckets import TimeBuckets
from contract_ops.model.aggregates import ALL_ROWS, NULL_LABEL, Aggregates
from contract_ops.model.measurements import Unmeasured
from contract_ops.model.results import Window
from contract_ops.rules.rule import Rule

MAX_GROUPS = 1000  # in one window

_LABEL = '"#label"'
_FLOAT_DIGITS = 13  # the later ones of a floating-point sum depend on the order of its rows
_NOT_ONE_AGGREGATE = "the expression must be one aggregate over the object's rows, as in 'sum(total)'"
_TOO_MANY_GROUPS = Unmeasured(f"it has more than {MAX_GROUPS:,} groups; name a field with fewer values in 'by'")
_NOT_FINITE = Unmeasured("the expression is NaN or infinite; leave such values out with FILTER, or guard a division")
_NUMBER_TYPES = ("INT", "INTEGER", "DECIMAL", "DOUBLE", "FLOAT", "BOOLEAN")
_SUMS = ("sum", "fsum", "kahan_sum", "sumkahan", "count", "count_star", "count_if", "countif")
_LABEL_TYPES = {"number": "DOUBLE", "date": "DATE"}  # so that every source spells a label the same way

_Group = tuple[str, int, Any]  # its label, its rows and its value


def inspect_aggregate_rule(relation: Relation, rule: Rule) -> ReferencedNames:
    """Return the names that a rule's aggregate uses. Raises RejectedSqlError if it is not allowed."""
    expression = expand_sql(rule.argument["expression"], rule, "NULL")
    return inspect_condition(relation.connection, expression, _NOT_ONE_AGGREGATE)


@dataclass(frozen=True)
class AggregateQuery:
    """One rule's aggregate over one table. The caller locks the sandbox before it calls `measure`."""

    scanner: Scanner
    rule: Rule
    names: ReferencedNames
    as_of_by_window: WindowTimes
    batch_windows: WindowSpec | None = None  # if the rows are a batch, the windows whose period it should report

    def measure(self) -> None:
        """Record the rule's measurement in each of its scopes. Raises RejectedSqlError, or DuckDB's error."""
        scopes = self.scanner.scopes_for(self.rule)
        if not scopes:
            return
        template = self._describe()
        groups_by_index = self._query_groups(len(scopes))
        query_without_rows = cache(self._query_without_rows)
        for scope, index in scopes.items():
            if index is not None and (reason := self.scanner.plan.absence_reason(self._read_paths, index)):
                self.scanner.output.measurements[self.rule.id, scope] = reason
                continue
            now = self.as_of_by_window[None if index is None else self._relation.windows[index]]
            groups = groups_by_index.get(index or 0) or query_without_rows(self._expression(sql.literal(now)))
            self.scanner.output.measurements[self.rule.id, scope] = _to_measurement(template, groups)

    @property
    def _relation(self) -> Relation:
        """The rule's table."""
        return self.scanner.relation

    @property
    def _by(self) -> FieldPath | None:
        """The field whose values are the groups, if there is one."""
        return next(iter(self.rule.key_paths), None)

    @property
    def _read_paths(self) -> list[FieldPath]:
        """The fields that the aggregate and its groups read."""
        return [*referenced_fields(self._relation.table, self.names), *self.rule.key_paths]

    def _describe(self) -> Aggregates:
        """Return what holds for the aggregate in every window, with no values yet."""
        table = self._relation.table
        tree = parse_select(
            self._relation.connection, f"SELECT {self._expression('NULL')} FROM {sql.identifier(table.name)}"
        )
        return Aggregates(
            values={},
            rows={},
            fields=tuple(field_path[-1].path for field_path in self._read_paths),
            additive=_is_additive(tree["select_list"][0]),
            private=may_return_private_value(tree, [table]) or bool(self._by and self._by[-1].private),
            period=self._find_batch_period(),
        )

    def _expression(self, now: str) -> str:
        """Return the aggregate's SQL, in which `now()` is this expression."""
        return f"({expand_sql(self.rule.argument['expression'], self.rule, now)}\n)"  # the newline ends a comment

    def _named_rows(self, rows: str) -> str:
        """Return a subquery with the scope index, the label, and the columns under the names that a contract uses."""
        label = sql.literal(ALL_ROWS)
        if self._by:
            value = self._relation.locate(self._by).cell.value
            if label_type := _LABEL_TYPES.get(self._by[-1].type or ""):
                value = f"CAST({value} AS {label_type})"
            label = f"coalesce(CAST({value} AS VARCHAR), {sql.literal(NULL_LABEL)})"
        index = WINDOW if self.rule.windowed else "0"
        columns = ", ".join([f"{index} AS {WINDOW}", f"{label} AS {_LABEL}", *select_named_columns(self._relation)])
        return f"(SELECT {columns} FROM {rows}) AS {sql.identifier(self._relation.table.name)}"

    def _query_groups(self, scope_count: int) -> Mapping[int, list[_Group]]:
        """Return the groups of each scope that has rows, by its index. Too many are cut off at one too many."""
        now = sql.literal(self.as_of_by_window[None])
        if self.rule.windowed:
            now = f"{sql.array(self.as_of_by_window[window] for window in self._relation.windows)}[{WINDOW} + 1]"
        rows = self._named_rows(self.scanner.rows_for(self.rule))
        query = f"""SELECT {WINDOW}, {_LABEL}, count(*), {self._expression(now)} FROM {rows} GROUP BY 1, 2
                    QUALIFY row_number() OVER (PARTITION BY {WINDOW}) <= {MAX_GROUPS + 1}"""
        self._require_number(query)
        groups_by_index: dict[int, list[_Group]] = {}
        found = self._relation.connection.execute(query).fetchmany(scope_count * (MAX_GROUPS + 1))
        for index, label, row_count, value in found:
            groups_by_index.setdefault(index, []).append((label, row_count, value))
        return groups_by_index

    def _require_number(self, query: str) -> None:
        """Raise RejectedSqlError unless a query binds, and its last column is a number."""
        try:
            result_type = str(bind(self._relation.connection, query, self._relation.source.private).types[-1])
        except RejectedSqlError as error:
            raise RejectedSqlError(_NOT_ONE_AGGREGATE if "GROUP BY" in str(error) else str(error)) from None
        name = result_type.partition("(")[0]
        if not name.endswith(_NUMBER_TYPES) or result_type.endswith("]"):
            raise RejectedSqlError("the expression must come out as a number, as 'sum(total)' does")

    def _query_without_rows(self, expression: str) -> list[_Group]:
        """Return the groups of a scope that has no rows: none with `by`, and otherwise the one of all rows."""
        if self._by:
            return []
        no_rows = self._named_rows(f"(FROM {self._relation.sql} LIMIT 0)")
        found = self._relation.connection.execute(f"SELECT count(*), {expression} FROM {no_rows}")
        return [(ALL_ROWS, 0, value) for _, value in found.fetchmany(2)]

    def _find_batch_period(self) -> Window | None:
        """Return the time from the window of a batch's first row to that of its last, or None if no row has a time."""
        spec = self.batch_windows
        column = spec and spec.time_column_of(self._relation.table)
        if not (spec and column):
            return None
        buckets = TimeBuckets(spec, column.field)
        bucket = buckets.bucket_sql(self._relation.locate(column.field_path).cell.value)
        query = f"SELECT min({bucket}), max({bucket}) FROM {self._relation.sql}"
        first, last = self._relation.connection.execute(query).fetchall()[0]
        return None if first is None else Window(buckets.window_of(first).start, buckets.window_of(last).end)


def _to_measurement(template: Aggregates, groups: Sequence[_Group]) -> Aggregates | Unmeasured:
    """Return one scope's measurement from its groups, or why they are of no use."""
    if len({label for label, _, _ in groups}) < len(groups):  # as `unnest` makes several rows of one
        return Unmeasured(_NOT_ONE_AGGREGATE)
    if len(groups) > MAX_GROUPS:
        return _TOO_MANY_GROUPS
    floats = [value for _, _, value in groups if isinstance(value, float)]
    if not all(map(math.isfinite, floats)):
        return _NOT_FINITE
    values, rows = {}, {}
    for position, (label, row_count, value) in enumerate(sorted(groups, key=lambda group: group[0])):
        key = str(position) if template.private and label != ALL_ROWS else label
        values[key] = _to_decimal(0 if value is None and template.additive else value)
        rows[key] = row_count
    return replace(template, values=values, rows=rows, exact=not floats)


def _to_decimal(value: float | Decimal | None) -> Decimal | None:
    """Return a number with no trailing zeros, and without those digits of a float that may differ between runs."""
    if value is None:
        return None
    if value == int(value):
        return Decimal(int(value))
    return Decimal(f"{value:.{_FLOAT_DIGITS}g}" if isinstance(value, float) else f"{value:f}".rstrip("0"))


def _is_additive(node: Mapping[str, Any]) -> bool:
    """Return whether a syntax tree is made of sums and counts, which may be added, scaled, rounded or cast."""
    if node["class"] == "CAST":
        return _is_additive(node["child"])
    name = node.get("function_name", "").lower()
    if name in _SUMS:
        return True
    children = node.get("children") or [argument["expression"] for argument in node.get("arguments", ())]
    if name in ("+", "-"):
        return all(map(_is_additive, children))
    if name in ("*", "/", "//", "round") or node["type"] == "OPERATOR_COALESCE":
        first, *others = children[::-1] if name == "*" and children[0]["class"] == "CONSTANT" else children
        return _is_additive(first) and all(other["class"] == "CONSTANT" for other in others)
    return False
