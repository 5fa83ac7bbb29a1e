"""Rewrite a condition so that NaN is greater than no number. In DuckDB's SQL it is greater than all of them."""

from __future__ import annotations

import json
from typing import Any

from duckdb import DuckDBPyConnection

# For each comparison of order in a syntax tree, the key of the operand that must be the greater.
_GREATER_OPERAND = {
    "COMPARE_GREATERTHAN": "left",
    "COMPARE_GREATERTHANOREQUALTO": "left",
    "COMPARE_LESSTHAN": "right",
    "COMPARE_LESSTHANOREQUALTO": "right",
    "COMPARE_BETWEEN": "upper",
}
_GUARDED_COMPARISON = """comparison AND (comparison IS NULL
    OR NOT (typeof(greater) IN ('DOUBLE', 'FLOAT') AND isnan(try_cast(greater AS DOUBLE))))"""


def with_unordered_nan(connection: DuckDBPyConnection, expression: str) -> str:
    """Return an expression in which `<`, `<=`, `>`, `>=` and BETWEEN are false for NaN, as IEEE 754 has them."""
    (guard,) = _parse(connection, _GUARDED_COMPARISON)["statements"][0]["node"]["select_list"]
    guarded = _guard_comparisons(_parse(connection, expression), guard)
    (statement,) = connection.execute("SELECT json_deserialize_sql(?)", [json.dumps(guarded)]).fetchall()[0]
    return f"({statement.removeprefix('SELECT ')})"


def _parse(connection: DuckDBPyConnection, expression: str) -> Any:
    """Return the syntax tree of a statement that selects an expression."""
    (tree,) = connection.execute("SELECT json_serialize_sql(?)", [f"SELECT {expression}"]).fetchall()[0]
    return json.loads(tree)


def _guard_comparisons(node: Any, guard: Any) -> Any:
    """Return a syntax tree with each comparison of order put inside a copy of `guard`."""
    if isinstance(node, list):
        return [_guard_comparisons(child, guard) for child in node]
    if not isinstance(node, dict):
        return node
    if greater := _GREATER_OPERAND.get(str(node.get("type"))):
        return _fill(guard, {"comparison": node, "greater": node[greater]})
    return {key: _guard_comparisons(child, guard) for key, child in node.items()}


def _fill(template: Any, nodes: dict[str, Any]) -> Any:
    """Return a syntax tree with each column replaced by the node of its name."""
    if isinstance(template, list):
        return [_fill(child, nodes) for child in template]
    if not isinstance(template, dict):
        return template
    if template.get("class") == "COLUMN_REF":
        return nodes[template["column_names"][0]]
    return {key: _fill(child, nodes) for key, child in template.items()}
