"""Read and write JSON with decimals kept exact, so that a bound such as 0.1 is not changed by rounding."""

from __future__ import annotations

import json
from decimal import Decimal
from typing import Any

from contract_ops.contracts.interop.model import Schema


def parse_json(text: str, schema: Schema) -> Any:
    """Parse a schema's JSON, with fractions as `Decimal`. Raise if it is invalid, or an object repeats a key."""

    def to_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for key, value in pairs:
            if key in mapping:
                raise schema.error("", f"the key '{key}' appears twice in one object; keep one")
            mapping[key] = value
        return mapping

    try:
        return json.loads(text, parse_float=Decimal, object_pairs_hook=to_dict)
    except json.JSONDecodeError as error:
        raise schema.error(f"line {error.lineno}", f"invalid JSON: {error.msg}; check the commas and quotes") from None
    except (ValueError, ArithmeticError):
        raise schema.error("", "holds a number too long to read; shorten it") from None


def format_json(value: Any, indent: str = "") -> str:
    """Return a value as indented JSON. Unlike `json.dumps`, this writes a `Decimal` exactly."""
    inner_indent = indent + "  "
    if isinstance(value, dict) and value:
        lines = (f"{inner_indent}{json.dumps(key)}: {format_json(item, inner_indent)}" for key, item in value.items())
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(value, list):
        if any(isinstance(item, dict) for item in value):
            lines = (inner_indent + format_json(item, inner_indent) for item in value)
            return "[\n" + ",\n".join(lines) + f"\n{indent}]"
        return "[" + ", ".join(map(format_json, value)) + "]"
    return f"{value:f}" if isinstance(value, Decimal) else json.dumps(value)
