"""Which of a contract's fields are private, in a form that can be stored and compared from run to run."""

from __future__ import annotations

from typing import NamedTuple

from contract_ops.contracts.model import Contract, iter_field_paths

ALL_FIELDS = ""  # stands in for a path where all of an object's values are private, declared or not


class PrivateField(NamedTuple):
    """A field whose values must not be stored. The names are columns of the table `private_fields`."""

    object: str
    field: str
    classified: bool  # which hides a little more than `samples: false` does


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
