"""Tell why a rule that ODCS allows cannot be enforced. Such a rule never keeps its contract from loading.

What looks like a mistake gives the rule an error, so that a typo cannot switch a check off unnoticed. What is sound,
but meant for people or for another tool, gives it a skip. Readers raise ValueError for the first, and
`UnsupportedError` for the second.
"""

from __future__ import annotations

from collections.abc import Collection

from contract_ops.common.formatting import quote_value
from contract_ops.contracts.error_collector import ErrorCollector
from contract_ops.contracts.model import Unenforced
from contract_ops.contracts.typos import find_typo
from contract_ops.contracts.validation import Schema, UnknownKeyError, coerce_and_validate
from contract_ops.contracts.yaml_reader import YamlMap


class UnsupportedError(ValueError):
    """A rule asks for something that contract-ops cannot measure, though nothing in it looks like a mistake."""


def to_unenforced(error: ValueError) -> Unenforced:
    """Return a skip for an `UnsupportedError`, and an error for any other."""
    return Unenforced(str(error), "skip" if isinstance(error, UnsupportedError) else "error")


def raise_unless_valid(entry: YamlMap, key: str, schema: Schema) -> None:
    """Raise ValueError with the first error of a free-form part of a rule against contract-ops's own schema for it."""
    if errors := coerce_and_validate(entry, key, schema):
        typos_first = sorted(errors, key=lambda error: not isinstance(error, UnknownKeyError))
        raise ValueError(typos_first[0].message)


def check_other_keys(
    entry: YamlMap, known: Collection[str], decisive: Collection[str], collector: ErrorCollector
) -> None:
    """Deal with the keys of a rule or SLA that are not `known`, which ODCS 3.0 allows.

    Raise ValueError for one that misspells a `decisive` key, which is one that changes the result. Warn of the others.
    """
    for key in entry:
        if key in known:
            continue
        if key in decisive:
            raise ValueError(f"the key '{key}' does not apply to this rule; remove it")
        if intended := find_typo(key, decisive):
            raise ValueError(f"unknown key {quote_value(key)}; did you mean '{intended}'?")
        collector.warn(entry.line_of(key), f"the key {quote_value(key)} has no effect; move it to 'customProperties'")
