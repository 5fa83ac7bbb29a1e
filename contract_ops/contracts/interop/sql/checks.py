"""Turn the CHECKs of SQL DDL into bounds and enums, where a field can express them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from contract_ops.contracts.interop.model import SchemaNode
from contract_ops.contracts.model import NUMERIC_TYPES

_OPTION_BY_COMPARISON: dict[type, str] = {
    exp.GTE: "minimum",
    exp.GT: "exclusiveMinimum",
    exp.LTE: "maximum",
    exp.LT: "exclusiveMaximum",
}


def apply_check(text: str, columns: Mapping[str, SchemaNode], dialect: str) -> Iterator[str]:
    """Narrow columns by each part of a condition, and yield the parts that are neither a bound nor an enum.

    `columns` holds those that the condition names, by their case-folded names.
    """
    try:
        condition = sqlglot.parse_one(f"({text})", read=dialect).unnest()
    except SqlglotError:
        yield text
        return
    for part in _operands(condition, exp.And):
        named = {column.name.casefold() for column in part.find_all(exp.Column)}
        column = columns.get(named.pop()) if len(named) == 1 else None
        if not column or not _narrow(column, part):
            yield part.sql(dialect)


def _operands(condition: Any, operator: type[exp.And | exp.Or]) -> list[Any]:
    """Return the conditions that a chain of AND, or of OR, joins."""
    operands, pending = [], [condition]
    while pending:
        current = pending.pop().unnest()
        if isinstance(current, operator):
            pending += [current.expression, current.this]
        else:
            operands.append(current)
    return operands


def _narrow(column: SchemaNode, condition: Any) -> bool:
    """Give a column the values or the bounds that a condition allows, and return whether it says either."""
    if values := _read_allowed_values(condition, column):
        column.enum = [value for value in values if column.enum is None or value in column.enum]
        return True
    bounds = _read_bounds(condition, column) if isinstance(_unwrap(condition.this), exp.Column) else {}
    for option, bound in bounds.items():
        tighter = max if option in ("minimum", "exclusiveMinimum") else min
        column.options[option] = tighter(column.options.get(option, bound), bound)
    return bool(bounds)


def _read_allowed_values(condition: Any, column: SchemaNode) -> list[Any]:
    """Return the values of an IN list, or none unless the condition is one and all are of the column's type.

    PostgreSQL dumps IN as `= ANY (ARRAY[...])`, and SQL Server as a chain of OR.
    """
    values = []
    for option in _operands(condition, exp.Or):
        if not isinstance(option, exp.In | exp.EQ) or not isinstance(_unwrap(option.this), exp.Column):
            return []
        if isinstance(option, exp.In) or isinstance(option.expression, exp.Any):
            items = (option.find(exp.Array) or option).expressions
        else:
            items = [option.expression]
        values += [_read_value(item, column) for item in items] or [None]
    return [] if None in values else values


def _read_value(item: Any, column: SchemaNode) -> Decimal | str | None:
    """Return a literal in an IN list as a value of a numeric or text column, or None if it is no such value."""
    if column.type in NUMERIC_TYPES:
        return _read_number(item)
    literal = _unwrap(item)
    if isinstance(literal, exp.Introducer):  # MySQL dumps a text with its character set before it
        literal = literal.expression
    is_text = literal.is_string or isinstance(literal, exp.National)
    return literal.name if is_text and column.type == "string" else None


def _read_bounds(condition: Any, column: SchemaNode) -> dict[str, Any]:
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
