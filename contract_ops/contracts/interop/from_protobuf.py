"""Read the messages of a .proto file."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from antlr4.error.ErrorListener import ErrorListener  # type: ignore[import-untyped]
from proto_schema_parser import ast
from proto_schema_parser.parser import Parser

from contract_ops.common.formatting import quote_value, suggest_alternative, truncate
from contract_ops.contracts.interop.model import Schema, SchemaNode, map_of

_SCALARS = {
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
_WRAPPED = "Int32 Int64 UInt32 UInt64 Float Double Bool String Bytes".split()
_KNOWN = {
    **_SCALARS,
    **{f"google.protobuf.{name}Value": _SCALARS[name.lower()] for name in _WRAPPED},
    "google.protobuf.Timestamp": ("timestamp", "timestamptz"),
    "google.type.Date": ("date", "date"),
    "google.type.TimeOfDay": ("time", "time"),
}
_REQUIRED = {ast.FieldCardinality.REQUIRED: True, ast.FieldCardinality.OPTIONAL: False}


def read_protobuf(schema: Schema, text: str, references: tuple[str, ...] = ()) -> None:
    reader = _Reader(schema)
    for each in references:
        reader.load(each)
    for name in reader.load(text):
        shape = reader.message(name, reader.types[name].name, 0)
        shape.name = reader.types[name].name
        schema.objects.append(shape)
        reader.names.append(name)
    # A message that others use is only a part of them.
    whole = [shape for shape, name in zip(schema.objects, reader.names, strict=True) if name not in reader.used]
    schema.objects = whole or schema.objects[:1]
    if not schema.objects:
        raise schema.fault("", "defines no message; give the file that defines the record")


class _Strict(ErrorListener):  # type: ignore[misc]
    """The parser would otherwise skip what it does not understand."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema

    def listen(self, recognizer: Any) -> None:
        recognizer.removeErrorListeners()
        recognizer.addErrorListener(self)

    def syntaxError(self, recognizer: Any, symbol: Any, line: int, column: int, message: str, error: Any) -> None:
        raise self.schema.fault(f"line {line}", f"invalid Protobuf: {truncate(message)}; check it with protoc")


class _Reader:
    def __init__(self, schema: Schema) -> None:
        self.schema, self.imports = schema, False
        self.types: dict[str, Any] = {}
        self.open: list[str] = []
        self.names: list[str] = []
        self.used: set[str] = set()

    def load(self, text: str) -> list[str]:
        """Define a file's types, and give the full names of its outermost messages."""
        listen = _Strict(self.schema).listen
        elements = Parser(setup_lexer=listen, setup_parser=listen).parse(text).file_elements
        package = next((f".{each.name}" for each in elements if isinstance(each, ast.Package)), "")
        self.imports = any(isinstance(each, ast.Import) for each in elements)
        self._define(elements, package)
        return [f"{package}.{each.name}" for each in elements if isinstance(each, ast.Message)]

    def _define(self, elements: list[Any], scope: str) -> None:
        for each in elements:
            if isinstance(each, ast.Message | ast.Group | ast.Enum):
                self.types[f"{scope}.{each.name}"] = each
                self._define(each.elements, f"{scope}.{each.name}")
            elif isinstance(each, ast.OneOf):
                self._define(each.elements, scope)

    def message(self, name: str, place: str, depth: int) -> SchemaNode:
        if name in self.open:
            return self.schema.unread(place, f"{quote_value(name[1:])} contains itself", "object")
        if cut := self.schema.too_deep(place, depth):
            return cut
        self.open.append(name)
        members = list(self._fields(self.types[name].elements, name, place, depth + 1))
        self.open.pop()
        if len({member.id for member in members}) < len(members):
            raise self.schema.fault(place, "two fields have the same number; give each its own")
        return SchemaNode(type="object", members=self.schema.distinct(place, members))

    def _fields(self, elements: list[Any], scope: str, place: str, depth: int) -> Iterator[SchemaNode]:
        comments: list[str] = []
        for each in elements:
            if isinstance(each, ast.Comment):
                comments += [] if each.inline else [line.strip("/* \t") for line in each.text.splitlines()]
                continue
            if isinstance(each, ast.OneOf):
                self.schema.note(f"{place}.{each.name}", "a oneof becomes optional fields, of which several may be set")
                for member in self._fields(each.elements, scope, place, depth):
                    member.required = False
                    yield member
            elif isinstance(each, ast.Field | ast.MapField | ast.Group):
                name = each.name.lower() if isinstance(each, ast.Group) else each.name
                shape = self._field(each, scope, f"{place}.{name}", depth)
                shape.name, shape.id, shape.description = name, f"tag-{each.number}", " ".join(comments).strip()
                options = getattr(each, "options", ())
                shape.deprecated = any(option.name == "deprecated" and option.value is True for option in options)
                yield shape
            comments = []

    def _field(self, node: ast.Field | ast.MapField | ast.Group, scope: str, place: str, depth: int) -> SchemaNode:
        if isinstance(node, ast.MapField):
            return self.schema.too_deep(place, depth) or map_of(
                self._type(node.value_type, scope, place, depth + 1), self._type(node.key_type, scope, place, depth + 1)
            )
        kind = node.name if isinstance(node, ast.Group) else node.type
        if node.cardinality == ast.FieldCardinality.REPEATED:
            return self.schema.too_deep(place, depth) or SchemaNode(
                type="array", members=[self._type(kind, scope, f"{place}[]", depth + 1)]
            )
        shape = self._type(kind, scope, place, depth)
        shape.required = _REQUIRED.get(node.cardinality) if node.cardinality else None
        return shape

    def _type(self, name: str, scope: str, place: str, depth: int) -> SchemaNode:
        self.schema.visit(place)
        if known := _KNOWN.get(name.lstrip(".")):
            return SchemaNode(type=known[0], physical=known[1])
        steps = scope.split(".")
        nearest_first = [".".join([*steps[:end], name]) for end in range(len(steps), 0, -1)]
        found = next((each for each in (*nearest_first, name) if each in self.types), None)
        if found is None and self.imports:
            return self.schema.unread(place, f"{quote_value(name)} is in another file, which is not read")
        if found is None:
            remedy = suggest_alternative(name, [*_SCALARS, *(each.name for each in self.types.values())])
            raise self.schema.fault(place, f"the type {quote_value(name)} is not defined; {remedy}")
        if isinstance(node := self.types[found], ast.Enum):
            symbols = [each.name for each in node.elements if isinstance(each, ast.EnumValue)]
            return SchemaNode(type="string", physical="enum", enum=symbols)
        if found not in self.open:
            self.used.add(found)
        return self.message(found, place, depth)
