"""Each row rule as one Python test of a typed value: the twin of the engine's SQL predicate."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable, Iterable
from datetime import date
from decimal import Decimal
from typing import Any

from contract_ops.contracts.model import NESTED_TYPES, NUMERIC_TYPES, TEMPORAL_TYPES, Field
from contract_ops.contracts.physical_types import INTEGER_FORMATS, PhysicalType, integer_range
from contract_ops.engines.python import numbers
from contract_ops.engines.python.casting import Cell, Test
from contract_ops.engines.python.codegen import Inlined
from contract_ops.engines.python.patterns import not_found
from contract_ops.engines.python.values import identity, plain, text
from contract_ops.rules import formats
from contract_ops.rules.rule import Rule

_KEEPS = {
    "minimum": (operator.ge, "v >= {}"),
    "exclusiveMinimum": (operator.gt, "v > {}"),
    "maximum": (operator.le, "v <= {}"),
    "exclusiveMaximum": (operator.lt, "v < {}"),
}
_LEAST, _MOST = ("minLength", "minItems", "minProperties"), ("maxLength", "maxItems", "maxProperties")
_UUID = re.compile(r"(?P<brace>\{)?-*(?:[0-9a-fA-F]-*){32}(?(brace)\})").fullmatch


def attach(rule: Rule, place: int, cell: Cell) -> None:
    """A null or a value of the wrong type breaks only the rules that are about just that."""
    if rule.name == "type":
        cell.if_wrong.append(place)
    elif rule.name == "nullValues" or (rule.name == "required" and not rule.argument):
        cell.if_null.append(place)
    elif rule.name == "missingValues":
        texts, values = frozenset(rule.argument["texts"]), _choices(rule.argument["values"])
        cell.if_null.append(place)
        cell.text_tests.append((lambda _, raw: text(raw) in texts, place))
        cell.add(lambda value, raw: text(raw) in texts or bool(values and value in values), place)
    elif rule.name == "format" and cell.field.type in TEMPORAL_TYPES:
        cell.if_misspelt.append(place)
    elif test := _test(rule.name, rule.argument, cell):
        cell.add(test, place)


def _test(name: str, argument: Any, cell: Cell) -> Test | Inlined | None:
    """None where no value can break the rule."""
    field, times = cell.field, cell.times
    match name:
        case "required":
            return lambda value, _: any(plain(value.get(key)) is None for key in argument)
        case "enum":
            return _not_among(argument)
        case "pattern":
            return not_found(argument)
        case "invalidValues":
            return _invalid(field, argument)
        case "format":
            return _format(field, argument)
        case "physicalType":
            return _does_not_fit(field, argument)
        case "timezone" if times:
            return lambda _, raw: times.states_zone(raw) != argument
        case "multipleOf":
            return numbers.not_a_multiple(argument)
        case _ if name in _KEEPS:
            return _beyond(field, *_KEEPS[name], argument)
        case _ if name in (*_LEAST, *_MOST):
            size, limit = _set_members if field.type == "object" else len, int(argument)
            if name in _LEAST:
                return Inlined(lambda value, _: size(value) < limit, "len(v) >= {}", (limit,))
            return Inlined(lambda value, _: size(value) > limit, "len(v) <= {}", (limit,))
        case "uniqueItems":
            return _repeats(cell.members[0])
    return _vector(name, field, argument)


def _choices(options: Iterable[Any]) -> frozenset[Any]:
    return frozenset(numbers.from_decimal(option) if isinstance(option, Decimal) else option for option in options)


def _not_among(options: Iterable[Any]) -> Inlined:
    choices = _choices(options)
    return Inlined(lambda value, _: not choices or value not in choices, "v in {}", (choices,))


def _beyond(field: Field, keeps: Callable[[Any, Any], bool], passes: str, bound: Any) -> Test | Inlined:
    if field.type not in NUMERIC_TYPES:
        return lambda value, _: not keeps(value, bound)
    breaks, near = numbers.beyond(keeps, bound), numbers.from_decimal(bound)
    return breaks if isinstance(near, Decimal) else Inlined(breaks, passes, (near,))


def _outside(ends: tuple[int, int]) -> Inlined:
    """Of the whole numbers in a range."""
    low, high = ends
    return Inlined(
        lambda value, _: not (low <= value <= high and value == int(value)), "type(v) is int and {} <= v <= {}", ends
    )


def _set_members(value: dict[str, Any]) -> int:
    return sum(plain(member) is not None for member in value.values())


def _invalid(field: Field, argument: dict[str, Any]) -> Test | Inlined:
    unlisted = _not_among(argument["validValues"]) if "validValues" in argument else None
    if unlisted and "pattern" not in argument:
        return unlisted
    unmatched, is_text = not_found(argument["pattern"]).breaks, field.type in ("string", None)
    return lambda value, raw: (
        bool(unlisted and unlisted.breaks(value, raw)) or unmatched(value if is_text else text(raw), raw)
    )


def _format(field: Field, name: str) -> Test | Inlined:
    if field.type == "integer":
        return _outside(integer_range(name))
    if field.type == "number":
        limit = float(formats.FLOAT_LIMITS[name])
        return lambda value, _: numbers.is_finite(value) and abs(float(numbers.digits(value))) > limit
    if name in formats.CODE_LISTS:
        return _not_among(formats.load_codes(name))
    matches, longest = re.compile(formats.PATTERNS[name]).fullmatch, formats.MAX_LENGTHS.get(name, math.inf)
    dated = name in formats.FORMATS_WITH_DATE
    return lambda value, _: len(value) > longest or not matches(value) or (dated and _no_such_day(value))


def _no_such_day(value: str) -> bool:
    try:
        date(int(value[:4]) or 400, int(value[5:7]), int(value[8:10]))  # the year 0 has the days of the year 400
    except ValueError:
        return True
    return False


def _does_not_fit(field: Field, physical: PhysicalType) -> Test | Inlined | None:
    kind, size = physical.kinds[0], physical.size
    if kind == "VARCHAR" and size is not None:
        return lambda _, raw: len(text(raw)) > size
    if field.type == "string" and kind == "UUID":
        return lambda value, _: not _UUID(value)
    if field.type in NUMERIC_TYPES and kind in INTEGER_FORMATS:
        return _outside(integer_range(INTEGER_FORMATS[kind]))
    if field.type in NUMERIC_TYPES and kind == "DECIMAL" and size is not None:
        too_fine = numbers.not_a_multiple(Decimal(1).scaleb(-physical.scale))
        limit = 10 ** min(max(size - physical.scale, 0), numbers.MAX_EXPONENT)
        return Inlined(
            lambda value, raw: not -limit < value < limit or too_fine(value, raw),
            "{} < v < {} and not {}(v, v)",
            (-limit, limit, too_fine),
        )
    return None


def _repeats(item: Cell) -> Test:
    read = identity if item.field.type in (None, *NESTED_TYPES) else item.read

    def breaks(value: Any, _: Any) -> bool:
        items = [each for raw in map(item.prepared, value) if raw is not None and (each := read(raw)) is not None]
        return len(set(items)) < len(items)

    return breaks


def _vector(name: str, field: Field, argument: Any) -> Test:
    if name == "dimensions":
        size, packed = int(argument), field.options.get("elementType") == "binary"
        return lambda value, _: len(value) != size and not (packed and len(value) * 8 == size)
    if name == "normalized":
        return lambda value, _: bool(value) and not abs(math.hypot(*value) - 1) <= formats.NORM_TOLERANCE
    if argument in formats.ELEMENT_RANGES:
        misfit = _outside(formats.ELEMENT_RANGES[argument]).breaks
        return lambda value, _: any(misfit(component, None) for component in value)
    limit = float(formats.ELEMENT_LIMITS[argument])
    return lambda value, _: not all(abs(float(component)) <= limit for component in value)
