"""Judge a table's columns and files."""

from __future__ import annotations

import re

from contract_ops.common.formatting import clipped, counted, listed, quoted
from contract_ops.contracts.physical_types import PhysicalType, parse_physical
from contract_ops.model.measurements import FieldShape, Shape, Stored
from contract_ops.model.results import Result
from contract_ops.rules.results import verdict
from contract_ops.rules.rule import Rule

_SHOWN_FILES = 3


def judge_shape(rule: Rule, shape: Shape, rows: int) -> Result:
    match rule.name:
        case "source":
            return verdict(rule, "pass", f"read {counted(rows, 'row')} from {shape.origin}", rows, rows=rows)
        case "wellFormed":
            return _well_formed(rule, shape, rows)
        case "undeclared":
            return _undeclared(rule, shape)
    return _present(rule, shape)


def _well_formed(rule: Rule, shape: Shape, rows: int) -> Result:
    total = rows + shape.malformed
    if not shape.malformed:
        return verdict(rule, "pass", "every row could be read", 0, rows=total)
    places = listed(sample.place for sample in shape.malformed_samples)
    message = f"{shape.malformed:,} of {counted(total, 'row')} could not be read: {places}"
    return verdict(rule, "fail", message, shape.malformed, rows=total, expected="every row well formed")


def _undeclared(rule: Rule, shape: Shape) -> Result:
    if not shape.undeclared:
        return verdict(rule, "pass", "every column is declared", 0)
    message = f"{counted(len(shape.undeclared), 'column')} not in the contract: {listed(map(quoted, shape.undeclared))}"
    return verdict(rule, "fail", message, len(shape.undeclared), expected="only declared columns")


def _present(rule: Rule, shape: Shape) -> Result:
    assert rule.field
    found, column = shape.fields[rule.field], quoted(rule.field.column)
    if not found.absent_parts:
        return verdict(rule, "pass", "the column is there", 0)
    everywhere = shape.lacks(rule.field)
    where = (
        ""
        if everywhere
        else f" from {len(found.absent_from):,} of {counted(shape.files, 'file')} ({_files(found.absent_from)})"
    )
    message = f"the column {column} is absent{where}"
    if found.rivals:
        message = f"{listed(map(quoted, found.rivals))} all match the column {column}; rename all but one"
    elif found.successor:
        message += f"; was it renamed to {quoted(found.successor)}?"
    optional = not (everywhere or found.rivals or rule.field.required or rule.field.key_position is not None)
    severity = "warning" if optional else rule.severity
    return verdict(rule, "fail", message, len(found.absent_from), severity=severity, expected=f"a column {column}")


def stored_as(groups: list[Stored], shape: Shape) -> str:
    """`VARCHAR in a.parquet`; the files are left out where there is no other."""
    return listed(clipped(g.type) + (f" in {_files(g.files)}" if shape.files > 1 else "") for g in groups)


def stored_otherwise(declared: PhysicalType, found: FieldShape) -> list[Stored]:
    def parsed(name: str) -> PhysicalType:
        return parse_physical(re.sub(r"\[[0-9]+\]", "[]", name).replace("TIMESTAMPTZ_NS", "TIMESTAMPTZ"))

    return [group for group in found.stored if group.exact and group.fits and not _same(declared, parsed(group.type))]


def _same(declared: PhysicalType, stored: PhysicalType) -> bool:
    kind = "FLOAT" if stored.spelling.strip().upper() == "FLOAT" else next(iter(stored.kinds), None)
    if ((kind == "DECIMAL" or stored.size) and declared.size not in (None, stored.size)) or (
        declared.size and declared.scale != stored.scale
    ):
        return False
    members = zip(declared.inner, stored.inner, strict=False)
    return kind in declared.kinds and all(_same(ours, theirs) for ours, theirs in members if ours.kinds)


def _files(names: list[str] | tuple[str, ...]) -> str:
    return listed(map(clipped, names), _SHOWN_FILES)
