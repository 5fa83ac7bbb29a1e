"""Lay a producer's schema over a contract, to give the gate the contract as the schema would have it.

What the schema's format can express is taken from the schema, and the rest of the contract stays, so that the gate
reports only changes that the producer really made. This module merges objects; `merge_fields` merges their fields.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from contract_ops.common.formatting import join_limited, quote_value
from contract_ops.contracts.interop.capabilities import to_identifier
from contract_ops.contracts.interop.dropped import ANNOTATIONS
from contract_ops.contracts.interop.merge_fields import FieldMerger
from contract_ops.contracts.interop.model import AVRO, JSON_SCHEMA, PROTOBUF, SQL, Schema, SchemaNode
from contract_ops.contracts.interop.odcs import to_contract
from contract_ops.contracts.interop.readers import read_schema
from contract_ops.contracts.interop.sql.pairing import find_sql_name, require_understood
from contract_ops.contracts.model import Contract, ForeignKey, Table, WindowSpec, resolve_reference

_NOT_COMPARED = {
    AVRO: "keys, constraints",
    JSON_SCHEMA: "keys, physical types, bounds on dates",
    PROTOBUF: "keys, constraints, nullability of fields without a label",
    SQL: "patterns, formats, bounds on dates",
}

_NodeByTable = dict[Table, SchemaNode]


@dataclass
class _Pairs:
    """What has become of each of a contract's objects. One that is in none of these is not compared."""

    nodes: _NodeByTable = field(default_factory=dict)
    renamed: set[Table] = field(default_factory=set)
    removed: set[Table] = field(default_factory=set)


def overlay_schema(
    old: Contract, source: str, object_name: str | None = None, dialect: str | None = None
) -> tuple[Contract, list[str]]:
    """Return a contract updated from the schema at a path or URL, and notes on what was not compared."""
    schema = read_schema(source, dialect, is_whole=False)
    pairs = (
        _pair_sql_tables(old, schema, object_name) if schema.format == SQL else _pair_nodes(old, schema, object_name)
    )
    tables = _merge_tables(old, schema, pairs)
    paired_names = {node.name for node in pairs.nodes.values()}
    if not object_name and (others := [node.name for node in schema.objects if node.name not in paired_names]):
        verdict = "is not in the contract, and was" if len(others) == 1 else "are not in the contract, and were"
        schema.add_note(join_limited(others), f"{verdict} not compared")
    new = replace(old, tables=tables, window=_rebind_window(old.window, tables))
    return new, [_describe_not_compared(schema), *schema.notes, *schema.dropped.describe(skipped=ANNOTATIONS)]


def _pair_nodes(old: Contract, schema: Schema, object_name: str | None) -> _Pairs:
    """Pair the contract's objects with the schema's by name, or else the only one of each. Raise if none pair."""
    tables = (old.table(object_name),) if object_name else old.tables
    node_by_table = {table: node for table in tables if (node := _find_node_named_like(table, schema))}
    return _Pairs(node_by_table or _pair_only_objects(old, tables, schema))


def _pair_sql_tables(old: Contract, schema: Schema, object_name: str | None) -> _Pairs:
    """Pair the contract's objects with the DDL's tables. Raise if what a statement does to one is not known.

    DDL names its tables as queries do, and can hold them all, so a table that it lacks or renames has changed.
    """
    tables = (old.table(object_name),) if object_name else old.tables
    names = {table: name for table in tables if (name := find_sql_name(old, table, schema))}
    pairs = _Pairs(renamed={table for table, name in names.items() if not name.is_current})
    if not names:
        ((table, node),) = _pair_only_objects(old, tables, schema).items()
        names = {table: next(name for name in schema.sql_names if name.node is node)}
        pairs.renamed = set() if object_name else {table}
    for table, name in names.items():
        require_understood(table, name)
        schema.notes += name.left_out
        if name.node:
            pairs.nodes[table] = name.node
    pairs.removed = set(tables) - set(pairs.nodes)
    return pairs


def _pair_only_objects(old: Contract, tables: tuple[Table, ...], schema: Schema) -> _NodeByTable:
    """Pair the only object of each side, although their names differ. Raise if either side has several."""
    if len(tables) == len(schema.objects) == 1:
        schema.add_note(tables[0].name, f"was compared with {quote_value(schema.objects[0].name)}")
        return {tables[0]: schema.objects[0]}
    in_schema = join_limited(node.name for node in schema.objects) or "no table"
    in_contract = join_limited(table.name for table in tables) or "none"
    remedy = "choose one with --object" if len(schema.objects) == 1 else "give one of their names as a physicalName"
    raise schema.error("", f"describes {in_schema}, but the objects of {old.path} are: {in_contract}; {remedy}")


def _find_node_named_like(table: Table, schema: Schema) -> SchemaNode | None:
    """Return the first of the schema's objects that has the table's name."""
    return next((node for node in schema.objects if _has_same_name(table, node)), None)


def _has_same_name(table: Table, node: SchemaNode) -> bool:
    """Return whether a table's name or physical name is a node's name or alias, whatever their case and prefixes."""
    table_names = {
        _normalize_name(table.name),
        _normalize_name(table.physical_name),
        to_identifier(table.name).casefold(),  # as an export spells a name with dots
    }
    return any(_normalize_name(name) in table_names for name in (node.name, *node.type_aliases))


def _normalize_name(name: str) -> str:
    """Return the last part of a dotted name as a case-folded identifier."""
    return to_identifier(name.rpartition(".")[2]).casefold()


def _merge_tables(old: Contract, schema: Schema, pairs: _Pairs) -> tuple[Table, ...]:
    """Return the contract's objects updated from the schema, without those that it has removed."""
    merger = FieldMerger(schema)
    tables = []
    for table in old.tables:
        if node := pairs.nodes.get(table):
            (imported,) = to_contract(replace(schema, objects=[node], foreign_keys=[])).tables
            fields = merger.merge_siblings(table.fields, node.members, imported.fields)
            merged = replace(table, fields=fields, wire=merger.merge_table_wire(table, node))
            if schema.format == SQL:
                merged = replace(merged, foreign_keys=_merge_foreign_keys(old, table, pairs.nodes, schema))
            if table in pairs.renamed:
                merged = replace(merged, physical_name=node.name)
            tables.append(merged)
        elif table in pairs.removed:
            note = "is not in the DDL, so it counts as removed; to compare one object, use --object"
            schema.add_note(table.name, note)
        else:
            schema.add_note(table.name, "is not in the schema, and was not compared")
            tables.append(table)
    return tuple(tables)


def _merge_foreign_keys(
    old: Contract, table: Table, node_by_table: _NodeByTable, schema: Schema
) -> tuple[ForeignKey, ...]:
    """Return a table's foreign keys as the DDL has them. One that the DDL could not have declared is kept."""

    def resolve_all(references: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(str(old.resolve(reference)) for reference in references)

    only_in_ddl = _foreign_keys_in_ddl(table, node_by_table, schema)
    kept = []
    for key in table.foreign_keys:
        resolved = ForeignKey(fields=resolve_all(key.fields), targets=resolve_all(key.targets))
        target = old.resolve(key.targets[0])
        could_be_in_ddl = schema.supports_keys and target is not None and target.table in node_by_table
        if resolved in only_in_ddl or not could_be_in_ddl:
            kept.append(key)
            only_in_ddl = [other for other in only_in_ddl if other != resolved]
    return (*kept, *only_in_ddl)


def _foreign_keys_in_ddl(table: Table, node_by_table: _NodeByTable, schema: Schema) -> list[ForeignKey]:
    """Return the DDL's foreign keys from one table to others of the contract, by the contract's own names."""
    table_by_ddl_name = {node.name: paired_table for paired_table, node in node_by_table.items()}
    return [
        ForeignKey(
            fields=_to_references(table, key.columns),
            targets=_to_references(table_by_ddl_name[key.target_table], key.target_columns),
        )
        for key in schema.foreign_keys
        if table_by_ddl_name.get(key.table) is table and key.target_table in table_by_ddl_name
    ]


def _to_references(table: Table, columns: tuple[str, ...]) -> tuple[str, ...]:
    """Return the `object.field` reference for each of a table's columns."""
    field_names = {own.column.casefold(): own.name for own in table.fields}
    return tuple(f"{table.name}.{field_names.get(column.casefold(), column)}" for column in columns)


def _rebind_window(window: WindowSpec | None, tables: tuple[Table, ...]) -> WindowSpec | None:
    """Return a window whose columns are the fields of the merged tables, where those still exist."""
    if not window:
        return None
    columns, updated_columns = (
        tuple(resolve_reference(tables, str(column)) or column for column in old_columns)
        for old_columns in (window.columns, window.updated_columns)
    )
    return replace(window, columns=columns, updated_columns=updated_columns)


def _describe_not_compared(schema: Schema) -> str:
    """Return the note that lists what the schema's format cannot express."""
    features = [_NOT_COMPARED[schema.format]]
    if not schema.supports_checks:
        features.append("bounds, enums")
    if not schema.supports_keys:
        features.append("keys")
    features.append("units, time zones, rules and SLOs")
    return f"not compared, as {schema.format} cannot express them: {', '.join(features)}"
