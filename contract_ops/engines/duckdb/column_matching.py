"""Match declared fields to the column names that the data has."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from contract_ops.common.formatting import closest_match
from contract_ops.contracts.model import Field
from contract_ops.sources.model import normalize_name


@dataclass(frozen=True)
class ColumnMatches:
    """Which columns each field's name matches, and which match no field, as indexes into the data's columns."""

    candidates: dict[Field, list[int]]  # a field is present if it has exactly one
    undeclared: list[int]


def match_columns(fields: Sequence[Field], names: Sequence[str]) -> ColumnMatches:
    """Find the columns that each field may be.

    An exact name wins. Otherwise case and outer spaces do not matter, so several columns may match one field.
    """
    declared_names = {field.column for field in fields}
    exact: dict[str, list[int]] = {}
    loose: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        if name in declared_names:
            exact.setdefault(name, []).append(index)
        else:
            loose.setdefault(normalize_name(name), []).append(index)
    candidates = {field: exact.get(field.column) or loose.get(normalize_name(field.column), []) for field in fields}
    matched = {index for indexes in candidates.values() for index in indexes}
    return ColumnMatches(candidates, [index for index in range(len(names)) if index not in matched])


def guess_renamed_column(
    field: Field, matches: ColumnMatches, names: Sequence[str], compatible: Sequence[int]
) -> str | None:
    """Return the undeclared column that an absent field was probably renamed to, if there is one.

    `compatible` lists the undeclared columns whose type can hold the field. A similar name wins; then the column in
    the field's position; then the only undeclared column, if this is the only absent field.
    """
    if similar := closest_match(field.column, (names[index] for index in compatible)):
        return similar
    expected = _expected_index(field, matches)
    if expected in compatible:
        return names[expected]
    absent_fields = sum(not indexes for indexes in matches.candidates.values())
    if compatible and absent_fields == 1 and len(matches.undeclared) == 1:
        return names[compatible[0]]
    return None


def _expected_index(field: Field, matches: ColumnMatches) -> int:
    """Return where a field's column would be: after that of the field before it, or else at its declared position."""
    fields = list(matches.candidates)
    position = fields.index(field)
    previous_columns = matches.candidates[fields[position - 1]] if position else []
    return previous_columns[0] + 1 if previous_columns else position
