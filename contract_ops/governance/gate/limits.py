"""Decide whether one limit on a metric accepts a value that another rejects."""

from __future__ import annotations

from fractions import Fraction
from itertools import pairwise

from contract_ops.contracts.limits import ANY_NUMBER_RULES
from contract_ops.contracts.thresholds import Limit


def admits_more(limit: Limit, other: Limit, rule_kind: str) -> bool:
    """Return whether some value of a rule's metric meets `limit` but not `other`.

    A count and a percentage can be compared only at zero, so between those any other bound may admit more.
    """
    if limit.percent != other.percent and rule_kind not in ANY_NUMBER_RULES:
        return _admits_more_in_other_unit(limit, other)
    values = _values_around_bounds(limit, other)
    if rule_kind not in ANY_NUMBER_RULES:
        values = _possible_values(values, limit.percent)
    return any(limit.is_met_by(value) and not other.is_met_by(value) for value in values)


def _admits_more_in_other_unit(limit: Limit, other: Limit) -> bool:
    """Return whether a count may meet its limit where a percentage does not meet the other, or the reverse."""
    passes_at_zero = limit.is_met_by(0) or limit.percent  # with no rows, a percentage is skipped
    if any(limit.bounds) or (passes_at_zero and not other.is_met_by(0)):
        return True
    return limit.is_met_by(1) and (any(other.bounds) or not other.is_met_by(1))


def _values_around_bounds(first: Limit, second: Limit) -> list[Fraction]:
    """Return the bounds of two limits, and values between and beyond them.

    Limits are made of intervals, so if two limits disagree on any value, they disagree on one of these.
    """
    bounds = sorted({Fraction(bound) for bound in (*first.bounds, *second.bounds)} | {Fraction(0)})
    midpoints = [(low + high) / 2 for low, high in pairwise(bounds)]
    return [*bounds, bounds[0] - 1, bounds[-1] + 1, *midpoints]


def _possible_values(values: list[Fraction], percent: bool) -> list[Fraction]:
    """Return the values at or near these that a metric can take: none is negative, and counts are whole."""
    if not percent:
        values = [Fraction(int(value) + offset) for value in values for offset in (-1, 0, 1)]
    return [value for value in values if value >= 0]
