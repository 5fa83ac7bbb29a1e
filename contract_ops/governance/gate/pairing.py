"""Tell which object or field of the new side is which of the old."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from typing import TypeVar

from contract_ops.contracts.model import Contract, Field, Table

SIMILAR = 0.6  # of two names, from which a field that went and one that came are taken for a rename
MOST_CANDIDATES = 200  # pairs that are compared by name

T = TypeVar("T")


def paired(
    old: Sequence[T], new: Sequence[T], *keys: Callable[[T], Hashable]
) -> tuple[list[tuple[T, T]], list[T], list[T]]:
    """The pairs, by each key in turn; then what is left of each side. A key of None pairs with nothing."""
    pairs, gone, come = [], list(old), list(new)
    for key in keys:
        waiting: dict[Hashable, list[T]] = {}
        for each in come:
            waiting.setdefault(key(each), []).append(each)
        waiting.pop(None, None)
        found = [(each, waiting[key(each)].pop(0)) for each in gone if waiting.get(key(each))]
        taken = {id(each) for pair in found for each in pair[:1]}, {id(each) for _, each in found}
        gone, come = (
            [each for each in side if id(each) not in ids] for side, ids in zip((gone, come), taken, strict=True)
        )
        pairs += found
    return pairs, gone, come


@dataclass
class Pairing:
    old: Contract
    new: Contract
    tables: dict[Table, Table] = field(default_factory=dict)
    fields: dict[Field, Field] = field(default_factory=dict)

    def __post_init__(self) -> None:
        keys: list[Callable[[Table], Hashable]] = [lambda t: t.id, lambda t: t.name, lambda t: t.physical_name]
        keys.append(lambda table: frozenset(each.name for each in table.fields) or None)
        self.tables = dict(paired(self.old.tables, self.new.tables, *keys)[0])
        for before, after in self.tables.items():
            self._pair(before.fields, after.fields)

    def _pair(self, old: Sequence[Field], new: Sequence[Field]) -> None:
        # An Avro alias gives the old field's name as the new one's id.
        keys: list[Callable[[Field], Hashable]] = [
            lambda f: f.id,
            lambda f: f.id or _name(f),
            _name,
            lambda f: f.column or None,
        ]
        pairs, gone, come = paired(old, new, *keys)
        for before, after in (*pairs, *_renames(gone, come)):
            self.fields[before] = after
            if before.type == after.type:
                self._pair(before.members, after.members)

    def same(self, reference: str, side: Contract) -> object:
        """What a reference means, such that both sides' references to one field are equal even after a rename."""
        target = side.resolve(reference)
        return self.fields.get(target.field, target.field) if target else reference


def _name(each: Field) -> str:
    return each.name or each.path[-3:]  # an array's item, or a map's key or value


def _renames(gone: list[Field], come: list[Field]) -> list[tuple[Field, Field]]:
    """Without ids: one of the same type, with a like name or the same definition, or the only one that fits."""
    gone, found = [each for each in gone if each.lifecycle.stage != "deprecated"], []
    alone = len(gone) == len(come) == 1
    for before in gone if len(gone) * len(come) <= MOST_CANDIDATES else ():
        alike = [each for each in come if each.type == before.type and not (each.id and before.id)]
        scores = {each: SequenceMatcher(None, before.name.lower(), each.name.lower()).ratio() for each in alike}
        best = max(alike, key=scores.__getitem__, default=None)
        if best and (
            scores[best] >= SIMILAR
            or (before.description and before.description == best.description)
            or (alone and (before.required, before.unit, before.enum) == (best.required, best.unit, best.enum))
        ):
            come = [each for each in come if each is not best]
            found.append((before, best))
    return found
