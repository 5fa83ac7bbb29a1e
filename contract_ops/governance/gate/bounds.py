"""Compare the range of a field's values, whether its ends are given as inclusive or as exclusive."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from contract_ops.contracts.model import Field
from contract_ops.governance.gate import change_types
from contract_ops.governance.gate.change_types import ChangeType, Difference


class RangeEnd(NamedTuple):
    """The two options that can bound a range at one end, and the direction in which they tighten."""

    inclusive: str
    exclusive: str
    inwards: int


RANGE_ENDS = (RangeEnd("minimum", "exclusiveMinimum", 1), RangeEnd("maximum", "exclusiveMaximum", -1))

# A value, and -1, 0 or 1 for a range that ends just below it, on it or just above it. These sort as the ends do.
_Position = tuple[Any, int]


def compare_bounds(old: Field, new: Field) -> Iterator[Difference]:
    """Yield one change for each end of a field's range that has moved."""
    are_integers = old.type == new.type == "integer"
    for end in RANGE_ENDS:
        before, after = _list_positions(old, end, are_integers), _list_positions(new, end, are_integers)
        if change_type := _classify_move(before, after, end):
            yield change_type, f"{end.inclusive} went from {_describe_end(old, end)} to {_describe_end(new, end)}"


def _list_positions(field: Field, end: RangeEnd, are_integers: bool) -> list[_Position]:
    """Return where each of a field's options ends its range. Among integers, "more than 0" is "at least 1"."""
    positions = []
    if (bound := field.options.get(end.inclusive)) is not None:
        positions.append((bound, 0))
    if (bound := field.options.get(end.exclusive)) is not None:
        is_whole = are_integers and bound == int(bound)
        positions.append((int(bound) + end.inwards, 0) if is_whole else (bound, end.inwards))
    return positions


def _classify_move(before: list[_Position], after: list[_Position], end: RangeEnd) -> ChangeType | None:
    """Return how the strictest bound at one end has moved, or None if it has not."""
    if before == after:
        return None
    if not before or not after:
        return change_types.CONSTRAINT_LOOSENED if before else change_types.CONSTRAINT_TIGHTENED
    strictest = max if end.inwards > 0 else min
    try:
        if strictest(before) == strictest(after):
            return None
        is_tighter = strictest(before + after) in after
    except TypeError:  # the field's type changed too, so the values cannot be compared
        return change_types.CONSTRAINT_CHANGED
    return change_types.CONSTRAINT_TIGHTENED if is_tighter else change_types.CONSTRAINT_LOOSENED


def _describe_end(field: Field, end: RangeEnd) -> str:
    """Return the bounds at one end of a field's range, such as `0 (exclusive)`."""
    suffixes = {end.inclusive: "", end.exclusive: " (exclusive)"}
    bounds = [f"{field.options[option]}{suffix}" for option, suffix in suffixes.items() if option in field.options]
    return " and ".join(bounds) or "none"
