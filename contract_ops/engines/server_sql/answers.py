"""Tell whether the answer of a query in a server's dialect may be a private value.

This follows `duckdb.answer_sources`, on sqlglot's tree: counts, comparisons and filters carry no value into an answer.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator

from sqlglot import exp

from contract_ops.contracts.model import iter_field_paths
from contract_ops.engines.server_sql.inspection import InspectedQuery

_COUNTS_AND_TESTS = (exp.Count, exp.CountIf, exp.ApproxDistinct, exp.Predicate, exp.And, exp.Or, exp.Not)
_CHOOSING_CLAUSES = (exp.Where, exp.Having, exp.Qualify, exp.Group)
_INPUT_CLAUSES = (exp.From, exp.Join, exp.With)


def may_return_private_value(query: InspectedQuery) -> bool:
    """Return whether a query may answer with a private value. Aliases are not followed."""
    tables = query.tables
    if not any(table.has_private_values for table in tables):
        return False
    if not any(_find_carried(query.tree, (*_CHOOSING_CLAUSES, *_INPUT_CLAUSES))):
        return False
    if any(table.private for table in tables):
        return True
    fields = [field for table in tables for *_, field in iter_field_paths(table.fields)]
    private_names = {name.lower() for field in fields if field.contains_private for name in (field.name, field.column)}
    known_names = {name.lower() for field in fields for name in (field.name, field.column)}
    known_names |= {alias.alias.lower() for alias in query.tree.find_all(exp.Alias)}
    return any(
        not isinstance(node, exp.Column) or _may_be_private(node, private_names, known_names, query)
        for node in _find_carried(query.tree, _CHOOSING_CLAUSES)
    )


def _may_be_private(
    column: exp.Column, private_names: set[str], known_names: Collection[str], query: InspectedQuery
) -> bool:
    """Return whether a name is that of a private field, or may give a whole row, as `t` and `t.to_json` do."""
    name = column.name.lower()
    may_be_row = column.is_star or name in query.row_names or (bool(column.table) and name not in known_names)
    return may_be_row or not private_names.isdisjoint(part.name.lower() for part in column.parts)


def _find_carried(node: exp.Expr, skipped: tuple[type[exp.Expr], ...]) -> Iterator[exp.Expr]:
    """Yield each column whose values may come out of a node, and each node that stands for columns without a name."""
    if isinstance(node, _COUNTS_AND_TESTS + skipped) or (isinstance(node.parent, exp.If) and node.arg_key == "this"):
        return
    if isinstance(node, exp.Column | exp.Star) or (isinstance(node, exp.TableAlias) and node.columns):
        yield node
    else:
        for child in node.iter_expressions():
            yield from _find_carried(child, skipped)
