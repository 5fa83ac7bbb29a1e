"""What a contract records of how a producer's messages are written, beyond the values that they hold.

`import` writes these records as the extensions `protobufWire` and `jsonWire`, and only the gate reads them.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

PROTOBUF_WIRE = "protobufWire"
JSON_WIRE = "jsonWire"
PROTOBUF_ID_PREFIX = "tag-"  # a Protobuf field's id is this and its number

# What a JSON object may hold besides its properties: anything, what a subschema allows, or nothing.
CONTENT_MODELS = ("open", "partial", "closed")

NumberRange = tuple[int, int]  # both ends are included


@dataclass(frozen=True, kw_only=True)
class WireForm:
    """The record of one field or object. Apart from `extension`, its attributes are the extension's keys."""

    extension: str  # PROTOBUF_WIRE or JSON_WIRE
    required: bool = False  # readers refuse a message without the field; in JSON it may still be null

    type: str | None = None  # `message`, `enum`, or the name of a scalar or of a type from another file
    delimited: bool = False  # a message that is written as a group, without a length
    oneof: str | None = None
    default: str | None = None  # what readers take an absent field for, unless that is zero or empty
    numbers: Mapping[str, int] = field(default_factory=dict)  # of an enum's values
    reserved: tuple[NumberRange, ...] = ()  # in a message or an enum

    nullable: bool | None = None  # None where the contract's own `required` says it all
    content: str | None = None  # one of CONTENT_MODELS

    def to_custom_property(self) -> dict[str, Any]:
        """Return the record as an entry of `customProperties`."""
        keys = vars(self) | {"reserved": [list(numbers) for numbers in self.reserved]}
        value = {key: setting for key, setting in keys.items() if setting and key != "extension"}
        if self.nullable is not None:
            value["nullable"] = self.nullable
        return {"property": self.extension, "value": value}


def read_wire_form(extensions: Mapping[str, Any]) -> WireForm | None:
    """Return the record among the validated extensions of a field or an object, or None if it has none."""
    for name in (PROTOBUF_WIRE, JSON_WIRE):
        if name in extensions:
            reserved = tuple((first, last) for first, last in extensions[name].get("reserved", ()))
            keys: dict[str, Any] = {**extensions[name], "reserved": reserved}
            return WireForm(extension=name, **keys)
    return None


def protobuf_number(field_id: str | None) -> int | None:
    """Return the field number that an id such as `tag-3` holds, or None for any other id."""
    if not field_id or not field_id.startswith(PROTOBUF_ID_PREFIX):
        return None
    digits = field_id.removeprefix(PROTOBUF_ID_PREFIX)
    return int(digits) if digits.isdecimal() else None
