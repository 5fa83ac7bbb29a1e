"""Read what a field asks of its values, in `logicalTypeOptions` and `enum`, in the field's own type.

A key that cannot be enforced is kept with the reason, and costs only its own rule.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from types import MappingProxyType
from typing import Any

from contract_ops.common.formatting import quote_value
from contract_ops.contracts.extensions import validate_timezone
from contract_ops.contracts.literals import parse_literal
from contract_ops.contracts.model import Field, Unenforced, UnenforcedKey
from contract_ops.contracts.rule_catalog import spec_of
from contract_ops.contracts.typos import find_typo
from contract_ops.contracts.unenforced import UnsupportedError, to_unenforced
from contract_ops.contracts.yaml_reader import YamlMap, iter_mappings, source_text

BOUND_OPTIONS = ("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum")

# The types for which ODCS defines no option, and allows any, with those that can be enforced all the same.
_OPTIONS_OF_OPEN_TYPES = {None: (), "boolean": (), "map": ("minProperties", "maxProperties", "minItems", "maxItems")}
_TYPE_BY_MEMBERS_KEY = {"properties": "object", "items": "array"}


def add_constraints(field: Field, node: YamlMap) -> Field:
    """Return the field with the options and the enum that its node declares, and the keys that cannot be enforced."""
    field = replace(field, unenforced_keys=tuple(_find_misplaced_members(field, node)))
    declared = node.get("logicalTypeOptions", {})
    options: dict[str, Any] = {}
    # A bound is read with the field's format and time zone, so the bounds go last.
    for key in sorted(declared, key=lambda key: key in BOUND_OPTIONS):
        try:
            options[key] = _parse_option(key, declared[key], replace(field, options=options))
        except ValueError as error:
            rule = "logicalTypeOptions" if field.type in _OPTIONS_OF_OPEN_TYPES else key
            field = _add_unenforced_key(field, rule, error, declared.line_of(key))
    field = replace(field, options=MappingProxyType(options))
    try:
        return replace(field, enum=_read_enum(node, field))
    except ValueError as error:
        return _add_unenforced_key(field, "enum", error, node.line_of("enum"))


def _add_unenforced_key(field: Field, rule: str, error: ValueError, line: int) -> Field:
    """Return the field with one more key that cannot be enforced."""
    return replace(field, unenforced_keys=(*field.unenforced_keys, UnenforcedKey(rule, to_unenforced(error), line)))


def _find_misplaced_members(field: Field, node: YamlMap) -> Iterator[UnenforcedKey]:
    """Yield `properties` or `items` if the field has them, although its type has no such members."""
    for key, logical_type in _TYPE_BY_MEMBERS_KEY.items():
        if node.get(key) and field.type != logical_type:
            reason = f"only a field of the type {logical_type} has '{key}'; correct its 'logicalType', or move them"
            yield UnenforcedKey(key, Unenforced(reason, "error"), node.line_of(key))


def _parse_option(key: str, value: Any, field: Field) -> Any:
    """Convert one of a field's `logicalTypeOptions` to its value in the model. Raise ValueError if it is wrong."""
    if field.type in _OPTIONS_OF_OPEN_TYPES:
        return _parse_open_option(key, value, field)
    if key == "defaultTimezone":
        return validate_timezone(value)
    return spec_of(key).parse_option(value, field)


def _parse_open_option(key: str, value: Any, field: Field) -> int:
    """Return an option that the standard's schema has not validated. The only ones that apply are a map's sizes."""
    sizes = _OPTIONS_OF_OPEN_TYPES[field.type]
    if key not in sizes:
        if intended := find_typo(key, sizes):
            raise ValueError(f"unknown option {quote_value(key)}; did you mean '{intended}'?")
        raise UnsupportedError(f"a {field.type} field has no option {quote_value(key)}; write it as a condition")
    if not isinstance(value, int) or isinstance(value, bool):
        raise ValueError(f"'{key}' must be a whole number; correct it")
    return value


def _read_enum(node: YamlMap, field: Field) -> tuple[Any, ...] | None:
    """Return a field's allowed values in its own type and without null, or None if it has no `enum`."""
    if "enum" not in node:
        return None
    texts = (source_text(entry, "value") for entry in iter_mappings(node, "enum"))
    return tuple(parse_literal(text, field) for text in texts if text is not None)
