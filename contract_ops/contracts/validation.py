"""Validate a document against a JSON Schema, with errors that name the line and the remedy.

The schema is the standard's own, or a small one built with `closed_mapping` and `list_of`. Several of jsonschema's
keywords are replaced here, to give one clear error for each typo and to stay fast on large contracts.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from decimal import Decimal
from itertools import chain
from typing import Any

from jsonschema import Draft201909Validator, ValidationError, validators

from contract_ops.common.formatting import join_limited, quote_value, suggest_alternative, truncate
from contract_ops.contracts.standard import resolve_schema_reference
from contract_ops.contracts.yaml_reader import ParseError, YamlList, YamlMap, YamlNode

Schema = dict[str, Any]

TEXT: Schema = {"type": "string"}
NUMBER: Schema = {"type": "number"}
FLAG: Schema = {"type": "boolean"}
SCALAR: Schema = {"type": ["string", "number", "boolean", "null"]}

_EXPECTED_TYPE_WORDS = {
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "array": "a list",
    "object": "a mapping of keys",
    "null": "empty",
}
_ACTUAL_TYPE_WORDS = {YamlMap: "a mapping", YamlList: "a list", type(None): "empty"}  # other values are quoted
_TYPE_AND_ANNOTATIONS = {"type", "title", "description", "examples", "default"}
_MAX_MESSAGE_CHARACTERS = 200  # jsonschema's own messages repeat the whole value


class UnknownKeyError(ParseError):
    """A mapping has a key that its schema does not allow. `path` leads from the validated value to that key."""

    def __init__(self, line: int, message: str, path: tuple[Any, ...]) -> None:
        super().__init__(line, message)
        self.path = path


def closed_mapping(required: tuple[str, ...] = (), /, **properties: Any) -> Schema:
    """Return the schema of a mapping that takes these keys, each with its own schema, and no others."""
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}


def list_of(items: Schema) -> Schema:
    """Return the schema of a list whose items all have this schema."""
    return {"type": "array", "items": items}


def coerce_and_validate(
    parent: YamlMap | YamlList, key: Any, schema: Schema, name: str | None = None
) -> list[ParseError]:
    """Turn unquoted values in `parent[key]` into text where the schema wants text, and return the remaining errors.

    An unquoted `1.0` or `true` is replaced, in place, by what its author typed, and the value is validated again.
    Likewise `1.0` becomes `1` where a whole number is wanted. Messages call the value `name`, or else `key`.
    """
    errors: list[ParseError] = []
    has_replaced = False
    for error in list(_VALIDATOR(schema).iter_errors(parent[key])):  # a list, as the loop changes the document
        for cause in _find_causes(error):
            container, last_key = _locate(parent, key, cause.absolute_path)
            if _is_scalar_in_place_of_text(cause) and last_key in container.spellings:
                container[last_key] = container.spellings[last_key]
                has_replaced = True
            elif _is_whole_decimal_in_place_of_integer(cause):
                container[last_key] = int(container[last_key])
                has_replaced = True
            nearest_key = next((step for step in reversed(cause.absolute_path) if isinstance(step, str)), name or key)
            errors.append(_to_parse_error(cause, container.line_of(last_key), str(nearest_key)))
    return coerce_and_validate(parent, key, schema, name) if has_replaced else errors


def _locate(parent: YamlMap | YamlList, key: Any, path: Iterable[Any]) -> tuple[YamlMap | YamlList, Any]:
    """Follow a path down from `parent[key]`, and return the container and the key of the value at its end."""
    for step in path:
        parent = parent[key]
        key = step
    return parent, key


def _is_scalar_in_place_of_text(error: ValidationError) -> bool:
    """Tell whether the error is that a number or a boolean stands where text is allowed."""
    if error.validator != "type":
        return False
    return "string" in _as_list(error.validator_value) and not isinstance(error.instance, str | YamlNode | None)


def _is_whole_decimal_in_place_of_integer(error: ValidationError) -> bool:
    """Tell whether the error is that a number such as `1.0`, which JSON Schema takes for an integer, stands for one."""
    wants_integer = error.validator == "type" and error.validator_value == "integer"
    return wants_integer and isinstance(error.instance, Decimal) and error.instance == int(error.instance)


def _as_list(value: Any) -> list[Any]:
    """Return a schema's `type`, which is one name or several, as a list."""
    return list(value) if isinstance(value, list | tuple) else [value]


def _find_causes(error: ValidationError) -> list[ValidationError]:
    """Narrow a failed `oneOf` or `anyOf` to the errors of the one alternative that the author evidently meant.

    Any other error, and one where the intent is not evident, is its own cause.
    """
    errors_by_alternative: dict[Any, list[ValidationError]] = {}
    for cause in error.context or ():
        errors_by_alternative.setdefault(cause.relative_schema_path[0], []).append(cause)
    candidates = [errors for errors in errors_by_alternative.values() if not _has_wrong_type(errors)]
    if len(candidates) > 1:
        candidates = [errors for errors in candidates if not _lacks_required_key(errors)]
    if len(candidates) != 1:
        return [error]
    return [cause for nested in candidates[0] for cause in _find_causes(nested)]


def _has_wrong_type(errors: list[ValidationError]) -> bool:
    """Tell whether an alternative failed because the value as a whole is of another type."""
    return any(error.validator == "type" and not error.relative_path for error in errors)


def _lacks_required_key(errors: list[ValidationError]) -> bool:
    """Tell whether an alternative failed because a key that it requires is absent."""
    return any(error.validator == "required" for error in errors)


def _to_parse_error(error: ValidationError, line: int, name: str) -> ParseError:
    """Reword one of jsonschema's errors, about the value called `name` on this line, for a contract's author."""
    expected: Any = error.validator_value
    actual: Any = error.instance
    match error.validator:
        case "additionalProperties" | "unevaluatedProperties":
            return UnknownKeyError(line, error.message, tuple(error.absolute_path))
        case "required":
            missing = [quote_value(key) for key in expected if key not in actual]
            return ParseError(actual.line, f"{name} lacks {join_limited(missing)}; add it")
        case "enum":
            remedy = suggest_alternative(str(actual), expected)
            return ParseError(line, f"unknown {name} {quote_value(actual)}; {remedy}")
        case "type":
            return ParseError(line, _describe_wrong_type(name, expected, actual))
        case "oneOf" | "anyOf" | "not":
            return ParseError(line, f"'{name}' is in none of the forms that the standard allows; see its reference")
    message = error.message.replace("Decimal", "")  # jsonschema shows a number by its repr
    return ParseError(line, f"'{name}': {truncate(message, _MAX_MESSAGE_CHARACTERS)}")


def _describe_wrong_type(name: str, expected_types: str | list[str], actual: object) -> str:
    """Return a message such as `'required' must be true or false, not 'yes'`."""
    expected_words = " or ".join(_EXPECTED_TYPE_WORDS[type_name] for type_name in _as_list(expected_types))
    actual_words = _ACTUAL_TYPE_WORDS.get(type(actual), quote_value(actual))
    return f"'{name}' must be {expected_words}, not {actual_words}"


def _matches_condition(condition: Schema, instance: Any) -> bool:
    """Tell whether one of the standard's `if` clauses holds.

    Unlike in JSON Schema, an absent key matches no clause, which is what makes `logicalType` optional.
    """
    if "anyOf" in condition:
        return any(_matches_condition(alternative, instance) for alternative in condition["anyOf"])
    return isinstance(instance, dict) and all(
        key in instance and ("const" not in expected or instance[key] == expected["const"])
        for key, expected in condition["properties"].items()
    )


def _iter_applicable_schemas(schemas: list[Schema], instance: Any) -> Iterator[Schema]:
    """Yield the members of an `allOf` that apply: the unconditional ones, and the `then` of each `if` that holds."""
    for schema in schemas:
        if "if" not in schema or _matches_condition(schema["if"], instance):
            yield schema.get("then", schema)


def _iter_known_keys(schema: Schema, instance: Any) -> Iterator[str]:
    """Yield every key that a schema allows on this mapping, including through `allOf`, `oneOf` and `$ref`."""
    yield from schema.get("properties", ())
    if "$ref" in schema:
        yield from _iter_known_keys(resolve_schema_reference(schema["$ref"]), instance)
    for subschema in chain(_iter_applicable_schemas(schema.get("allOf", []), instance), schema.get("oneOf", ())):
        yield from _iter_known_keys(subschema, instance)


def _validate_no_other_keys(validator: Any, allowed: Any, instance: Any, schema: Schema) -> Iterator[ValidationError]:
    """Implement `additionalProperties` and `unevaluatedProperties`, with one error and a remedy for each unknown key.

    jsonschema's `unevaluatedProperties` reports one typo at every level above it, in time exponential in the depth.
    """
    if allowed is False and isinstance(instance, dict):
        known: set[str] = set()
        for key in _iter_known_keys(schema, instance):
            known.add(key)
            if key in instance and known.issuperset(instance):
                return
        for key in instance.keys() - known:
            yield ValidationError(f"unknown key {quote_value(key)}; {suggest_alternative(key, known)}", path=[key])


def _validate_properties(validator: Any, schemas: Schema, instance: Any, _: Schema) -> Iterator[ValidationError]:
    """Implement `properties`. Most values are text where any text will do, and need no validator of their own."""
    for key, schema in schemas.items() if isinstance(instance, dict) else ():
        if key in instance and not (isinstance(instance[key], str) and _takes_any_text(schema)):
            yield from validator.descend(instance[key], schema, path=key, schema_path=key)


def _takes_any_text(schema: Schema | bool) -> bool:
    """Tell whether a schema asks for text, and for nothing more."""
    return isinstance(schema, dict) and schema.get("type") == "string" and schema.keys() <= _TYPE_AND_ANNOTATIONS


def _validate_all_of(validator: Any, schemas: list[Schema], instance: Any, _: Schema) -> Iterator[ValidationError]:
    """Implement `allOf`, deciding its `if` clauses with `_matches_condition`."""
    for schema in _iter_applicable_schemas(schemas, instance):
        yield from validator.descend(instance, schema)


def _validate_reference(validator: Any, reference: str, instance: Any, _: Schema) -> Iterator[ValidationError]:
    """Implement `$ref` as a plain look-up in the standard's schema."""
    yield from validator.descend(instance, resolve_schema_reference(reference))


def _validate_unique_items(validator: Any, required: bool, instance: Any, _: Schema) -> Iterator[ValidationError]:
    """Implement `uniqueItems` in linear time. jsonschema compares every pair, which takes minutes for a long `enum`."""
    if not required or not isinstance(instance, list):
        return
    seen = set()
    for index, item in enumerate(instance):
        text = json.dumps(item, sort_keys=True, default=repr)
        if text in seen:
            yield ValidationError("an entry repeats an earlier one; keep one", path=[index])
        seen.add(text)


_VALIDATOR = validators.extend(  # type: ignore[no-untyped-call]
    Draft201909Validator,
    {
        "unevaluatedProperties": _validate_no_other_keys,
        "additionalProperties": _validate_no_other_keys,
        "properties": _validate_properties,
        "allOf": _validate_all_of,
        "uniqueItems": _validate_unique_items,
        "$ref": _validate_reference,
    },
)
