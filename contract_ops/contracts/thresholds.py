"""The ODCS comparison operators, applied exactly."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

from contract_ops.common.formatting import format_number

# Each operator's test, and its wording.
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
    operator: str
    bounds: tuple[Decimal, ...]
    percent: bool = False

    def is_met_by(self, value: Fraction | int) -> bool:
        return OPERATORS[self.operator][0](value, *map(Fraction, self.bounds))

    def is_excluded_endpoint(self, value: Fraction | int) -> bool:
        return self.operator == "mustBeBetween" and value in self.bounds

    def __str__(self) -> str:
        return OPERATORS[self.operator][1].format(*(format_number(b) + "%" * self.percent for b in self.bounds))


NONE_ALLOWED = Limit("mustBe", (Decimal(0),))
