"""Check one record at a time, inside a producer's own service or tests."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import join_limited, quote_value
from contract_ops.contracts.loader import load
from contract_ops.contracts.model import Contract, Field, ReaderOptions, Table
from contract_ops.engines.python.casting import Broken, Cell, Properties
from contract_ops.engines.python.keys import in_array, key_test
from contract_ops.engines.python.predicates import attach
from contract_ops.engines.python.unsupported import why_unapplied
from contract_ops.engines.python.values import plain
from contract_ops.rules.plan import plan_rules
from contract_ops.rules.row_level import Violation, rejects_rows
from contract_ops.rules.rule import MeasureKind, Rule


class RecordValidator:
    """The row rules of one object of a contract. Build it once; threads may share it.

    `unapplied` maps the id of each rule that one record cannot answer in full to the reason.
    """

    def __init__(self, contract: Contract | str | os.PathLike[str], object: str | None = None) -> None:
        self.contract = contract if isinstance(contract, Contract) else load(contract)
        table, reader = _table(self.contract, object), _reader(self.contract)
        self.object = table.name
        self.unapplied: dict[str, str] = {}
        self._fields = Properties([Cell(field, reader) for field in table.fields])
        self._keys: list[tuple[Callable[[dict[Any, Any]], bool], int]] = []
        self._violations: dict[int, Violation] = {}
        cells = {cell.field: cell for cell in _every(self._fields.cells)}
        for place, rule in enumerate(plan_rules(self.contract, windowed=False)):
            if rule.table not in (table, None):
                continue
            if reason := why_unapplied(rule):
                self.unapplied[rule.id] = reason
            if not reason or (rule.kind is MeasureKind.KEY and rejects_rows(rule)):
                self._violations[place] = _violation(rule)
                self._apply(rule, place, cells)

    def validate(self, record: Any) -> list[Violation]:
        """Each rule that the record breaks, once, in the contract's order. It never raises or changes the record."""
        broken: Broken = []
        try:
            if type(record) is not dict and type(record := plain(record)) is not dict:
                return [self._malformed]
            self._fields.judge(record, broken)
            for breaks, place in self._keys:
                if breaks(record):
                    broken.append(place)
        except Exception:  # a value that contains itself, or whose own methods raise, could not be written either
            return [self._malformed]
        return [self._violations[place] for place in sorted(set(broken))] if broken else []

    def __repr__(self) -> str:
        return f"RecordValidator({self.contract!r}, object={self.object!r})"

    def _apply(self, rule: Rule, place: int, cells: dict[Field, Cell]) -> None:
        if rule.name == "wellFormed":
            self._malformed = self._violations[place]
        elif rule.name == "undeclared":
            for properties in (self._fields, *(cell.properties for cell in cells.values() if cell.properties)):
                properties.if_undeclared.append(place)
        elif rule.name == "present":
            cells[rule.field_path[-1]].if_rivals.append(place)
        elif rule.kind is MeasureKind.ROWS:
            attach(rule, place, cells[rule.field_path[-1]])
        elif rule.name == "primaryKey" and all(len(chain) == 1 for chain in rule.key_paths):
            for chain in rule.key_paths:
                cells[chain[0]].if_null.append(place)
        elif rule.name == "primaryKey" or in_array(rule):
            paths = [[cells[field] for field in chain] for chain in rule.key_paths]
            self._keys.append((key_test(rule, self._fields, paths), place))


def _violation(rule: Rule) -> Violation:
    if rule.kind is not MeasureKind.SCHEMA:
        return Violation.of(rule)
    if rule.field:
        message = f"expected one key that matches {quote_value(rule.field.column)}, not several"
        return Violation(rule.id, rule.field.path, rule.name, message)
    expected = "only declared keys" if rule.name == "undeclared" else "an object of keys and values"
    return Violation(rule.id, None, rule.name, f"expected {expected}")


def _every(cells: Sequence[Cell]) -> Iterator[Cell]:
    for cell in cells:
        yield cell
        yield from _every(cell.members)


def _table(contract: Contract, name: str | None) -> Table:
    if name is not None:
        return contract.table(name)
    if not contract.tables:
        raise ContractOpsError(f"{contract.path} declares no object; add one under 'schema'")
    if len(contract.tables) > 1:
        names = join_limited((table.name for table in contract.tables), 20)
        raise ContractOpsError(f"{contract.path} has several objects; choose one with object=: {names}")
    return contract.tables[0]


def _reader(contract: Contract) -> ReaderOptions:
    """The default server's, as for a batch."""
    try:
        return contract.server().reader
    except ContractOpsError:
        return ReaderOptions()
