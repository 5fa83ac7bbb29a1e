"""Read the parts of a parsed .proto file that decide how its messages are written: options, features and numbers."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from proto_schema_parser import ast

from contract_ops.contracts.wire import PROTOBUF_WIRE, NumberRange, WireForm

Options = dict[str, Any]

_MAX_FIELD_NUMBER = 2**29 - 1
_MAX_ENUM_NUMBER = 2**31 - 1


def read_options(elements: Iterable[Any]) -> Options:
    """Return the options among some elements by name. `features = {a: B}` is read as `features.a = B`."""
    options: Options = {}
    for option in elements:
        if not isinstance(option, ast.Option):
            continue
        if isinstance(option.value, ast.MessageLiteral):
            entries = [entry for entry in option.value.elements if isinstance(entry, ast.MessageLiteralField)]
            options |= {f"{option.name}.{entry.name}": _plain_value(entry.value) for entry in entries}
        else:
            options[option.name] = _plain_value(option.value)
    return options


def read_features(elements: Iterable[Any]) -> Options:
    """Return the options among some elements that are an edition's features, which everything inside inherits."""
    return {name: value for name, value in read_options(elements).items() if name.startswith("features.")}


def describe_definition(definition: ast.Message | ast.Group | ast.Enum) -> WireForm:
    """Return the wire form of a message, a group or an enum. An enum's default is its first value."""
    if not isinstance(definition, ast.Enum):
        reserved = _read_reserved(definition.elements, _MAX_FIELD_NUMBER)
        is_group = isinstance(definition, ast.Group)
        return WireForm(extension=PROTOBUF_WIRE, type="message", delimited=is_group, reserved=reserved)
    numbers = {value.name: value.number for value in definition.elements if isinstance(value, ast.EnumValue)}
    reserved = _read_reserved(definition.elements, _MAX_ENUM_NUMBER)
    default = _spell_default(next(iter(numbers.values()), 0))
    return WireForm(extension=PROTOBUF_WIRE, type="enum", numbers=numbers, reserved=reserved, default=default)


def apply_field_options(wire: WireForm, options: Options, is_scalar: bool) -> WireForm:
    """Return a type's wire form as a field has it. `options` are the field's own and the features that it inherits."""
    if options.get("features.message_encoding") == "DELIMITED" and not is_scalar and wire.type != "enum":
        wire = replace(wire, delimited=True)
    if "default" in options:
        default = options["default"]
        wire = replace(wire, default=_spell_default(wire.numbers.get(str(default), default)))
    return wire


def _plain_value(value: Any) -> Any:
    """Return an option's value, with an identifier as its name."""
    return value.name if isinstance(value, ast.Identifier) else value


def _spell_default(value: Any) -> str | None:
    """Return a default as text, with `1.0` as `1`. Zero, false and the empty text need no saying, and give None."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value) if value else None


def _read_reserved(elements: Iterable[Any], highest: int) -> tuple[NumberRange, ...]:
    """Return the numbers that a message or an enum reserves, in order. `highest` is what `max` stands for."""
    ranges = []
    for element in elements:
        if isinstance(element, ast.Reserved | ast.EnumReserved):
            for text in element.ranges:
                ends = [highest if end == "max" else _parse_integer(end) for end in text.split(" to ")]
                ranges.append((ends[0], ends[-1]))
    return tuple(sorted(ranges))


def _parse_integer(text: str) -> int:
    """Parse a decimal or hexadecimal number."""
    return int(text, 16 if "x" in text.lower() else 10)
