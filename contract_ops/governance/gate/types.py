"""Decide whether a field's type has narrowed, widened or changed, however each version spells it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from contract_ops.contracts.model import NUMERIC_TYPES, Field
from contract_ops.contracts.physical_types import INTEGER_FORMATS, PhysicalType, integer_range
from contract_ops.governance.gate import change_types
from contract_ops.governance.gate.change_types import ChangeType, Difference

_FAMILIES_DIFFERING_BY_ZONE = ({"TIMESTAMP", "TIMESTAMPTZ"}, {"TIME", "TIMETZ"})


class _Capacity(NamedTuple):
    """The values that a type can hold.

    Within a family, one type holds all the values of another if none of its sizes is smaller.
    """

    family: str  # empty where the contract does not say
    sizes: tuple[float, ...] = ()


def compare_type(old: Field, new: Field) -> Iterator[Difference]:
    """Yield the change to a field's logical or physical type, if there is one."""
    if change_type := _classify_type_change(old, new):
        yield change_type, f"the type went from {_describe_type(old)} to {_describe_type(new)}"


def _classify_type_change(old: Field, new: Field) -> ChangeType | None:
    """Return how a field's type changed, or None if it holds the same values as before."""
    if old.type != new.type:
        return _classify_logical_change(old.type, new.type)
    if old.physical and new.physical and old.physical.inner and not (old.members and new.members):
        return _classify_inner_change(old, old.physical, new.physical)
    capacities = _capacity_of(old, other_version=new), _capacity_of(new, other_version=old)
    return _classify_capacity_change(*capacities) or _classify_storage_change(old, new)


def _classify_storage_change(old: Field, new: Field) -> ChangeType | None:
    """Classify a change to how the same values may be stored, as when a date goes from `varchar` to `date`."""
    if new.accepts_dates and not old.accepts_dates:
        return change_types.TYPE_WIDENED
    if not (old.physical and old.physical.kinds and new.physical and new.physical.kinds):
        return None
    if set(old.physical.kinds).isdisjoint(new.physical.kinds):
        return change_types.TYPE_CHANGED
    return _classify_size_change((old.physical.size or math.inf,), (new.physical.size or math.inf,))


def _classify_logical_change(old: str | None, new: str | None) -> ChangeType:
    """Classify a change between two different logical types. A field with no type accepts any value."""
    if new is None or (old, new) == ("integer", "number"):
        return change_types.TYPE_WIDENED
    if old is None or (old, new) == ("number", "integer"):
        return change_types.TYPE_NARROWED
    return change_types.TYPE_CHANGED


def _classify_inner_change(field: Field, old: PhysicalType, new: PhysicalType) -> ChangeType | None:
    """Classify a change to the types inside a physical type such as `array<int>` or `map<text, int>`."""

    def as_field(inner: PhysicalType) -> Field:
        return replace(field, type=inner.logical, physical=inner, options={})

    inner_changes = {
        _classify_type_change(as_field(old_inner), as_field(new_inner))
        for old_inner, new_inner in zip(old.inner, new.inner, strict=False)
    } - {None}
    if len(inner_changes) > 1:
        return change_types.TYPE_CHANGED
    return next(iter(inner_changes), None)


def _classify_capacity_change(old: _Capacity, new: _Capacity) -> ChangeType | None:
    """Classify a change of physical type within one logical type."""
    if {old.family, new.family} in _FAMILIES_DIFFERING_BY_ZONE:
        return change_types.TIMEZONE_CHANGED
    if old.family and new.family and old.family != new.family:
        return change_types.TYPE_CHANGED
    if old.family in ("TIMESTAMPTZ", "TIMETZ") and not new.family:
        return change_types.TYPE_WIDENED
    return _classify_size_change(old.sizes, new.sizes)


def _classify_size_change(old: tuple[float, ...], new: tuple[float, ...]) -> ChangeType | None:
    """Classify a change of sizes, such as a decimal's digits before and after the point."""
    size_pairs = list(zip(old, new, strict=False))
    grew = any(new_size > old_size for old_size, new_size in size_pairs)
    shrank = any(new_size < old_size for old_size, new_size in size_pairs)
    if grew and shrank:
        return change_types.TYPE_CHANGED
    if grew:
        return change_types.TYPE_WIDENED
    return change_types.TYPE_NARROWED if shrank else None


def _capacity_of(field: Field, other_version: Field) -> _Capacity:
    """Return what a field's type can hold.

    A type that does not state its width has the usual one: 64 bits, or any length. A number with no physical type
    has any number of digits if the field's other version is a decimal.
    """
    physical = field.physical
    if physical and _is_opaque(physical, has_members=bool(field.members or other_version.members)):
        return _Capacity("".join(physical.spelling.lower().split()))
    stored_type = physical.kinds[0] if physical else None
    if stored_type == "DECIMAL" or _is_implied_decimal(field, other_version):
        return _decimal_capacity(physical)
    if field.type in NUMERIC_TYPES:
        return _binary_number_capacity(field, stored_type)
    if field.type == "string" and stored_type != "BLOB":
        return _text_capacity(physical, stored_type)
    return _Capacity(_family_of(field))


def _is_opaque(physical: PhysicalType, has_members: bool) -> bool:
    """Return whether only its spelling describes a type: it is unknown, or a struct with no declared members."""
    return not physical.kinds or (physical.kinds[0] == "STRUCT" and not has_members)


def _is_implied_decimal(field: Field, other_version: Field) -> bool:
    """Return whether a number says nothing of how it is stored, while its other version is a decimal."""
    if field.type != "number" or field.physical or field.options.get("format"):
        return False
    return other_version.physical is not None and "DECIMAL" in other_version.physical.kinds


def _decimal_capacity(physical: PhysicalType | None) -> _Capacity:
    """Return a decimal's digits before and after the point, which are unlimited unless stated."""
    if physical and physical.size:
        return _Capacity("DECIMAL", (float(physical.size - physical.scale), float(physical.scale)))
    return _Capacity("DECIMAL", (math.inf, math.inf))


def _binary_number_capacity(field: Field, stored_type: str | None) -> _Capacity:
    """Return an integer's reach below and above zero, or a floating-point number's bits."""
    width = field.options.get("format")
    if field.type == "integer":
        lowest, highest = integer_range(width or INTEGER_FORMATS.get(stored_type or "", "i64"))
        return _Capacity("integer", (float(-lowest), float(highest)))
    bits = 32.0 if width == "f32" or stored_type == "FLOAT" else 64.0
    return _Capacity("float" if stored_type or width else "", (bits,))


def _text_capacity(physical: PhysicalType | None, stored_type: str | None) -> _Capacity:
    """Return a text's length, and whether it may be other than a UUID and other than JSON."""
    length = float(physical.size) if physical and physical.size else math.inf
    return _Capacity("text", (length, float(stored_type != "UUID"), float(stored_type != "JSON")))


def _family_of(field: Field) -> str:
    """Return the stored type of a field without sizes, or nothing where its spelling has several readings.

    A bare `timestamp` is taken in its likeliest reading, so that a change to `timestamptz` shows.
    """
    if field.physical and (len(field.physical.kinds) == 1 or field.type == "timestamp"):
        return field.physical.kinds[0]
    return ""


def _describe_type(field: Field) -> str:
    """Return a field's type for a message, such as `integer (i16)`."""
    width = field.options.get("format") if field.type in NUMERIC_TYPES else None
    detail = field.physical.spelling if field.physical else width
    logical_type = "date or timestamp" if field.accepts_dates else field.type or "any"
    return f"{logical_type} ({detail})" if detail else logical_type
