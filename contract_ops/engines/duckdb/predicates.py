"""Each row rule as one SQL predicate, which is true where a value breaks the rule.

Counting, sampling and splitting all use the same predicate. `PREDICATES` has one for each row rule of the catalogue,
and `engines/python/predicates.py` has its twin. A predicate that comes out null counts as false, so a null or a value
of the wrong type breaks only the rules that are about just that.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from functools import partial
from typing import Any

import duckdb

from contract_ops.common import sql
from contract_ops.contracts.model import NESTED_TYPES, NUMERIC_TYPES, TEMPORAL_TYPES, Field
from contract_ops.contracts.physical_types import INTEGER_FORMATS, PhysicalType, integer_range
from contract_ops.engines.duckdb.casting.expressions import Cell
from contract_ops.engines.duckdb.fine_digits import MAX_EXACT_DOUBLE_DIGITS, fine_digits_sql
from contract_ops.engines.duckdb.python_functions import (
    has_duplicate_texts,
    has_duplicates,
    is_not_a_multiple,
    matches_pattern,
)
from contract_ops.rules import formats
from contract_ops.rules.rule import Rule

_MAX_DOUBLE_EXPONENT = 308
_MAX_INTEGER = 2**127 - 1  # no wider value is read as an integer
_BIGINT_DIGITS = 19
_MAX_TEXTS_COMPARED_IN_TURN = 10  # which stops at the first that is equal, where IN compares a value with them all


@dataclass(frozen=True)
class Operand:
    """The field that a predicate tests, as SQL."""

    field: Field
    cell: Cell
    sql_type: str  # the DuckDB type of the cell's value, if it is known
    connection: duckdb.DuckDBPyConnection

    @property
    def value(self) -> str:
        """The typed value, or the text of a field that declares no type."""
        return self.cell.raw if self.field.type is None else self.cell.value

    @property
    def exact_size(self) -> tuple[int, int] | None:
        """The digits and decimal places of a number that is held exactly, or None for any other value."""
        if self.field.type not in NUMERIC_TYPES:
            return None
        if decimal := re.fullmatch(r"DECIMAL\(([0-9]+), ?([0-9]+)\)", self.sql_type):
            return int(decimal[1]), int(decimal[2])
        return (_BIGINT_DIGITS, 0) if self.sql_type == "BIGINT" else None


def violation_predicate(rule: Rule, cell: Cell, connection: duckdb.DuckDBPyConnection, sql_type: str) -> str:
    """Return SQL that is true where the cell breaks a row rule. It is `FALSE` if no value of its type can."""
    assert rule.field
    return PREDICATES[rule.name](Operand(rule.field, cell, sql_type, connection), rule.argument)


def warning_predicate(rule: Rule, cell: Cell, sql_type: str) -> str | None:
    """Return SQL that is true where the cell makes a rule warn, as a NaN does `required`. None if no value can."""
    assert rule.field
    return f"isnan({cell.value})" if rule.name == "required" and _may_be_float(rule.field, sql_type) else None


def _may_be_float(field: Field, sql_type: str) -> bool:
    """Return whether a field's values may be floats, and so NaN or infinite."""
    return field.type == "number" and not sql_type.startswith(("DECIMAL", "BIGINT"))


def _has_wrong_type(operand: Operand, _: None) -> str:
    """Test for a value that is not of the logical type. A date in the wrong format is left to `format`."""
    return f"({operand.cell.wrong_type} AND NOT {operand.cell.misspelt})"


def _lacks_required(operand: Operand, properties: Sequence[str] | None) -> str:
    """Test for an object that lacks one of the properties, or for a null if the rule lists none."""
    if properties:
        return f"NOT list_has_all({operand.value}['keys'], {sql.array(properties)})"
    return operand.cell.null


def _is_missing(operand: Operand, arguments: dict[str, Any]) -> str:
    """Test for a null, a NaN, or a value that the contract lists as meaning "missing".

    A search for a drift finding's rows sets `nulls` to false, to get the listed values alone.
    """
    as_text = sql.in_list(operand.cell.raw, arguments["texts"])
    as_value = _is_one_of(operand.value, arguments["values"])
    if not arguments.get("nulls", True):
        return f"({as_text} OR {as_value})"
    is_nan = f"isnan({operand.value})" if _may_be_float(operand.field, operand.sql_type) else "FALSE"
    return f"({operand.cell.null} OR {is_nan} OR {as_text} OR {as_value})"


def _is_invalid(operand: Operand, arguments: dict[str, Any]) -> str:
    """Test for a value that is not among `validValues`, or whose text does not match `pattern`."""
    tests = []
    if "validValues" in arguments:
        tests.append(f"NOT {_is_one_of(operand.value, arguments['validValues'])}")
    if "pattern" in arguments:
        text = operand.value
        if operand.field.type not in ("string", None):
            text = f"CASE WHEN {operand.cell.value} IS NOT NULL THEN {operand.cell.raw} END"
        tests.append(f"NOT {matches_pattern(text, arguments['pattern'], operand.connection)}")
    return f"({' OR '.join(tests)})"


def _breaks_format(operand: Operand, name: str) -> str:
    """Test for a value outside a date format, a number's width, or a string format such as `email`."""
    value = operand.cell.value
    if operand.field.type in TEMPORAL_TYPES:
        return operand.cell.misspelt
    if operand.field.type == "integer":
        return _is_outside(value, integer_range(name))
    if operand.field.type == "number":
        return f"(isfinite({value}) AND abs({value}) > {formats.FLOAT_LIMITS[name]})"
    if name in formats.CODE_LISTS:
        return f"NOT {sql.in_list(value, formats.load_codes(name))}"
    tests = [f"NOT {sql.full_match(value, formats.PATTERNS[name])}"]
    if name in formats.MAX_LENGTHS:
        tests.append(f"length({value}) > {formats.MAX_LENGTHS[name]}")
    if name in formats.FORMATS_WITH_DATE:
        tests.append(f"({value} IS NOT NULL AND try_cast(left({value}, 10) AS DATE) IS NULL)")
    return f"({' OR '.join(tests)})"


def _does_not_fit(operand: Operand, physical: PhysicalType) -> str:
    """Test for a value beyond a physical type's length, range or precision, which even a CSV file can show."""
    kind = physical.kinds[0]
    value = operand.cell.value
    if kind == "VARCHAR" and physical.size is not None:
        return f"({value} IS NOT NULL AND length({operand.cell.raw}) > {physical.size})"
    if operand.field.type == "string" and kind == "UUID":
        return f"({value} IS NOT NULL AND try_cast({value} AS UUID) IS NULL)"
    if operand.field.type not in NUMERIC_TYPES or kind == operand.sql_type == "BIGINT":
        return "FALSE"
    if kind in INTEGER_FORMATS:
        is_outside = _is_outside(value, integer_range(INTEGER_FORMATS[kind]))
        return is_outside if operand.sql_type == "BIGINT" else f"({is_outside} OR {value} <> trunc({value}))"
    if kind == "DECIMAL" and physical.size is not None:
        return _does_not_fit_decimal(operand, physical.size - physical.scale, physical.scale)
    return "FALSE"


def _does_not_fit_decimal(operand: Operand, max_whole_digits: int, max_places: int) -> str:
    """Test for a number with too many digits before the point, or after it."""
    if operand.exact_size:
        digits, places = operand.exact_size
        if places <= max_places and digits - places <= max_whole_digits:
            return "FALSE"
    value = operand.cell.value
    # A decimal's digits are counted, because its own type may not hold the limit.
    whole_digits = f"length(ltrim(split_part(CAST({value} AS VARCHAR), '.', 1), '-0'))"
    too_large = f"""CASE WHEN typeof({value}) = 'DOUBLE'
        THEN abs(CAST({value} AS DOUBLE)) >= 1e{min(max_whole_digits, _MAX_DOUBLE_EXPONENT)}
        ELSE {whole_digits} > {max(max_whole_digits, 0)} END"""
    too_precise = is_not_a_multiple(value, Decimal(10) ** -max_places, operand.connection)
    return f"({too_large} OR {too_precise})"


def _breaks_timezone(operand: Operand, needs_zone: bool) -> str:
    """Test for a time that states no zone though it must, or states one though it must not."""
    return f"({operand.value} IS NOT NULL AND {operand.cell.zoned} <> {sql.literal(needs_zone)})"


def _breaks_multiple_of(operand: Operand, step: Decimal) -> str:
    """Test for a number that is not a multiple of the step. That is slow, and needless if its type rules one out."""
    if operand.exact_size:
        _, places = operand.exact_size
        if Fraction(1, 10**places) % Fraction(step) == 0:
            return "FALSE"
    return is_not_a_multiple(operand.value, step, operand.connection)


def _breaks_bound(comparison: str, operand: Operand, bound: Any) -> str:
    """Test for a value on the wrong side of a minimum or maximum. NaN and infinity break any bound."""
    value = operand.value
    is_beyond = _compare_exactly(value, [bound], lambda literals: f"{value} {comparison} {literals[0]}")
    return f"({is_beyond} OR NOT isfinite({value}))" if _may_be_float(operand.field, operand.sql_type) else is_beyond


def _breaks_size(comparison: str, operand: Operand, size: int) -> str:
    """Test for too few or too many characters, items or properties."""
    counted = f"{operand.value}['keys']" if operand.field.type == "object" else operand.value
    return f"length({counted}) {comparison} {sql.literal(int(size))}"


def _repeats_an_item(operand: Operand, _: bool) -> str:
    """Test for an array that holds an item twice. Nested and untyped items are compared as text."""
    members = operand.field.members
    if members and members[0].type not in (None, *NESTED_TYPES):
        item = Cell.from_struct("c['m0']")
        identity = f"CASE WHEN {item.value} IS NOT NULL THEN row({item.value}, {fine_digits_sql(members[0], item)}) END"
        repeats_exactly = has_duplicates(f"list_transform({operand.value}, lambda c: {identity})")
        return f"({has_duplicates(_list_items(operand, 'value'))} AND {repeats_exactly})"
    return has_duplicate_texts(_list_items(operand, "raw"), operand.connection)


def _breaks_dimensions(operand: Operand, dimensions: int) -> str:
    """Test for a vector of another length. A binary vector may pack eight dimensions into each element."""
    tests = [f"len({operand.value}) <> {int(dimensions)}"]
    if operand.field.options.get("elementType") == "binary":
        tests.append(f"len({operand.value}) * 8 <> {dimensions}")
    return f"({' AND '.join(tests)})"


def _is_not_normalized(operand: Operand, _: bool) -> str:
    """Test for a vector whose Euclidean length is not 1."""
    squares = f"list_transform({_list_items(operand, 'value')}, lambda x: CAST(x AS DOUBLE) ** 2)"
    return f"abs(sqrt(list_sum({squares})) - 1) > {formats.NORM_TOLERANCE}"


def _breaks_element_type(operand: Operand, element_type: str) -> str:
    """Test for a vector with an element that the element type cannot hold."""
    if element_type in formats.ELEMENT_RANGES:
        does_not_fit = f"{_is_outside('x', formats.ELEMENT_RANGES[element_type])} OR x <> trunc(x)"
    else:
        does_not_fit = f"abs(x) > {formats.ELEMENT_LIMITS[element_type]}"
    return f"len(list_filter({_list_items(operand, 'value')}, lambda x: {does_not_fit})) > 0"


def _list_items(operand: Operand, member: str) -> str:
    """Return SQL for the items of an array or vector, as the `value` or the `raw` text of their cells."""
    return f"list_transform({operand.value}, lambda c: c['m0']['{member}'])"


def _is_one_of(value: str, choices: Sequence[Any]) -> str:
    """Return SQL that is true where the value is among the choices, and null where it is null."""
    if not choices:
        return f"(CASE WHEN {value} IS NOT NULL THEN FALSE END)"
    if len(choices) <= _MAX_TEXTS_COMPARED_IN_TURN and all(isinstance(choice, str) for choice in choices):
        return f"(NOT ({' AND '.join(f'{value} <> {sql.literal(choice)}' for choice in choices)}))"
    return _compare_exactly(value, choices, lambda literals: f"({value} IN ({', '.join(literals)}))")


def _is_outside(value: str, bounds: tuple[int, int]) -> str:
    """Return SQL that is true where a number is outside an integer type's range."""
    low, high = bounds
    return f"({value} NOT BETWEEN {sql.literal(max(low, -_MAX_INTEGER))} AND {sql.literal(min(high, _MAX_INTEGER))})"


def _compare_exactly(value: str, constants: Sequence[Any], build_test: Callable[[list[str]], str]) -> str:
    """Return the test that `build_test` makes from the constants' SQL literals.

    DuckDB may be off by a bit when it turns a long decimal into a double, so a double gets literals of its own.
    """
    test = build_test([sql.literal(constant) for constant in constants])
    decimals = (constant for constant in constants if isinstance(constant, Decimal))
    if all(len(decimal.as_tuple().digits) <= MAX_EXACT_DOUBLE_DIGITS for decimal in decimals):
        return test
    test_of_doubles = build_test([f"CAST('{constant}' AS DOUBLE)" for constant in constants])
    return f"CASE WHEN typeof({value}) = 'DOUBLE' THEN {test_of_doubles} ELSE {test} END"


# By rule name. Each takes the field and the rule's argument.
PREDICATES: dict[str, Callable[[Operand, Any], str]] = {
    "type": _has_wrong_type,
    "physicalType": _does_not_fit,
    "required": _lacks_required,
    "enum": lambda operand, choices: f"NOT {_is_one_of(operand.value, choices)}",
    "pattern": lambda operand, source: f"NOT {matches_pattern(operand.value, source, operand.connection)}",
    "format": _breaks_format,
    "timezone": _breaks_timezone,
    "minimum": partial(_breaks_bound, "<"),
    "maximum": partial(_breaks_bound, ">"),
    "exclusiveMinimum": partial(_breaks_bound, "<="),
    "exclusiveMaximum": partial(_breaks_bound, ">="),
    "multipleOf": _breaks_multiple_of,
    "minLength": partial(_breaks_size, "<"),
    "maxLength": partial(_breaks_size, ">"),
    "minItems": partial(_breaks_size, "<"),
    "maxItems": partial(_breaks_size, ">"),
    "uniqueItems": _repeats_an_item,
    "minProperties": partial(_breaks_size, "<"),
    "maxProperties": partial(_breaks_size, ">"),
    "dimensions": _breaks_dimensions,
    "elementType": _breaks_element_type,
    "normalized": _is_not_normalized,
    "nullValues": lambda operand, _: operand.cell.null,
    "missingValues": _is_missing,
    "invalidValues": _is_invalid,
}
