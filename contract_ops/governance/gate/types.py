"""Whether a field's type has narrowed, widened or changed, however it is spelled."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from contract_ops.contracts.model import Field
from contract_ops.contracts.physical_types import INTEGER_FORMATS, integer_range
from contract_ops.governance.gate import change_types
from contract_ops.governance.gate.change_types import ChangeType, Found

# A family of types, and measures such that one type holds another's values if it is no smaller in any.
Capacity = tuple[str, tuple[float, ...]]


def type_changed(old: Field, new: Field) -> Iterator[Found]:
    if kind := _change(old, new):
        yield kind, f"the type went from {_spelled(old)} to {_spelled(new)}"


def _change(old: Field, new: Field) -> ChangeType | None:
    if old.type != new.type:
        widened = new.type is None or (old.type, new.type) == ("integer", "number")
        narrowed = old.type is None or (old.type, new.type) == ("number", "integer")
        return (
            change_types.TYPE_WIDENED
            if widened
            else change_types.TYPE_NARROWED
            if narrowed
            else change_types.TYPE_CHANGED
        )
    if old.physical and new.physical and old.physical.inner and not (old.members and new.members):
        inside = zip(old.physical.inner, new.physical.inner, strict=False)
        found = {_change(*(replace(old, type=p.logical, physical=p, options={}) for p in pair)) for pair in inside}
        return change_types.TYPE_CHANGED if len(found := found - {None}) > 1 else next(iter(found), None)
    (family, before), (other, after) = _capacity(old, new), _capacity(new, old)
    if {family, other} == {"TIMESTAMP", "TIMESTAMPTZ"} or {family, other} == {"TIME", "TIMETZ"}:
        return change_types.TIMEZONE_CHANGED
    if family and other and family != other:
        return change_types.TYPE_CHANGED
    if family in ("TIMESTAMPTZ", "TIMETZ") and not other:
        return change_types.TYPE_WIDENED
    grew, shrank = (any(map(test, after, before)) for test in (float.__gt__, float.__lt__))
    if grew and shrank:
        return change_types.TYPE_CHANGED
    return change_types.TYPE_WIDENED if grew else change_types.TYPE_NARROWED if shrank else None


def _capacity(field: Field, beside: Field) -> Capacity:
    """A type that does not say its width has the usual one: 64 bits, any length, or any digits beside a decimal."""
    physical, width = field.physical, field.options.get("format")
    kind = physical.kinds[0] if physical and physical.kinds else None
    if physical and (not kind or (kind == "STRUCT" and not (field.members or beside.members))):
        return "".join(physical.spelling.lower().split()), ()
    if kind == "DECIMAL" and physical and physical.size:
        return "DECIMAL", (float(physical.size - physical.scale), float(physical.scale))
    beside_decimal = field.type == "number" and beside.physical and "DECIMAL" in beside.physical.kinds
    if kind == "DECIMAL" or (beside_decimal and not (kind or width)):
        return "DECIMAL", (math.inf, math.inf)
    if field.type == "integer":
        low, high = integer_range(width or INTEGER_FORMATS.get(kind or "", "i64"))
        return "integer", (float(-low), float(high))
    if field.type == "number":
        return "float" if kind or width else "", (32.0 if width == "f32" or kind == "FLOAT" else 64.0,)
    if field.type == "string" and kind != "BLOB":
        length = float(physical.size) if physical and physical.size else math.inf
        return "text", (length, float(kind != "UUID"), float(kind != "JSON"))
    return kind if physical and kind and (len(physical.kinds) == 1 or field.type == "timestamp") else "", ()


def _spelled(field: Field) -> str:
    width = field.options.get("format") if field.type in ("integer", "number") else None
    detail = field.physical.spelling if field.physical else width
    return (field.type or "any") + (f" ({detail})" if detail else "")
