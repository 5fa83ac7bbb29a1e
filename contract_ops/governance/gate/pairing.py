"""Match each object and field of the old contract with its counterpart in the new one, even across a rename."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from difflib import SequenceMatcher
from typing import TypeVar

from contract_ops.contracts.model import Contract, Field, Table

MIN_RENAME_SIMILARITY = 0.6  # of two names, for a removed field and an added one to count as a rename
MAX_RENAME_CANDIDATES = 200  # pairs of names to compare; with more, no rename is guessed

T = TypeVar("T")


class Pairing:
    """Two versions of a contract, with the objects and fields that are in both.

    `tables` and `fields` map each old one to its new counterpart. One that was removed is not a key.
    """

    def __init__(self, old: Contract, new: Contract) -> None:
        self.old = old
        self.new = new
        table_pairs, _, _ = pair_by_keys(
            old.tables,
            new.tables,
            lambda table: table.id,
            lambda table: table.name,
            lambda table: table.physical_name,
            lambda table: frozenset(field.name for field in table.fields) or None,
        )
        self.tables: dict[Table, Table] = dict(table_pairs)
        self.fields: dict[Field, Field] = {}
        for old_table, new_table in table_pairs:
            self._pair_fields(old_table.fields, new_table.fields)

    def contract_of(self, table: Table) -> Contract:
        """Return the version that an object is from."""
        return self.old if table in self.old.tables else self.new

    def identify(self, reference: str, contract: Contract) -> object:
        """Return a value that is equal for the old and the new contract's references to one field.

        That holds even after a rename. A reference that does not resolve in `contract` stands for itself.
        """
        target = contract.resolve(reference)
        return self.fields.get(target.field, target.field) if target else reference

    def find_new_names(self, table: Table) -> dict[str, str]:
        """Return the new name of each renamed object, field and column, by its old name, both in lower case.

        Where names clash, those of the fields of `table`, an old object, win.
        """
        renames = [(old.physical_name, new.physical_name) for old, new in self.tables.items()]
        renames += [(old.name, new.name) for old, new in self.tables.items()]
        own_fields = [field for field in table.fields if field in self.fields]
        for old in (*self.fields, *own_fields):
            renames += [(old.column, self.fields[old].column), (old.name, self.fields[old].name)]
        return {old.lower(): new.lower() for old, new in renames}

    def _pair_fields(self, old: Sequence[Field], new: Sequence[Field]) -> None:
        """Record the pairs among two lists of sibling fields, and among their members."""
        pairs, removed, added = pair_by_keys(
            old,
            new,
            lambda field: field.id,
            lambda field: field.id or _name_or_role(field),  # an Avro alias makes the old name the new field's id
            _name_or_role,
            lambda field: field.column or None,
        )
        for old_field, new_field in (*pairs, *_guess_renames(removed, added)):
            self.fields[old_field] = new_field
            if old_field.type == new_field.type:
                self._pair_fields(old_field.members, new_field.members)


def pair_by_keys(
    old: Sequence[T], new: Sequence[T], *keys: Callable[[T], Hashable]
) -> tuple[list[tuple[T, T]], list[T], list[T]]:
    """Pair old items with new ones, and return the pairs, the unpaired old items and the unpaired new items.

    Each key is tried in turn on the items that are still unpaired. An item whose key is None pairs with nothing.
    """
    pairs: list[tuple[T, T]] = []
    removed = list(old)
    added = list(new)
    for key in keys:
        pairs_for_key, removed, added = _pair_by_key(removed, added, key)
        pairs += pairs_for_key
    return pairs, removed, added


def _pair_by_key(
    old: list[T], new: list[T], key: Callable[[T], Hashable]
) -> tuple[list[tuple[T, T]], list[T], list[T]]:
    """Pair the items whose keys are equal, in order, and return the pairs and what is left of each list."""
    new_by_key: dict[Hashable, list[T]] = {}
    for item in new:
        new_by_key.setdefault(key(item), []).append(item)
    new_by_key.pop(None, None)

    pairs = []
    unpaired_old = []
    for item in old:
        if candidates := new_by_key.get(key(item)):
            pairs.append((item, candidates.pop(0)))
        else:
            unpaired_old.append(item)
    paired_ids = {id(new_item) for _, new_item in pairs}  # by identity, as two rules may be equal
    return pairs, unpaired_old, [item for item in new if id(item) not in paired_ids]


def _name_or_role(field: Field) -> str:
    """Return a field's name, or the end of its path for an array's item or a map's key or value, which have none."""
    return field.name or field.path[-3:]


def _guess_renames(removed: list[Field], added: list[Field]) -> list[tuple[Field, Field]]:
    """Pair removed fields with the added fields that they were probably renamed to.

    A deprecated field was expected to go, so it is never taken for a renamed one.
    """
    removed = [field for field in removed if field.lifecycle.stage != "deprecated"]
    if len(removed) * len(added) > MAX_RENAME_CANDIDATES:
        return []
    is_only_pair = len(removed) == len(added) == 1
    renames = []
    for old_field in removed:
        candidate = _most_similar(old_field, added)
        if candidate and _looks_renamed(old_field, candidate, is_only_pair):
            added = [field for field in added if field is not candidate]
            renames.append((old_field, candidate))
    return renames


def _most_similar(old: Field, added: list[Field]) -> Field | None:
    """Return the added field of the same type whose name is nearest. Two fields with different ids never match."""
    candidates = [field for field in added if field.type == old.type and not (field.id and old.id)]
    return max(candidates, key=lambda field: _name_similarity(old, field), default=None)


def _looks_renamed(old: Field, new: Field, is_only_pair: bool) -> bool:
    """Return whether two fields have similar names or the same description, or are the only pair and alike."""
    if _name_similarity(old, new) >= MIN_RENAME_SIMILARITY:
        return True
    if old.description and old.description == new.description:
        return True
    return is_only_pair and (old.required, old.unit, old.enum) == (new.required, new.unit, new.enum)


def _name_similarity(old: Field, new: Field) -> float:
    """Return how alike two fields' names are, from 0 to 1, ignoring case."""
    return SequenceMatcher(None, old.name.lower(), new.name.lower()).ratio()
