"""Convert a producer's schema to an ODCS document, and to a loaded contract."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from contract_ops.common.errors import ContractError
from contract_ops.contracts.interop.model import Schema, SchemaNode
from contract_ops.contracts.loader import load_document
from contract_ops.contracts.model import Contract
from contract_ops.contracts.standard import API_VERSION
from contract_ops.contracts.wire import PROTOBUF_WIRE
from contract_ops.contracts.yaml_reader import ParseError, YamlList, YamlMap, parse_document, to_yaml_node


def to_odcs(schema: Schema) -> dict[str, Any]:
    """Return a draft ODCS document for a schema, named after its only object or else after its file."""
    name = schema.objects[0].name if len(schema.objects) == 1 else Path(schema.source).name.split(".")[0]
    return {
        "apiVersion": API_VERSION,
        "kind": "DataContract",
        "id": name or "imported",
        "version": "1.0.0",
        "status": "draft",
        "schema": [_to_object(node, schema) for node in schema.objects],
    }


def to_contract(schema: Schema, text: str | None = None) -> Contract:
    """Load a schema as a contract, from the YAML written for it if that is given.

    If the contract is invalid, the error names the schema.
    """
    try:
        if text:
            document = parse_document(text)
        else:
            document = to_yaml_node(to_odcs(schema), 0)
            _add_boolean_spellings(document)
        return load_document(document, Path(schema.source))
    except ParseError as error:
        remedy = ", by choosing its objects with --object" if text and len(schema.objects) > 1 else ""
        raise schema.error("as a contract", error.message + remedy) from None
    except ContractError as error:
        raise schema.error("as a contract", error.problems[0].message) from None


def _add_boolean_spellings(node: Any) -> None:
    """Record for each boolean in a document the spelling that it would have in a YAML file."""
    if not isinstance(node, YamlMap | YamlList):
        return
    entries = node.items() if isinstance(node, YamlMap) else enumerate(node)
    for key, value in entries:
        if isinstance(value, bool):
            node.spellings[key] = str(value).lower()
        else:
            _add_boolean_spellings(value)


def _to_object(node: SchemaNode, schema: Schema) -> dict[str, Any]:
    """Return one entry of the document's `schema` list."""
    relationships = [
        {
            "type": "foreignKey",
            "from": [f"{key.table}.{column}" for column in key.columns],
            "to": [f"{key.target_table}.{column}" for column in key.target_columns],
        }
        for key in schema.foreign_keys
        if key.table == node.name
    ]
    entry = {
        "name": node.name,
        "logicalType": "object",
        "description": node.description,
        "properties": [_to_property(member) for member in node.members],
        "relationships": relationships,
        "customProperties": node.wire and [node.wire.to_custom_property()],
    }
    return _drop_empty_values(entry)


def _to_property(node: SchemaNode) -> dict[str, Any]:
    """Return a field as an ODCS property. One with no logical type is text, of the physical type `any`."""
    entry: dict[str, Any] = {
        "id": node.id,
        "name": node.name,
        "logicalType": node.type or "string",  # the official JSON Schema takes a field with none for a map
        "physicalType": node.physical or (None if node.type else "any"),
        "description": node.description,
        "required": node.required or _is_required_in_protobuf(node),
        "unique": node.unique,
        "primaryKey": node.key_position is not None,
        "primaryKeyPosition": node.key_position,
        "deprecated": node.deprecated,
        "logicalTypeOptions": node.options,
        "enum": [{"value": value} for value in dict.fromkeys(node.enum or ())],
        "customProperties": node.wire and [node.wire.to_custom_property()],
    }
    return _drop_empty_values(entry | _to_member_keys(node))


def _is_required_in_protobuf(node: SchemaNode) -> bool:
    """Return whether a Protobuf reader refuses a message without a field. Unlike JSON, Protobuf has no null."""
    return node.wire is not None and node.wire.extension == PROTOBUF_WIRE and node.wire.required


def _to_member_keys(node: SchemaNode) -> dict[str, Any]:
    """Return the keys of an ODCS property that hold the members of an object, an array or a map."""
    members = [_to_property(member) for member in node.members]
    if node.type == "object":
        return {"properties": members}
    if node.type == "array" and members:
        return {"items": members[0]}
    if node.type == "map":
        return {"map": {"key": members[0], "value": members[1]}}
    return {}


def _drop_empty_values(entry: dict[str, Any]) -> dict[str, Any]:
    """Return a mapping without the keys whose values are None, false or empty."""
    return {key: value for key, value in entry.items() if value}
