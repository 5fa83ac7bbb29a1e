"""Each row rule as one SQL predicate, true where a cell breaks it. Counting and sampling both use it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from decimal import Decimal
from itertools import count
from typing import Any

import duckdb

from contract_ops import sql
from contract_ops.contracts.model import NESTED, NUMERIC, TEMPORAL, Field
from contract_ops.contracts.physical import INTEGER_BITS, PhysicalType, integer_range
from contract_ops.engine.raw import Cell
from contract_ops.rules import formats
from contract_ops.rules.ecma import MATCH_SECONDS, Pattern, compile_pattern
from contract_ops.rules.rule import Rule

_BREAKS = {"minimum": "<", "exclusiveMinimum": "<=", "maximum": ">", "exclusiveMaximum": ">="}
_SIZES = {
    "minLength": "<",
    "maxLength": ">",
    "minItems": "<",
    "maxItems": ">",
    "minProperties": "<",
    "maxProperties": ">",
}
_EXACT_IN_A_DOUBLE = 15  # digits
_EXACT = "DECIMAL(38, 18)"
_NORM_TOLERANCE = 0.01  # half-precision vectors miss length 1 by nearly this much
_ELEMENT_LIMITS = {
    "float16": "65504",
    "bfloat16": "3.39e38",
    "float32": "3.4028235e38",
    "float64": "1.7976931348623157e308",
}
_ELEMENT_RANGES = {"int8": (-128, 127), "uint8": (0, 255), "binary": (0, 255)}

_serial = count()


def breaks(rule: Rule, cell: Cell, connection: duckdb.DuckDBPyConnection) -> str:
    """Null counts as false: a null or a value of the wrong type breaks only the rules that are about just that."""
    field, argument = rule.field, rule.argument
    assert field
    value = cell.raw if field.type is None else cell.value
    match rule.name:
        case "type":
            return f"({cell.wrong} AND NOT {cell.misspelt})"
        case "required" if argument:
            return f"NOT list_has_all({value}['keys'], {sql.array(argument)})"
        case "required" | "nullValues":
            return cell.null
        case "missingValues":
            texts, values = sql.among(cell.raw, argument["texts"]), _among(value, argument["values"])
            return f"({cell.null} OR {texts} OR {values})"
        case "enum":
            return f"NOT {_among(value, argument)}"
        case "pattern":
            return f"NOT {_found(argument, value, connection)}"
        case "invalidValues":
            return _invalid(field, cell, value, argument, connection)
        case "format":
            return _format(field, cell, argument)
        case "physicalType":
            return _does_not_fit(field, value, argument)
        case "timezone":
            return f"({value} IS NOT NULL AND {cell.zoned} <> {sql.literal(argument)})"
        case "multipleOf":
            return _not_a_multiple(value, argument)
        case name if name in _BREAKS:
            return _beyond(field, value, _BREAKS[name], argument)
        case name if name in _SIZES:
            sized = f"{value}['keys']" if field.type == "object" else value
            return f"length({sized}) {_SIZES[name]} {sql.literal(int(argument))}"
    return _collection(rule.name, field, value, argument)


def _exactly(value: str, numbers: Sequence[Any], test: Callable[[list[str]], str]) -> str:
    """DuckDB may be off by a bit when it turns a long decimal into a double, so a double gets its own literals."""
    plain = test([sql.literal(number) for number in numbers])
    if not any(isinstance(n, Decimal) and len(n.as_tuple().digits) > _EXACT_IN_A_DOUBLE for n in numbers):
        return plain
    doubles = test([f"CAST('{number}' AS DOUBLE)" for number in numbers])
    return f"CASE WHEN typeof({value}) = 'DOUBLE' THEN {doubles} ELSE {plain} END"


def _among(value: str, options: Sequence[Any]) -> str:
    if not options:
        return f"(CASE WHEN {value} IS NOT NULL THEN FALSE END)"
    return _exactly(value, options, lambda literals: f"({value} IN ({', '.join(literals)}))")


def _beyond(field: Field, value: str, operator: str, bound: Any) -> str:
    beyond = _exactly(value, [bound], lambda literals: f"{value} {operator} {literals[0]}")
    return f"({beyond} OR NOT isfinite({value}))" if field.type == "number" else beyond


def _outside(value: str, ends: tuple[int, int]) -> str:
    low, high = max(ends[0], -(2**127) + 1), min(ends[1], 2**127 - 1)  # no wider value is read as an integer
    return f"({value} NOT BETWEEN {sql.literal(low)} AND {sql.literal(high)})"


def _not_a_multiple(value: str, step: Decimal) -> str:
    """By a value's decimal digits, which for a float are the shortest that identify it."""
    exact = f"try_cast(CAST({value} AS VARCHAR) AS {_EXACT})"
    too_fine = f"({exact} = 0 AND {value} <> 0) OR regexp_matches(CAST({value} AS VARCHAR), '[.][0-9]{{18}}0*[1-9]')"
    return f"""CASE WHEN NOT isfinite({value}) OR {too_fine} THEN TRUE
        WHEN {exact} IS NOT NULL THEN {exact} % CAST('{step:f}' AS {_EXACT}) <> 0
        ELSE {value} % {sql.literal(step)} <> 0 END"""


def _invalid(
    field: Field, cell: Cell, value: str, argument: dict[str, Any], connection: duckdb.DuckDBPyConnection
) -> str:
    tests = [f"NOT {_among(value, argument['validValues'])}"] if "validValues" in argument else []
    if "pattern" in argument:
        text = value if field.type in ("string", None) else f"CASE WHEN {cell.value} IS NOT NULL THEN {cell.raw} END"
        tests.append(f"NOT {_found(argument['pattern'], text, connection)}")
    return f"({' OR '.join(tests)})"


def _format(field: Field, cell: Cell, name: str) -> str:
    value = cell.value
    if field.type in TEMPORAL:
        return cell.misspelt
    if field.type == "integer":
        return _outside(value, integer_range(name))
    if field.type == "number":
        return f"(isfinite({value}) AND abs({value}) > {formats.FLOAT_LIMITS[name]})"
    if name in formats.CODE_LISTS:
        return f"NOT {sql.among(value, formats.codes(name))}"
    too_long = f" OR length({value}) > {formats.LONGEST[name]}" if name in formats.LONGEST else ""
    no_such_day = (
        f" OR ({value} IS NOT NULL AND try_cast(left({value}, 10) AS DATE) IS NULL)" if name in formats.DATED else ""
    )
    return f"(NOT {sql.matches(value, formats.PATTERNS[name])}{too_long}{no_such_day})"


def _does_not_fit(field: Field, value: str, physical: PhysicalType) -> str:
    """What the values can show even where the file has no types: a length, a range, a precision."""
    kind = physical.kinds[0]
    if field.type == "string" and kind == "VARCHAR" and physical.size is not None:
        return f"length({value}) > {physical.size}"
    if field.type in NUMERIC and kind in INTEGER_BITS:
        return f"({_outside(value, integer_range(INTEGER_BITS[kind]))} OR {value} <> trunc({value}))"
    if field.type in NUMERIC and kind == "DECIMAL" and physical.size is not None:
        limit = sql.literal(Decimal(10) ** (physical.size - physical.scale))
        return f"(abs({value}) >= {limit} OR {_not_a_multiple(value, Decimal(10) ** -min(physical.scale, 18))})"
    return "FALSE"


def _collection(name: str, field: Field, value: str, argument: Any) -> str:
    member = "raw" if not field.members or field.members[0].type in (None, *NESTED) else "value"
    items = f"list_transform({value}, lambda c: c['m0']['{member if field.type == 'array' else 'value'}'])"
    if name == "uniqueItems":
        return f"list_unique({items}) < list_count({items})"
    if name == "dimensions":
        packed = f" AND len({value}) * 8 <> {argument}" if field.options.get("elementType") == "binary" else ""
        return f"(len({value}) <> {int(argument)}{packed})"
    if name == "normalized":
        return f"abs(sqrt(list_sum(list_transform({items}, lambda x: CAST(x AS DOUBLE) ** 2))) - 1) > {_NORM_TOLERANCE}"
    if argument in _ELEMENT_RANGES:
        misfit = f"{_outside('x', _ELEMENT_RANGES[argument])} OR x <> trunc(x)"
    else:
        misfit = f"abs(x) > {_ELEMENT_LIMITS[argument]}"
    return f"len(list_filter({items}, lambda x: {misfit})) > 0"


def _found(source: str, text: str, connection: duckdb.DuckDBPyConnection) -> str:
    """In linear time by RE2 where it can; otherwise by backtracking, under a time limit."""
    pattern = compile_pattern(source)
    if pattern.linear is not None:
        try:
            connection.execute(f"SELECT regexp_matches('', {sql.literal(pattern.linear)})")
            return f"regexp_matches({text}, {sql.literal(pattern.linear)})"
        except duckdb.Error:
            pass
    function = f"matches_pattern_{next(_serial)}"
    connection.create_function(function, _backtracking(pattern), ["VARCHAR"], "BOOLEAN", type="arrow")  # type: ignore[call-overload]
    return f"{function}({text})"


def _backtracking(pattern: Pattern) -> Callable[[Any], Any]:
    import pyarrow as pa

    def found(texts: Any) -> Any:
        try:
            return pa.array([pattern.found_in(text) for text in texts.to_pylist()], pa.bool_())
        except TimeoutError:
            raise TimeoutError(f"the pattern took over {MATCH_SECONDS:g} s on one value; simplify it") from None

    return found
