"""Read a JSON Schema, of any draft from 4 on."""

from __future__ import annotations

from dataclasses import replace
from decimal import Decimal
from typing import Any

from contract_ops.common.formatting import join_limited, quote_value
from contract_ops.contracts.interop.capabilities import JSON_SCHEMA_OPTIONS, JSON_SCHEMA_TEXT_FORMATS
from contract_ops.contracts.interop.exact_json import parse_json
from contract_ops.contracts.interop.json_schema_references import (
    UNRESOLVED_REASON,
    FlatSchema,
    Keywords,
    ReferenceResolver,
    json_types_of,
    merge_keywords,
)
from contract_ops.contracts.interop.model import Schema, SchemaNode, map_of

_TEMPORAL_TYPE_BY_FORMAT = {"date-time": "timestamp", "date": "date", "time": "time"}
_UNSUPPORTED_KEYWORDS = (
    "not if contains patternProperties propertyNames dependencies dependentRequired dependentSchemas prefixItems "
    "unevaluatedProperties $dynamicRef default"
).split()


def read_json_schema(schema: Schema, text: str, default_name: str) -> None:
    """Add the object that a JSON Schema describes to `schema`, named by its title if it has one."""
    root = parse_json(text, schema)
    resolver = ReferenceResolver(schema, root)
    flat = resolver.flatten(root, "#", open_references=("#",))
    name = flat.keywords.get("title") or default_name
    if flat.keywords.get("type") == "array" and isinstance(flat.keywords.get("items"), dict):  # a whole file of rows
        flat = resolver.flatten(flat.keywords["items"], name, flat.open_references)
    node = _JsonSchemaReader(schema, resolver).read(flat.keywords, name, 0, flat.open_references)
    if node.type != "object" or not node.members:
        raise schema.error("#", "describes no object with 'properties'; give the schema of one record")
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
        if unsupported := [keyword for keyword in _UNSUPPORTED_KEYWORDS if keyword in keywords]:
            self.schema.add_note(location, f"a contract has no place for {join_limited(unsupported)}")
        node.required = not (has_null_branch or _allows_null(keywords))
        node.description = keywords.get("description")
        node.deprecated = keywords.get("deprecated") is True
        return node

    def _merge_alternatives(self, flat: FlatSchema, location: str) -> tuple[FlatSchema, bool]:
        """Return a subschema with its `anyOf` or `oneOf` merged in, and whether one of the branches is null."""
        alternatives = flat.keywords.get("anyOf") or flat.keywords.get("oneOf") or ()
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
            return map_of(self.read(values, f"{location}{{value}}", depth + 1, flat.open_references))
        node = SchemaNode(type=json_type, options=self._read_options(keywords, json_type, location))
        if json_type == "object":
            node.members = self._read_properties(flat, location, depth + 1)
        elif json_type == "array" and _has_uniform_items(keywords):
            node.members = [self.read(keywords["items"], f"{location}[]", depth + 1, flat.open_references)]
        return node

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
        members = []
        for name, subschema in flat.keywords.get("properties", {}).items():
            if not name:
                raise self.schema.error(location, "a property's name is empty; give it one")
            if subschema is False:  # the property is forbidden
                continue
            member = self.read(subschema, f"{location}.{name}", depth, flat.open_references)
            must_be_present = name in flat.keywords.get("required", ())
            accepts_anything = subschema in ({}, True)  # which allows null only for want of saying otherwise
            member.name = name
            member.required = must_be_present and (member.required or accepts_anything)
            members.append(member)
        return members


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


def _has_uniform_items(keywords: Keywords) -> bool:
    """Return whether one subschema describes all of an array's items, unlike those of a tuple."""
    return isinstance(keywords.get("items"), dict) and "prefixItems" not in keywords
