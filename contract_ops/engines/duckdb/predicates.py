"""Each row rule as one SQL predicate, true where a cell breaks it. Counting and sampling both use it."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from fractions import Fraction
from itertools import count
from typing import Any

import duckdb

from contract_ops.common import sql
from contract_ops.contracts.model import NESTED_TYPES, NUMERIC_TYPES, TEMPORAL_TYPES, Field
from contract_ops.contracts.physical_types import INTEGER_FORMATS, PhysicalType, integer_range
from contract_ops.engines.duckdb.casting.expressions import Cell
from contract_ops.rules import formats
from contract_ops.rules.ecma_regex import MATCH_TIMEOUT_SECONDS, CompiledPattern, compile_pattern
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
_EXACT_WHOLE, _EXACT_PLACES = 20, 18
_EXACT = f"DECIMAL({_EXACT_WHOLE + _EXACT_PLACES}, {_EXACT_PLACES})"
_FITS_EXACT = f"-?[0-9]{{1,{_EXACT_WHOLE}}}(?:[.][0-9]{{1,{_EXACT_PLACES}}})?"
_WIDEST = 308  # digits before the point, in a double

_serial = count()


def violation_predicate(rule: Rule, cell: Cell, connection: duckdb.DuckDBPyConnection, held_as: str) -> str:
    """Null counts as false: a null or a value of the wrong type breaks only the rules that are about just that.

    `held_as` is the DuckDB type of the cell's value, if it is known.
    """
    field, argument = rule.field, rule.argument
    assert field
    if _is_assured(rule, held_as):
        return "FALSE"
    value = cell.raw if field.type is None else cell.value
    match rule.name:
        case "type":
            return f"({cell.wrong_type} AND NOT {cell.misspelt})"
        case "required" if argument:
            return f"NOT list_has_all({value}['keys'], {sql.array(argument)})"
        case "required" | "nullValues":
            return cell.null
        case "missingValues":
            texts, values = sql.in_list(cell.raw, argument["texts"]), _among(value, argument["values"])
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
            return _does_not_fit(field, cell, argument, connection)
        case "timezone":
            return f"({value} IS NOT NULL AND {cell.zoned} <> {sql.literal(argument)})"
        case "multipleOf":
            return _not_a_multiple(value, argument, connection)
        case name if name in _BREAKS:
            beyond = _exactly(value, [argument], lambda literals: f"{value} {_BREAKS[name]} {literals[0]}")
            is_finite = field.type != "number" or held_as.startswith(("DECIMAL", "BIGINT"))
            return beyond if is_finite else f"({beyond} OR NOT isfinite({value}))"
        case name if name in _SIZES:
            sized = f"{value}['keys']" if field.type == "object" else value
            return f"length({sized}) {_SIZES[name]} {sql.literal(int(argument))}"
    return _collection(rule.name, field, value, argument, connection)


def _is_assured(rule: Rule, held_as: str) -> bool:
    """Whether every value of this DuckDB type keeps a rule that would be slow to test."""
    sized = re.fullmatch(r"DECIMAL\(([0-9]+), ?([0-9]+)\)", held_as)
    if not (sized or held_as == "BIGINT") or rule.field is None or rule.field.type not in NUMERIC_TYPES:
        return False
    digits, places = map(int, sized.groups()) if sized else (19, 0)
    if rule.name == "multipleOf":
        return Fraction(1, 10**places) % Fraction(rule.argument) == 0
    if rule.name == "physicalType" and rule.argument.kinds[0] == held_as == "BIGINT":
        return True
    if rule.name == "physicalType" and rule.argument.kinds[0] == "DECIMAL" and rule.argument.size is not None:
        return bool(places <= rule.argument.scale and digits - places <= rule.argument.size - rule.argument.scale)
    return False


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


def _outside(value: str, ends: tuple[int, int]) -> str:
    low, high = max(ends[0], -(2**127) + 1), min(ends[1], 2**127 - 1)  # no wider value is read as an integer
    return f"({value} NOT BETWEEN {sql.literal(low)} AND {sql.literal(high)})"


def _not_a_multiple(value: str, step: Decimal, connection: duckdb.DuckDBPyConnection) -> str:
    """By a value's decimal digits, which for a float are the shortest that identify it."""
    text, exact_step = f"CAST({value} AS VARCHAR)", Fraction(step)
    slow = _in_python(lambda digits: Fraction(digits) % exact_step != 0, connection)
    fits = step.adjusted() < _EXACT_WHOLE and (exact_step * 10**_EXACT_PLACES).denominator == 1
    fast = f"WHEN {sql.full_match(text, _FITS_EXACT)} THEN CAST({text} AS {_EXACT}) % CAST('{step:f}' AS {_EXACT}) <> 0"
    return f"""CASE WHEN NOT isfinite({value}) THEN TRUE {fast if fits else ""}
        WHEN {value} IS NOT NULL THEN {slow}({text}) END"""


def _too_wide(value: str, digits: int) -> str:
    """Before the point. A decimal's digits are counted, because its type may not hold the limit."""
    whole = f"ltrim(split_part(CAST({value} AS VARCHAR), '.', 1), '-0')"
    as_double = f"abs(CAST({value} AS DOUBLE)) >= 1e{min(digits, _WIDEST)}"
    return f"CASE WHEN typeof({value}) = 'DOUBLE' THEN {as_double} ELSE length({whole}) > {max(digits, 0)} END"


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
    if field.type in TEMPORAL_TYPES:
        return cell.misspelt
    if field.type == "integer":
        return _outside(value, integer_range(name))
    if field.type == "number":
        return f"(isfinite({value}) AND abs({value}) > {formats.FLOAT_LIMITS[name]})"
    if name in formats.CODE_LISTS:
        return f"NOT {sql.in_list(value, formats.load_codes(name))}"
    too_long = f" OR length({value}) > {formats.MAX_LENGTHS[name]}" if name in formats.MAX_LENGTHS else ""
    no_such_day = (
        f" OR ({value} IS NOT NULL AND try_cast(left({value}, 10) AS DATE) IS NULL)"
        if name in formats.FORMATS_WITH_DATE
        else ""
    )
    return f"(NOT {sql.full_match(value, formats.PATTERNS[name])}{too_long}{no_such_day})"


def _does_not_fit(field: Field, cell: Cell, physical: PhysicalType, connection: duckdb.DuckDBPyConnection) -> str:
    """What the values can show even where the file has no types: a length, a range, a precision."""
    kind, value = physical.kinds[0], cell.value
    if kind == "VARCHAR" and physical.size is not None:
        return f"({value} IS NOT NULL AND length({cell.raw}) > {physical.size})"
    if field.type == "string" and kind == "UUID":
        return f"({value} IS NOT NULL AND try_cast({value} AS UUID) IS NULL)"
    if field.type in NUMERIC_TYPES and kind in INTEGER_FORMATS:
        return f"({_outside(value, integer_range(INTEGER_FORMATS[kind]))} OR {value} <> trunc({value}))"
    if field.type in NUMERIC_TYPES and kind == "DECIMAL" and physical.size is not None:
        too_fine = _not_a_multiple(value, Decimal(10) ** -physical.scale, connection)
        return f"({_too_wide(value, physical.size - physical.scale)} OR {too_fine})"
    return "FALSE"


def _collection(name: str, field: Field, value: str, argument: Any, connection: duckdb.DuckDBPyConnection) -> str:
    member = "raw" if not field.members or field.members[0].type in (None, *NESTED_TYPES) else "value"
    items = f"list_transform({value}, lambda c: c['m0']['{member if field.type == 'array' else 'value'}'])"
    if name == "uniqueItems":
        return _repeats_as_text(items, connection) if member == "raw" else _repeats(items)
    if name == "dimensions":
        packed = f" AND len({value}) * 8 <> {argument}" if field.options.get("elementType") == "binary" else ""
        return f"(len({value}) <> {int(argument)}{packed})"
    if name == "normalized":
        length = f"sqrt(list_sum(list_transform({items}, lambda x: CAST(x AS DOUBLE) ** 2)))"
        return f"abs({length} - 1) > {formats.NORM_TOLERANCE}"
    if argument in formats.ELEMENT_RANGES:
        misfit = f"{_outside('x', formats.ELEMENT_RANGES[argument])} OR x <> trunc(x)"
    else:
        misfit = f"abs(x) > {formats.ELEMENT_LIMITS[argument]}"
    return f"len(list_filter({items}, lambda x: {misfit})) > 0"


def _repeats(items: str) -> str:
    return f"list_unique({items}) < list_count({items})"


def _repeats_as_text(items: str, connection: duckdb.DuckDBPyConnection) -> str:
    """JSON objects are equal whatever the order of their keys."""

    def repeats(listed: str) -> bool:
        texts = [_keys_in_order(text) for text in json.loads(listed) if text is not None]
        return len(set(texts)) < len(texts)

    objects = f"""len(list_filter({items}, lambda x: contains(x, '{{"'))) > 1"""
    slow = f"{_in_python(repeats, connection)}(CAST(to_json({items}) AS VARCHAR))"
    return f"CASE WHEN {objects} THEN {slow} ELSE {_repeats(items)} END"


def _keys_in_order(text: str) -> str:
    try:
        return json.dumps(json.loads(text), sort_keys=True)
    except (ValueError, RecursionError):
        return text


def _found(source: str, text: str, connection: duckdb.DuckDBPyConnection) -> str:
    """In linear time by RE2 where it can; otherwise by backtracking, under a time limit."""
    pattern = compile_pattern(source)
    if pattern.re2_source is not None:
        try:
            connection.execute(f"SELECT regexp_matches('', {sql.literal(pattern.re2_source)})").fetchall()
            return f"regexp_matches({text}, {sql.literal(pattern.re2_source)})"
        except duckdb.Error:
            pass
    return f"{_in_python(_backtracking(pattern), connection)}({text})"


def _backtracking(pattern: CompiledPattern) -> Callable[[str], bool]:
    def found(text: str) -> bool:
        try:
            return pattern.is_found_in(text)
        except TimeoutError:
            raise TimeoutError(f"the pattern took over {MATCH_TIMEOUT_SECONDS:g} s on one value; simplify it") from None

    return found


def _in_python(test: Callable[[str], bool], connection: duckdb.DuckDBPyConnection) -> str:
    """The name of a new SQL function, for a test of text that DuckDB cannot make."""
    import pyarrow as pa

    def tested(texts: Any) -> Any:
        return pa.array(map(test, texts.to_pylist()), pa.bool_())

    function = f"python_test_{next(_serial)}"
    connection.create_function(function, tested, ["VARCHAR"], "BOOLEAN", type="arrow")  # type: ignore[call-overload]
    return function
