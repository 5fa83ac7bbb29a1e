"""The JSON Schema against which a contract of each version of ODCS is validated.

The standard's package holds only the newest schema. ODCS 3.0's is derived from it by allowing what 3.0 allowed too.
Every version may use the keys of a later one, as some of the standard's own examples do.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import Any

Schema = dict[str, Any]

API_VERSION = "v3.2.0"  # the version of ODCS that contract-ops writes

_OLD_SCHEMA_URI = "odcs-3.0"  # begins each `$ref` of ODCS 3.0's schema
_ID_PATTERN = r"^[^\s.#/\\@!%&^]+$"  # as ODCS 3.2 was released; the package's copy allows only ASCII
# The lists whose entries may have any further key. Other tools keep their settings on a server in every version.
_OPEN_LISTS = ("servers",)
_OPEN_LISTS_IN_3_0 = ("servers", "authoritativeDefinitions", "customProperties", "roles", "support", "team")


def is_odcs_3_0(api_version: object) -> bool:
    """Tell whether a document's `apiVersion`, which may not have been validated yet, is one of 3.0.x."""
    return str(api_version).startswith("v3.0.")


def schema_for(api_version: object) -> Schema:
    """Return the schema of a version of the standard."""
    return _old_schema() if is_odcs_3_0(api_version) else odcs_schema()


def allows_unknown_key(api_version: object, path: Sequence[Any]) -> bool:
    """Tell whether the key at this path stands in a mapping that a version of the standard leaves open."""
    open_lists = _OPEN_LISTS_IN_3_0 if is_odcs_3_0(api_version) else _OPEN_LISTS
    match path:
        case [*_, str(list_name), int(), _]:
            return list_name in open_lists
        case ["price", _]:
            return is_odcs_3_0(api_version)
    return False


def keys_of(definition: str) -> list[str]:
    """Return the keys that one of the standard's definitions, such as `DataQuality`, declares itself."""
    return list(odcs_schema()["$defs"][definition]["properties"])


def resolve_schema_reference(reference: str) -> Schema:
    """Return the part of a schema that a `$ref` such as `#/$defs/Server` points to."""
    uri, _, pointer = reference.partition("#/")
    schema = _old_schema() if uri == _OLD_SCHEMA_URI else odcs_schema()
    for step in pointer.split("/"):
        schema = schema[step]
    return schema


@cache
def odcs_schema() -> Schema:
    """Return the schema of ODCS 3.1 and later."""
    return _read_schema(uri="")


@cache
def _old_schema() -> Schema:
    """Return the schema of ODCS 3.0. The readers of rules and SLAs judge the further keys that it allows on those."""
    schema = _read_schema(_OLD_SCHEMA_URI)
    definitions = schema["$defs"]
    definitions["StableId"] = {"type": "string"}
    del definitions["TeamMember"]["required"]
    del definitions["CustomProperty"]["required"]
    del definitions["DataQuality"]["unevaluatedProperties"]
    del definitions["ServiceLevelAgreementProperty"]["additionalProperties"]
    del definitions["SchemaBaseProperty"]["unevaluatedProperties"]  # an array's `items` may always have `properties`
    del definitions["DataQualitySql"]["allOf"]  # which gives its limits their types
    return schema


def _read_schema(uri: str) -> Schema:
    """Return the package's schema, with `uri` before each `$ref`, relaxed where every version allows more than it."""
    text = files("open_data_contract_standard").joinpath("schema.json").read_text(encoding="utf-8")
    schema: Schema = json.loads(text.replace('"#/$defs/', f'"{uri}#/$defs/'))
    api_version = schema["properties"]["apiVersion"]
    api_version["enum"] = [version for version in api_version["enum"] if version >= "v3"]
    definitions = schema["$defs"]
    # The standard's pattern bars a reference to `first name` or `größe`; a bad one is reported when it is resolved.
    definitions["ShorthandReference"] = {"type": "string"}
    definitions["StableId"]["pattern"] = _ID_PATTERN
    definitions["SchemaObject"]["properties"]["logicalType"]["enum"] = ["object", "blob"]
    # The standard's text gives a rule two operators, and its schema only one. `limits` says which may be combined.
    alternatives = definitions["DataQualityOperators"].pop("oneOf")
    definitions["DataQualityOperators"]["properties"] = {
        operator: bound for alternative in alternatives for operator, bound in alternative["properties"].items()
    }
    # Our own `metric` check takes them too, and `quality` refuses them on any other custom rule.
    is_own_check: Schema = {"properties": {"engine": {"const": "contract-ops"}}}
    takes_operators = {"if": is_own_check, "then": {"$ref": f"{uri}#/$defs/DataQualityOperators"}}
    definitions["DataQuality"]["allOf"].append(takes_operators)
    # A field with no `logicalType` may have both kinds of members.
    members = {
        "properties": definitions["SchemaObject"]["properties"]["properties"],
        "items": {"$ref": f"{uri}#/$defs/SchemaItemProperty"},
    }
    has_both: Schema = {"properties": {key: {} for key in members}}
    definitions["SchemaBaseProperty"]["allOf"].append({"if": has_both, "then": {"properties": members}})
    return schema
