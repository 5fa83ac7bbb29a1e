"""Export one object of a contract as an Avro schema or a JSON Schema, and say what the format loses."""

from __future__ import annotations

from collections.abc import Iterator

from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import join_limited
from contract_ops.contracts.interop import capabilities
from contract_ops.contracts.interop.exact_json import format_json
from contract_ops.contracts.interop.model import AVRO, JSON_SCHEMA
from contract_ops.contracts.interop.to_avro import to_avro
from contract_ops.contracts.interop.to_json_schema import to_json_schema
from contract_ops.contracts.model import Contract, Field, Table, iter_field_paths

_MAX_OBJECTS_SHOWN = 20


def export_schema(contract: Contract, schema_format: str, object_name: str | None = None) -> tuple[str, list[str]]:
    """Return the text of one object's schema, and notes on what it leaves out."""
    table = _choose_table(contract, object_name)
    if schema_format == AVRO:
        try:
            document = to_avro(table)
        except ValueError as error:
            raise ContractOpsError(f"{contract.path}: {error}") from None
    else:
        document = to_json_schema(table)
    return format_json(document) + "\n", _describe_losses(contract, table, schema_format)


def _choose_table(contract: Contract, object_name: str | None) -> Table:
    """Return the named object, or else the only one. Raise if there is no such object, or it stores no field."""
    if not object_name and len(contract.tables) != 1:
        names = join_limited((table.name for table in contract.tables), _MAX_OBJECTS_SHOWN) or "there is none"
        raise ContractOpsError(f"{contract.path}: a schema describes one object; choose it with --object: {names}")
    table = contract.table(object_name) if object_name else contract.tables[0]
    if all(field.derived for field in table.fields):
        raise ContractOpsError(f"{contract.path}: '{table.name}' has no fields to export; add some")
    return table


def _describe_losses(contract: Contract, table: Table, schema_format: str) -> list[str]:
    """Return a note for each feature of the fields that the format cannot carry, and one for the contract's."""
    paths_by_feature: dict[str, list[str]] = {}
    for *_, field in iter_field_paths(table.fields):
        for feature in _lost_field_features(field, schema_format):
            paths_by_feature.setdefault(feature, []).append(field.path)
    losses = [f"{feature}: {join_limited(paths)}" for feature, paths in paths_by_feature.items()]
    losses.append(f"the contract's {', '.join(_lost_contract_parts(contract, table))}")
    return [f"{schema_format} cannot carry {loss}" for loss in losses]


def _lost_contract_parts(contract: Contract, table: Table) -> list[str]:
    """Return the names of the parts of a contract, outside its fields, that no schema format has a place for."""
    parts = {
        "foreign keys": table.foreign_keys,
        "rules": table.quality,
        "SLOs": contract.slas,
        "consumers": contract.consumers,
        "servers": contract.servers,
        "owner": contract.owner,
    }
    return ["version", *(name for name, part in parts.items() if part)]


def _lost_field_features(field: Field, schema_format: str) -> Iterator[str]:
    """Yield the name of each option and feature that a field has and the format cannot carry."""
    carried_options = (*capabilities.expressible_options(field, schema_format), "required")
    yield from (option for option in field.options if option not in carried_options)
    features = {
        "keys": field.unique or field.key_position is not None,
        "enums of such values": field.enum is not None and not capabilities.can_express_enum(field, schema_format),
        "units": field.unit,
        "rules": field.quality,
        "classifications": field.classified,
        "lifecycles": field.lifecycle.stage != "stable",
        "computed fields": field.derived,
        "physical types": _loses_physical_type(field, schema_format),
    }
    yield from (feature for feature, is_lost in features.items() if is_lost)
    if schema_format == AVRO:
        yield from _lost_only_in_avro(field)


def _loses_physical_type(field: Field, schema_format: str) -> bool:
    """Return whether a field's physical type is lost: JSON Schema has none, and Avro has no length for text."""
    if not field.physical:
        return False
    return schema_format == JSON_SCHEMA or (field.type == "string" and bool(field.physical.size))


def _lost_only_in_avro(field: Field) -> Iterator[str]:
    """Yield what a field loses because Avro needs every name to be an identifier and every type to be complete."""
    if field.name and capabilities.to_identifier(field.column) != field.column:
        yield "these names, which are respelled"
    if capabilities.logical_type_of(field) is None or (field.type in ("object", "array") and not field.members):
        yield "undeclared types or insides, which are text or empty"
