"""Tell which fields can divide an object's rows into groups or segments."""

from __future__ import annotations

from contract_ops.contracts.model import NESTED_TYPES, Field, FieldPath, Table

AUTOMATIC_SEGMENT_TYPES = ("string", "boolean")  # of the segment fields that are chosen without `segmentBy`


def explain_unfit_segment_field(field_path: FieldPath) -> str | None:
    """Return why a field's values cannot be segments, as a clause about it, or None if they can."""
    field = field_path[-1]
    if field.contains_classified or any(step.classified for step in field_path):
        return "is classified, and a segment is named by its value"
    return explain_unfit_label_field(field_path)


def explain_unfit_label_field(field_path: FieldPath) -> str | None:
    """Return why a field does not give each row one label, as a clause about it, or None if it does."""
    field = field_path[-1]
    if not has_one_value_per_row(field_path):
        return "is inside an array or a map, so a row has no one value of it"
    if field.type in NESTED_TYPES:
        return "holds other fields, and is no label"
    if any(step.derived for step in field_path):
        return "is computed by queries, and is not in the data"
    return None


def has_one_value_per_row(field_path: FieldPath) -> bool:
    """Return whether a field is a column or a member of an object, and not inside an array or a map."""
    return all(parent.type == "object" for parent in field_path[:-1])


def list_declared_segment_fields(table: Table) -> list[Field]:
    """Return the fields that an object's `segmentBy` names, without those that cannot be segments."""
    named = (table.find(name) for name in (table.drift and table.drift.segment_by) or ())
    return [field_path[-1] for field_path in named if field_path and not explain_unfit_segment_field(field_path)]


def is_declared_unique(field: Field, table: Table) -> bool:
    """Return whether the contract says that each row has its own value of a field: it is unique, or the whole key."""
    key_fields = [other for other in table.fields if other.key_position is not None]
    return field.unique or key_fields == [field]
