"""What one record can show of a key: that a part is null, or that the items of one array repeat it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

from contract_ops.engines.python.casting import Cell, Properties
from contract_ops.engines.python.values import identity
from contract_ops.rules.rule import Rule


def in_array(rule: Rule) -> bool:
    return any(field.type != "object" for field in rule.key_paths[0][:-1])


def key_test(rule: Rule, top: Properties, paths: Sequence[Sequence[Cell]]) -> Callable[[dict[Any, Any]], bool]:
    """Each path is the cells from a column down to one part of the key."""
    primary, parts = rule.name == "primaryKey", [path[-1] for path in paths]

    def breaks(record: dict[Any, Any]) -> bool:
        seen = set()
        for raws in zip(*(_reached(top, path, record) for path in paths), strict=False):
            nulls = sum(raw is None for raw in raws)
            if nulls and primary:
                return True
            key = tuple(None if raw is None else _compared(part, raw) for part, raw in zip(parts, raws, strict=True))
            if nulls < len(key) and key.count(None) == nulls:
                if key in seen:
                    return True
                seen.add(key)
        return False

    return breaks


def _compared(part: Cell, raw: Any) -> Any:
    value = part.read(raw)
    return identity(value) if type(value) in (dict, list) else value


def _reached(top: Properties, path: Sequence[Cell], record: dict[Any, Any]) -> list[Any]:
    """A member of an object that is not there is null, but an array that is not there has no items."""
    raws = [top.value_of(record, path[0])]
    for parent, member in pairwise(path):
        absent = [None] if parent.properties else []
        values = map(parent.typed, raws)
        raws = [raw for value in values for raw in (absent if value is None else parent.inside(value, member))]
    return [path[-1].prepared(raw) for raw in raws]
