"""Describe in DuckDB's types the values that DuckDB has no type for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import duckdb

MAX_DECIMAL_DIGITS = 38  # that DuckDB can hold
YEARS_IN_NANOSECONDS = "1678 AND 2261"  # as SQL for BETWEEN: those that a 64-bit count of nanoseconds can hold
WIDE_NUMBER_KIND = "bignum"  # the id of `wide_number_type`


@cache  # and not a constant, as making it starts a database
def wide_number_type() -> Any:
    """Return the type that stands for a number of any width.

    Such a column's SQL gives it as text, and the engine picks a type by the values.
    """
    return duckdb.sqltype(WIDE_NUMBER_KIND)


def leaves_of(duckdb_type: Any) -> list[Any]:
    """Return the scalar types within a type, depth first. A scalar type is its own only leaf."""
    if duckdb_type.id in ("list", "array"):
        return leaves_of(duckdb_type.children[0][1])
    if duckdb_type.id in ("struct", "map"):
        return [leaf for _, child in duckdb_type.children for leaf in leaves_of(child)]
    return [duckdb_type]


def replace_leaves(duckdb_type: Any, replacements: Sequence[Any]) -> Any:
    """Return a type with other scalar types within it, given depth first. None leaves one as it is.

    The type is unchanged unless there is an entry for each leaf, which is not so where it has a Parquet variant.
    """
    if all(leaf is None for leaf in replacements) or len(replacements) != len(leaves_of(duckdb_type)):
        return duckdb_type
    return _replace_next_leaves(duckdb_type, iter(replacements))


def _replace_next_leaves(duckdb_type: Any, replacements: Iterator[Any]) -> Any:
    """Return a type whose leaves are the next replacements."""
    if duckdb_type.id in ("list", "array"):
        return duckdb.list_type(_replace_next_leaves(duckdb_type.children[0][1], replacements))
    if duckdb_type.id in ("struct", "map"):
        members = {name: _replace_next_leaves(child, replacements) for name, child in duckdb_type.children}
        return duckdb.struct_type(members) if duckdb_type.id == "struct" else duckdb.map_type(*members.values())
    replacement = next(replacements)
    return duckdb_type if replacement is None else replacement
