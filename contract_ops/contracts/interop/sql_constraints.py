"""Read the constraints of SQL DDL, as sqlglot parses them: keys, UNIQUE, and the CHECKs that a field can express."""

from __future__ import annotations

import re
from decimal import Decimal
from typing import Any

from sqlglot import exp

from contract_ops.common.formatting import quote_value
from contract_ops.contracts.interop.model import Schema, SchemaForeignKey, SchemaNode
from contract_ops.contracts.interop.sql_columns import find_column, identifier_of
from contract_ops.contracts.model import NUMERIC_TYPES

_OPTION_BY_COMPARISON: dict[type, str] = {
    exp.GTE: "minimum",
    exp.GT: "exclusiveMinimum",
    exp.LTE: "maximum",
    exp.LT: "exclusiveMaximum",
}


class SqlConstraintReader:
    """Applies constraints to the columns of tables, and notes those that a contract's fields cannot hold."""

    def __init__(self, schema: Schema, dialect: str) -> None:
        self._schema = schema
        self._dialect = dialect
        # Each foreign key's table, its columns, and what follows REFERENCES. The target may not exist yet.
        self._pending_foreign_keys: list[tuple[SchemaNode, list[str], Any]] = []

    def apply(self, table: SchemaNode, constraint: Any, column_name: str | None = None) -> None:
        """Apply one constraint. `column_name` is given for one that is written within a column's definition."""
        own_column = [] if column_name is None else [column_name]
        if isinstance(constraint, exp.PrimaryKey | exp.PrimaryKeyColumnConstraint):
            self._apply_primary_key(table, own_column or _column_names(constraint))
        elif isinstance(constraint, exp.UniqueColumnConstraint):
            self._apply_unique(table, own_column or _column_names(constraint.this))
        elif isinstance(constraint, exp.Reference):
            self._pending_foreign_keys.append((table, own_column, constraint.this))
        elif isinstance(constraint, exp.ForeignKey) and constraint.args.get("reference"):
            self._pending_foreign_keys.append((table, _column_names(constraint), constraint.args["reference"].this))
        elif isinstance(constraint, exp.CheckColumnConstraint | exp.Check):
            self._apply_check(table, constraint.this)

    def resolve_foreign_keys(self, tables: dict[str, SchemaNode]) -> None:
        """Add the foreign keys to the schema. Call this last, with all tables by their case-folded names."""
        for table, column_names, reference in self._pending_foreign_keys:
            target_name = reference.find(exp.Table).name
            target = tables.get(target_name.casefold())
            if target is None:
                note = f"its foreign key to {quote_value(target_name)}, which is not here, is left out"
                self._schema.add_note(table.name, note)
                continue
            target_columns = self._current_names(target, _column_names(reference)) or _primary_key_names(target)
            columns = self._current_names(table, column_names)
            self._schema.foreign_keys.append(SchemaForeignKey(table.name, columns, target.name, target_columns))

    def _current_names(self, table: SchemaNode, names: list[str]) -> tuple[str, ...]:
        """Return the names that columns have now, after any renames."""
        return tuple(find_column(self._schema, table, name).name for name in names)

    def _apply_primary_key(self, table: SchemaNode, column_names: list[str]) -> None:
        """Make these columns the primary key, and so required."""
        for position, name in enumerate(column_names, 1):
            column = find_column(self._schema, table, name)
            column.key_position = position
            column.required = True

    def _apply_unique(self, table: SchemaNode, column_names: list[str]) -> None:
        """Make one column unique. Uniqueness over several is only noted."""
        if len(column_names) == 1:
            find_column(self._schema, table, column_names[0]).unique = True
        else:
            note = f"UNIQUE ({', '.join(column_names)}) is left out; add a duplicateValues rule"
            self._schema.add_note(table.name, note)

    def _apply_check(self, table: SchemaNode, condition: Any) -> None:
        """Turn each part of a CHECK into a column's bounds or enum, and note the parts that are neither."""
        condition = condition.unnest()
        if isinstance(condition, exp.And):
            self._apply_check(table, condition.this)
            self._apply_check(table, condition.expression)
            return
        subject = _unwrap(condition.this)
        if isinstance(subject, exp.Column):
            column = find_column(self._schema, table, subject.name)
            if values := _read_allowed_values(condition, column):
                column.enum = values
                return
            if bounds := _read_bounds(condition, column):
                column.options |= bounds
                return
        note = f"CHECK {quote_value(condition.sql(self._dialect))} is left out; add a condition rule"
        self._schema.add_note(table.name, note)


def _column_names(column_list: Any) -> list[str]:
    """Return the names in an expression that lists columns, or none if there is no such expression."""
    return [identifier_of(column) for column in column_list.expressions] if column_list else []


def _primary_key_names(table: SchemaNode) -> tuple[str, ...]:
    """Return the names of the columns of a table's primary key, in the key's order."""
    key_columns = [column for column in table.members if column.key_position]
    return tuple(column.name for column in sorted(key_columns, key=lambda column: column.key_position or 0))


def _read_allowed_values(condition: Any, column: SchemaNode) -> list[Any]:
    """Return the values of an IN list, or none unless the condition is one and all are of the column's type."""
    is_any_of_array = isinstance(condition, exp.EQ) and isinstance(condition.expression, exp.Any)
    if not isinstance(condition, exp.In) and not is_any_of_array:  # PostgreSQL dumps IN as = ANY (ARRAY[...])
        return []
    items = (condition.find(exp.Array) or condition).expressions
    values = [_read_value(item, column) for item in items]
    return [] if None in values else values


def _read_value(item: Any, column: SchemaNode) -> Decimal | str | None:
    """Return a literal in an IN list as a value of a numeric or text column, or None if it is no such value."""
    if column.type in NUMERIC_TYPES:
        return _read_number(item)
    literal = item.this if isinstance(item, exp.Cast) else item
    return literal.name if literal.is_string and column.type == "string" else None


def _read_bounds(condition: Any, column: SchemaNode) -> dict[str, Decimal | None]:
    """Return the bounds that a comparison or a BETWEEN gives a numeric column, or none if it says anything else."""
    if column.type not in NUMERIC_TYPES:
        return {}
    if isinstance(condition, exp.Between):
        bounds = {"minimum": _read_number(condition.args["low"]), "maximum": _read_number(condition.args["high"])}
    elif type(condition) in _OPTION_BY_COMPARISON:
        bounds = {_OPTION_BY_COMPARISON[type(condition)]: _read_number(condition.expression)}
    else:
        return {}
    return {} if None in bounds.values() else bounds


def _read_number(expression: Any) -> Decimal | None:
    """Return the number that an expression such as `-1` or `('0')::numeric` spells, or None if it spells none."""
    literal = _unwrap(expression)
    if not isinstance(literal, exp.Literal | exp.Neg):
        return None
    text = literal.sql().strip("'")
    return Decimal(text) if re.fullmatch(r"-?[0-9]{1,60}(\.[0-9]{1,60})?", text) else None


def _unwrap(expression: Any) -> Any:
    """Return an expression without the parentheses and casts around it."""
    while isinstance(expression, exp.Paren | exp.Cast):
        expression = expression.this
    return expression
