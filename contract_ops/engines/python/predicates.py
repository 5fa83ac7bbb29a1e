"""Each row rule as one Python predicate, which says what values break the rule.

`PREDICATES` has one for each row rule of the catalogue, and `engines/duckdb/predicates.py` has its twin in SQL. A null
or a value of the wrong type breaks only the rules that are about just that.
"""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable, Iterable, Sequence
from datetime import date
from decimal import Decimal
from functools import partial
from typing import Any

from contract_ops.contracts.model import NESTED_TYPES, NUMERIC_TYPES, TEMPORAL_TYPES
from contract_ops.contracts.physical_types import INTEGER_FORMATS, PhysicalType, integer_range
from contract_ops.engines.python import numbers
from contract_ops.engines.python.codegen import FastPath
from contract_ops.engines.python.fields import FieldValidator, Predicate
from contract_ops.engines.python.patterns import build_mismatch_predicate
from contract_ops.engines.python.values import to_canonical_text, to_plain, to_text
from contract_ops.rules import formats

_COMPARISONS = {">=": operator.ge, ">": operator.gt, "<=": operator.le, "<": operator.lt}
_UUID = re.compile(r"(?P<brace>\{)?-*(?:[0-9a-fA-F]-*){32}(?(brace)\})")  # what DuckDB casts to a UUID


def _lacks_required(_: FieldValidator, properties: Sequence[str] | None) -> Predicate:
    """Test for an object that lacks one of the properties, or for a null if the rule lists none."""
    if properties:
        return Predicate(lambda value, _: any(to_plain(value.get(key)) is None for key in properties))
    return Predicate(on_null=True)


def _is_missing(validator: FieldValidator, arguments: dict[str, Any]) -> Predicate:
    """Test for a null, a NaN, or a value that the contract lists as meaning "missing"."""
    texts = frozenset(arguments["texts"])
    values = _to_value_set(arguments["values"])
    is_number = validator.field.type == "number"

    def breaks(value: Any, raw: Any) -> bool:
        return (is_number and numbers.is_nan(value)) or to_text(raw) in texts or bool(values and value in values)

    return Predicate(breaks, on_null=True, breaks_untyped=lambda _, raw: to_text(raw) in texts)


def _is_invalid(validator: FieldValidator, arguments: dict[str, Any]) -> Predicate:
    """Test for a value that is not among `validValues`, or whose text does not match `pattern`."""
    if "pattern" not in arguments:
        return _is_not_one_of(arguments["validValues"])
    is_unlisted = _is_not_one_of(arguments["validValues"]).breaks if "validValues" in arguments else None
    is_unmatched = build_mismatch_predicate(arguments["pattern"]).breaks
    is_text = validator.field.type in ("string", None)
    assert is_unmatched

    def breaks(value: Any, raw: Any) -> bool:
        if is_unlisted and is_unlisted(value, raw):
            return True
        return is_unmatched(value if is_text else to_text(raw), raw)

    return Predicate(breaks)


def _breaks_format(validator: FieldValidator, name: str) -> Predicate:
    """Test for a value outside a date format, a number's width, or a string format such as `email`."""
    logical_type = validator.field.type
    if logical_type in TEMPORAL_TYPES:
        return Predicate(on_wrong_date_format=True)
    if logical_type == "integer":
        return _is_outside(integer_range(name))
    if logical_type == "number":
        limit = float(formats.FLOAT_LIMITS[name])
        return Predicate(lambda value, _: numbers.is_finite(value) and abs(float(numbers.to_decimal(value))) > limit)
    return _breaks_string_format(name)


def _breaks_string_format(name: str) -> Predicate:
    """Test for text that is not in a named format."""
    if name in formats.CODE_LISTS:
        return _is_not_one_of(formats.load_codes(name))
    matches = re.compile(formats.PATTERNS[name]).fullmatch
    max_length = formats.MAX_LENGTHS.get(name, math.inf)
    has_date = name in formats.FORMATS_WITH_DATE
    return Predicate(
        lambda value, _: len(value) > max_length or not matches(value) or (has_date and not _is_real_date(value))
    )


def _is_real_date(text: str) -> bool:
    """Return whether the `YYYY-MM-DD` at the start of the text is a day that exists."""
    year = int(text[:4]) or 400  # Python has no year 0, whose days are those of the year 400
    try:
        date(year, int(text[5:7]), int(text[8:10]))
    except ValueError:
        return False
    return True


def _does_not_fit(validator: FieldValidator, physical: PhysicalType) -> Predicate:
    """Test for a value beyond a physical type's length, range or precision."""
    kind, size = physical.kinds[0], physical.size
    if kind == "VARCHAR" and size is not None:
        return Predicate(lambda _, raw: len(to_text(raw)) > size)
    if validator.field.type == "string" and kind == "UUID":
        return Predicate(lambda value, _: not _UUID.fullmatch(value))
    if validator.field.type not in NUMERIC_TYPES:
        return Predicate()
    if kind in INTEGER_FORMATS:
        return _is_outside(integer_range(INTEGER_FORMATS[kind]))
    if kind == "DECIMAL" and size is not None:
        return _does_not_fit_decimal(size - physical.scale, physical.scale)
    return Predicate()


def _does_not_fit_decimal(max_whole_digits: int, max_places: int) -> Predicate:
    """Test for a number with too many digits before the point, or after it."""
    is_too_precise = numbers.build_multiple_test(Decimal(1).scaleb(-max_places))
    limit = 10 ** min(max(max_whole_digits, 0), numbers.MAX_EXPONENT)
    return Predicate(
        lambda value, raw: not -limit < value < limit or is_too_precise(value, raw),
        FastPath("{} < v < {} and not {}(v, v)", (-limit, limit, is_too_precise)),
    )


def _breaks_timezone(validator: FieldValidator, needs_zone: bool) -> Predicate:
    """Test for a time that states no zone though it must, or states one though it must not."""
    caster = validator.time_caster
    assert caster
    return Predicate(lambda _, raw: caster.states_zone(raw) != needs_zone)


def _breaks_bound(valid_side: str, validator: FieldValidator, bound: Any) -> Predicate:
    """Test for a value on the wrong side of a minimum or maximum. `valid_side` is a comparison, such as `>=`."""
    is_within = _COMPARISONS[valid_side]
    if validator.field.type not in NUMERIC_TYPES:
        return Predicate(lambda value, _: not is_within(value, bound))
    breaks = numbers.build_bound_test(is_within, bound)
    native_bound = numbers.from_decimal(bound)
    if isinstance(native_bound, Decimal):
        return Predicate(breaks)
    return Predicate(breaks, FastPath(f"v {valid_side} {{}}", (native_bound,)))


def _breaks_size(valid_side: str, validator: FieldValidator, size: int) -> Predicate:
    """Test for too few or too many characters, items or properties."""
    is_within = _COMPARISONS[valid_side]
    count = _count_properties if validator.field.type == "object" else len
    limit = int(size)
    return Predicate(
        lambda value, _: not is_within(count(value), limit), FastPath(f"len(v) {valid_side} {{}}", (limit,))
    )


def _count_properties(value: dict[str, Any]) -> int:
    """Count an object's properties that are not null."""
    return sum(to_plain(member) is not None for member in value.values())


def _repeats_an_item(validator: FieldValidator, _: bool) -> Predicate:
    """Test for an array that holds an item twice. Nested and untyped items are compared as text."""
    item = validator.members[0]
    to_comparable = to_canonical_text if item.field.type in (None, *NESTED_TYPES) else item.to_identity

    def breaks(value: Any, _: Any) -> bool:
        items = [to_comparable(raw) for raw in map(item.to_plain, value) if raw is not None]
        typed_items = [typed for typed in items if typed is not None]
        return len(set(typed_items)) < len(typed_items)

    return Predicate(breaks)


def _breaks_dimensions(validator: FieldValidator, dimensions: int) -> Predicate:
    """Test for a vector of another length. A binary vector may pack eight dimensions into each element."""
    may_be_packed = validator.field.options.get("elementType") == "binary"
    return Predicate(lambda value, _: len(value) != dimensions and not (may_be_packed and len(value) * 8 == dimensions))


def _is_not_normalized(_: FieldValidator, __: bool) -> Predicate:
    """Test for a vector whose Euclidean length is not 1."""
    return Predicate(lambda value, _: bool(value) and not abs(math.hypot(*value) - 1) <= formats.NORM_TOLERANCE)


def _breaks_element_type(_: FieldValidator, element_type: str) -> Predicate:
    """Test for a vector with an element that the element type cannot hold."""
    if element_type in formats.ELEMENT_RANGES:
        does_not_fit = _is_outside(formats.ELEMENT_RANGES[element_type]).breaks
        assert does_not_fit
        return Predicate(lambda value, _: any(does_not_fit(element, None) for element in value))
    limit = float(formats.ELEMENT_LIMITS[element_type])
    return Predicate(lambda value, _: not all(abs(float(element)) <= limit for element in value))


def _to_value_set(choices: Iterable[Any]) -> frozenset[Any]:
    """Return a contract's values in the form that typed values take, so that equal numbers are found equal."""
    return frozenset(numbers.from_decimal(choice) if isinstance(choice, Decimal) else choice for choice in choices)


def _is_not_one_of(choices: Iterable[Any]) -> Predicate:
    """Test for a value that is not among the choices."""
    allowed = _to_value_set(choices)
    return Predicate(lambda value, _: not allowed or value not in allowed, FastPath("v in {}", (allowed,)))


def _is_outside(bounds: tuple[int, int]) -> Predicate:
    """Test for a number that is not a whole one in an integer type's range."""
    low, high = bounds
    return Predicate(
        lambda value, _: not (low <= value <= high and value == int(value)),
        FastPath("type(v) is int and {} <= v <= {}", bounds),
    )


# By rule name. Each takes the field's validator and the rule's argument.
PREDICATES: dict[str, Callable[[FieldValidator, Any], Predicate]] = {
    "type": lambda *_: Predicate(on_wrong_type=True),
    "physicalType": _does_not_fit,
    "required": _lacks_required,
    "enum": lambda _, choices: _is_not_one_of(choices),
    "pattern": lambda _, source: build_mismatch_predicate(source),
    "format": _breaks_format,
    "timezone": _breaks_timezone,
    "minimum": partial(_breaks_bound, ">="),
    "maximum": partial(_breaks_bound, "<="),
    "exclusiveMinimum": partial(_breaks_bound, ">"),
    "exclusiveMaximum": partial(_breaks_bound, "<"),
    "multipleOf": lambda _, step: Predicate(numbers.build_multiple_test(step)),
    "minLength": partial(_breaks_size, ">="),
    "maxLength": partial(_breaks_size, "<="),
    "minItems": partial(_breaks_size, ">="),
    "maxItems": partial(_breaks_size, "<="),
    "uniqueItems": _repeats_an_item,
    "minProperties": partial(_breaks_size, ">="),
    "maxProperties": partial(_breaks_size, "<="),
    "dimensions": _breaks_dimensions,
    "elementType": _breaks_element_type,
    "normalized": _is_not_normalized,
    "nullValues": lambda *_: Predicate(on_null=True),
    "missingValues": _is_missing,
    "invalidValues": _is_invalid,
}
