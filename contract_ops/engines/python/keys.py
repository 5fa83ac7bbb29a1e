"""Test what one record can show of a key: that a part of it is null, or that the items of one array repeat it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

from contract_ops.engines.python.fields import FieldValidator, ObjectValidator
from contract_ops.engines.python.values import to_canonical_text
from contract_ops.rules.rule import Rule

RecordTest = Callable[[dict[Any, Any]], bool]  # whether a record breaks a rule


def is_key_in_array(rule: Rule) -> bool:
    """Return whether the key lies inside an array or map, so that one record may hold it several times."""
    return any(field.type != "object" for field in rule.key_paths[0][:-1])


def build_key_test(rule: Rule, root: ObjectValidator, paths: Sequence[Sequence[FieldValidator]]) -> RecordTest:
    """Return a test for a record that repeats a key, or has a null in a primary key.

    Each path is the validators from a column down to one part of the key.
    """
    is_primary = rule.name == "primaryKey"
    parts = [path[-1] for path in paths]

    def breaks(record: dict[Any, Any]) -> bool:
        seen = set()
        for raws in zip(*(_values_at(root, path, record) for path in paths), strict=False):
            nulls = sum(raw is None for raw in raws)
            if nulls and is_primary:
                return True
            key = tuple(map(_to_comparable, parts, raws))
            has_wrong_type = key.count(None) > nulls
            if nulls < len(key) and not has_wrong_type:
                if key in seen:
                    return True
                seen.add(key)
        return False

    return breaks


def _to_comparable(part: FieldValidator, raw: Any) -> Any:
    """Return a key part's typed value in a form that a set can hold, or None for a null or a wrong type."""
    value = None if raw is None else part.to_identity(raw)
    return to_canonical_text(value) if type(value) in (dict, list) else value


def _values_at(root: ObjectValidator, path: Sequence[FieldValidator], record: dict[Any, Any]) -> list[Any]:
    """Return the plain values that a record has at a path.

    A member of an object that is not there is null, but an array that is not there has no items.
    """
    raws = [root.value_of(record, path[0])]
    for parent, member in pairwise(path):
        if_absent = [None] if parent.properties else []
        values = [parent.to_typed(raw) for raw in raws]
        raws = []
        for value in values:
            raws += if_absent if value is None else parent.member_values(value, member)
    return [path[-1].to_plain(raw) for raw in raws]
