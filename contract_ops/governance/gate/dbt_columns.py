"""Compare an object's fields with the real columns of its table in a dbt project."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from difflib import SequenceMatcher

from contract_ops.common.formatting import quote_value
from contract_ops.contracts.interop.dbt.column_types import ColumnType, read_declared_type
from contract_ops.contracts.interop.dbt.select_columns import Column, Output
from contract_ops.contracts.model import Contract, Field, Table
from contract_ops.contracts.physical_types import parse_physical_type
from contract_ops.governance.gate import change_types
from contract_ops.governance.gate.change_types import Change, ChangeType
from contract_ops.governance.gate.types import compare_type

# The logical types that a contract may declare for a column of another, as `check` reads such values too.
_READABLE_AS = {"string": ("date", "timestamp", "time"), "array": ("vector",), "object": ("map",), None: ("map",)}


class ColumnComparison:
    """The `changes` from an object's fields to its table's columns.

    `unverified` names the fields whose columns the project's code does not show, and `unverified_types` those whose
    types it does not.
    """

    def __init__(self, table: Table, output: Output, dialect: str) -> None:
        self._table = table
        self._output = output
        self._dialect = dialect
        self._fields = {field.column.lower(): field for field in table.fields if not field.derived}
        self._lost = [name for name in self._fields if output.lacks(name)]
        self._renames = self._find_renames()
        self.changes = list(self._find_changes())
        found = {name: output.columns.get(name) for name in self._fields if name not in self._lost}
        self.unverified = [
            self._fields[name].name for name, column in found.items() if not (column and column.is_current)
        ]
        self.unverified_types = [
            self._fields[name].name
            for name, column in found.items()
            if not (column and column.type and column.is_type_current) and self._declared_type(self._fields[name])
        ]

    def explains(self, change: Change) -> bool:
        """Return whether another change is only the addition of a column that is a field under its new name."""
        new_names = {column.name.lower() for column in self._renames.values()}
        return change.object == self._table.name and (change.field or "").lower() in new_names

    def apply_to(self, contract: Contract) -> Contract:
        """Return a version of the contract without the fields whose columns are gone."""
        if not self._lost:
            return contract
        tables = (
            replace(table, fields=tuple(field for field in table.fields if field.column.lower() not in self._lost))
            if table.name == self._table.name
            else table
            for table in contract.tables
        )
        return replace(contract, tables=tuple(tables))

    def _find_renames(self) -> dict[str, Column]:
        """Return the new column of each lost one: the only one made from it, or else the one in its place."""
        added = {name: column for name, column in self._output.columns.items() if name not in self._fields}
        lost = [name for name in self._lost if self._fields[name].lifecycle.stage != "deprecated"]
        if not lost:
            return {}
        renames: dict[str, Column] = {}
        for name in lost:
            made_from_it = [key for key, column in added.items() if column.former_name == name]
            if len(made_from_it) == 1:
                renames[name] = added.pop(made_from_it[0])
        for name, new_name in _pair_by_place(list(self._fields), list(self._output.columns)):
            is_free = name in lost and name not in renames and new_name in added
            if is_free and self._fields[name].type and not self._is_retyped(name, added[new_name]):
                renames[name] = added.pop(new_name)
        return renames

    def _find_changes(self) -> Iterator[Change]:
        """Yield each renamed, removed or retyped column, and each member that a struct has lost."""
        for name, field in self._fields.items():
            column = self._renames.get(name) or self._output.columns.get(name)
            if name in self._renames:
                message = f"it was renamed to {quote_value(self._renames[name].name)}"
                yield self._change(change_types.FIELD_RENAMED, message, field)
            elif name in self._lost:
                yield self._change(change_types.FIELD_REMOVED, "the column was removed", field)
            if column and column.type and self._is_retyped(name, column):
                message = f"the type went from {self._declared_type(field)} to {column.type}"
                yield self._change(_classify_retyping(field, column.type), message, field)
            elif column and column.type and column.type.members:
                present = set(map(str.lower, column.type.members))
                for member in (member for member in field.members if member.column.lower() not in present):
                    yield self._change(change_types.FIELD_REMOVED, "the struct no longer has this member", member)

    def _change(self, change_type: ChangeType, message: str, field: Field) -> Change:
        """Return a change that is placed on a field."""
        return Change(change_type, message, self._table.name, field.path, field.line)

    def _declared_type(self, field: Field) -> ColumnType | None:
        """Return the type that a field says its column has, or None if it does not say."""
        return read_declared_type(field.type, field.physical.spelling if field.physical else None, self._dialect)

    def _is_retyped(self, name: str, column: Column) -> bool:
        """Return whether a column is known to be of another type than a field says."""
        declared = self._declared_type(self._fields[name])
        if not (declared and column.type) or column.type.agrees_with(declared):
            return False
        return bool(declared.physical) or declared.logical not in _READABLE_AS.get(column.type.logical, ())


def _pair_by_place(old: list[str], new: list[str]) -> Iterator[tuple[str, str]]:
    """Yield each name with the one that has taken its place, where as many names have come as have gone."""
    for tag, old_start, old_end, new_start, new_end in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if tag == "replace" and old_end - old_start == new_end - new_start:
            yield from zip(old[old_start:old_end], new[new_start:new_end], strict=True)


def _classify_retyping(field: Field, found: ColumnType) -> ChangeType:
    """Return the kind of a change of type. A narrower type breaks too: a cast to it may cut values short."""
    physical = parse_physical_type(found.physical) if found.physical else None
    kinds = [kind for kind, _ in compare_type(field, replace(field, type=found.logical, physical=physical))]
    is_wider = kinds == [change_types.TYPE_WIDENED] and found.logical is not None
    return change_types.TYPE_WIDENED if is_wider else change_types.TYPE_CHANGED
