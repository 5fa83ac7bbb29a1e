"""The ODCS comparison operators (`mustBe`, `mustBeLessThan` and so on), applied in exact arithmetic."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

from contract_ops.common.formatting import format_number

# Each operator's test of a value against its bounds, and its wording. The ends of a range are outside it.
OPERATORS: dict[str, tuple[Callable[..., bool], str]] = {
    "mustBe": (operator.eq, "{}"),
    "mustNotBe": (operator.ne, "anything but {}"),
    "mustBeGreaterThan": (operator.gt, "more than {}"),
    "mustBeGreaterOrEqualTo": (operator.ge, "at least {}"),
    "mustBeLessThan": (operator.lt, "less than {}"),
    "mustBeLessOrEqualTo": (operator.le, "at most {}"),
    "mustBeBetween": (lambda value, low, high: low < value < high, "between {} and {}"),
    "mustNotBeBetween": (lambda value, low, high: not low < value < high, "not between {} and {}"),
}


@dataclass(frozen=True)
class Limit:
    """The comparison that a rule's value must pass, such as `at most 5%`.

    Its repr is hashed into stored result ids, so neither the class nor a field may be renamed.
    """

    operator: str
    bounds: tuple[Decimal, ...]
    percent: bool = False

    def is_met_by(self, value: Fraction | int) -> bool:
        """Tell whether a value passes. For a limit in percent, the value must be a percentage too."""
        test, _ = OPERATORS[self.operator]
        return test(value, *map(Fraction, self.bounds))

    def is_excluded_endpoint(self, value: Fraction | int) -> bool:
        """Tell whether a value fails only because `mustBeBetween` excludes its two ends."""
        return self.operator == "mustBeBetween" and value in self.bounds

    def __str__(self) -> str:
        _, wording = OPERATORS[self.operator]
        unit = "%" if self.percent else ""
        return wording.format(*(format_number(bound) + unit for bound in self.bounds))


@dataclass(frozen=True)
class CombinedLimit(Limit):
    """Several comparisons that a rule's value must all pass, such as `more than 0 and at most 100`."""

    parts: tuple[Limit, ...] = ()

    @classmethod
    def of(cls, parts: Sequence[Limit]) -> CombinedLimit:
        """Return the combination of limits that have one unit. Its `bounds` are all of theirs."""
        bounds = tuple(bound for part in parts for bound in part.bounds)
        return cls("all", bounds, parts[0].percent, tuple(parts))

    def is_met_by(self, value: Fraction | int) -> bool:
        """Tell whether a value passes every part."""
        return all(part.is_met_by(value) for part in self.parts)

    def __str__(self) -> str:
        return " and ".join(map(str, self.parts))


NONE_ALLOWED = Limit("mustBe", (Decimal(0),))
