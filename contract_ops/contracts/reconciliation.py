"""Find the objects that a contract's `reconcile` rules compare its own with. No data is read."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from contract_ops.common.errors import ContractError
from contract_ops.common.formatting import quote_value, suggest_alternative
from contract_ops.contracts.durations import SECONDS_PER_DAY
from contract_ops.contracts.loader import load
from contract_ops.contracts.model import Contract, QualityRule, ResolvedField, Table, iter_field_paths


@dataclass(frozen=True)
class Counterpart:
    """The object that a `reconcile` rule names in `against`, and its contract."""

    contract: Contract
    table: Table


def list_reconcile_rules(contract: Contract) -> list[tuple[Table, QualityRule]]:
    """Return each `reconcile` rule that can be enforced, with its object."""
    return [
        (table, rule)
        for table in contract.tables
        for rules in (table.quality, *(field.quality for *_, field in iter_field_paths(table.fields)))
        for rule in rules
        if rule.kind == "reconcile" and not rule.unenforced
    ]


def find_counterpart(contract: Contract, against: str) -> Counterpart:
    """Return what `file#object`, or `object` in the same contract, names. Raises ValueError with the remedy."""
    file, _, reference = against.rpartition("#")
    other = _load_beside(contract, file) if file else contract
    table = find_table(other, reference)
    if table is None:
        remedy = suggest_alternative(reference, [table.name for table in other.tables])
        if not file and reference.endswith((".yaml", ".yml", ".json")):
            remedy = f"name an object in that file, as in '{reference}#orders'"
        raise ValueError(f"{file or 'the contract'} has no object {quote_value(reference)}; {remedy}")
    return Counterpart(other, table)


def find_table(contract: Contract, reference: str) -> Table | None:
    """Return the object that a name, a physical name or `schema/ID` stands for, or None."""
    by_reference = {
        **{f"schema/{name}": table for table in contract.tables for name in (table.name, table.id) if name},
        **{table.physical_name: table for table in contract.tables},
        **{table.name: table for table in contract.tables},
    }
    return by_reference.get(reference) or by_reference.get(reference.strip("/"))


def align_windows(contract: Contract, table: Table, arguments: Mapping[str, Any], other: Counterpart) -> Counterpart:
    """Return the counterpart of a windowed object, with its rows divided into that object's windows.

    Its own length of window and time zone play no part. Raises ValueError if its rows cannot be divided so.
    """
    spec, other_spec = contract.window, other.contract.window
    own_column = spec and spec.time_column_of(table)
    assert spec and own_column
    column = _find_time_column(arguments, other)
    if column.field.type == "date":
        zone = other_spec.timezone if other_spec else spec.timezone
        if not spec.every.months and spec.every.seconds < SECONDS_PER_DAY:
            raise ValueError(f"{column} holds dates, and the windows are shorter than a day; reconcile from that side")
        if own_column.field.type != "date" and zone != spec.timezone:
            problem = f"{column} holds days in {zone}, and the windows are in {spec.timezone}"
            raise ValueError(f"{problem}; give both one time zone, or reconcile from that side")
    updated_column = other_spec and other_spec.updated_column_of(other.table)
    aligned = replace(spec, columns=(column,), updated_columns=(updated_column,) if updated_column else ())
    return Counterpart(replace(other.contract, window=aligned), other.table)


def _find_time_column(arguments: Mapping[str, Any], other: Counterpart) -> ResolvedField:
    """Return the counterpart's `againstColumn`, or else the column of its own windows. Raises ValueError."""
    table, spec = other.table, other.contract.window
    name = arguments.get("againstColumn")
    if name is None:
        if column := spec and spec.time_column_of(table):
            return column
        raise ValueError(f"'{table.name}' has no windows to compare with; name its time column in 'againstColumn'")
    times = [
        field_path
        for field_path in iter_field_paths(table.fields)
        if field_path[-1].type in ("date", "timestamp") and all(parent.type == "object" for parent in field_path[:-1])
    ]
    named = table.find(name)
    if named is None or named not in times:
        remedy = suggest_alternative(name, [field_path[-1].path for field_path in times])
        raise ValueError(f"'{table.name}' has no date or timestamp {quote_value(name)}; {remedy}")
    return ResolvedField(table, named)


def _load_beside(contract: Contract, file: str) -> Contract:
    """Load another contract by its path relative to this one's. Raises ValueError."""
    if file.startswith(("http://", "https://")):
        raise ValueError("contracts are not fetched from URLs; refer to a file beside this one")
    try:
        return load(contract.path.parent / file.removeprefix("file://"))
    except ContractError as error:  # its problems would quote a file that may be no contract at all
        raise ValueError(f"{error.file} cannot be loaded; check the path, and lint that contract") from None
