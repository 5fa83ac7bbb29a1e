"""Generate a Python fast path for valid values.

The fields of an object become one generated function. For each field it has a condition under which the value surely
breaks no rule, which saves a call for each rule. Any other value is validated in full. The generated source holds only
fixed text and numbered names: whatever comes from the contract is passed as a value.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

BrokenRules = list[int]  # by their index in the contract's plan

# By logical type, an expression that is true of a value `v` which needs no casting.
_NEEDS_NO_CAST = {
    "string": "type(v) is str and v.isascii()",
    "integer": f"type(v) is int and {-(2**63)} <= v <= {2**63 - 1}",
    "number": f"(type(v) is float and {-(2.0**53)} < v < {2.0**53} or type(v) is int and {-(2**53)} < v < {2**53})",
    "boolean": "type(v) is bool",
}


@dataclass(frozen=True)
class FastPath:
    """A Python expression that is true only if the value `v` passes a rule. Each `{}` stands for a constant."""

    expression: str
    constants: tuple[Any, ...]


@dataclass(frozen=True)
class FieldCode:
    """What the generated function needs to know of one field."""

    column: str
    logical_type: str | None  # None where every value must be validated in full
    fast_paths: Sequence[FastPath]
    validate: Callable[[Any, BrokenRules], None]


def compile_validator(fields: Sequence[FieldCode]) -> Callable[[dict[Any, Any], BrokenRules], None]:
    """Return a function that validates these fields of a record, and appends the rules that they break to a list."""
    namespace: dict[str, Any] = {}

    def bind(constant: Any) -> str:
        name = f"c{len(namespace)}"
        namespace[name] = constant
        return name

    lines = ["def validate(record, broken):", "    get = record.get"]
    for field in fields:
        validate_in_full = f"{bind(field.validate)}(v, broken)"
        lines.append(f"    v = get({bind(field.column)})")
        if field.logical_type in _NEEDS_NO_CAST:
            passes = [path.expression.format(*map(bind, path.constants)) for path in field.fast_paths]
            is_valid = " and ".join([_NEEDS_NO_CAST[field.logical_type], *passes])
            lines.append(f"    if not ({is_valid}): {validate_in_full}")
        else:
            lines.append(f"    {validate_in_full}")
    exec(compile("\n".join(lines), "<record validator>", "exec"), namespace)
    return namespace["validate"]  # type: ignore[no-any-return]
