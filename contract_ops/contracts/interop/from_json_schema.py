"""Read a JSON Schema, of any draft from 4 on."""

from __future__ import annotations

from decimal import Decimal
from typing import Any
from urllib.parse import unquote

from jsonschema import Draft4Validator, Draft7Validator, Draft202012Validator, SchemaError
from jsonschema.validators import validator_for

from contract_ops.common.formatting import join_limited, quote_value, truncate
from contract_ops.contracts.interop.capabilities import JSON_FORMATS, JSON_OPTIONS
from contract_ops.contracts.interop.model import Schema, SchemaNode, map_of, parse_json

TEMPORAL_FORMATS = {"date-time": "timestamp", "date": "date", "time": "time"}
_UNCARRIED = (
    "not if contains patternProperties propertyNames dependencies dependentRequired dependentSchemas prefixItems "
    "unevaluatedProperties $dynamicRef default"
).split()
_TIGHTER = dict.fromkeys(("minimum", "minLength", "minItems"), max) | dict.fromkeys(
    ("maximum", "maxLength", "maxItems"), min
)
_VALUE_TYPES = {bool: "boolean", int: "integer", Decimal: "number", str: "string", type(None): "null"}
_UNREAD = " unread"  # marks a flattened node; no keyword begins with a space


def read_json_schema(schema: Schema, text: str, name: str) -> None:
    root = parse_json(text, schema)
    reader = _Reader(schema, root)
    reader.check(root, "#")
    flat, opened = reader.flat(root, "#", ("#",))
    title = flat.get("title") or name
    if flat.get("type") == "array" and isinstance(flat.get("items"), dict):  # a whole file of rows
        flat, opened = reader.flat(flat["items"], title, opened)
    shape = reader.shape(flat, title, 0, opened)
    if shape.type != "object" or not shape.members:
        raise schema.fault("#", "describes no object with 'properties'; give the schema of one record")
    shape.name = title
    schema.objects.append(shape)


class _Reader:
    def __init__(self, schema: Schema, root: Any) -> None:
        self.schema, self.root, self.checked = schema, root, set[str]()

    def check(self, node: Any, pointer: str) -> None:
        """Hold a part to its draft's rules; where none is named, to those of any one draft."""
        drafts: list[Any] = [Draft202012Validator, Draft7Validator, Draft4Validator]
        if isinstance(self.root, dict) and isinstance(self.root.get("$schema"), str):
            named = validator_for(self.root, default=Draft202012Validator)
            drafts = [named] if "draft-03" not in self.root["$schema"] else [Draft4Validator]
        errors = []
        for draft in drafts:
            try:
                draft.check_schema(node, format_checker=None)
                return
            except SchemaError as error:
                errors.append(error)
        place = "/".join([pointer, *map(str, errors[0].absolute_path)])
        raise self.schema.fault(place, f"is not valid JSON Schema: {truncate(errors[0].message, 160)}; correct it")

    def flat(self, node: Any, place: str, opened: tuple[str, ...]) -> tuple[dict[str, Any], tuple[str, ...]]:
        """One node that says all that its `$ref` and `allOf` do, and the references followed on the way."""
        if not isinstance(node, dict):
            return {}, opened
        flat, followed = {key: value for key, value in node.items() if key not in ("$ref", "allOf")}, opened
        parts = [(part, opened) for part in node.get("allOf", ())]
        if isinstance(reference := node.get("$ref"), str):
            if reference in opened or not reference.startswith("#"):
                why = "contains itself" if reference in opened else "is in another file, which is not fetched"
                flat[_UNREAD] = f"{quote_value(reference)} {why}"
            else:
                parts.append((self._target(reference, place), (*opened, reference)))
        for part, above in parts:
            self.schema.visit(place)
            inner, seen = self.flat(part, place, above)
            flat = _both(flat, inner)
            if "allOf" not in node:  # a base that is mixed in may be used again further down
                followed = seen
        return flat, followed

    def _target(self, reference: str, place: str) -> Any:
        node = self.root
        try:
            if not reference.startswith("#/"):
                defined = {**node.get("definitions", {}), **node.get("$defs", {})}.values()
                (node,) = (d for d in defined if reference in (f"#{d.get('$anchor')}", d.get("$id")))
            for step in unquote(reference).split("/")[1:]:
                node = node[int(step) if isinstance(node, list) else step.replace("~1", "/").replace("~0", "~")]
        except (LookupError, ValueError, TypeError, AttributeError):
            raise self.schema.fault(place, f"the $ref {quote_value(reference)} leads nowhere; correct it") from None
        if reference not in self.checked:
            self.checked.add(reference)
            self.check(node, reference)
        return node

    def shape(self, node: Any, place: str, depth: int, opened: tuple[str, ...]) -> SchemaNode:
        self.schema.visit(place)
        node, opened = self.flat(node, place, opened)
        node, opened, nullable = self._chosen(node, place, opened)
        values = [node["const"]] if "const" in node else node.get("enum")
        types = _types(node, values)
        nullable = (
            nullable
            or node.get("nullable") is True
            or (("null" in types or not types) and (values is None or None in values) and _UNREAD not in node)
        )
        types = types - {"null"} - ({"integer"} if "number" in types else set())
        if _UNREAD in node and "properties" not in node:
            shape = self.schema.unread(place, node[_UNREAD])
        elif len(types) == 1:
            shape = self._typed(node, types.pop(), place, depth, opened)
        else:
            shape = SchemaNode()
            if types:
                self.schema.note(place, "has several types, and is declared as text")
        if _UNREAD in node and shape.members:
            raise self.schema.fault(place, f"{node[_UNREAD]}, so some of its fields are unknown; inline it")
        if values and shape.type not in ("object", "array", "map"):
            shape.enum = [value for value in values if isinstance(value, str | int | Decimal)] or None
        if lost := [key for key in _UNCARRIED if key in node]:
            self.schema.note(place, f"a contract has no place for {join_limited(lost)}")
        shape.required, shape.description = not nullable, node.get("description")
        shape.deprecated = node.get("deprecated") is True
        return shape

    def _chosen(
        self, node: dict[str, Any], place: str, opened: tuple[str, ...]
    ) -> tuple[dict[str, Any], tuple[str, ...], bool]:
        """Fold `anyOf` and `oneOf` where they only add null, or list constants."""
        branches = [self.flat(each, place, opened) for each in node.get("anyOf") or node.get("oneOf") or ()]
        others = [(branch, seen) for branch, seen in branches if branch.get("type") not in ("null", ["null"])]
        nullable = len(others) < len(branches)
        if len(others) == 1:
            return _both(node, others[0][0]), others[0][1], nullable
        if others and all("const" in branch for branch, _ in others):
            return node | {"enum": [branch["const"] for branch, _ in others]}, opened, nullable
        if others:
            self.schema.note(place, "a contract has no place for the alternatives of anyOf or oneOf")
            if not _types(node, None):
                node = node | {"type": [kind for branch, _ in others for kind in _types(branch, branch.get("enum"))]}
        return node, opened, nullable

    def _typed(self, node: dict[str, Any], kind: str, place: str, depth: int, opened: tuple[str, ...]) -> SchemaNode:
        if kind in ("object", "array") and (cut := self.schema.too_deep(place, depth)):
            return cut
        if kind == "string" and node.get("format") in TEMPORAL_FORMATS:
            return SchemaNode(type=TEMPORAL_FORMATS[node["format"]])
        options = {key: node[key] for key in JSON_OPTIONS.get(kind, ()) if key in node}
        for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
            if isinstance(options.get(exclusive), bool) and options.pop(exclusive) and bound in options:  # draft 4
                options[exclusive] = options.pop(bound)
        if options.get("format", "uri") not in JSON_FORMATS:
            self.schema.note(place, f"the format {quote_value(options.pop('format'))} is not checked")
        shape = SchemaNode(type=kind, options=options)
        if kind == "array" and isinstance(node.get("items"), dict) and "prefixItems" not in node:
            shape.members = [self.shape(node["items"], f"{place}[]", depth + 1, opened)]
        elif kind == "object" and "properties" not in node and isinstance(node.get("additionalProperties"), dict):
            return map_of(self.shape(node["additionalProperties"], f"{place}{{value}}", depth + 1, opened))
        elif kind == "object":
            for name, child in node.get("properties", {}).items():
                if not name:
                    raise self.schema.fault(place, "a property's name is empty; give it one")
                if child is not False:
                    member = self.shape(child, f"{place}.{name}", depth + 1, opened)
                    needed = name in node.get("required", ())
                    # A property of any type allows null only for want of saying otherwise.
                    member.name, member.required = name, needed and (member.required or child in ({}, True))
                    shape.members.append(member)
        return shape


def _types(node: dict[str, Any], values: list[Any] | None) -> set[str]:
    if "type" in node:
        return {node["type"]} if isinstance(node["type"], str) else set(node["type"])
    if values:
        return {_VALUE_TYPES.get(type(value), "object") for value in values}
    return {"object"} if "properties" in node else {"array"} if "items" in node else set()


def _both(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    """A node that asks what each of two does."""
    both = second | first
    for key in first.keys() & second.keys():
        ours, theirs = first[key], second[key]
        if key == "properties":
            both[key] = theirs | ours | {name: {"allOf": [ours[name], theirs[name]]} for name in ours if name in theirs}
        elif key == "required":
            both[key] = [*ours, *theirs]
        elif key == "enum":
            both[key] = [value for value in ours if value in theirs]
        elif key == "type":
            both[key] = sorted(_types(first, None) & _types(second, None)) or ours
        elif key in _TIGHTER:
            both[key] = _TIGHTER[key](ours, theirs)
    return both
