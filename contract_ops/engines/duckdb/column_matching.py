"""Match declared fields to the names that the data has."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from contract_ops.common.formatting import closest_match
from contract_ops.contracts.model import Field
from contract_ops.sources.model import normalize_name


@dataclass(frozen=True)
class ColumnMatches:
    candidates: dict[Field, list[int]]  # a field is there if it has exactly one
    undeclared: list[int]


def match_columns(fields: Sequence[Field], names: Sequence[str]) -> ColumnMatches:
    """An exact name wins. Otherwise case and outer spaces do not matter, unless two names then fit."""
    exact: dict[str, list[int]] = {}
    loose: dict[str, list[int]] = {}
    claimed = {field.column for field in fields}
    for index, name in enumerate(names):
        (exact.setdefault(name, []) if name in claimed else loose.setdefault(normalize_name(name), [])).append(index)
    candidates = {field: exact.get(field.column) or loose.get(normalize_name(field.column), []) for field in fields}
    taken = {index for indexes in candidates.values() for index in indexes}
    return ColumnMatches(candidates, [index for index in range(len(names)) if index not in taken])


def guess_renamed_column(
    field: Field, matching: ColumnMatches, names: Sequence[str], fitting: Sequence[int]
) -> str | None:
    """Of the undeclared columns whose type fits, the one that took an absent field's place."""
    fields = list(matching.candidates)
    position = fields.index(field)
    previous = matching.candidates[fields[position - 1]] if position else [-1]
    in_place = [index for index in fitting if index == (previous[0] + 1 if previous else position)]
    only = len(matching.undeclared) == 1 and sum(not found for found in matching.candidates.values()) == 1
    by_place = in_place or (fitting if only else ())
    return closest_match(field.column, (names[index] for index in fitting)) or (
        names[by_place[0]] if by_place else None
    )
