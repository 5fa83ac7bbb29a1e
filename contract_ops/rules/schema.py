"""Judge a table's columns and files."""

from __future__ import annotations

import re

from contract_ops.common.formatting import join_limited, pluralize, quote_value, truncate
from contract_ops.contracts.physical_types import PhysicalType, parse_physical_type
from contract_ops.model.measurements import ObservedField, ObservedSchema, StoredType
from contract_ops.model.results import Result
from contract_ops.rules.results import make_result
from contract_ops.rules.rule import Rule

_SHOWN_FILES = 3


def evaluate_schema(rule: Rule, shape: ObservedSchema, rows: int) -> Result:
    match rule.name:
        case "source":
            return make_result(rule, "pass", f"read {pluralize(rows, 'row')} from {shape.origin}", rows, rows=rows)
        case "wellFormed":
            return _well_formed(rule, shape, rows)
        case "undeclared":
            return _undeclared(rule, shape)
    return _present(rule, shape)


def _well_formed(rule: Rule, shape: ObservedSchema, rows: int) -> Result:
    total = rows + shape.malformed
    if not shape.malformed:
        return make_result(rule, "pass", "every row could be read", 0, rows=total)
    places = join_limited(sample.place for sample in shape.malformed_samples)
    message = f"{shape.malformed:,} of {pluralize(total, 'row')} could not be read: {places}"
    return make_result(rule, "fail", message, shape.malformed, rows=total, expected="every row well formed")


def _undeclared(rule: Rule, shape: ObservedSchema) -> Result:
    if not shape.undeclared_columns:
        return make_result(rule, "pass", "every column is declared", 0)
    message = f"{pluralize(len(shape.undeclared_columns), 'column')} not in the contract: {join_limited(map(quote_value, shape.undeclared_columns))}"
    return make_result(rule, "fail", message, len(shape.undeclared_columns), expected="only declared columns")


def _present(rule: Rule, shape: ObservedSchema) -> Result:
    assert rule.field
    found, column = shape.fields[rule.field], quote_value(rule.field.column)
    if not found.absent_parts:
        return make_result(rule, "pass", "the column is there", 0)
    everywhere = shape.is_missing(rule.field)
    where = (
        ""
        if everywhere
        else f" from {len(found.absent_from):,} of {pluralize(shape.files, 'file')} ({_files(found.absent_from)})"
    )
    message = f"the column {column} is absent{where}"
    if found.conflicting_columns:
        message = f"{join_limited(map(quote_value, found.conflicting_columns))} all match the column {column}; rename all but one"
    elif found.renamed_to:
        message += f"; was it renamed to {quote_value(found.renamed_to)}?"
    optional = not (
        everywhere or found.conflicting_columns or rule.field.required or rule.field.key_position is not None
    )
    severity = "warning" if optional else rule.severity
    return make_result(rule, "fail", message, len(found.absent_from), severity=severity, expected=f"a column {column}")


def describe_stored_types(groups: list[StoredType], shape: ObservedSchema) -> str:
    """`VARCHAR in a.parquet`; the files are left out where there is no other."""
    return join_limited(truncate(g.type) + (f" in {_files(g.files)}" if shape.files > 1 else "") for g in groups)


def find_other_stored_types(declared: PhysicalType, found: ObservedField) -> list[StoredType]:
    def parsed(name: str) -> PhysicalType:
        return parse_physical_type(re.sub(r"\[[0-9]+\]", "[]", name).replace("TIMESTAMPTZ_NS", "TIMESTAMPTZ"))

    return [
        group for group in found.stored_types if group.exact and group.fits and not _same(declared, parsed(group.type))
    ]


def _same(declared: PhysicalType, stored: PhysicalType) -> bool:
    kind = "FLOAT" if stored.spelling.strip().upper() == "FLOAT" else next(iter(stored.kinds), None)
    if ((kind == "DECIMAL" or stored.size) and declared.size not in (None, stored.size)) or (
        declared.size and declared.scale != stored.scale
    ):
        return False
    members = zip(declared.inner, stored.inner, strict=False)
    return kind in declared.kinds and all(_same(ours, theirs) for ours, theirs in members if ours.kinds)


def _files(names: list[str] | tuple[str, ...]) -> str:
    return join_limited(map(truncate, names), _SHOWN_FILES)
