"""Find the foreign keys and reconciliations of other contracts that a change leaves without their target."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from contract_ops.common.errors import ContractError
from contract_ops.common.formatting import quote_value
from contract_ops.contracts.loader import is_contract_file, load
from contract_ops.contracts.model import NUMERIC_TYPES, Contract, Field, QualityRule, Table
from contract_ops.contracts.reconciliation import Counterpart, align_windows, find_table, list_reconcile_rules
from contract_ops.contracts.upstream import group_by_id
from contract_ops.governance.gate import change_types
from contract_ops.governance.gate.change_types import Change
from contract_ops.governance.gate.sql_text import SqlText


def list_files_beside(old: Sequence[Contract], new: Sequence[Contract]) -> list[Path]:
    """Return the files in these contracts' folders. One on the new side hides its namesake on the old."""
    folders = dict.fromkeys(contract.path.parent for contract in (*old, *new))
    by_name = {file.name: file for folder in folders for file in sorted(folder.iterdir())}
    return [file for file in by_name.values() if is_contract_file(Path(file.name))]


def load_referrers(files: Iterable[Path], compared: Sequence[Contract]) -> list[Contract]:
    """Load the contracts in those of the files that mention a compared contract's file, and are not compared."""
    mentions = {f"{contract.path.name}#".encode() for contract in compared}
    compared_ids = {contract.id for contract in compared}
    compared_files = {os.path.realpath(contract.path) for contract in compared}
    referrers = []
    for file in files:
        if os.path.realpath(file) in compared_files:
            continue
        with suppress(OSError, ContractError):  # most YAML is no contract, and a broken one enforces nothing
            content = file.read_bytes()
            if any(mention in content for mention in mentions):
                referrers.append(load(file))
    return [contract for contract in referrers if contract.id not in compared_ids]


def find_broken_references(
    old: Sequence[Contract], new: Sequence[Contract], referrers: Sequence[Contract]
) -> dict[Contract, list[Change]]:
    """Return the references that could be checked and no longer can, by the old contract that they refer to.

    `referrers` are contracts that are not compared, and so count as unchanged.
    """
    files = _ContractFiles(old, new)
    broken: dict[Contract, list[Change]] = {}
    for referrer in (*new, *referrers):
        for source, target in _list_outward_references(referrer):
            file, _, reference = target.rpartition("#")
            before = files.find_old_target(referrer, file)
            resolved = before.resolve(reference) if before else None
            if not before or not resolved:
                continue
            after = files.find_new_target(referrer, file)
            if fault := _describe_fault(source, resolved.field, after, reference):
                message = f"the foreign key of {quote_value(referrer.id)} to {quote_value(target)} {fault}"
                place = resolved.table.name, resolved.field.path
                change = Change(change_types.REFERENCE_BROKEN, message, *place, consumer=referrer.id)
                broken.setdefault(before, []).append(change)
        for before, change in _find_broken_reconciliations(files, referrer):
            broken.setdefault(before, []).append(change)
    return broken


def find_broken_beside(old: Contract, new: Contract) -> list[Change]:
    """Return the foreign keys that one contract's change breaks among the other contracts in its folder."""
    referrers = load_referrers(list_files_beside([old], [new]), [old, new])
    return find_broken_references([old], [new], referrers).get(old, [])


class _ContractFiles:
    """The compared contracts by the paths of their files, through which foreign keys refer to them."""

    def __init__(self, old: Sequence[Contract], new: Sequence[Contract]) -> None:
        self._old = {contract.path.resolve(): contract for contract in old}
        self._new = {contract.path.resolve(): contract for contract in new}
        self._old_by_id = group_by_id(self._old.values())
        self._new_by_id = group_by_id(self._new.values())

    def find_old_target(self, referrer: Contract, file: str) -> Contract | None:
        """Return the old contract that a file name in a new or unchanged contract stood for."""
        earlier = _find_other_version(referrer, self._old_by_id)
        path = _locate(earlier or referrer, file)
        if path in self._old or earlier or path not in self._new:
            return self._old.get(path)
        return _find_other_version(self._new[path], self._old_by_id)

    def find_new_target(self, referrer: Contract, file: str) -> Contract | None:
        """Return the new contract that a file name stands for. A file of the old side stands for its replacement."""
        path = _locate(referrer, file)
        if path not in self._new and path in self._old and path.exists():
            return _find_other_version(self._old[path], self._new_by_id)
        return self._new.get(path)


def _find_broken_reconciliations(files: _ContractFiles, referrer: Contract) -> Iterator[tuple[Contract, Change]]:
    """Yield a change for each `reconcile` rule that has lost its other side, with that side's old contract."""
    for table, rule in list_reconcile_rules(referrer) if referrer.status != "retired" else ():
        against = rule.arguments["against"]
        file, _, reference = against.rpartition("#")
        before = files.find_old_target(referrer, file) if file and "\0" not in file else None
        old_table = before and find_table(before, reference)
        if not before or not old_table or _explain_misalignment(referrer, table, rule, Counterpart(before, old_table)):
            continue
        after = files.find_new_target(referrer, file)
        new_table = after and find_table(after, reference)
        path, fault = None, None
        if not after or not new_table:
            fault = f"no longer finds that {'object' if after else 'file'}"
        elif path := _find_lost_field(rule.arguments["againstExpression"], old_table, new_table):
            fault = f"no longer finds the field {quote_value(path)}"
        elif reason := _explain_misalignment(referrer, table, rule, Counterpart(after, new_table)):
            fault = f"can no longer be checked: {reason}"
        if fault:
            message = f"the reconciliation of {quote_value(referrer.id)} with {quote_value(against)} {fault}"
            yield before, Change(change_types.REFERENCE_BROKEN, message, old_table.name, path, consumer=referrer.id)


def _find_lost_field(expression: str, old: Table, new: Table) -> str | None:
    """Return the path of a field that some SQL names in the old object, and finds under no such name in the new."""
    sql = SqlText.parse(expression, old, ())

    def names_of(field: Field) -> set[str]:
        return {field.name.lower(), field.column.lower()} & sql.names

    kept = {name for *_, field in sql.find_fields(new) if not field.derived for name in names_of(field)}
    return next((field.path for *_, field in sql.find_fields(old) if not names_of(field) <= kept), None)


def _explain_misalignment(referrer: Contract, table: Table, rule: QualityRule, other: Counterpart) -> str | None:
    """Return why the other side of a `reconcile` rule cannot be divided into its object's windows, if it cannot."""
    try:
        if referrer.window and referrer.window.time_column_of(table):
            align_windows(referrer, table, rule.arguments, other)
    except ValueError as error:
        return str(error)
    return None


def _locate(referrer: Contract, file: str) -> Path:
    """Return the absolute path of a file that a contract's foreign key names."""
    return (referrer.path.parent / file.removeprefix("file://")).resolve()


def _find_other_version(contract: Contract, others_by_id: Mapping[str, Sequence[Contract]]) -> Contract | None:
    """Return the contract among the others that has the same id and the nearest major version."""
    versions = others_by_id.get(contract.id, ())
    return min(versions, key=lambda other: abs(other.major - contract.major), default=None)


def _list_outward_references(contract: Contract) -> Iterator[tuple[Field, str]]:
    """Yield each field of a monitored contract that refers to a field in another file, with that reference."""
    keys = [key for table in contract.tables for key in table.foreign_keys if contract.status != "retired"]
    for key in keys:
        for source, target in zip(key.fields, key.targets, strict=False):
            resolved = contract.resolve(source)
            if resolved and target.rpartition("#")[0] and "\0" not in target:
                yield resolved.field, target


def _describe_fault(source: Field, old_target: Field, contract: Contract | None, reference: str) -> str | None:
    """Return why a foreign key cannot be checked against the new version of its target, or None if it can."""
    if contract is None:
        return "no longer finds that file"
    resolved = contract.resolve(reference)
    if resolved is None or (resolved.field.derived and not old_target.derived):
        return "no longer finds that field"
    new_type = resolved.field.type
    are_numbers = new_type in NUMERIC_TYPES and source.type in NUMERIC_TYPES
    if new_type not in (old_target.type, source.type) and not are_numbers:
        return f"would compare values of type {source.type or 'any'} with values of type {new_type or 'any'}"
    return None
