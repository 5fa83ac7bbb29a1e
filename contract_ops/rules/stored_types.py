"""Compare the types in which files store a column with those that the contract declares.

The `type` and `physicalType` rules first count the values that do not fit. Formats such as Parquet also have types of
their own, which can fail such a rule, or explain its failure.
"""

from __future__ import annotations

import re
from dataclasses import replace

from contract_ops.common.formatting import join_limited, truncate
from contract_ops.common.privacy import hide_type_members
from contract_ops.contracts.model import NUMERIC_TYPES, TEMPORAL_TYPES, Field
from contract_ops.contracts.physical_types import PhysicalType, parse_physical_type
from contract_ops.model.measurements import ObservedSchema, StoredType
from contract_ops.model.results import Result
from contract_ops.rules.results import make_result
from contract_ops.rules.rule import Rule
from contract_ops.rules.schema import join_file_names

_RELATED_LOGICAL_TYPES = (NUMERIC_TYPES, ("date", "timestamp"), ("object", "map"), ("array", "vector"))


def apply_stored_types(rule: Rule, result: Result, schema: ObservedSchema) -> Result:
    """Amend a `type` or `physicalType` result by the files' own types. Other results are returned as they are."""
    if rule.field and rule.name == "type":
        return _amend_logical_type(rule.field, result, schema)
    if rule.field and rule.name == "physicalType":
        return _amend_physical_type(rule, rule.field, result, schema)
    return result


def _amend_logical_type(field: Field, result: Result, schema: ObservedSchema) -> Result:
    """Name the stored type behind a failure, and warn of times that are stored as text without the contract's word."""
    stored_types = schema.fields[field].stored_types
    unfit = [stored for stored in stored_types if not stored.fits]
    if result.status == "fail" and unfit:
        return replace(result, message=f"{result.message}: stored as {_describe_stored_types(field, unfit, schema)}")

    as_text = [stored for stored in stored_types if _is_text(stored)]
    if result.status == "pass" and as_text and _expects_native_time(field):
        stored_as = _describe_stored_types(field, as_text, schema)
        message = f"every value reads as a {field.type}, but is stored as {stored_as}"
        remedy = "if that is meant, declare physicalType: string"
        return replace(result, status="fail", severity="warning", message=f"{message}; {remedy}")
    return result


def _is_text(stored: StoredType) -> bool:
    """Return whether the producer chose to store the column as text."""
    return stored.exact and stored.type.split("(")[0].endswith("CHAR")


def _expects_native_time(field: Field) -> bool:
    """Return whether the field is a date or time for which the contract declares no text form."""
    return field.type in TEMPORAL_TYPES and not field.physical and "format" not in field.options


def _amend_physical_type(rule: Rule, field: Field, result: Result, schema: ObservedSchema) -> Result:
    """Fail a column that is stored as another physical type, and skip where neither files nor values can tell."""
    declared: PhysicalType = rule.argument
    stored_types = schema.fields[field].stored_types
    if different := [stored for stored in stored_types if _is_other_type(declared, stored)]:
        message = f"stored as {_describe_stored_types(field, different, schema)}, not {declared.spelling}"
        return replace(result, status="fail", message=message)
    if stored_types and not any(stored.fits for stored in stored_types):
        return make_result(rule, "skip", "the column is of the wrong logical type")
    has_physical_types = any(stored.exact for stored in stored_types)
    if result.status == "pass" and not has_physical_types and not _values_prove_physical_type(field, declared):
        reason = "the data has no physical types, and the values do not show whether they fit"
        return make_result(rule, "skip", f"{reason} {declared.spelling}")
    return result


def _values_prove_physical_type(field: Field, physical: PhysicalType) -> bool:
    """Return whether values that pass the field's row rules are known to fit its physical type."""
    if physical.inner and not field.members:
        return False
    logical_types = {field.type, physical.logical}
    holds_anything = physical.logical is None or physical.kinds[0] == "VARCHAR"
    are_related = any(logical_types <= set(related) for related in _RELATED_LOGICAL_TYPES)
    return holds_anything or len(logical_types) == 1 or are_related


def _is_other_type(declared: PhysicalType, stored: StoredType) -> bool:
    """Return whether the producer chose a type that suits the logical type but is not the declared physical one."""
    if not (stored.exact and stored.fits):
        return False
    spelling = re.sub(r"\[[0-9]+\]", "[]", stored.type).replace("TIMESTAMPTZ_NS", "TIMESTAMPTZ")
    return not _is_same_type(declared, parse_physical_type(spelling))


def _is_same_type(declared: PhysicalType, stored: PhysicalType) -> bool:
    """Return whether two spellings mean one type, with the same size and scale where those are stated."""
    # A contract's FLOAT may mean either width, but DuckDB's is always 32 bits.
    kind = "FLOAT" if stored.spelling.strip().upper() == "FLOAT" else next(iter(stored.kinds), None)
    if kind not in declared.kinds or not _is_same_size(declared, stored, kind):
        return False
    members = zip(declared.inner, stored.inner, strict=False)
    return all(_is_same_type(wanted, found) for wanted, found in members if wanted.kinds)


def _is_same_size(declared: PhysicalType, stored: PhysicalType, kind: str | None) -> bool:
    """Return whether the stored type has the declared size and scale, as far as both state them."""
    if stored.spelling.strip().upper() == "BIGNUM":  # a wide decimal inside a nested value, whose size is not kept
        return True
    stores_size = kind == "DECIMAL" or stored.size
    if stores_size and declared.size not in (None, stored.size):
        return False
    return not declared.size or declared.scale == stored.scale


def _describe_stored_types(field: Field, stored_types: list[StoredType], schema: ObservedSchema) -> str:
    """List stored types for a message, as `VARCHAR in a.parquet`. A table of one file leaves the file out."""
    if field.contains_private:
        stored_types = [replace(stored, type=hide_type_members(stored.type)) for stored in stored_types]
    if schema.files > 1:
        return join_limited(f"{truncate(stored.type)} in {join_file_names(stored.files)}" for stored in stored_types)
    return join_limited(truncate(stored.type) for stored in stored_types)
