"""Turn the tables of a catalog into a schema's objects, with the constraints that a contract's fields can hold."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from contract_ops.common.formatting import join_limited, quote_value
from contract_ops.contracts.interop.model import Schema, SchemaForeignKey, SchemaNode, SqlAddress, SqlName
from contract_ops.contracts.interop.sql.catalog import Catalog, Constraint, ConstraintKind, Reference, SqlTable
from contract_ops.contracts.interop.sql.checks import apply_check
from contract_ops.contracts.physical_types import parse_physical_type


def add_tables(schema: Schema, catalog: Catalog, dialect: str) -> None:
    """Add a catalog's tables to a schema, with every name that a table has had, the current ones first."""
    current = [(table.address, table) for table in catalog.tables if not table.is_temporary]
    former = [(address, table) for address, table in catalog.former_addresses if not table.is_temporary]
    namesakes = defaultdict(list)
    for address, _ in (*current, *former):
        namesakes[address.name.casefold()].append(address)
    nodes = {
        table: SchemaNode(
            name=_choose_name(address, namesakes[address.name.casefold()]),
            type="object",
            description=table.description,
            members=table.columns,
        )
        for address, table in current
        if table.has_known_columns
    }
    schema.objects += nodes.values()
    writer = _ConstraintWriter(schema, catalog, nodes, dialect)
    left_out = {table: writer.write(table) for table in nodes}
    for index, (address, table) in enumerate((*current, *reversed(former))):
        is_current = index < len(current)
        unread = () if table.is_dropped else tuple(dict.fromkeys(table.unread))
        schema.sql_names.append(SqlName(address, is_current, nodes.get(table), unread, left_out.get(table, ())))


def _choose_name(address: SqlAddress, namesakes: list[SqlAddress]) -> str:
    """Return a table's name, with as much of its address as tells it from those that have or had the same name."""
    others = [other for other in namesakes if not other.is_same(address)]
    if not others:
        return address.name
    in_any_database = address._replace(database="")
    return str(address if any(other.is_same(in_any_database) for other in others) else in_any_database)


class _ConstraintWriter:
    """Writes constraints into columns, and notes those that a contract's fields cannot hold."""

    def __init__(self, schema: Schema, catalog: Catalog, nodes: dict[SqlTable, SchemaNode], dialect: str) -> None:
        self._schema = schema
        self._catalog = catalog
        self._nodes = nodes
        self._dialect = dialect

    def write(self, table: SqlTable) -> tuple[str, ...]:
        """Write each of a table's constraints, and return the notes on what is left out."""
        notes = (note for constraint in table.constraints for note in self._write_constraint(table, constraint))
        return tuple(dict.fromkeys(f"{self._nodes[table].name}: {note}" for note in notes))

    def _write_constraint(self, table: SqlTable, constraint: Constraint) -> Iterator[str]:
        """Write one constraint, and yield a note on each part of it that is left out."""
        columns = list(constraint.columns.values())
        if not constraint.is_enabled:
            yield f"its disabled constraint on {_list_names(columns)} is left out"
        elif constraint.kind is ConstraintKind.PRIMARY_KEY:
            for position, column in enumerate(columns, 1):
                column.key_position, column.required = position, True
        elif constraint.kind is ConstraintKind.CHECK:
            for part in apply_check(constraint.condition, constraint.columns, self._dialect):
                yield f"CHECK {quote_value(part)} is left out; add a condition rule"
        elif constraint.reference:
            yield from self._write_foreign_key(table, columns, constraint.reference)
        elif constraint.kind is ConstraintKind.UNIQUE_INDEX and _names(columns) == _primary_key_of(table):
            return
        elif constraint.kind in (ConstraintKind.UNIQUE, ConstraintKind.UNIQUE_INDEX):
            if len(columns) == 1:
                columns[0].unique = True
            else:
                yield f"UNIQUE ({_list_names(columns)}) is left out; add a duplicateValues rule"

    def _write_foreign_key(self, table: SqlTable, columns: list[SchemaNode], reference: Reference) -> Iterator[str]:
        """Add a foreign key to the schema, or yield a note if what it refers to is not there."""
        target = reference.table
        if target and target.is_dropped_with_cascade:
            return
        if not target or target.is_dropped:  # it was created later, or built again under the same name
            target = self._catalog.tables.find(tuple(target.address) if target else reference.name)
        target_columns = _find_referenced_columns(target, reference) if target and target in self._nodes else ()
        if not target or len(target_columns) != len(columns):
            yield f"its foreign key to {quote_value(reference.name[-1])}, whose key is not here, is left out"
            return
        key = SchemaForeignKey(self._nodes[table].name, _names(columns), self._nodes[target].name, target_columns)
        if key not in self._schema.foreign_keys:
            self._schema.foreign_keys.append(key)


def _find_referenced_columns(target: SqlTable, reference: Reference) -> tuple[str, ...]:
    """Return the names that a foreign key's target columns have now, without those that are gone."""
    renamed = {alias.casefold(): column for column in target.columns for alias in column.aliases}
    found = [target.find_column(name) or renamed.get(name.casefold()) for name in reference.columns]
    return _names([column for column in found if column]) if reference.columns else _primary_key_of(target)


def _primary_key_of(table: SqlTable) -> tuple[str, ...]:
    """Return the names of the columns of a table's primary key, in the key's order."""
    keys = table.constraints_of(ConstraintKind.PRIMARY_KEY)
    return _names(list(keys[0].columns.values())) if keys else ()


def _names(columns: list[SchemaNode]) -> tuple[str, ...]:
    """Return the names of columns."""
    return tuple(column.name for column in columns)


def _list_names(columns: list[SchemaNode]) -> str:
    """Return the names of columns, for a note."""
    return ", ".join(_names(columns))


def note_left_out(schema: Schema) -> None:
    """Note the constraints that a contract's fields cannot hold and, once each, the types with no logical type."""
    schema.notes += (note for name in schema.sql_names if name.is_current for note in name.left_out)
    locations = defaultdict(list)
    pending = [(f"{node.name}.{column.name}", column) for node in schema.objects for column in node.members]
    for location, node in pending:
        if node.physical and not node.type and not parse_physical_type(node.physical).kinds:
            locations[node.physical].append(location)
        pending += [(f"{location}.{member.name}".rstrip("."), member) for member in node.members]
    for spelling, columns in locations.items():
        note = f"the type {quote_value(spelling)} has no logical type, and is declared as text"
        schema.add_note(join_limited(columns), note)
