"""Read an Avro schema.

A `definition` is a piece of the schema's JSON, and a `node` is what it is read as.
"""

from __future__ import annotations

from typing import Any

from contract_ops.common.formatting import quote_value, suggest_alternative
from contract_ops.contracts.interop.exact_json import parse_json
from contract_ops.contracts.interop.model import Schema, SchemaNode, map_of

_LOGICAL_TYPE_BY_PRIMITIVE = {
    "null": None,
    "boolean": "boolean",
    "int": "integer",
    "long": "integer",
    "float": "number",
    "double": "number",
    "string": "string",
    "bytes": "string",
}
_DIGITS_BY_UNIT = {"millis": 3, "micros": 6, "nanos": 9}
# (the Avro type, the `logicalType` that annotates it): (the ODCS logical type, the physical type)
_AVRO_LOGICAL_TYPES = {
    ("string", "uuid"): ("string", "uuid"),
    ("int", "date"): ("date", "date"),
    ("int", "time-millis"): ("time", "time(3)"),
    ("long", "time-micros"): ("time", "time(6)"),
    **{
        ("long", f"{avro_name}-{unit}"): ("timestamp", f"{physical_name}({digits})")
        for avro_name, physical_name in (("timestamp", "timestamptz"), ("local-timestamp", "timestamp_ntz"))
        for unit, digits in _DIGITS_BY_UNIT.items()
    },
}
_RECORD_TYPES = ("record", "error")
_NAMED_TYPES = (*_RECORD_TYPES, "enum", "fixed")
_BUILT_IN_TYPES = (*_LOGICAL_TYPE_BY_PRIMITIVE, *_NAMED_TYPES, "array", "map")
# The attributes of each type that a contract holds, besides `type` and `logicalType`.
_CARRIED_ATTRIBUTES = {
    **dict.fromkeys(_RECORD_TYPES, ("name", "fields")),
    "enum": ("name", "symbols"),
    "fixed": ("name", "size"),
    "array": ("items",),
    "map": ("values",),
}
_TYPE_DEFINITION = (str, list, dict)  # a type is given by a name, a union or an object


def read_avro(schema: Schema, text: str, references: tuple[str, ...] = ()) -> None:
    """Add the top-level records of an Avro schema to `schema`. `references` are texts that define types for it."""
    root = parse_json(text, schema)
    referenced = [parse_json(reference, schema) for reference in references]
    reader = _AvroReader(schema)
    for document in (*referenced, root):
        reader.collect_named_types(document, namespace="")
    records = reader.read_top_level_records(root)
    if not records:
        raise schema.error("", 'has no record at the top; wrap the type in {"type": "record", "name", "fields"}')
    # In a list of records, those that others use are only their parts.
    schema.objects = [record for record in records if record.name not in reader.referenced_names] or records


class _AvroReader:
    """Reads Avro types into nodes, and expands each reference to a named type."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.named_types: dict[str, tuple[dict[str, Any], str]] = {}  # by full name, with the enclosing namespace
        self.open_records: list[str] = []  # the full names of the records being read, to detect recursion
        self.referenced_names: set[str] = set()  # of the types that another type uses, without their namespaces

    def collect_named_types(self, definition: Any, namespace: str) -> None:
        """Record every named type in a definition. This comes first, as one may be in a part that is not read."""
        if isinstance(definition, list):
            for item in definition:
                self.collect_named_types(item, namespace)
        elif isinstance(definition, dict):
            if definition.get("type") in _NAMED_TYPES and "name" in definition:
                name = _full_name(definition, namespace)
                first_definition, _ = self.named_types.setdefault(name, (definition, namespace))
                if first_definition != definition:
                    raise self.schema.error(name, "is defined twice; refer to it by name the second time")
                namespace = _namespace_of(name)
            for key in ("type", "fields", "items", "values"):
                self.collect_named_types(definition.get(key), namespace)

    def read_top_level_records(self, root: Any) -> list[SchemaNode]:
        """Read the record that a schema is, or each record in the list that it is."""
        records = []
        for definition in root if isinstance(root, list) else [root]:
            if isinstance(definition, dict) and definition.get("type") in _RECORD_TYPES:
                name = _short_name(self._require(definition, "name", str, location=""))
                record = self._read_type(definition, namespace="", location=name, depth=0)
                record.name = name
                record.description = _doc_of(definition)
                records.append(record)
        return records

    def _read_type(self, definition: Any, namespace: str, location: str, depth: int) -> SchemaNode:
        """Read any Avro type: a name, a union or an object."""
        if isinstance(definition, list):
            return self._read_union(definition, namespace, location, depth)
        self.schema.count_field(location)
        if isinstance(definition, str):
            definition = {"type": definition}
        avro_type = self._require(definition, "type", _TYPE_DEFINITION, location)
        self.schema.dropped.add(location, definition, carried=_carried_attributes(definition, depth))
        if not isinstance(avro_type, str):
            return self._read_type(avro_type, namespace, location, depth)
        if avro_type not in _BUILT_IN_TYPES:
            named_definition, its_namespace = self._look_up(avro_type, namespace, location)
            return self._read_type(named_definition, its_namespace, location, depth)
        node = self._read_logical_type(definition, location) or self._read_plain(definition, namespace, location, depth)
        node.required = avro_type != "null"
        return node

    def _look_up(self, name: str, namespace: str, location: str) -> tuple[dict[str, Any], str]:
        """Return a named type's definition and enclosing namespace, and note that it is used."""
        named_type = self.named_types.get(f"{namespace}.{name}") or self.named_types.get(name)
        if not named_type:
            remedy = suggest_alternative(name, [*_LOGICAL_TYPE_BY_PRIMITIVE, *self.named_types])
            raise self.schema.error(location, f"the type {quote_value(name)} is not defined in this schema; {remedy}")
        if _full_name(*named_type) not in self.open_records:  # a record that contains itself is not a part of another
            self.referenced_names.add(_short_name(name))
        return named_type

    def _read_logical_type(self, definition: dict[str, Any], location: str) -> SchemaNode | None:
        """Read a type with a `logicalType` that we know. Return None for any other."""
        avro_type = definition["type"]
        annotation = str(definition.get("logicalType", ""))
        if annotation == "decimal" and avro_type in ("bytes", "fixed"):
            precision = self._require(definition, "precision", int, location)
            scale = definition.get("scale", 0)
            if not isinstance(scale, int) or not 0 <= scale <= precision or precision < 1:
                raise self.schema.error(location, "a decimal's scale must lie between 0 and its precision; correct it")
            return SchemaNode(type="number", physical=f"decimal({precision},{scale})")
        if (avro_type, annotation) in _AVRO_LOGICAL_TYPES:
            logical_type, physical_type = _AVRO_LOGICAL_TYPES[avro_type, annotation]
            return SchemaNode(type=logical_type, physical=physical_type)
        if annotation:
            self.schema.add_note(location, f"the logical type {quote_value(annotation)} is read as plain {avro_type}")
        return None

    def _read_plain(self, definition: dict[str, Any], namespace: str, location: str, depth: int) -> SchemaNode:
        """Read a built-in type, disregarding any `logicalType`."""
        avro_type = definition["type"]
        if avro_type in _LOGICAL_TYPE_BY_PRIMITIVE:
            physical_type = "float32" if avro_type == "float" else avro_type  # SQL's `float` may have 64 bits
            return SchemaNode(type=_LOGICAL_TYPE_BY_PRIMITIVE[avro_type], physical=physical_type)
        has_members = avro_type not in ("enum", "fixed")
        if has_members and (placeholder := self.schema.placeholder_if_too_deep(location, depth)):
            return placeholder
        if avro_type == "array":
            items = self._require(definition, "items", _TYPE_DEFINITION, location)
            return SchemaNode(type="array", members=[self._read_type(items, namespace, f"{location}[]", depth + 1)])
        if avro_type == "map":
            values = self._require(definition, "values", _TYPE_DEFINITION, location)
            return map_of(self._read_type(values, namespace, f"{location}{{value}}", depth + 1))
        return self._read_named_type(definition, namespace, location, depth)

    def _read_named_type(self, definition: dict[str, Any], namespace: str, location: str, depth: int) -> SchemaNode:
        """Read a fixed type, an enum or a record. Its name goes into its physical type, as Avro compares names."""
        name = _short_name(self._require(definition, "name", str, location))
        if definition["type"] == "fixed":
            size = self._require(definition, "size", int, location)
            node = SchemaNode(type="string", physical=f"binary({name}, {size})")
        elif definition["type"] == "enum":
            node = SchemaNode(type="string", physical=f"enum({name})", enum=self._read_symbols(definition, location))
        else:
            node = self._read_record(definition, _full_name(definition, namespace), location, depth)
            node.physical = f"record({name})"
        node.type_aliases = tuple(map(_short_name, self._read_aliases(definition, location)))
        return node

    def _read_symbols(self, definition: dict[str, Any], location: str) -> list[str]:
        """Return an enum's symbols, and raise unless they are one or more distinct strings."""
        symbols: list[Any] = self._require(definition, "symbols", list, location)
        if not symbols or not all(isinstance(symbol, str) for symbol in symbols) or len(set(symbols)) < len(symbols):
            raise self.schema.error(location, "an enum's symbols must be one or more distinct names; correct them")
        return symbols

    def _read_aliases(self, definition: dict[str, Any], location: str) -> tuple[str, ...]:
        """Return the former names of a field or a named type."""
        if "aliases" not in definition:
            return ()
        return tuple(map(str, self._require(definition, "aliases", list, location)))

    def _read_record(self, definition: dict[str, Any], full_name: str, location: str, depth: int) -> SchemaNode:
        """Read a record's fields. Where a record contains itself, the inner one is a placeholder."""
        if full_name in self.open_records:
            return self.schema.make_placeholder(location, f"{quote_value(full_name)} contains itself", "object")
        self.open_records.append(full_name)
        entries = self._require(definition, "fields", list, location)
        members = [self._read_field(entry, _namespace_of(full_name), location, depth + 1) for entry in entries]
        self.open_records.pop()
        self.schema.require_distinct_names(location, members)
        return SchemaNode(type="object", members=members)

    def _read_field(self, entry: Any, namespace: str, record_location: str, depth: int) -> SchemaNode:
        """Read one entry of a record's `fields`."""
        name = self._require(entry, "name", str, record_location)
        location = f"{record_location}.{name}"
        node = self._read_type(self._require(entry, "type", _TYPE_DEFINITION, location), namespace, location, depth)
        node.name = name
        node.description = _doc_of(entry)
        node.aliases = self._read_aliases(entry, location)
        node.lacks_default = "default" not in entry
        self.schema.dropped.add(location, entry, carried=("name", "type", "doc", "default"))
        if entry.get("default") is not None:  # in a contract, an absent field is null already
            self.schema.dropped.add(location, ["default"])
        return node

    def _read_union(self, branches: list[Any], namespace: str, location: str, depth: int) -> SchemaNode:
        """Read a union. Null makes it optional, and several other branches leave it with no logical type."""
        if not branches or any(isinstance(branch, list) for branch in branches):
            raise self.schema.error(location, "a union is empty or holds a union; list its types directly")
        non_null = [branch for branch in branches if branch not in ("null", {"type": "null"})]
        nodes = [self._read_type(branch, namespace, location, depth) for branch in non_null or ["null"]]
        if len(nodes) == 1:
            node = nodes[0]
        else:
            self.schema.add_note(location, "a union of several types has no logical type, and is declared as text")
            node = SchemaNode(physical=f"union<{', '.join(sorted(map(_spell_type, nodes)))}>")
        node.required = len(non_null) == len(branches)
        return node

    def _require(self, definition: Any, key: str, expected: type | tuple[type, ...], location: str) -> Any:
        """Return the value of a key, and raise if it is missing or not of the expected type."""
        if not isinstance(definition, dict) or not isinstance(definition.get(key), expected):
            raise self.schema.error(location, f"'{key}' is missing or of the wrong kind; add or correct it")
        return definition[key]


def _carried_attributes(definition: dict[str, Any], depth: int) -> tuple[str, ...]:
    """Return the attributes of a type that a contract holds, or that have a note of their own."""
    avro_type = definition["type"]
    if avro_type not in _BUILT_IN_TYPES:  # it only wraps or names another type
        return ("type",)
    if definition.get("logicalType") == "decimal" and avro_type in ("bytes", "fixed"):
        return ("type", "logicalType", "precision", "scale")
    carried = ("type", "logicalType", *_CARRIED_ATTRIBUTES.get(avro_type, ()))
    return (*carried, "doc") if depth == 0 else carried


def _doc_of(definition: dict[str, Any]) -> str | None:
    """Return a definition's documentation, if it has any."""
    doc = definition.get("doc")
    return doc if isinstance(doc, str) else None


def _full_name(definition: dict[str, Any], enclosing_namespace: str) -> str:
    """Return a named type's name with its namespace, which is the enclosing one unless it has its own."""
    name = str(definition.get("name"))
    namespace = definition.get("namespace", enclosing_namespace)
    return name if "." in name or not namespace else f"{namespace}.{name}"


def _namespace_of(full_name: str) -> str:
    """Return all of a name before its last dot."""
    return full_name.rpartition(".")[0]


def _short_name(name: str) -> str:
    """Return a name without its namespace."""
    return name.rpartition(".")[2]


def _spell_type(node: SchemaNode) -> str:
    """Spell a union's branch in full, so that a change anywhere inside the union shows in its physical type."""
    members = [
        f"{member.name} {_spell_type(member)}{'' if member.required else '?'}".strip() for member in node.members
    ]
    contents = members or node.enum
    name = str(node.physical or node.type)
    return f"{name}<{', '.join(sorted(contents))}>" if contents else name
