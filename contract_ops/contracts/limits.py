"""Read the operators of a quality rule (`mustBe`, `mustBeLessThan` and so on) and its `unit` into a `Limit`."""

from __future__ import annotations

from decimal import Decimal

from contract_ops.common.formatting import quote_value, suggest_alternative
from contract_ops.contracts.thresholds import OPERATORS, CombinedLimit, Limit
from contract_ops.contracts.yaml_reader import YamlMap

ANY_NUMBER_RULES = ("sql", "metric")  # they limit no count or share of rows, and their unit is only a label

_LOWER_LIMITS = ("mustBeGreaterThan", "mustBeGreaterOrEqualTo")
_UPPER_LIMITS = ("mustBeLessThan", "mustBeLessOrEqualTo")
_ROW_UNITS = ("rows", "row", "records", "count")
_PERCENT_UNITS = ("percent", "percentage", "%")


def list_operators(entry: YamlMap) -> list[str]:
    """Return the operators that a rule has, a lower limit before an upper one."""
    return [operator for operator in OPERATORS if operator in entry]


def has_one_limit(entry: YamlMap) -> bool:
    """Tell whether a rule has one operator, or a lower and an upper limit, as it must from ODCS 3.1 on."""
    match list_operators(entry):
        case [_]:
            return True
        case [first, second]:
            return first in _LOWER_LIMITS and second in _UPPER_LIMITS
    return False


def read_limit(entry: YamlMap, kind: str) -> Limit | None:
    """Return the limit that all of a rule's operators make, or None if it has none. Raise ValueError if it is wrong."""
    operators = list_operators(entry)
    if not operators:
        return None
    percent = _read_unit(entry, kind) in _PERCENT_UNITS
    limits = [Limit(operator, _read_bounds(entry, operator), percent) for operator in operators]
    return limits[0] if len(limits) == 1 else CombinedLimit.of(limits)


def _read_bounds(entry: YamlMap, operator: str) -> tuple[Decimal, ...]:
    """Return an operator's number, or the two ends of its range."""
    is_range = operator.endswith("Between")
    bounds = entry[operator] if is_range else [entry[operator]]
    if is_range and not (isinstance(bounds, list) and len(bounds) == 2):
        raise ValueError(f"'{operator}' must be a list of two numbers, like [1, 10]")
    if not all(isinstance(bound, int | Decimal) for bound in bounds):
        raise ValueError(f"'{operator}' must be a number, without quotes or a % sign")
    if list(bounds) != sorted(bounds):
        raise ValueError(f"'{operator}' takes the smaller number first")
    return tuple(map(Decimal, bounds))


def _read_unit(entry: YamlMap, kind: str) -> str:
    """Return the unit of the entry's limit, in lower case. Only a rule in SQL may have a unit of its own."""
    unit: str = entry.get("unit", "rows").lower()
    if kind not in ANY_NUMBER_RULES and unit not in (*_ROW_UNITS, *_PERCENT_UNITS):
        raise ValueError(f"unknown unit {quote_value(unit)}; {suggest_alternative(unit, ['rows', 'percent'])}")
    if kind == "rowCount" and unit not in _ROW_UNITS:
        raise ValueError("rowCount is counted in rows; remove 'unit'")
    return unit
