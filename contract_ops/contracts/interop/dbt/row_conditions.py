"""Turn a test's query into a condition on one row, if all that it does is filter the rows of one table.

A condition shows its failing rows, and `split` and `failed-rows` can use it, which a SQL rule does not allow.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from sqlglot import exp

_CLAUSES = {"expressions", "from_", "where", "with_"}
_BEYOND_ONE_ROW = (exp.AggFunc, exp.Window, exp.Query, exp.Explode, exp.Unnest, exp.Columns, exp.GenerateSeries)
_NEEDS_NO_PARENTHESES = (exp.Column, exp.Literal, exp.Func, exp.Paren)


class _NotRowByRowError(Exception):
    """The query does more than filter rows."""


@dataclass
class _Rows:
    """Some rows of the table: the filters that they have passed, and each of their columns in terms of the table's."""

    columns: dict[str, Any]
    filters: list[Any] = field(default_factory=list)


def to_condition(query: Any, table: str, column_names: Collection[str]) -> Any:
    """Return the condition that is false for just the rows that a query returns, or None if there is no such."""
    try:
        rows = _follow(query, {table.lower(): _Rows(dict.fromkeys(column_names))})
    except _NotRowByRowError:
        return None
    if not rows.filters:
        return None
    *scope, failure = (each.transform(_simplify) for each in rows.filters)
    condition = _negate(failure)
    if not scope:
        return condition
    # Unlike an OR, a CASE keeps the condition from being computed for other rows, on which it might raise an error.
    return exp.Case(ifs=[exp.If(this=exp.and_(*scope), true=condition)], default=exp.true())


def _follow(query: Any, named: Mapping[str, _Rows]) -> _Rows:
    """Return the rows of a query, a subquery, or a CTE or table in `named`."""
    if query.alias_column_names or any(query.args.get(key) for key in ("pivots", "sample", "joins", "limit")):
        raise _NotRowByRowError
    if isinstance(query, exp.Subquery):
        return _follow(query.this, named)
    if isinstance(query, exp.Table) and query.name.lower() in named:
        return named[query.name.lower()]
    clauses = {key for key, value in query.args.items() if value}
    if not isinstance(query, exp.Select) or not clauses <= _CLAUSES or "from_" not in clauses:
        raise _NotRowByRowError
    for cte in query.ctes:
        if cte.alias_column_names:
            raise _NotRowByRowError
        named = {**named, cte.alias.lower(): _follow(cte.this, named)}
    source = query.args["from_"].this
    return _select(query, _follow(source, named), source.alias_or_name.lower())


def _select(select: exp.Select, source: _Rows, alias: str) -> _Rows:
    """Return the rows that a SELECT with no other clauses than WHERE makes of its source's."""
    columns: dict[str, Any] = {}
    for item in select.expressions:
        if isinstance(item, exp.Star) and not any(item.args.values()):
            columns = source.columns | columns
        elif item.find(exp.Anonymous, exp.Star):  # an unknown function may be an aggregate
            raise _NotRowByRowError
        else:
            columns.setdefault(item.alias_or_name.lower(), _substitute(item.unalias(), source, alias))
    where = select.args.get("where")
    return _Rows(columns, [*source.filters, *([_substitute(where.this, source, alias)] if where else [])])


def _substitute(expression: Any, source: _Rows, alias: str) -> Any:
    """Return an expression in terms of the table's own columns."""
    if expression.find(*_BEYOND_ONE_ROW):
        raise _NotRowByRowError

    def replace_column(node: Any) -> Any:
        if not isinstance(node, exp.Column):
            return node
        if node.db or node.table.lower() not in ("", alias) or node.name.lower() not in source.columns:
            raise _NotRowByRowError
        value = source.columns[node.name.lower()]
        if value is None:
            return exp.Column(this=node.this.copy())
        is_atom = isinstance(value, _NEEDS_NO_PARENTHESES) and not isinstance(value, exp.Binary)
        return value.copy() if is_atom else exp.paren(value)

    return expression.transform(replace_column)


def _simplify(node: Any) -> Any:
    """Drop the `1 = 1 AND` and `1 = 2 OR` with which macros begin their lists of conditions."""
    while isinstance(node, exp.And | exp.Or):
        parts = list(node.flatten())
        kept = [part for part in parts if _constant_value(part) is not isinstance(node, exp.And)]
        if not kept or len(kept) == len(parts):
            break
        node = (exp.and_ if isinstance(node, exp.And) else exp.or_)(*kept)
    return node


def _constant_value(node: Any) -> bool | None:
    """Return the value of a comparison of two whole numbers, or None for anything else."""
    if isinstance(node, exp.EQ) and node.left.is_int and node.right.is_int:
        return bool(node.left.to_py() == node.right.to_py())
    return None


def _negate(node: Any) -> Any:
    """Return the opposite of a predicate in SQL's logic of three values, as plainly as it can be put."""
    node = node.unnest()
    if isinstance(node, exp.Or):
        return exp.and_(*map(_negate, node.flatten()))
    if not isinstance(node, exp.Not):
        return exp.not_(node if isinstance(node, exp.Is) else exp.paren(node))
    node = node.this.unnest()
    is_compared_with_true = isinstance(node, exp.EQ) and node.right == exp.true()
    if is_compared_with_true and isinstance(node.left.unnest(), exp.Predicate | exp.Connector | exp.Not):
        return node.left.unnest()
    return node
