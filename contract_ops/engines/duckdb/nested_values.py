"""Decide whether nested fields get separate columns, and put a nested value together from its cells.

DuckDB sets aside memory for every member of a struct at each place where SQL mentions it, so one struct for hundreds
of fields takes gigabytes, however few the rows. A separate field's column holds only its own cell, inside one list for
each array or map above it. An object's cell then has its `keys`, but not its members.
"""

from __future__ import annotations

from collections.abc import Mapping

from contract_ops.common import sql
from contract_ops.contracts.model import Field, FieldPath, Table, iter_field_paths
from contract_ops.engines.duckdb.casting.columns import element_fields
from contract_ops.engines.duckdb.casting.expressions import Cell
from contract_ops.sources.model import Source

MAX_FIELDS_IN_STRUCTS = 20  # nested fields of a table; up to here, one struct for each column is quicker


def choose_separate_columns(source: Source, table: Table) -> dict[Field, str]:
    """Return the name of each nested field's own column, or nothing if the fields are to stay in structs."""
    nested = [field_path[-1] for field_path in iter_field_paths(table.fields) if len(field_path) > 1]
    if len(nested) <= MAX_FIELDS_IN_STRUCTS or not all(part.is_staged_text for part in source.parts):
        return {}
    return {field: f'"#nested{index}"' for index, field in enumerate(nested)}


def count_lists_above(field_path: FieldPath) -> int:
    """Return how many arrays and maps a field is inside."""
    return sum(parent.type != "object" for parent in field_path[:-1])


def flatten_lists(column: str, levels: int) -> str:
    """Return SQL for lists that are nested to some levels as one list."""
    return column if levels <= 1 else flatten_lists(f"flatten({column})", levels - 1)


def fields_inside(field: Field) -> list[Field]:
    """Return a field's members at every depth."""
    return [field_path[-1] for field_path in iter_field_paths(field.members)]


def zip_lists(lists: Mapping[Field, str], item: str) -> tuple[str, dict[Field, str]]:
    """Return SQL for the lists of several fields as one, and SQL for each field's share of an `item` of that."""
    shares = {field: f"{item}[{position}]" for position, field in enumerate(lists, 1)}
    return f"list_zip({', '.join(lists.values())})", shares


def assemble_value(field: Field, cell: Cell, inside: Mapping[Field, str], depth: int = 0) -> str:
    """Return SQL for a field's value as an ordinary struct, list or map, given the SQL of the fields `inside` it.

    Without any, the cell holds its members. `depth` counts the enclosing lists, to keep their lambda variables apart.
    """
    if not (field.members and inside):
        return _unwrap_cells(field, cell, depth)
    if field.type == "object":
        members = {
            member.name: assemble_value(member, Cell.from_struct(inside[member]), inside, depth)
            for member in field.members
        }
        return f"CASE WHEN {cell.value} IS NOT NULL THEN {sql.struct(members)} END"
    item = f"u{depth}"
    items, shares = zip_lists({member: inside[member] for member in fields_inside(field)}, item)
    elements = [assemble_value(member, Cell.from_struct(shares[member]), shares, depth + 1) for member in field.members]
    return f"CASE WHEN {cell.value} IS NOT NULL THEN {_collection_sql(field, items, item, elements)} END"


def _unwrap_cells(field: Field, cell: Cell, depth: int) -> str:
    """Return SQL for a field's value as an ordinary struct, list, map or scalar, with no cells inside it.

    `depth` counts the enclosing lists, to keep their lambda variables apart.
    """
    if field.type == "object":
        members = {
            member.name: _unwrap_cells(member, Cell.from_struct(f"{cell.value}['m{index}']"), depth)
            for index, member in enumerate(field.members)
        }
        return f"CASE WHEN {cell.value} IS NOT NULL THEN {sql.struct(members) if members else cell.raw} END"
    if field.type not in ("array", "vector", "map"):
        return cell.value
    item = f"u{depth}"
    elements = [
        _unwrap_cells(element, Cell.from_struct(f"{item}['m{index}']"), depth + 1)
        for index, element in enumerate(element_fields(field))
    ]
    return _collection_sql(field, cell.value, item, elements)


def _collection_sql(field: Field, items: str, item: str, elements: list[str]) -> str:
    """Return SQL for a list or a map, given a list and the elements that are made of each `item` in it."""
    if field.type != "map":
        return f"list_transform({items}, lambda {item}: {elements[0]})"
    entries_with_key = f"list_filter({items}, lambda {item}: {elements[0]} IS NOT NULL)"
    entry = sql.struct({"key": elements[0], "value": elements[1]})
    return f"map_from_entries(list_transform({entries_with_key}, lambda {item}: {entry}))"
