"""Find which fields of a contract a SQL query reads, and which of them it joins, filters or groups by.

This module finds the places where a query uses a column, and `column_lineage` traces each back to its fields. What
cannot be analysed counts as possibly read, so that no field is called unused by mistake.
"""

from __future__ import annotations

import logging
import re
import unicodedata
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import sqlglot
from sqlglot import exp
from sqlglot.optimizer.scope import Scope, traverse_scope

from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import quote_value, suggest_alternative
from contract_ops.contracts.model import Contract, FieldKey, iter_field_paths
from contract_ops.governance.column_lineage import ColumnLineage, ColumnName, column_name

_CRITICAL_CLAUSES = (exp.Where, exp.Join, exp.Group, exp.Having, exp.Qualify)
_UNDERSTOOD_STATEMENTS = (
    exp.Query,
    exp.DML,
    exp.DDL,
    exp.Drop,
    exp.Set,
    exp.Use,
    exp.Transaction,
    exp.Commit,
    exp.Semicolon,
    exp.Summarize,
)
# These read columns or tables that they do not name.
_NAMELESS_READS = (exp.Columns, exp.PositionalColumn, exp.TableFromRows)
# A macro in a dbt model that is not compiled, which may expand to any column.
_UNEXPANDED_MACRO = re.compile(r"(?<!')\{\{(?!-?\s*(?:ref|source|config|var|this)\b)")

logging.getLogger("sqlglot").setLevel(logging.ERROR)  # what it cannot parse is counted and shown instead


@dataclass
class QueryAnalysis:
    """What one query reads of one contract."""

    read: set[FieldKey] = field(default_factory=set)
    critical: set[FieldKey] = field(default_factory=set)  # read in a join, a filter or a grouping
    possibly_read: set[FieldKey] = field(default_factory=set)  # mentioned by what could not be understood
    is_understood: bool = True


def check_dialect(dialect: str | None) -> None:
    """Raise `ContractOpsError` if sqlglot has no SQL dialect of this name."""
    known = [member.value for member in sqlglot.Dialects if member.value]
    if dialect and dialect not in known:
        raise ContractOpsError(f"unknown dialect {quote_value(dialect)}; {suggest_alternative(dialect, known)}")


def analyze_queries(
    contracts: Sequence[Contract], texts: Iterable[str], dialect: str | None, own_dialects: Mapping[str, str]
) -> list[dict[str, QueryAnalysis]]:
    """Return, for each contract, what each query reads of it, by the query's text.

    A query that parses and names none of a contract's objects is left out for that contract. Each query is parsed
    once, and its tree is not kept. `own_dialects` has those of the texts that are not in `dialect`.
    """
    resolvers = [ColumnResolver(contract) for contract in contracts]
    analyses: list[dict[str, QueryAnalysis]] = [{} for _ in contracts]
    for text in dict.fromkeys(texts):
        normalized = unicodedata.normalize("NFC", text)
        lower_case = normalized.lower()
        statements = parse_statements(normalized, own_dialects.get(text, dialect))
        for resolver, of_contract in zip(resolvers, analyses, strict=True):
            if statements is None or any(name in lower_case for name in resolver.lineage.tables_by_name):
                of_contract[text] = resolver.analyze(normalized, statements)
    return analyses


def parse_statements(text: str, dialect: str | None) -> list[Any] | None:
    """Return the syntax tree of each statement in the text, or None if it cannot be parsed."""
    try:
        return [statement for statement in sqlglot.parse(text, read=dialect) if statement]
    except (sqlglot.errors.SqlglotError, RecursionError):
        return None


class ColumnResolver:
    """Analyses queries against one contract."""

    def __init__(self, contract: Contract) -> None:
        self.contract = contract
        self.lineage = ColumnLineage(contract)

    def analyze(self, text: str, statements: list[Any] | None) -> QueryAnalysis:
        """Return what a query reads, given its text and what `parse_statements` made of it."""
        analysis = QueryAnalysis(is_understood=statements is not None)
        statements = statements or []
        hides_columns = _hides_columns(text, statements)
        try:
            for statement in statements:
                self._analyze_statement(statement, analysis)
        except (sqlglot.errors.SqlglotError, RecursionError):
            analysis.is_understood = False
        if hides_columns or not analysis.is_understood:
            analysis.possibly_read.update(self._mentioned_fields(text, whole_tables=hides_columns or "*" in text))
            analysis.is_understood = False
        return analysis

    def _mentioned_fields(self, text: str, whole_tables: bool) -> Iterator[FieldKey]:
        """Yield the fields whose names occur in the text and, with `whole_tables`, all those of objects that do."""
        words = set(re.findall(r"\w+", text.lower()))

        def is_mentioned(name: str) -> bool:
            return bool(name) and set(re.findall(r"\w+", name.lower())) <= words

        mentioned_tables = [table for name, table in self.lineage.tables_by_name.items() if is_mentioned(name)]
        for table in self.contract.tables:
            is_read_whole = whole_tables and table in mentioned_tables
            for *_, leaf in iter_field_paths(table.fields):
                if is_read_whole or is_mentioned(leaf.name) or is_mentioned(leaf.column):
                    yield table.name, leaf.path

    def _analyze_statement(self, statement: Any, analysis: QueryAnalysis) -> None:
        """Add what one statement reads to the analysis. Its identifiers are changed to lower case."""
        for identifier in statement.find_all(exp.Identifier):  # sqlglot would not take S for the CTE s
            identifier.set("this", identifier.name.lower())
        scopes_by_select_id = {
            id(scope.expression): scope
            for scope in traverse_scope(statement)
            if isinstance(scope.expression, exp.Select)
        }
        for scope in scopes_by_select_id.values():
            self._analyze_select(scope, analysis)
        for table in self._tables_outside_selects(statement, scopes_by_select_id):
            self._analyze_table_outside_select(statement, table, analysis)
        has_body = isinstance(statement, exp.Create) and statement.kind in ("FUNCTION", "PROCEDURE")
        if has_body or not isinstance(statement, _UNDERSTOOD_STATEMENTS):
            analysis.is_understood = False

    def _analyze_select(self, scope: Scope, analysis: QueryAnalysis) -> None:
        """Add what one SELECT reads to the analysis, apart from its subqueries, which have scopes of their own."""
        for name, is_critical in _column_uses(scope.expression):
            fields = self.lineage.resolve(scope, name)
            analysis.read.update(fields)
            if is_critical:
                analysis.critical.update(fields)
        analysis.read.update(self._fields_read_by_stars(scope) + self._fields_read_implicitly(scope))
        analysis.possibly_read.update(self._possibly_correlated_fields(scope))

    def _fields_read_by_stars(self, scope: Scope) -> list[FieldKey]:
        """Return all the fields behind the scope's stars, except in `count(*)` and where a star only passes them on."""
        select = scope.expression
        passes_columns_on = _only_passes_columns_on(scope)
        fields = []
        for star in _own_nodes(select, exp.Star):
            selected = star.parent if isinstance(star.parent, exp.Column | exp.Dot) else star
            if not (isinstance(star.parent, exp.Count) or (passes_columns_on and selected.parent is select)):
                fields += self.lineage.resolve_star(scope, selected, None)
        return fields

    def _fields_read_implicitly(self, scope: Scope) -> list[FieldKey]:
        """Return all the fields of each source that is in a natural join, is pivoted, or has its columns renamed."""
        has_natural_join = any(join.method == "NATURAL" for join in scope.expression.args.get("joins") or ())
        fields = []
        for node, source in scope.selected_sources.values():
            if has_natural_join or node.alias_column_names or node.args.get("pivots"):
                fields += self.lineage.resolve_in_source(source, None)
        return fields

    def _possibly_correlated_fields(self, scope: Scope) -> list[FieldKey]:
        """Return the outer query's fields that a subquery may compare with, by a name that has no table.

        In `WHERE u.k = b`, only the columns of `u`, which are unknown, could show whether `b` is the outer query's.
        """
        if not (scope.parent and scope.can_be_correlated):
            return []
        fields = []
        for column in _own_nodes(scope.expression, exp.Column):
            if not column.table and _compares_two_columns(column.parent):
                fields += self.lineage.resolve(scope.parent, column_name(column), depth=1, follow_aliases=False)
        return fields

    def _tables_outside_selects(self, statement: Any, analyzed_select_ids: Container[int]) -> list[exp.Table]:
        """Return the places where a statement names one of the contract's objects outside any analysed SELECT."""
        return [
            table
            for table in statement.find_all(exp.Table)
            if self.lineage.find_table(table) and id(table.parent_select) not in analyzed_select_ids
        ]

    def _analyze_table_outside_select(self, statement: Any, table: exp.Table, analysis: QueryAnalysis) -> None:
        """Add what a statement such as COPY, UPDATE or MERGE reads of a table to the analysis.

        Writing to a table is no use of it. Copying it is, and the filter of an UPDATE or a DELETE may be.
        """
        target = statement.this.this if isinstance(statement.this, exp.Schema) else statement.this
        is_copied = table is not target and isinstance(statement, exp.Copy | exp.Create)
        if is_copied or _is_export(statement):
            analysis.read.update(self.lineage.resolve_in_source(table, None))
        elif table is not target:
            analysis.is_understood = False
        else:
            for column in _filter_columns(statement):
                analysis.possibly_read.update(self.lineage.resolve_in_source(table, (column.name,)))


def _hides_columns(text: str, statements: list[Any]) -> bool:
    """Return whether a query may read columns that it does not name, other than by a star."""
    return bool(_UNEXPANDED_MACRO.search(text)) or any(statement.find(*_NAMELESS_READS) for statement in statements)


def _is_export(statement: Any) -> bool:
    """Return whether the statement is a COPY ... TO or a SUMMARIZE, which read the whole of their table."""
    is_copy_to = isinstance(statement, exp.Copy) and not statement.args.get("kind")
    return is_copy_to or isinstance(statement, exp.Summarize)


def _filter_columns(statement: Any) -> list[exp.Column]:
    """Return the columns in the WHERE or ON clause of an UPDATE, a DELETE or a MERGE, outside its subqueries."""
    clause = statement.args.get("where") or statement.args.get("on")
    if not clause:
        return []
    return [column for column in clause.find_all(exp.Column) if not column.find_ancestor(exp.Select)]


def _column_uses(select: Any) -> Iterator[tuple[ColumnName, bool]]:
    """Yield each column that a SELECT names, and whether it joins, filters or groups by it there."""
    for column in _own_nodes(select, exp.Column):
        is_excepted = isinstance(column.parent, exp.Star) and column.arg_key in ("except", "except_")
        if not (column.is_star or is_excepted):
            yield column_name(column), _is_in_critical_clause(column)
    for join in select.args.get("joins") or ():
        for identifier in join.args.get("using") or ():
            yield (identifier.name.lower(),), True
    for column in _implicitly_grouped_columns(select):
        yield column_name(column), True


def _is_in_critical_clause(column: exp.Column) -> bool:
    """Return whether a column stands in a join condition, a filter or a grouping."""
    clause = column.find_ancestor(*_CRITICAL_CLAUSES, exp.Exists, exp.CTE, exp.From)
    if isinstance(clause, exp.Join):  # whose `this` is what is joined, and not the condition
        return not any(joined is column for joined in clause.this.find_all(exp.Column))
    return isinstance(clause, _CRITICAL_CLAUSES)


def _implicitly_grouped_columns(select: Any) -> Iterator[exp.Column]:
    """Yield the columns of the select list that `GROUP BY 1` or `GROUP BY ALL` refers to."""
    group = select.args.get("group")
    if not group:
        return
    positions = {int(expression.name) for expression in group.expressions if expression.is_int}
    for position, selected in enumerate(select.expressions, 1):
        if position in positions or (group.args.get("all") and not selected.find(exp.AggFunc)):
            yield from selected.find_all(exp.Column)


def _only_passes_columns_on(scope: Scope) -> bool:
    """Return whether a star in this SELECT reads nothing by itself.

    That is so under EXISTS, and in a CTE or subquery from which another query picks columns by name.
    """
    select: Any = scope.expression
    if isinstance(select.parent, exp.Exists):
        return True
    if not (scope.is_cte or scope.is_derived_table) or scope.outer_columns or select.args.get("distinct"):
        return False
    clause = select.find_ancestor(exp.With, exp.From, exp.Join)
    return bool(clause) and isinstance(clause.parent, exp.Query | exp.Insert)


def _compares_two_columns(node: Any) -> bool:
    """Return whether an expression is a comparison with a plain column on each side."""
    if not (isinstance(node, exp.Binary) and isinstance(node, exp.Predicate)):
        return False
    return isinstance(node.left, exp.Column) and isinstance(node.right, exp.Column)


def _own_nodes(select: Any, node_type: type) -> Iterator[Any]:
    """Yield a SELECT's nodes of one type, with those in its UNNEST, FLATTEN and LATERAL VIEW but not its subqueries."""
    nodes = select.walk(prune=lambda node: node is not select and isinstance(node, exp.Select))
    return (node for node in nodes if isinstance(node, node_type))
