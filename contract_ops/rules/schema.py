"""Evaluate the rules about a table's columns and files: `source`, `wellFormed`, `undeclared` and `present`."""

from __future__ import annotations

import re
from collections.abc import Iterable

from contract_ops.common.formatting import format_bytes, join_limited, pluralize, quote_value, truncate
from contract_ops.model.measurements import ObservedSchema
from contract_ops.model.results import Result
from contract_ops.rules.results import make_result
from contract_ops.rules.rule import Rule

_MAX_FILES_SHOWN = 3


def evaluate_schema(rule: Rule, schema: ObservedSchema, rows: int) -> Result:
    """Return the result of a schema rule, given the columns and files that were found and the table's row count."""
    match rule.name:
        case "source":
            return make_result(rule, "pass", _describe_source(schema, rows), rows, rows=rows)
        case "wellFormed":
            return _evaluate_well_formed(rule, schema, rows)
        case "undeclared":
            return _evaluate_undeclared(rule, schema)
    return _evaluate_present(rule, schema)


def _describe_source(schema: ObservedSchema, rows: int) -> str:
    """Return what was read, and for a server also what the run has moved to get it."""
    description = f"read {pluralize(rows, 'row')} from {schema.origin}"
    if transfer := schema.transfer:
        description += f"; fetched {pluralize(transfer.rows, 'row')}"
        if transfer.summaries:
            description += f" and {pluralize(transfer.summaries, 'summary row')}"
        description += f" ({format_bytes(transfer.bytes)})"
        if transfer.scanned_bytes is not None:
            description += f", for which the server scanned {format_bytes(transfer.scanned_bytes)}"
    return description


def _evaluate_well_formed(rule: Rule, schema: ObservedSchema, rows: int) -> Result:
    """Fail if any row of the files could not be parsed."""
    total = rows + schema.malformed
    if not schema.malformed:
        return make_result(rule, "pass", "every row could be read", 0, rows=total)
    places = join_limited(sample.place for sample in schema.malformed_samples)
    message = f"{schema.malformed:,} of {pluralize(total, 'row')} could not be read: {places}"
    return make_result(rule, "fail", message, schema.malformed, rows=total, expected="every row well formed")


def _evaluate_undeclared(rule: Rule, schema: ObservedSchema) -> Result:
    """Fail if the data has columns that the contract does not declare."""
    columns = [schema.shown_name(name) for name in schema.undeclared_columns]
    if not columns:
        return make_result(rule, "pass", "every column is declared", 0)
    message = f"{pluralize(len(columns), 'column')} not in the contract: {join_limited(map(quote_value, columns))}"
    return make_result(rule, "fail", message, len(columns), expected="only declared columns")


def undeclared_columns_of(result: Result) -> list[str]:
    """Return the columns that a stored `undeclared` result names.

    The store keeps them only in the message that `_evaluate_undeclared` writes, so that wording is part of its format.
    """
    return re.findall("'(.*?)'(?:, | and |$)", result.message.partition(": ")[2])


def _evaluate_present(rule: Rule, schema: ObservedSchema) -> Result:
    """Fail if the field's column is absent from any file. An optional column that only some files lack is a warning."""
    field = rule.field
    assert field
    observed = schema.fields[field]
    if not observed.absent_parts:
        return make_result(rule, "pass", "the column is there", 0)

    column = quote_value(field.column)
    absent_everywhere = schema.is_missing(field)
    message = f"the column {column} is absent"
    if not absent_everywhere:
        share = f"{len(observed.absent_from):,} of {pluralize(schema.files, 'file')}"
        message += f" from {share} ({join_file_names(observed.absent_from)})"
    renamed_to = None
    if observed.conflicting_columns:
        candidates = join_limited(map(quote_value, observed.conflicting_columns))
        message = f"{candidates} all match the column {column}; rename all but one"
        if len(set(observed.conflicting_columns)) == 1:
            second = quote_value(f"{observed.conflicting_columns[0].strip()}_2")
            message += f", or for a CSV file or a sheet also declare the second as {second}"
    elif renamed_to := observed.renamed_to:
        message += f"; was it renamed to {quote_value(renamed_to)}?"

    is_needed = field.required or field.key_position is not None
    is_serious = absent_everywhere or observed.conflicting_columns or is_needed
    return make_result(
        rule,
        "fail",
        message,
        len(observed.absent_from),
        severity=rule.severity if is_serious else "warning",
        expected=f"a column {column}",
        renamed_to=renamed_to,
    )


def join_file_names(names: Iterable[str]) -> str:
    """Join the first few file names for a message, and count the rest."""
    return join_limited(map(truncate, names), _MAX_FILES_SHOWN)
