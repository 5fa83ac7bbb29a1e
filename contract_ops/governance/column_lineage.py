"""Trace a column name in a parsed query back to the contract's fields, through aliases, CTEs, subqueries and stars.

In sqlglot, a scope is one SELECT or set operation. Its sources are the tables and scopes that it selects from.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from sqlglot import exp
from sqlglot.optimizer.scope import Scope

from contract_ops.contracts.model import Contract, FieldKey, FieldPath, Table, iter_field_paths

ColumnName = tuple[str, ...]  # in lower case: a table, the column and its members, as far as they are given

_MAX_DEPTH = 60  # scopes and aliases to follow, as a recursive CTE leads back to itself
_SHARD_SUFFIX = re.compile(r"[-_]?[0-9]*\*$")


def column_name(column: Any) -> ColumnName:
    """Return the parts of a column expression's name."""
    return tuple(part.name.lower() for part in column.parts)


class ColumnLineage:
    """Finds the fields of one contract that the names in a query stand for.

    In each method, `depth` counts the scopes and aliases that have been followed so far.
    """

    def __init__(self, contract: Contract) -> None:
        self.tables_by_name = {
            name.lower().rpartition(".")[2]: table
            for table in contract.tables
            for name in (table.name, table.physical_name)
        }
        self._server_schemas = {
            str(server.settings[key]).lower()
            for server in contract.servers
            for key in ("schema", "dataset")
            if key in server.settings
        }

    def find_table(self, source: Any) -> Table | None:
        """Return the contract's object that a query's table stands for, if any.

        It is recognised by its name, as one of its shards (`orders_*`), or by a part of its files' path. A table in a
        schema other than those that the contract names is another table.
        """
        if not isinstance(source, exp.Table):
            return None
        name = next((name for name in _candidate_names(source) if name in self.tables_by_name), None)
        if name is None:
            return None
        table = self.tables_by_name[name]
        schemas = self._server_schemas | set(table.physical_name.lower().split(".")[-2:-1])
        if source.db and schemas and source.db.lower() not in schemas:
            return None
        return table

    def resolve(self, scope: Scope, name: ColumnName, depth: int = 0, follow_aliases: bool = True) -> list[FieldKey]:
        """Return the fields that a column name stands for where it occurs in `scope`.

        The name is tried as a column of the scope's sources, as a whole row of one, as an alias in the select list,
        and then in the enclosing query.
        """
        sources = _sources_by_name(scope)
        for index, part in enumerate(name[:-1]):
            if part in sources:
                return self.resolve_in_source(sources[part], name[index + 1 :], depth)
        if fields := [key for source in sources.values() for key in self.resolve_in_source(source, name, depth)]:
            return fields
        if len(name) == 1 and name[0] in sources:  # a whole row, as in to_json(o)
            return self.resolve_in_source(sources[name[0]], None, depth)
        if follow_aliases and (fields := self._resolve_alias(scope, name[0], depth)):
            return fields
        return self._resolve_in_outer_query(scope, name, depth)

    def resolve_in_source(self, source: Any, name: ColumnName | None, depth: int = 0) -> list[FieldKey]:
        """Return the fields behind a column of a table or of a subquery, or with no name, behind all its columns."""
        if isinstance(source, Scope):
            return self._resolve_output(source, name, depth + 1) if depth < _MAX_DEPTH else []
        table = self.find_table(source)
        if not table:
            return []
        return [
            (table.name, field_path[-1].path)
            for field_path in iter_field_paths(table.fields)
            if _overlaps(field_path, name or ())
        ]

    def resolve_star(self, scope: Scope, selected: Any, name: ColumnName | None, depth: int = 0) -> list[FieldKey]:
        """Return the fields behind one column of a `*` or `x.*`, or with no name, behind all its columns."""
        qualifier = tuple(part.name for part in selected.parts[:-1]) if isinstance(selected, exp.Column) else ()
        sources = {alias: source for alias, (_, source) in scope.selected_sources.items()}
        if qualifier and qualifier[-1] not in sources:  # the members of a column, as in address.*
            return self.resolve(scope, (*qualifier, *(name or ())), depth + 1, follow_aliases=False)
        starred_sources = [sources[qualifier[-1]]] if qualifier else list(sources.values())
        star = selected.find(exp.Star)
        return [key for source in starred_sources for key in self._resolve_star_in_source(star, source, name, depth)]

    def _resolve_star_in_source(self, star: Any, source: Any, name: ColumnName | None, depth: int) -> list[FieldKey]:
        """Return the fields that a star takes from one source, without those of its EXCEPT or EXCLUDE list."""
        excepted_columns = star.args.get("except_") or star.args.get("except") or ()
        excepted = {key for column in excepted_columns for key in self.resolve_in_source(source, (column.name,), depth)}
        return [key for key in self.resolve_in_source(source, name, depth) if key not in excepted]

    def _resolve_alias(self, scope: Scope, alias: str, depth: int) -> list[FieldKey]:
        """Return the fields behind the expression that has this alias in the scope's select list."""
        if depth >= _MAX_DEPTH:
            return []
        fields = []
        for selected in scope.expression.expressions:
            if isinstance(selected, exp.Alias) and selected.alias.lower() == alias:
                for column in selected.find_all(exp.Column):
                    fields += self.resolve(scope, column_name(column), depth + 1, follow_aliases=False)
        return fields

    def _resolve_in_outer_query(self, scope: Scope, name: ColumnName, depth: int) -> list[FieldKey]:
        """Return the fields that a name in a correlated subquery stands for in the query around it."""
        if not (scope.parent and scope.can_be_correlated) or scope.is_cte or depth >= _MAX_DEPTH:
            return []
        # An unqualified name belongs to the nearest table that may have it, and an unknown table may have any.
        tables = [source for source in _sources_by_name(scope).values() if isinstance(source, exp.Table)]
        if len(name) == 1 and not all(self.find_table(table) for table in tables):
            return []
        return self.resolve(scope.parent, name, depth + 1, follow_aliases=False)

    def _resolve_output(
        self, scope: Scope, name: ColumnName | None, depth: int, position: int | None = None
    ) -> list[FieldKey]:
        """Return the fields behind a column that a subquery returns, or with no name, behind all its columns.

        `position` is the column's index, by which the branches of a UNION are matched.
        """
        if position is None:
            position = _output_position(scope, name)
        if isinstance(scope.expression, exp.SetOperation):
            branches = scope.set_operation_scopes if depth < _MAX_DEPTH else []
            return [key for branch in branches for key in self._resolve_output(branch, name, depth + 1, position)]
        if isinstance(scope.expression, exp.Select):
            return self._resolve_select_list(scope, name, depth, position)
        return []

    def _resolve_select_list(
        self, scope: Scope, name: ColumnName | None, depth: int, position: int | None
    ) -> list[FieldKey]:
        """Return the fields behind a column of a SELECT, which is known by its position or, beside a star, by name."""
        select: Any = scope.expression
        fields = []
        for index, selected in enumerate(select.expressions):
            if selected.is_star and not isinstance(selected.unalias(), exp.Subquery):
                fields += self.resolve_star(scope, selected, name, depth)
            elif name is None or index == position or (select.is_star and selected.alias_or_name.lower() == name[0]):
                fields += self._resolve_selected(scope, selected, name, depth)
        return fields

    def _resolve_selected(self, scope: Scope, selected: Any, name: ColumnName | None, depth: int) -> list[FieldKey]:
        """Return the fields that one item of a select list reads. Members in `name` narrow a plain column down."""
        members = name[1:] if name and isinstance(selected.unalias(), exp.Column) else ()
        fields = []
        for column in selected.find_all(exp.Column):
            if column.find_ancestor(exp.Select) is scope.expression and not column.is_star:
                fields += self.resolve(scope, (*column_name(column), *members), depth + 1, follow_aliases=False)
        return fields


def _sources_by_name(scope: Scope) -> dict[str, Any]:
    """Return the tables and subqueries that a scope selects from, by their alias or name in lower case."""
    return {name.lower(): source for name, (_, source) in scope.selected_sources.items()}


def _candidate_names(table: exp.Table) -> Iterator[str]:
    """Yield the names that a table may go by: the parts of its own, and of the paths given to a table function."""
    paths = [literal.name for literal in table.find_all(exp.Literal)] if isinstance(table.this, exp.Func) else []
    for name in (table.name, *paths):
        for part in re.split("[/.]", name.lower()):
            yield _SHARD_SUFFIX.sub("", part)


def _overlaps(field_path: FieldPath, name: ColumnName) -> bool:
    """Return whether a column name is that of the field, of one of its parents, or of one of its members."""
    named_fields = [field for field in field_path if field.name]  # an array's items have no name in SQL
    return all(
        part in (field.name.lower(), field.column.lower()) for part, field in zip(name, named_fields, strict=False)
    )


def _output_position(scope: Scope, name: ColumnName | None) -> int | None:
    """Return the index of a column among those that a subquery returns, or None if it is absent or there is a star."""
    query = scope.expression
    if not isinstance(query, exp.Query):
        return None
    output_names = [output.lower() for output in scope.outer_columns or query.named_selects]
    if name and name[0] in output_names and not query.is_star:
        return output_names.index(name[0])
    return None
