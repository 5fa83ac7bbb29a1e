"""Find the columns that need no conversion to their declared types, so that `split` can pass them on as they came."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from contract_ops.contracts.model import NESTED_TYPES, Field, Table
from contract_ops.engines.duckdb.casting.datetimes import TIME_OF_DAY_KINDS, TIMESTAMP_KINDS
from contract_ops.engines.duckdb.casting.numbers import NUMBER_KINDS
from contract_ops.engines.duckdb.column_matching import match_columns
from contract_ops.sources.model import ColumnForm, Source, SourceColumn, SourcePart

# Parquet has no 128-bit integers, so those are always converted.
_WRITABLE_NUMBER_KINDS = tuple(kind for kind in NUMBER_KINDS if not kind.endswith("hugeint"))
_KINDS_BY_LOGICAL_TYPE = {
    "string": ("varchar", "enum", "uuid", "blob"),
    "boolean": ("boolean",),
    "integer": tuple(kind for kind in _WRITABLE_NUMBER_KINDS if kind not in ("float", "double")),
    "number": _WRITABLE_NUMBER_KINDS,
    "date": ("date",),
    "time": TIME_OF_DAY_KINDS,
    "timestamp": TIMESTAMP_KINDS,
    "array": ("list", "array"),
    "vector": ("list", "array"),
    "object": ("struct", "map"),
    "map": ("map",),
}


@dataclass(frozen=True)
class StoredColumn:
    """A column that has one native type in all the parts of a source that have it."""

    field: Field | None  # None if it is undeclared
    sql: str  # its name in the relation's view
    type: Any  # as DuckDB has it
    positions: dict[int, int]  # its index among a part's columns, by the index of the part


def find_stored_columns(source: Source, table: Table) -> dict[str, StoredColumn]:
    """Return the columns whose stored type is already the declared one, and the undeclared ones that have a type.

    A declared column is listed under its physical name.
    """
    fields = {field.column: field for field in table.fields}
    positions_by_name: dict[str, dict[int, int]] = {}
    for part_index, part in enumerate(source.parts):
        for name, position in _find_positions(part, table).items():
            positions_by_name.setdefault(name, {})[part_index] = position
    found: dict[str, StoredColumn] = {}
    for name, positions in positions_by_name.items():
        columns = [source.parts[index].columns[position] for index, position in positions.items()]
        has_one_type = len({str(column.type) for column in columns}) == 1
        if has_one_type and all(_needs_no_conversion(column, fields.get(name)) for column in columns):
            found[name] = StoredColumn(fields.get(name), f'"#stored{len(found)}"', columns[0].type, positions)
    return found


def _find_positions(part: SourcePart, table: Table) -> dict[str, int]:
    """Return the index of each of a part's columns, by its declared physical name or else by its own."""
    matches = match_columns(table.fields, [column.name for column in part.columns])
    declared = {field.column: found[0] for field, found in matches.candidates.items() if len(found) == 1}
    return {part.columns[index].name: index for index in matches.undeclared} | declared


def _needs_no_conversion(column: SourceColumn, field: Field | None) -> bool:
    """Return whether a column has a type of the source's own, in which its field's values need no conversion."""
    if column.form is not ColumnForm.NATIVE:
        return False
    if field is None or field.type is None:
        return True
    return not (field.derived or column.json_stands_in) and _is_of_declared_type(column.type, field)


def _is_of_declared_type(duckdb_type: Any, field: Field) -> bool:
    """Return whether a stored type is of a field's logical type, at every depth that the field describes."""
    if field.type is None:
        return True
    if str(duckdb_type) == "JSON":
        return field.type in NESTED_TYPES
    if duckdb_type.id not in _KINDS_BY_LOGICAL_TYPE[field.type]:
        return False
    if field.type == "integer" and duckdb_type.id == "decimal":
        return not dict(duckdb_type.children)["scale"]
    return all(_is_of_declared_type(member_type, member) for member, member_type in _pair_members(duckdb_type, field))


def _pair_members(duckdb_type: Any, field: Field) -> list[tuple[Field, Any]]:
    """Return each of a field's declared members that the stored type has, with its type there."""
    if not field.members:
        return []
    names, types = zip(*duckdb_type.children, strict=True) if duckdb_type.children else ((), ())
    if field.type != "object":
        return list(zip(field.members, types, strict=False))
    if duckdb_type.id == "map":
        return [(member, types[1]) for member in field.members]
    candidates = match_columns(field.members, names).candidates
    return [(member, types[index]) for member, found in candidates.items() for index in found]
