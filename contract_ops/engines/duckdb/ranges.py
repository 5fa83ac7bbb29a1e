"""Write SQL that finds a value's place among sorted ranges, quickly however many there are."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import datetime
from itertools import pairwise
from typing import TypeVar

from contract_ops.common import sql

_MAX_RANGES = 32  # in one predicate, as every row that is read is compared with each of them

_Bound = TypeVar("_Bound", int, datetime)


def in_ranges_sql(value: str, ranges: Iterable[tuple[_Bound, _Bound]]) -> str:
    """Return a predicate that every value in these ranges `[start, end)` meets, and that statistics can answer.

    If there are many ranges, the values in the narrowest gaps between them meet it too.
    """
    ordered = sorted(ranges)
    if not ordered:
        return "FALSE"
    gaps: list[tuple[_Bound, _Bound]] = []
    lowest, highest = ordered[0]
    for start, end in ordered[1:]:
        if start > highest:
            gaps.append((highest, start))
        highest = max(highest, end)
    in_span = f"{value} >= {sql.literal(lowest)} AND {value} < {sql.literal(highest)}"
    return f"{in_span} AND {outside_ranges_sql(value, gaps)}"


def outside_ranges_sql(value: str, ranges: Iterable[tuple[_Bound, _Bound]]) -> str:
    """Return a predicate that every value outside these separate ranges meets, and that statistics can answer.

    If there are many ranges, the values in the narrowest of them meet it too.
    """
    widest = sorted(ranges, key=lambda bounds: bounds[1] - bounds[0])[-_MAX_RANGES:]
    if not widest:
        return "TRUE"
    ordered = sorted(widest)
    tests = [f"{value} < {sql.literal(ordered[0][0])}", f"{value} >= {sql.literal(ordered[-1][1])}"]
    for (_, end), (next_start, _) in pairwise(ordered):
        tests.append(f"({value} >= {sql.literal(end)} AND {value} < {sql.literal(next_start)})")
    return f"({' OR '.join(tests)})"


def step_function_sql(value: str, steps: Mapping[_Bound, int], before_first: int) -> str:
    """Return SQL for the number of the last of the sorted steps that is at or below a value, by a binary search."""
    edges = list(steps)

    def search(low: int, high: int) -> str:
        if low == high:
            return str(before_first if low < 0 else steps[edges[low]])
        middle = (low + high + 1) // 2
        below, above = search(low, middle - 1), search(middle, high)
        return f"CASE WHEN {value} < {sql.literal(edges[middle])} THEN {below} ELSE {above} END"

    return search(-1, len(edges) - 1)
