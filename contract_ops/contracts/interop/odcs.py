"""A schema as an ODCS document."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from contract_ops.common.errors import ContractError
from contract_ops.contracts.interop.model import Schema, SchemaNode
from contract_ops.contracts.loader import load_document
from contract_ops.contracts.model import Contract
from contract_ops.contracts.yaml_reader import ParseError, YamlList, YamlMap, parse_document, to_yaml_node


def to_odcs(schema: Schema) -> dict[str, Any]:
    name = schema.objects[0].name if len(schema.objects) == 1 else Path(schema.source).name.split(".")[0]
    head = {"apiVersion": "v3.2.0", "kind": "DataContract", "id": name or "imported", "version": "1.0.0"}
    return head | {"status": "draft", "schema": [_object(each, schema) for each in schema.objects]}


def to_contract(schema: Schema, text: str | None = None) -> Contract:
    """Load the schema as a contract, from the YAML written for it if that is given."""
    try:
        document = parse_document(text) if text else _spelled(to_yaml_node(to_odcs(schema), 0))
        return load_document(document, Path(schema.source))
    except ParseError as mistake:
        raise schema.fault("as a contract", mistake.message) from None
    except ContractError as error:
        raise schema.fault("as a contract", error.problems[0].message) from None


def _spelled(node: Any) -> Any:
    """Give booleans the spelling that they would have in a file."""
    if isinstance(node, YamlMap | YamlList):
        for key, value in node.items() if isinstance(node, YamlMap) else enumerate(node):
            if isinstance(_spelled(value), bool):
                node.spellings[key] = str(value).lower()
    return node


def _object(shape: SchemaNode, schema: Schema) -> dict[str, Any]:
    links = [
        {
            "type": "foreignKey",
            "from": [f"{link.table}.{name}" for name in link.fields],
            "to": [f"{link.target}.{name}" for name in link.targets],
        }
        for link in schema.links
        if link.table == shape.name
    ]
    node = {"name": shape.name, "logicalType": "object", "description": shape.description}
    return _filled(node | {"properties": [_property(each) for each in shape.members], "relationships": links})


def _property(shape: SchemaNode) -> dict[str, Any]:
    node: dict[str, Any] = {
        "id": shape.id,
        "name": shape.name,
        "logicalType": shape.type or "string",  # the official JSON Schema takes a field with none for a map
        "physicalType": shape.physical or (None if shape.type else "any"),
        "description": shape.description,
        "required": shape.required,
        "unique": shape.unique,
        "primaryKey": shape.key_position is not None,
        "primaryKeyPosition": shape.key_position,
        "deprecated": shape.deprecated,
        "logicalTypeOptions": shape.options,
        "enum": [{"value": value} for value in dict.fromkeys(shape.enum or ())],
    }
    members = [_property(member) for member in shape.members]
    if shape.type == "object":
        node["properties"] = members
    elif shape.type == "array" and members:
        node["items"] = members[0]
    elif shape.type == "map":
        node["map"] = {"key": members[0], "value": members[1]}
    return _filled(node)


def _filled(node: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in node.items() if value}
