"""`RecordValidator`: check one record at a time, inside a producer's own service or tests."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import Any

from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import join_limited, quote_value
from contract_ops.contracts.loader import as_contract
from contract_ops.contracts.model import Contract, ReaderOptions, Table
from contract_ops.contracts.rule_catalog import MeasureKind
from contract_ops.engines.python.codegen import BrokenRules
from contract_ops.engines.python.fields import FieldValidator, ObjectValidator, Predicate
from contract_ops.engines.python.keys import RecordTest, build_key_test, is_key_in_array
from contract_ops.engines.python.predicates import PREDICATES
from contract_ops.engines.python.unsupported import unapplied_reason
from contract_ops.engines.python.values import to_plain
from contract_ops.rules.plan import plan_rules
from contract_ops.rules.row_level import Violation, rejects_rows
from contract_ops.rules.rule import Rule

_MAX_OBJECTS_LISTED = 20


class RecordValidator:
    """Checks records against the row rules of one object of a contract. Build it once; threads may share it.

    `unapplied` maps the id of each rule that cannot be checked in full on one record to the reason.
    """

    def __init__(self, contract: Contract | str | os.PathLike[str], object: str | None = None) -> None:
        self.contract = as_contract(contract)
        table = _choose_table(self.contract, object)
        options = _default_reader_options(self.contract)
        self.object = table.name
        self.unapplied: dict[str, str] = {}
        self._root = ObjectValidator([FieldValidator(field, options) for field in table.fields])
        self._by_field = {validator.field: validator for validator in _walk(self._root.fields)}
        self._key_tests: list[tuple[RecordTest, int]] = []
        self._violations: dict[int, Violation] = {}
        for index, rule in enumerate(plan_rules(self.contract, windowed=False)):
            if rule.table in (table, None):
                self._add_rule(index, rule)

    def validate(self, record: Any) -> list[Violation]:
        """Return each rule that the record breaks, once, in the contract's order.

        It never raises, and never changes the record. What is not a mapping breaks `wellFormed`.
        """
        broken: BrokenRules = []
        try:
            if type(record) is not dict and type(record := to_plain(record)) is not dict:
                return [self._malformed]
            self._root.validate(record, broken)
            for breaks, index in self._key_tests:
                if breaks(record):
                    broken.append(index)
        except Exception:  # a value that contains itself, or whose own methods raise, could not be written either
            return [self._malformed]
        return [self._violations[index] for index in sorted(set(broken))] if broken else []

    def __repr__(self) -> str:
        return f"RecordValidator({self.contract!r}, object={self.object!r})"

    def _add_rule(self, index: int, rule: Rule) -> None:
        """Apply a rule as far as one record allows, and list it in `unapplied` if that is not in full."""
        reason = unapplied_reason(rule)
        if reason:
            self.unapplied[rule.id] = reason
        if rule.kind is MeasureKind.KEY and rejects_rows(rule):
            self._violations[index] = Violation.of(rule)
            self._add_key_rule(index, rule)
        elif rule.kind is MeasureKind.SCHEMA and not reason:
            self._violations[index] = _schema_violation(rule)
            self._add_schema_rule(index, rule)
        elif not reason:
            self._violations[index] = Violation.of(rule)
            validator = self._by_field[rule.field_path[-1]]
            validator.add_rule(index, PREDICATES[rule.name](validator, rule.argument))

    def _add_schema_rule(self, index: int, rule: Rule) -> None:
        """Apply `wellFormed`, `undeclared` or `present`. A key that a record lacks is only a null."""
        if rule.name == "wellFormed":
            self._malformed = self._violations[index]
        elif rule.name == "undeclared":
            nested = [validator.properties for validator in self._by_field.values() if validator.properties]
            for object_validator in (self._root, *nested):
                object_validator.broken_by_undeclared_key.append(index)
        else:
            self._by_field[rule.field_path[-1]].broken_by_ambiguous_key.append(index)

    def _add_key_rule(self, index: int, rule: Rule) -> None:
        """Apply what one record can show of a key: a null in a primary key, or a repeat within an array."""
        paths = [[self._by_field[field] for field in field_path] for field_path in rule.key_paths]
        if rule.name == "primaryKey" and all(len(path) == 1 for path in paths):
            for (validator,) in paths:
                validator.add_rule(index, Predicate(on_null=True))
        elif rule.name == "primaryKey" or is_key_in_array(rule):
            self._key_tests.append((build_key_test(rule, self._root, paths), index))


def _schema_violation(rule: Rule) -> Violation:
    """Return the violation of a schema rule, worded for a record's keys."""
    if rule.field:
        message = f"expected one key that matches {quote_value(rule.field.column)}, not several"
        return Violation(rule.id, rule.field.path, rule.name, message)
    expected = "only declared keys" if rule.name == "undeclared" else "an object of keys and values"
    return Violation(rule.id, None, rule.name, f"expected {expected}")


def _walk(validators: Sequence[FieldValidator]) -> Iterator[FieldValidator]:
    """Yield the validators and those of their members, at every depth."""
    for validator in validators:
        yield validator
        yield from _walk(validator.members)


def _choose_table(contract: Contract, name: str | None) -> Table:
    """Return the named object, or else the contract's only one."""
    if name is not None:
        return contract.table(name)
    if not contract.tables:
        raise ContractOpsError(f"{contract.path} declares no object; add one under 'schema'")
    if len(contract.tables) > 1:
        names = join_limited((table.name for table in contract.tables), _MAX_OBJECTS_LISTED)
        raise ContractOpsError(f"{contract.path} has several objects; choose one with object=: {names}")
    return contract.tables[0]


def _default_reader_options(contract: Contract) -> ReaderOptions:
    """Return the reader options of the default server, which also apply to a batch."""
    try:
        return contract.server().reader
    except ContractOpsError:
        return ReaderOptions()
