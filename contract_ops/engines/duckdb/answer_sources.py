"""Tell from a SQL rule's syntax tree whether its answer may be a private value, as that of `max(salary)` is.

A value is *carried* by an expression if it may come out of it. Counts, comparisons and filters carry none, so the
answer of `SELECT count(*) FROM t WHERE salary < 0` may be shown.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from contract_ops.contracts.model import Table, iter_field_paths

_ANY_COLUMN = "*"  # stands for columns that a query does not name
_BUILT_IN_SCHEMA = "main"  # the parser puts it before the functions that stand for syntax, such as `[1, 2]`

_COUNTING_FUNCTIONS = ("count", "count_star", "count_if", "countif", "approx_count_distinct")
_TEST_CLASSES = ("COMPARISON", "CONJUNCTION", "BETWEEN")
_TEST_TYPES = ("OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL", "OPERATOR_NOT", "COMPARE_IN", "COMPARE_NOT_IN")
# The parts of a tree that only choose, group or order rows.
_CHOOSING_KEYS = {"where_clause", "having", "qualify", "group_expressions", "condition", "filter", "when_expr"}
_INPUT_KEYS = {"from_table", "cte_map"}


def may_return_private_value(tree: Any, tables: Sequence[Table]) -> bool:
    """Return whether a query over these tables may answer with a private value.

    Aliases are not followed. If any column reaches the answer, then so may every one that a subquery carries.
    """
    if not any(table.has_private_values for table in tables):
        return False
    if not any(_carried_names(tree, _CHOOSING_KEYS | _INPUT_KEYS)):
        return False
    if any(table.private for table in tables):
        return True
    fields = (field for table in tables for *_, field in iter_field_paths(table.fields) if field.contains_private)
    private_names = {name.lower() for field in fields for name in (field.name, field.column)}
    row_names = set(_table_names(tree))  # in place of a column, each gives a whole row, as in `to_json(t)`
    return any(
        _ANY_COLUMN in name or name[-1] in row_names or not private_names.isdisjoint(name)
        for name in _carried_names(tree, _CHOOSING_KEYS)
    )


def _table_names(node: Any) -> Iterator[str]:
    """Yield in lower case the name and the alias of each table that a tree reads."""
    if isinstance(node, dict):
        if node.get("type") == "BASE_TABLE":
            yield from (node.get(key, "").lower() for key in ("table_name", "alias"))
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from _table_names(child)


def _carried_names(node: Any, skipped_keys: Collection[str]) -> Iterator[list[str]]:
    """Yield in lower case the parts of the name of each column whose values may come out of a node."""
    if isinstance(node, list):
        for item in node:
            yield from _carried_names(item, skipped_keys)
    elif isinstance(node, dict) and not _only_counts_or_tests(node):
        if node.get("class") in ("STAR", "POSITIONAL_REFERENCE") or "column_name_alias" in node:
            yield [_ANY_COLUMN]
        if name := _column_name(node):
            yield [part.lower() for part in name]
        yield from _carried_names([child for key, child in node.items() if key not in skipped_keys], skipped_keys)


def _column_name(node: dict[str, Any]) -> Sequence[str]:
    """Return the parts of the column name that a node may hold. The parser takes `pay` in `pay.abs()` for a schema."""
    if node.get("class") in ("FUNCTION", "WINDOW"):
        return [part for key in ("catalog", "schema") if (part := node.get(key)) and part != _BUILT_IN_SCHEMA]
    return list(node.get("column_names", ()))


def _only_counts_or_tests(node: dict[str, Any]) -> bool:
    """Return whether a node gives a count, or true or false."""
    is_test = node.get("class") in _TEST_CLASSES or node.get("type") in _TEST_TYPES
    is_subquery_test = node.get("subquery_type") in ("EXISTS", "NOT_EXISTS", "ANY")
    return is_test or is_subquery_test or node.get("function_name", "").lower() in _COUNTING_FUNCTIONS
