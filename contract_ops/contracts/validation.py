"""Validate a document against a JSON Schema, with errors that name the line and the remedy."""

from __future__ import annotations

import json
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import Any

from jsonschema import Draft201909Validator, ValidationError, validators

from contract_ops.common.formatting import join_limited, quote_value, suggest_alternative, truncate
from contract_ops.contracts.yaml_reader import ParseError, YamlList, YamlMap, YamlNode

Schema = dict[str, Any]

_TYPE_NAMES = {
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "array": "a list",
    "object": "a mapping of keys",
    "null": "empty",
}


class UnknownKeyError(ParseError):
    def __init__(self, line: int, message: str, path: tuple[Any, ...]) -> None:
        super().__init__(line, message)
        self.path = path


@cache
def odcs_schema() -> Schema:
    schema: Schema = json.loads(files("open_data_contract_standard").joinpath("schema.json").read_bytes())
    # The standard's pattern bars a reference to `first name` or `größe`; a bad one is reported when it is resolved.
    schema["$defs"]["ShorthandReference"] = {"type": "string"}
    schema["properties"]["apiVersion"]["enum"] = [v for v in schema["properties"]["apiVersion"]["enum"] if v >= "v3"]
    return schema


def closed_mapping(required: tuple[str, ...] = (), /, **properties: Any) -> Schema:
    """The schema of a mapping that takes these keys and no others."""
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}


def list_of(items: Schema) -> Schema:
    return {"type": "array", "items": items}


TEXT: Schema = {"type": "string"}
NUMBER: Schema = {"type": "number"}
FLAG: Schema = {"type": "boolean"}
SCALAR: Schema = {"type": ["string", "number", "boolean", "null"]}


def find_schema_errors(
    parent: YamlMap | YamlList, key: Any, schema: Schema, name: str | None = None
) -> list[ParseError]:
    """What is wrong with `parent[key]`. Where text is wanted, an unquoted `1.0` or `true` becomes that text."""
    found: list[ParseError] = []
    respelt = False
    for error in list(_VALIDATOR(schema).iter_errors(parent[key])):
        for cause in _causes(error):
            container, last = parent, key
            for step in cause.absolute_path:
                container, last = container[last], step
            if _wants_text(cause) and last in container.spellings:
                container[last], respelt = container.spellings[last], True
            label = next((s for s in reversed(cause.absolute_path) if isinstance(s, str)), name or key)
            found.append(_explained(cause, container.line_of(last), str(label)))
    return find_schema_errors(parent, key, schema, name) if respelt else found


def _wants_text(error: ValidationError) -> bool:
    wanted = error.validator_value if error.validator == "type" else ()
    return "string" in _as_list(wanted) and not isinstance(error.instance, str | YamlNode | None)


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _causes(error: ValidationError) -> list[ValidationError]:
    """Of a choice between forms, the faults in the one form that the author evidently meant."""
    branches: dict[Any, list[ValidationError]] = {}
    for cause in error.context or ():
        branches.setdefault(cause.relative_schema_path[0], []).append(cause)
    meant = [b for b in branches.values() if not any(e.validator == "type" and not e.relative_path for e in b)]
    if len(meant) > 1:
        meant = [b for b in meant if not any(e.validator == "required" for e in b)]
    return [leaf for cause in meant[0] for leaf in _causes(cause)] if len(meant) == 1 else [error]


def _explained(error: ValidationError, line: int, name: str) -> ParseError:
    wanted: Any = error.validator_value
    found: Any = error.instance
    match error.validator:
        case "additionalProperties" | "unevaluatedProperties":
            return UnknownKeyError(line, error.message, tuple(error.absolute_path))
        case "required":
            missing = [key for key in wanted if key not in found]
            return ParseError(found.line, f"{name} lacks {join_limited(map(quote_value, missing))}; add it")
        case "enum":
            return ParseError(line, f"unknown {name} {quote_value(found)}; {suggest_alternative(str(found), wanted)}")
        case "type":
            kinds = " or ".join(_TYPE_NAMES[kind] for kind in _as_list(wanted))
            shown = {YamlMap: "a mapping", YamlList: "a list", type(None): "empty"}.get(type(found), quote_value(found))
            return ParseError(line, f"'{name}' must be {kinds}, not {shown}")
        case "oneOf" if all("required" in branch for branch in wanted):
            keys = ", ".join(branch["required"][0] for branch in wanted)
            return ParseError(line, f"a rule takes exactly one of: {keys}")
        case "oneOf" | "anyOf" | "not":
            return ParseError(line, f"'{name}' is in none of the forms that the standard allows; see its reference")
    return ParseError(line, f"'{name}': {truncate(error.message.replace('Decimal', ''), 200)}")


def _resolved(reference: str) -> Schema:
    schema = odcs_schema()
    for step in reference.split("/")[1:]:
        schema = schema[step]
    return schema


def _applies(condition: Schema, instance: Any) -> bool:
    """Whether one of the standard's `if` clauses holds. An absent key matches none, so `logicalType` is optional."""
    if "anyOf" in condition:
        return any(_applies(branch, instance) for branch in condition["anyOf"])
    return isinstance(instance, dict) and all(
        key in instance and instance[key] == wanted.get("const", instance[key])
        for key, wanted in condition["properties"].items()
    )


def _in_force(schemas: list[Schema], instance: Any) -> Iterator[Schema]:
    return (s.get("then", s) for s in schemas if "if" not in s or _applies(s["if"], instance))


def _known_keys(schema: Schema, instance: Any) -> Iterator[str]:
    yield from schema.get("properties", ())
    parts = [*_in_force(schema.get("allOf", []), instance), *schema.get("oneOf", ())]
    for part in [*parts, _resolved(schema["$ref"])] if "$ref" in schema else parts:
        yield from _known_keys(part, instance)


def _no_other_keys(validator: Any, allowed: Any, instance: Any, schema: Schema) -> Iterator[ValidationError]:
    if allowed is False and isinstance(instance, dict):
        known = set(_known_keys(schema, instance))
        for key in instance.keys() - known:
            yield ValidationError(f"unknown key {quote_value(key)}; {suggest_alternative(key, known)}", path=[key])


def _all_of(validator: Any, schemas: list[Schema], instance: Any, _: Schema) -> Iterator[ValidationError]:
    for schema in _in_force(schemas, instance):
        yield from validator.descend(instance, schema)


def _reference(validator: Any, reference: str, instance: Any, _: Schema) -> Iterator[ValidationError]:
    yield from validator.descend(instance, _resolved(reference))


def _no_repeats(validator: Any, wanted: bool, instance: Any, _: Schema) -> Iterator[ValidationError]:
    """The stock `uniqueItems` compares every pair, which takes minutes for a long `enum`."""
    seen = set()
    for index, item in enumerate(instance if wanted and isinstance(instance, list) else ()):
        text = json.dumps(item, sort_keys=True, default=repr)
        if text in seen:
            yield ValidationError("an entry repeats an earlier one; keep one", path=[index])
        seen.add(text)


# The stock `unevaluatedProperties` reports one typo at every level above it, and takes time exponential in the depth.
_VALIDATOR = validators.extend(  # type: ignore[no-untyped-call]
    Draft201909Validator,
    {
        "unevaluatedProperties": _no_other_keys,
        "additionalProperties": _no_other_keys,
        "allOf": _all_of,
        "uniqueItems": _no_repeats,
        "$ref": _reference,
    },
)
