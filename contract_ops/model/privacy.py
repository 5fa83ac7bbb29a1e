"""Which of a contract's fields are private, in a form that can be stored and compared from run to run."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from contract_ops.contracts.model import Contract, iter_field_paths
from contract_ops.contracts.usage import is_within

ALL_FIELDS = ""  # stands in for a path where all of an object's values are private, declared or not


class PrivateField(NamedTuple):
    """A field whose values must not be stored. The names are columns of the table `private_fields`."""

    object: str
    field: str
    classified: bool  # which hides a little more than `samples: false` does

    def includes(self, other: PrivateField) -> bool:
        """Return whether hiding this field hides all that hiding another does."""
        is_member = self.field == ALL_FIELDS or is_within(other.field, self.field)
        return self.object == other.object and is_member and (self.classified or not other.classified)


def select_newly_private(private: Collection[PrivateField], known: Collection[PrivateField]) -> set[PrivateField]:
    """Return the private fields that none of those which were private before includes."""
    return {field for field in private if field not in known and not any(old.includes(field) for old in known)}


def list_private_fields(contract: Contract) -> frozenset[PrivateField]:
    """Return the private fields of a contract, at any depth."""
    whole_tables = (PrivateField(table.name, ALL_FIELDS, False) for table in contract.tables if table.private)
    fields = (
        PrivateField(table.name, field.path, field.classified)
        for table in contract.tables
        for *_, field in iter_field_paths(table.fields)
        if field.private
    )
    return frozenset((*whole_tables, *fields))
