"""Read a JSON Schema, of any draft from 4 on."""

from __future__ import annotations

from dataclasses import replace
from decimal import Decimal
from typing import Any

from contract_ops.common.formatting import quote_value
from contract_ops.contracts.interop.capabilities import JSON_SCHEMA_OPTIONS, JSON_SCHEMA_TEXT_FORMATS
from contract_ops.contracts.interop.exact_json import parse_json
from contract_ops.contracts.interop.json_schema_references import (
    CONFLICTS,
    UNRESOLVED_REASON,
    FlatSchema,
    Keywords,
    ReferenceResolver,
    json_types_of,
    merge_keywords,
)
from contract_ops.contracts.interop.model import Schema, SchemaNode, map_of
from contract_ops.contracts.wire import JSON_WIRE, WireForm

_TEMPORAL_TYPE_BY_FORMAT = {"date-time": "timestamp", "date": "date", "time": "time"}
# Keywords that only give the document its structure, and so leave nothing to carry over.
_STRUCTURAL_KEYWORDS = frozenset(
    {"$schema", "$id", "id", "$anchor", "$defs", "definitions", CONFLICTS, UNRESOLVED_REASON}
)
_CARRIED_FOR_ANY_TYPE = _STRUCTURAL_KEYWORDS | {"type", "nullable", "description", "deprecated"}
_CLOSING_KEYWORDS = ("additionalProperties", "unevaluatedProperties")
_ANYTHING: tuple[Any, ...] = ({}, True)  # the subschemas that admit every value


def read_json_schema(schema: Schema, text: str, default_name: str) -> None:
    """Add the object that a JSON Schema describes to `schema`, named by its title if it has one."""
    root = parse_json(text, schema)
    resolver = ReferenceResolver(schema, root)
    flat = resolver.flatten(root, "#", open_references=("#",))
    name = flat.keywords.get("title") or default_name
    keywords = {key: value for key, value in flat.keywords.items() if key != "title"}
    if keywords.get("type") == "array" and isinstance(keywords.get("items"), dict):  # a whole file of rows
        schema.dropped.add(name, keywords, carried={*_STRUCTURAL_KEYWORDS, "type", "items"})
        flat = resolver.flatten(keywords["items"], name, flat.open_references)
        keywords = flat.keywords
    node = _JsonSchemaReader(schema, resolver).read(keywords, name, 0, flat.open_references)
    if node.type != "object" or not node.members:
        raise schema.error("#", "describes no object with 'properties'; give the schema of one record")
    schema.dropped.add(name, node.options)  # only a field has options
    if node.deprecated:
        schema.dropped.add(name, ["deprecated"])
    node.name = name
    schema.objects.append(node)


class _JsonSchemaReader:
    """Reads subschemas into nodes, and notes what a contract has no place for."""

    def __init__(self, schema: Schema, resolver: ReferenceResolver) -> None:
        self.schema = schema
        self.resolver = resolver

    def read(self, subschema: Any, location: str, depth: int, open_references: tuple[str, ...]) -> SchemaNode:
        """Read one subschema, with all its members."""
        self.schema.count_field(location)
        flat = self.resolver.flatten(subschema, location, open_references)
        flat, has_null_branch = self._merge_alternatives(flat, location)
        keywords = flat.keywords
        node = self._read_type(flat, location, depth)
        if UNRESOLVED_REASON in keywords and node.members:
            message = f"{keywords[UNRESOLVED_REASON]}, so some of its fields are unknown; inline it"
            raise self.schema.error(location, message)
        if node.type not in ("object", "array", "map"):
            node.enum = _scalar_enum(keywords)
        self.schema.dropped.add(location, keywords, carried=_carried_keywords(keywords, node))
        self.schema.dropped.add(location, keywords.get(CONFLICTS, ()), carried=_STRUCTURAL_KEYWORDS)
        node.required = not (has_null_branch or _allows_null(keywords))
        node.description = keywords.get("description")
        node.deprecated = keywords.get("deprecated") is True
        return node

    def _merge_alternatives(self, flat: FlatSchema, location: str) -> tuple[FlatSchema, bool]:
        """Return a subschema with its `anyOf` or `oneOf` merged in, and whether one of the branches is null."""
        keywords = dict(flat.keywords)
        alternatives = keywords.pop("anyOf", None) or keywords.pop("oneOf", None) or ()
        flat = replace(flat, keywords=keywords)
        branches = [self.resolver.flatten(branch, location, flat.open_references) for branch in alternatives]
        non_null = [branch for branch in branches if branch.keywords.get("type") not in ("null", ["null"])]
        has_null_branch = len(non_null) < len(branches)
        if len(non_null) == 1:
            (branch,) = non_null
            flat = FlatSchema(merge_keywords(flat.keywords, branch.keywords), branch.open_references)
        elif non_null:
            summary = self._summarize_branches(flat.keywords, [branch.keywords for branch in non_null], location)
            flat = replace(flat, keywords=flat.keywords | summary)
        return flat, has_null_branch

    def _summarize_branches(self, keywords: Keywords, branches: list[Keywords], location: str) -> Keywords:
        """Return what a contract can keep of several alternatives: an enum of their constants, or else their types."""
        if all("const" in branch for branch in branches):
            for branch in branches:
                self.schema.dropped.add(location, branch, carried={*_STRUCTURAL_KEYWORDS, "const", "type"})
            return {"enum": [branch["const"] for branch in branches]}
        self.schema.add_note(location, "a contract has no place for the alternatives of anyOf or oneOf")
        if json_types_of(keywords):
            return {}
        return {"type": [json_type for branch in branches for json_type in json_types_of(branch, branch.get("enum"))]}

    def _read_type(self, flat: FlatSchema, location: str, depth: int) -> SchemaNode:
        """Read a subschema's type, options and members. One with several types gets no logical type."""
        json_types = json_types_of(flat.keywords, _allowed_values(flat.keywords)) - {"null"}
        if "number" in json_types:
            json_types.discard("integer")
        if UNRESOLVED_REASON in flat.keywords and "properties" not in flat.keywords:
            return self.schema.make_placeholder(location, flat.keywords[UNRESOLVED_REASON])
        if len(json_types) == 1:
            return self._read_single_type(flat, json_types.pop(), location, depth)
        if json_types:
            self.schema.add_note(location, "has several types, and is declared as text")
        elif "type" in flat.keywords:
            self.schema.add_note(location, "can only be null, and is declared as text")
        return SchemaNode()

    def _read_single_type(self, flat: FlatSchema, json_type: str, location: str, depth: int) -> SchemaNode:
        """Read a subschema that allows one type besides null."""
        keywords = flat.keywords
        if json_type in ("object", "array") and (placeholder := self.schema.placeholder_if_too_deep(location, depth)):
            return placeholder
        if json_type == "string" and keywords.get("format") in _TEMPORAL_TYPE_BY_FORMAT:
            return SchemaNode(type=_TEMPORAL_TYPE_BY_FORMAT[keywords["format"]])
        if json_type == "object" and _is_map(keywords):
            values = keywords["additionalProperties"]
            node = map_of(self.read(values, f"{location}{{value}}", depth + 1, flat.open_references))
            return replace(node, wire=self._read_content_model(keywords))
        node = SchemaNode(type=json_type, options=self._read_options(keywords, json_type, location))
        if json_type == "object":
            node.members = self._read_properties(flat, location, depth + 1)
            node.wire = self._read_content_model(keywords)
        elif json_type == "array" and (items := _uniform_items(keywords)) is not None:
            node.members = [self.read(items, f"{location}[]", depth + 1, flat.open_references)]
        return node

    def _read_content_model(self, keywords: Keywords) -> WireForm:
        """Return the record of whether an object is open to keys besides its properties, partially open, or closed."""
        others = keywords.get("additionalProperties", keywords.get("unevaluatedProperties", True))
        if others is False:
            note = "only the gate compares it; to refuse other columns in the data, set undeclaredFields: fail"
            self.schema.add_note(next(key for key in _CLOSING_KEYWORDS if key in keywords), note)
            return WireForm(extension=JSON_WIRE, content="closed")
        is_open = others in _ANYTHING and not keywords.get("patternProperties")
        return WireForm(extension=JSON_WIRE, content="open" if is_open else "partial")

    def _read_options(self, keywords: Keywords, json_type: str, location: str) -> dict[str, Any]:
        """Return the keywords that are also `logicalTypeOptions` for this type."""
        options = {key: keywords[key] for key in JSON_SCHEMA_OPTIONS.get(json_type, ()) if key in keywords}
        # In draft 4, `exclusiveMinimum` is a flag on `minimum`, and likewise for the maximum.
        for exclusive, inclusive in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
            if isinstance(options.get(exclusive), bool):
                is_exclusive = options.pop(exclusive)
                if is_exclusive and inclusive in options:
                    options[exclusive] = options.pop(inclusive)
        if "format" in options and options["format"] not in JSON_SCHEMA_TEXT_FORMATS:
            unknown_format = options.pop("format")
            self.schema.add_note(location, f"the format {quote_value(unknown_format)} is not checked")
        return options

    def _read_properties(self, flat: FlatSchema, location: str, depth: int) -> list[SchemaNode]:
        """Read an object's properties. One is required if it must be present and cannot be null."""
        properties = flat.keywords.get("properties", {})
        required = flat.keywords.get("required", ())
        members = []
        for name, subschema in properties.items():
            if not name:
                raise self.schema.error(location, "a property's name is empty; give it one")
            if subschema is False:
                self.schema.add_note(f"{location}.{name}", "is forbidden, which a contract cannot say")
                continue
            member = self.read(subschema, f"{location}.{name}", depth, flat.open_references)
            member.name = name
            self._set_presence(member, must_be_present=name in required, accepts_anything=subschema in _ANYTHING)
            members.append(member)
        for name in required:
            if name not in properties:
                self.schema.add_note(f"{location}.{name}", "is required but not among the properties, and is left out")
        return members

    def _set_presence(self, member: SchemaNode, must_be_present: bool, accepts_anything: bool) -> None:
        """Make a property required, or else record in its wire form whether it may be absent, null or both."""
        is_nullable = not member.required
        # A subschema that accepts anything allows null only for want of saying otherwise.
        member.required = must_be_present and (not is_nullable or accepts_anything)
        if member.required:
            return
        wire = member.wire or WireForm(extension=JSON_WIRE)
        member.wire = replace(wire, required=must_be_present, nullable=is_nullable)
        if must_be_present:
            note = "where a key may be null, only the gate compares it, as checks take an absent key for null"
            self.schema.add_note("required", note)


def _carried_keywords(keywords: Keywords, node: SchemaNode) -> set[str]:
    """Return the keywords of a subschema that the node read from it holds in full, or that have a note of their own."""
    carried = {*_CARRIED_FOR_ANY_TYPE, *JSON_SCHEMA_OPTIONS.get(node.type or "", ())}
    if node.enum == [value for value in _allowed_values(keywords) or () if value is not None]:
        carried |= {"enum", "const"}
    return carried | _keywords_of_type(keywords, node)


def _keywords_of_type(keywords: Keywords, node: SchemaNode) -> set[str]:
    """Return the keywords that a node's logical type and its members stand for."""
    if node.type == "object":
        closing = (key for key in _CLOSING_KEYWORDS if keywords.get(key) in (*_ANYTHING, False))
        return {"properties", "required", *closing}
    if node.type == "array" and node.members:
        # `false` ends a tuple, whose length is not carried over.
        return {key for key in ("prefixItems", "items", "additionalItems") if keywords.get(key) is not False}
    if node.type == "map":
        return {"additionalProperties"}
    return {"format"} if node.type in _TEMPORAL_TYPE_BY_FORMAT.values() else set()


def _allowed_values(keywords: Keywords) -> list[Any] | None:
    """Return the values that `const` or `enum` allows, or None if the subschema has neither."""
    return [keywords["const"]] if "const" in keywords else keywords.get("enum")


def _scalar_enum(keywords: Keywords) -> list[Any] | None:
    """Return the allowed values that a contract's enum can hold, or None if there are none."""
    return [value for value in _allowed_values(keywords) or () if isinstance(value, str | int | Decimal)] or None


def _allows_null(keywords: Keywords) -> bool:
    """Return whether a subschema accepts null, by OpenAPI's `nullable` or by its types and values."""
    if keywords.get("nullable") is True:
        return True
    values = _allowed_values(keywords)
    json_types = json_types_of(keywords, values)
    type_allows_null = "null" in json_types or not json_types
    return type_allows_null and (values is None or None in values) and UNRESOLVED_REASON not in keywords


def _is_map(keywords: Keywords) -> bool:
    """Return whether an object names no properties, but gives one subschema for all its values."""
    return "properties" not in keywords and isinstance(keywords.get("additionalProperties"), dict)


def _uniform_items(keywords: Keywords) -> Keywords | None:
    """Return the one subschema that describes all of an array's items, or None.

    A tuple has one only if its positions agree, and further items are forbidden or agree too.
    """
    items = keywords.get("items", True)
    if isinstance(items, list):
        positions, rest = items, keywords.get("additionalItems", True)
    else:
        positions, rest = keywords.get("prefixItems", []), items
    has_no_rest = rest is False or keywords.get("maxItems", len(positions) + 1) <= len(positions)
    subschemas = positions if positions and has_no_rest else [*positions, rest]
    first = subschemas[0]
    return first if isinstance(first, dict) and all(subschema == first for subschema in subschemas) else None
