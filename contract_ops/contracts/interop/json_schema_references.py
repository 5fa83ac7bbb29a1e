"""Validate a JSON Schema, and flatten its `$ref` and `allOf` so that one mapping holds all of a value's keywords."""

from __future__ import annotations

from dataclasses import dataclass
from decimal import Decimal
from typing import Any
from urllib.parse import unquote

from jsonschema import Draft4Validator, Draft7Validator, Draft202012Validator, SchemaError
from jsonschema.validators import validator_for

from contract_ops.common.formatting import quote_value, truncate
from contract_ops.contracts.interop.dropped import ANNOTATIONS
from contract_ops.contracts.interop.model import Schema

Keywords = dict[str, Any]

# The key under which flattened keywords say why a `$ref` was not followed. No real keyword begins with a space.
UNRESOLVED_REASON = " unread"
# The key under which they list the keywords that had two values, of which only the first could be kept.
CONFLICTS = " conflicts"

_MAX_ERROR_CHARACTERS = 160
_STRICTER_OF_TWO = {
    **dict.fromkeys(("minimum", "minLength", "minItems"), max),
    **dict.fromkeys(("maximum", "maxLength", "maxItems"), min),
}
_JSON_TYPE_BY_PYTHON_TYPE = {bool: "boolean", int: "integer", Decimal: "number", str: "string", type(None): "null"}


@dataclass(frozen=True)
class FlatSchema:
    """A subschema with its `$ref` and `allOf` merged into it."""

    keywords: Keywords
    open_references: tuple[str, ...]  # those followed to reach it; to meet one again below it is recursion


class ReferenceResolver:
    """Follows the references within one JSON Schema document. Other files are never fetched."""

    def __init__(self, schema: Schema, root: Any) -> None:
        """Raise if the document is not valid JSON Schema."""
        self._schema = schema
        self._root = root
        self._validated_references: set[str] = set()
        self._validate(root, "#")

    def flatten(self, subschema: Any, location: str, open_references: tuple[str, ...]) -> FlatSchema:
        """Merge a subschema with everything that its `$ref` and `allOf` require."""
        if not isinstance(subschema, dict):
            return FlatSchema({} if subschema else {"not": {}}, open_references)  # `false` admits nothing
        keywords = {key: value for key, value in subschema.items() if key not in ("$ref", "allOf")}
        parts = [(part, open_references) for part in subschema.get("allOf", ())]
        if isinstance(reference := subschema.get("$ref"), str):
            if reason := _reason_not_to_follow(reference, open_references):
                keywords[UNRESOLVED_REASON] = reason
            else:
                parts.append((self._resolve(reference, location), (*open_references, reference)))
        for part, open_in_part in parts:
            self._schema.count_field(location)
            flat_part = self.flatten(part, location, open_in_part)
            keywords = merge_keywords(keywords, flat_part.keywords)
            if "allOf" not in subschema:  # a base that is mixed in may be used again further down
                open_references = flat_part.open_references
        return FlatSchema(keywords, open_references)

    def _resolve(self, reference: str, location: str) -> Any:
        """Return the subschema that a JSON pointer or an anchor leads to, and validate it the first time."""
        try:
            target = self._root if reference.startswith("#/") else self._find_anchor(reference)
            for step in unquote(reference).split("/")[1:]:
                key = int(step) if isinstance(target, list) else step.replace("~1", "/").replace("~0", "~")
                target = target[key]
        except (LookupError, ValueError, TypeError, AttributeError):
            raise self._schema.error(location, f"the $ref {quote_value(reference)} leads nowhere; correct it") from None
        if reference not in self._validated_references:
            self._validated_references.add(reference)
            self._validate(target, reference)
        return target

    def _find_anchor(self, reference: str) -> Any:
        """Return the definition that a reference such as `#address` names. Raise `ValueError` unless just one does."""
        definitions = {**self._root.get("definitions", {}), **self._root.get("$defs", {})}
        (target,) = (
            definition
            for definition in definitions.values()
            if reference in (f"#{definition.get('$anchor')}", definition.get("$id"))
        )
        return target

    def _validate(self, subschema: Any, pointer: str) -> None:
        """Raise unless a subschema is valid in the document's draft, or in any one draft if it names none."""
        errors = []
        for validator in self._draft_validators():
            try:
                validator.check_schema(subschema, format_checker=None)
                return
            except SchemaError as error:
                errors.append(error)
        location = "/".join([pointer, *map(str, errors[0].absolute_path)])
        reason = truncate(errors[0].message, _MAX_ERROR_CHARACTERS)
        raise self._schema.error(location, f"is not valid JSON Schema: {reason}; correct it")

    def _draft_validators(self) -> list[Any]:
        """Return the validators of the drafts that the document may be in. Draft 3 is held to the rules of draft 4."""
        if not isinstance(self._root, dict) or not isinstance(self._root.get("$schema"), str):
            return [Draft202012Validator, Draft7Validator, Draft4Validator]
        declared = validator_for(self._root, default=Draft202012Validator)
        return [Draft4Validator] if "draft-03" in self._root["$schema"] else [declared]


def merge_keywords(first: Keywords, second: Keywords) -> Keywords:
    """Return keywords that require what both sets do. Where two values cannot be combined, the first is kept."""
    merged = second | first
    conflicts = [*first.get(CONFLICTS, ()), *second.get(CONFLICTS, ())]
    for key in sorted((first.keys() & second.keys()) - {CONFLICTS, UNRESOLVED_REASON}):
        if (combined := _combine(key, first, second)) is not None:
            merged[key] = combined
        elif first[key] != second[key] and key not in ANNOTATIONS:
            conflicts.append(key)
    return merged | {CONFLICTS: conflicts}


def _combine(key: str, first: Keywords, second: Keywords) -> Any:
    """Return the value of a keyword that requires what both sets do with it, or None if there is no such value."""
    if key == "properties":
        return _merge_properties(first[key], second[key])
    if key == "required":
        return [*first[key], *second[key]]
    if key == "enum":
        return [value for value in first[key] if value in second[key]]
    if key == "type":
        return sorted(json_types_of(first) & json_types_of(second)) or first[key]
    if key == "additionalProperties" and (first[key] is False or second[key] is False):
        return False
    return _STRICTER_OF_TWO[key](first[key], second[key]) if key in _STRICTER_OF_TWO else None


def json_types_of(keywords: Keywords, allowed_values: list[Any] | None = None) -> set[str]:
    """Return the JSON types that a subschema declares, or else those that its values or its keywords imply."""
    if "type" in keywords:
        declared = keywords["type"]
        return {declared} if isinstance(declared, str) else set(declared)
    if allowed_values:
        return {_JSON_TYPE_BY_PYTHON_TYPE.get(type(value), "object") for value in allowed_values}
    if "properties" in keywords:
        return {"object"}
    return {"array"} if "items" in keywords else set()


def _merge_properties(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    """Return the properties of two objects. One that both have must meet both its subschemas."""
    shared = {name: {"allOf": [first[name], second[name]]} for name in first if name in second}
    return second | first | shared


def _reason_not_to_follow(reference: str, open_references: tuple[str, ...]) -> str | None:
    """Return why a reference is left unresolved, or None if it can be followed."""
    if reference in open_references:
        return f"{quote_value(reference)} contains itself"
    if not reference.startswith("#"):
        return f"{quote_value(reference)} is in another file, which is not fetched"
    return None
