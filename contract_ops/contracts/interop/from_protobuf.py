"""Read the messages of a .proto file.

A type's full name begins with a dot, as in `.shop.Order.Item`. A `scope` is the full name of a package or a message.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from antlr4.error.ErrorListener import ErrorListener  # type: ignore[import-untyped]
from proto_schema_parser import ast
from proto_schema_parser.parser import Parser

from contract_ops.common.formatting import quote_value, suggest_alternative, truncate
from contract_ops.contracts.interop import protobuf_wire
from contract_ops.contracts.interop.model import Schema, SchemaNode, map_of
from contract_ops.contracts.wire import PROTOBUF_ID_PREFIX, PROTOBUF_WIRE, WireForm

_FieldElement = ast.Field | ast.MapField | ast.Group

# The Protobuf type: (the ODCS logical type, the physical type)
_SCALAR_TYPES = {
    **dict.fromkeys(("int32", "sint32", "sfixed32"), ("integer", "int32")),
    **dict.fromkeys(("int64", "sint64", "sfixed64"), ("integer", "int64")),
    **dict.fromkeys(("uint32", "fixed32"), ("integer", "uint32")),
    **dict.fromkeys(("uint64", "fixed64"), ("integer", "uint64")),
    "float": ("number", "float32"),
    "double": ("number", "double"),
    "bool": ("boolean", "boolean"),
    "string": ("string", "string"),
    "bytes": ("string", "bytes"),
}
_WRAPPED_SCALARS = "Int32 Int64 UInt32 UInt64 Float Double Bool String Bytes".split()
_WELL_KNOWN_TYPES = {
    **_SCALAR_TYPES,
    **{f"google.protobuf.{name}Value": _SCALAR_TYPES[name.lower()] for name in _WRAPPED_SCALARS},
    "google.protobuf.Timestamp": ("timestamp", "timestamptz"),
    "google.type.Date": ("date", "date"),
    "google.type.TimeOfDay": ("time", "time"),
}
_REQUIRED_BY_LABEL = {ast.FieldCardinality.REQUIRED: True, ast.FieldCardinality.OPTIONAL: False}
# Editions reserve names without quotes, which the parser does not know.
_BARE_RESERVED_NAMES = re.compile(r"(?<=\breserved)\s+[A-Za-z_]\w*(?:\s*,\s*[A-Za-z_]\w*)*(?=\s*;)")


def read_protobuf(schema: Schema, text: str, references: tuple[str, ...] = ()) -> None:
    """Add the top-level messages of a .proto file to `schema`. `references` are the texts of files that it imports."""
    reader = _ProtobufReader(schema)
    for reference in references:
        reader.load_file(reference)
    messages = [(full_name, reader.read_top_level_message(full_name)) for full_name in reader.load_file(text)]
    if not messages:
        raise schema.error("", "defines no message; give the file that defines the record")
    # A message that others use is only a part of them. If all use each other, the first is taken.
    unreferenced = [node for full_name, node in messages if full_name not in reader.referenced_messages]
    _, first_message = messages[0]
    schema.objects = unreferenced or [first_message]


class _RaisingErrorListener(ErrorListener):  # type: ignore[misc]
    """Raises at the first syntax error. The parser would otherwise skip what it does not understand."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema

    def attach_to(self, recognizer: Any) -> None:
        """Become the only error listener of a lexer or a parser."""
        recognizer.removeErrorListeners()
        recognizer.addErrorListener(self)

    def syntaxError(self, recognizer: Any, symbol: Any, line: int, column: int, message: str, error: Any) -> None:
        """Raise the error that ANTLR reports."""
        raise self.schema.error(f"line {line}", f"invalid Protobuf: {truncate(message)}; check it with protoc")


class _ProtobufReader:
    """Reads messages into nodes, and expands each reference to another message."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.has_imports = False  # whether the file that was loaded last imports others
        self.types: dict[str, Any] = {}  # messages, groups and enums, by full name
        self.features: dict[str, protobuf_wire.Options] = {}  # what each type's fields inherit, by its full name
        self.open_messages: list[str] = []  # those being read, to detect recursion
        self.referenced_messages: set[str] = set()  # those that another message uses

    def load_file(self, text: str) -> list[str]:
        """Parse a file, record its types, and return the full names of its top-level messages."""
        elements = self._parse(text)
        package = next((f".{element.name}" for element in elements if isinstance(element, ast.Package)), "")
        self.has_imports = any(isinstance(element, ast.Import) for element in elements)
        self._collect_types(elements, package, protobuf_wire.read_features(elements))
        return [f"{package}.{element.name}" for element in elements if isinstance(element, ast.Message)]

    def read_top_level_message(self, full_name: str) -> SchemaNode:
        """Read a message as a whole object."""
        name = self.types[full_name].name
        node = self._read_message(full_name, location=name, depth=0)
        node.name = name
        node.wire = protobuf_wire.describe_definition(self.types[full_name])
        return node

    def _parse(self, text: str) -> list[Any]:
        """Return the top-level elements of a file, and raise at its first error."""
        attach_listener = _RaisingErrorListener(self.schema).attach_to
        parser = Parser(setup_lexer=attach_listener, setup_parser=attach_listener)
        quoted = _BARE_RESERVED_NAMES.sub(lambda names: re.sub(r"\w+", r'"\g<0>"', names[0]), text)
        try:
            return parser.parse(quoted).file_elements
        except ValueError:
            raise self.schema.error("", "has a number that cannot be read; write field numbers in decimal") from None

    def _collect_types(self, elements: list[Any], scope: str, features: protobuf_wire.Options) -> None:
        """Record the messages, groups and enums among these elements, at any depth, with the features in force."""
        for element in elements:
            if isinstance(element, ast.Message | ast.Group | ast.Enum):
                full_name = f"{scope}.{element.name}"
                self.types[full_name] = element
                self.features[full_name] = features | protobuf_wire.read_features(element.elements)
                self._collect_types(element.elements, full_name, self.features[full_name])
            elif isinstance(element, ast.OneOf):
                self._collect_types(element.elements, scope, features)

    def _read_message(self, full_name: str, location: str, depth: int) -> SchemaNode:
        """Read a message's fields. Where a message contains itself, the inner one is a placeholder."""
        if full_name in self.open_messages:
            reason = f"{quote_value(full_name.removeprefix('.'))} contains itself"
            return self.schema.make_placeholder(location, reason, "object")
        if placeholder := self.schema.placeholder_if_too_deep(location, depth):
            return placeholder
        self.open_messages.append(full_name)
        members = list(self._read_fields(self.types[full_name].elements, full_name, location, depth + 1))
        self.open_messages.pop()
        if len({member.id for member in members}) < len(members):
            raise self.schema.error(location, "two fields have the same number; give each its own")
        self.schema.require_distinct_names(location, members)
        return SchemaNode(type="object", members=members)

    def _read_fields(self, elements: list[Any], scope: str, location: str, depth: int) -> Iterator[SchemaNode]:
        """Yield the fields of a message or a oneof, each described by the comments directly above it."""
        comment_lines: list[str] = []
        for element in elements:
            if isinstance(element, ast.Comment):
                if not element.inline:
                    comment_lines += [line.strip("/* \t") for line in element.text.splitlines()]
                continue
            if isinstance(element, ast.OneOf):
                note = "a oneof becomes optional fields, of which several may be set"
                self.schema.add_note(f"{location}.{element.name}", note)
                for member in self._read_fields(element.elements, scope, location, depth):
                    member.required = False
                    member.wire = member.wire and replace(member.wire, oneof=element.name)
                    yield member
            elif isinstance(element, _FieldElement):
                member = self._read_field(element, scope, location, depth)
                member.description = " ".join(comment_lines).strip()
                yield member
            comment_lines = []

    def _read_field(self, element: _FieldElement, scope: str, message_location: str, depth: int) -> SchemaNode:
        """Read one field. Its number becomes its id, by which a rename is recognised."""
        name = element.name.lower() if isinstance(element, ast.Group) else element.name
        options = self.features[scope] | protobuf_wire.read_options(getattr(element, "options", ()))
        node = self._read_field_type(element, options, scope, f"{message_location}.{name}", depth)
        node.name = name
        node.id = f"{PROTOBUF_ID_PREFIX}{element.number}"
        node.deprecated = options.get("deprecated") is True
        # An edition's required field is so in its wire form alone, as a contract without that record may not say it.
        is_required = node.required or options.get("features.field_presence") == "LEGACY_REQUIRED"
        node.wire = node.wire and replace(node.wire, required=is_required)
        return node

    def _read_field_type(
        self, element: _FieldElement, options: protobuf_wire.Options, scope: str, location: str, depth: int
    ) -> SchemaNode:
        """Read a field's type with its label: a map, an array if it is repeated, or a single value."""
        if isinstance(element, ast.MapField):
            return self.schema.placeholder_if_too_deep(location, depth) or map_of(
                value=self._read_type(element.value_type, {}, scope, location, depth + 1),
                key=self._read_type(element.key_type, {}, scope, location, depth + 1),
            )
        type_name = element.name if isinstance(element, ast.Group) else element.type
        if element.cardinality == ast.FieldCardinality.REPEATED:
            if placeholder := self.schema.placeholder_if_too_deep(location, depth):
                return placeholder
            item = self._read_type(type_name, options, scope, f"{location}[]", depth + 1)
            return SchemaNode(type="array", members=[item])
        node = self._read_type(type_name, options, scope, location, depth)
        node.required = _REQUIRED_BY_LABEL.get(element.cardinality) if element.cardinality else None
        return node

    def _read_type(
        self, name: str, options: protobuf_wire.Options, scope: str, location: str, depth: int
    ) -> SchemaNode:
        """Read a type, with the wire form that it has in a field with these options."""
        node = self._read_values(name, scope, location, depth)
        wire = self._describe_type(name, scope)
        node.wire = protobuf_wire.apply_field_options(wire, options, is_scalar=name in _SCALAR_TYPES)
        return node

    def _describe_type(self, name: str, scope: str) -> WireForm:
        """Return a type's wire form. Of a type in a file that is not read, only the name is known."""
        if name.lstrip(".") in _WELL_KNOWN_TYPES:
            return WireForm(extension=PROTOBUF_WIRE, type=name.lstrip("."))
        if full_name := self._resolve(name, scope):
            return protobuf_wire.describe_definition(self.types[full_name])
        return WireForm(extension=PROTOBUF_WIRE, type=name.rpartition(".")[2])  # its package may go without saying

    def _read_values(self, name: str, scope: str, location: str, depth: int) -> SchemaNode:
        """Read the scalar, enum or message that a name stands for in a scope."""
        self.schema.count_field(location)
        if well_known := _WELL_KNOWN_TYPES.get(name.lstrip(".")):
            logical_type, physical_type = well_known
            return SchemaNode(type=logical_type, physical=physical_type)
        full_name = self._resolve(name, scope)
        if full_name is None:
            return self._read_undefined_type(name, location)
        definition = self.types[full_name]
        if isinstance(definition, ast.Enum):
            symbols = [element.name for element in definition.elements if isinstance(element, ast.EnumValue)]
            return SchemaNode(type="string", physical="enum", enum=symbols)
        if full_name not in self.open_messages:  # a message that contains itself is not a part of another
            self.referenced_messages.add(full_name)
        return self._read_message(full_name, location, depth)

    def _resolve(self, name: str, scope: str) -> str | None:
        """Return the full name of the type that a name means, searching from the innermost scope outwards."""
        scope_parts = scope.split(".")
        candidates = [".".join([*scope_parts[:end], name]) for end in range(len(scope_parts), 0, -1)]
        return next((candidate for candidate in (*candidates, name) if candidate in self.types), None)

    def _read_undefined_type(self, name: str, location: str) -> SchemaNode:
        """Return a placeholder for a type that may come from an imported file. Raise if there are no imports."""
        if self.has_imports:
            return self.schema.make_placeholder(location, f"{quote_value(name)} is in another file, which is not read")
        remedy = suggest_alternative(name, [*_SCALAR_TYPES, *(definition.name for definition in self.types.values())])
        raise self.schema.error(location, f"the type {quote_value(name)} is not defined; {remedy}")
