"""Infer a table's primary key and its unique fields. Duplicates count against a key however old they are."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from contract_ops.common import sql
from contract_ops.common.formatting import pluralize
from contract_ops.contracts.model import Field
from contract_ops.governance.infer.observed_data import ObservedData
from contract_ops.rules import formats

_KEY_TYPES = ("string", "integer", "date", "timestamp")
_IDENTIFIER_NAME = re.compile(r"(?i:(^|[_ -])(id|key|uuid|guid|no|number))$|[a-z](Id|ID)$")
_MAX_DISTINCT_SHARE_OF_KEY_PART = 0.5  # beside a nearly unique column, any other makes a "key"
_MAX_KEY_PART_CANDIDATES = 8  # each pair of them may cost a query
_MIN_DUPLICATES_BY_CHANCE = 20  # so many must be expected by chance for seeing none to show a key


@dataclass(frozen=True)
class InferredKeys:
    """The fields of a table's primary key, its other unique fields, and the evidence for them."""

    primary_key: Sequence[Field]
    unique: Sequence[Field]
    evidence: str


def is_named_like_identifier(field: Field) -> bool:
    """Return whether a field's name ends in a word such as id, key or number."""
    return bool(_IDENTIFIER_NAME.search(field.name))


def infer_keys(data: ObservedData) -> InferredKeys:
    """Find the identifiers that never repeat, of which the first is the primary key, or else a pair of fields."""
    (row_count,) = data.aggregate("count(*)", rows=data.relation.sql)
    unique = []
    collision_chances = {}  # for each field that may be part of a key, the chance that two rows share its value
    for field in data.relation.table.fields:
        if field.type not in _KEY_TYPES:
            continue
        value_count, distinct_count, collision_chance = _measure_values(data, field, row_count)
        if value_count != row_count or distinct_count <= 1:
            continue
        if distinct_count == row_count and _is_identifier(data, field):
            unique.append(field)
        elif distinct_count <= row_count * _MAX_DISTINCT_SHARE_OF_KEY_PART:
            collision_chances[field] = collision_chance

    evidence = f"no repeat in {pluralize(row_count, 'row')}"
    if unique:
        return InferredKeys(primary_key=unique[:1], unique=unique[1:], evidence=evidence)
    if pair := _find_unique_pair(data, collision_chances, row_count):
        return InferredKeys(primary_key=pair, unique=(), evidence=f"the pair has {evidence}")
    return InferredKeys(primary_key=(), unique=(), evidence=evidence)


def _measure_values(data: ObservedData, field: Field, row_count: int) -> tuple[int | None, int, float]:
    """Return how many values a field has, how many are distinct, and the chance that two rows share one."""
    value = data.value_sql(field)
    frequencies = f"(SELECT count(*) AS n FROM {data.relation.sql} WHERE {value} IS NOT NULL GROUP BY {value})"
    return data.aggregate("sum(n)", "count(*)", f"sum((n / {max(row_count, 1)}) ** 2)", rows=frequencies)


def _is_identifier(data: ObservedData, field: Field) -> bool:
    """Return whether a field is named like an identifier or holds UUIDs, and so is not unique just by chance."""
    if is_named_like_identifier(field):
        return True
    if field.type != "string":
        return False
    (all_uuids,) = data.aggregate(f"bool_and({sql.full_match(data.value_sql(field), formats.PATTERNS['uuid'])})")
    return bool(all_uuids)


def _find_unique_pair(data: ObservedData, collision_chances: dict[Field, float], row_count: int) -> list[Field]:
    """Return two fields, in the table's order, that never repeat together although by chance they would. Or none."""
    candidates = sorted(
        collision_chances,
        key=lambda field: (not is_named_like_identifier(field), field.type == "integer", collision_chances[field]),
    )
    for first, second in combinations(candidates[:_MAX_KEY_PART_CANDIDATES], 2):
        expected_duplicates = row_count**2 / 2 * collision_chances[first] * collision_chances[second]
        if expected_duplicates < _MIN_DUPLICATES_BY_CHANCE:
            continue
        count_distinct = f"count(DISTINCT ({data.value_sql(first)}, {data.value_sql(second)}))"
        if data.aggregate(count_distinct, rows=data.relation.sql) == (row_count,):
            return [field for field in data.relation.table.fields if field in (first, second)]
    return []
