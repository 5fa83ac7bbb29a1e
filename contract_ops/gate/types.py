"""Whether a field's type has narrowed, widened or changed, however it is spelled."""

from __future__ import annotations

import math
from collections.abc import Iterator

from contract_ops.contracts.model import Field
from contract_ops.contracts.physical import INTEGER_BITS, integer_range
from contract_ops.gate import kinds
from contract_ops.gate.kinds import Found

# A family of types, and measures such that one type holds another's values if it is no smaller in any.
Capacity = tuple[str, tuple[float, ...]]


def type_changed(old: Field, new: Field) -> Iterator[Found]:
    words = f"the type went from {_spelled(old)} to {_spelled(new)}"
    if old.type != new.type:
        widened = new.type is None or (old.type, new.type) == ("integer", "number")
        narrowed = old.type is None or (old.type, new.type) == ("number", "integer")
        yield kinds.TYPE_WIDENED if widened else kinds.TYPE_NARROWED if narrowed else kinds.TYPE_CHANGED, words
        return
    (family, before), (other, after) = _capacity(old), _capacity(new)
    if {family, other} == {"TIMESTAMP", "TIMESTAMPTZ"} or {family, other} == {"TIME", "TIMETZ"}:
        yield kinds.TIMEZONE_CHANGED, words
    elif family and other and family != other:
        yield kinds.TYPE_CHANGED, words
    elif len(before) == len(after):
        grew, shrank = (
            any(test(a, b) for a, b in zip(after, before, strict=True)) for test in (float.__gt__, float.__lt__)
        )
        if grew or shrank:
            yield kinds.TYPE_CHANGED if grew and shrank else kinds.TYPE_WIDENED if grew else kinds.TYPE_NARROWED, words


def _capacity(field: Field) -> Capacity:
    """A type that does not say its width has the usual one: 64 bits, or any length."""
    physical, width = field.physical, field.options.get("format")
    kind = physical.kinds[0] if physical and physical.kinds else None
    if physical and not kind:
        return " ".join(physical.spelling.lower().split()), ()
    if kind == "DECIMAL" and physical:
        return "DECIMAL", (float(physical.size - physical.scale), float(physical.scale)) if physical.size else (
            math.inf,
        ) * 2
    if field.type == "integer":
        low, high = integer_range(width or INTEGER_BITS.get(kind or "", "i64"))
        return "integer", (float(-low), float(high))
    if field.type == "number":
        return "float" if kind or width else "", (32.0 if width == "f32" or kind == "FLOAT" else 64.0,)
    if field.type == "string" and kind != "BLOB":
        return "text", (float(physical.size) if physical and physical.size else math.inf,)
    return kind if physical and kind and len(physical.kinds) == 1 else "", ()


def _spelled(field: Field) -> str:
    width = field.options.get("format") if field.type in ("integer", "number") else None
    detail = field.physical.spelling if field.physical else width
    return (field.type or "any") + (f" ({detail})" if detail else "")
