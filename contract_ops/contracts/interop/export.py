"""Write one object of a contract as an Avro schema or a JSON Schema."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import join_limited
from contract_ops.contracts.interop import capabilities
from contract_ops.contracts.interop.model import AVRO, JSON_SCHEMA, to_json
from contract_ops.contracts.model import Contract, Field, Table, iter_field_paths

_UNITS = {3: "millis", 6: "micros", 9: "nanos"}
_PLAIN = {name: name for name in ("boolean", "int", "long", "double", "string", "bytes")} | {"float32": "float"}
_JSON_FORMATS = {"timestamp": "date-time", "date": "date", "time": "time"}
_USUAL_DECIMAL = (38, 9)  # Avro needs a precision where the contract gives none


def export_schema(contract: Contract, form: str, object_name: str | None = None) -> tuple[str, list[str]]:
    """The schema's text, and notes on what it leaves out."""
    if not object_name and len(contract.tables) != 1:
        names = join_limited((table.name for table in contract.tables), 20) or "there is none"
        raise ContractOpsError(f"{contract.path}: a schema describes one object; choose it with --object: {names}")
    table = contract.table(object_name) if object_name else contract.tables[0]
    if not any(not field.derived for field in table.fields):
        raise ContractOpsError(f"{contract.path}: '{table.name}' has no fields to export; add some")
    if form == AVRO:
        try:
            document = _record(capabilities.symbol(table.name), "", table.fields, None)
        except ValueError as error:
            raise ContractOpsError(f"{contract.path}: {error}") from None
        document |= {"doc": table.description} if table.description else {}
    else:
        document = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": table.name, "type": "object"}
        document |= {"description": table.description} if table.description else {}
        document |= _properties(table.fields, None)
    lost: dict[str, list[str]] = {}
    for *_, field in iter_field_paths(table.fields):
        for what in _lost(field, form):
            lost.setdefault(what, []).append(field.path)
    notes = [f"{form} cannot carry {what}: {join_limited(paths)}" for what, paths in lost.items()]
    return to_json(document) + "\n", [*notes, f"{form} cannot carry {_lost_above(contract, table)}"]


def _lost_above(contract: Contract, table: Table) -> str:
    parts = {"foreign keys": table.foreign_keys, "rules": table.quality, "SLOs": contract.slas}
    parts |= {"consumers": contract.consumers, "servers": contract.servers, "owner": contract.owner}  # type: ignore[dict-item]
    return "the contract's " + ", ".join(["version", *(name for name, part in parts.items() if part)])


def _lost(field: Field, form: str) -> Iterator[str]:
    carried = capabilities.expressed_options(field, form)
    yield from (key for key in field.options if key not in (*carried, "required"))
    facts = {
        "keys": field.unique or field.key_position is not None,
        "enums of such values": field.enum is not None and not capabilities.expresses_enum(field, form),
        "units": field.unit,
        "rules": field.quality,
        "classifications": field.classified,
        "lifecycles": field.lifecycle.stage != "stable",
        "computed fields": field.derived,
        "physical types": field.physical and (form == JSON_SCHEMA or _is_sized_text(field)),
        "these names, which are respelled": form == AVRO
        and field.name
        and capabilities.symbol(field.column) != field.column,
        "undeclared types or insides, which are text or empty": form == AVRO
        and (capabilities.logical(field) is None or (field.type in ("object", "array") and not field.members)),
    }
    yield from (what for what, present in facts.items() if present)


def _is_sized_text(field: Field) -> bool:
    return bool(field.type == "string" and field.physical and field.physical.size)


def _record(name: str, space: str, fields: tuple[Field, ...], parent: Field | None) -> dict[str, Any]:
    entries: dict[str, dict[str, Any]] = {}
    for field in (each for each in fields if not each.derived):
        if (spelled := capabilities.symbol(field.column)) in entries:
            raise ValueError(f"two fields would be named '{spelled}' in Avro; give '{field.path}' another physicalName")
        # Each named type gets a namespace of its own, so that equal names never collide.
        entry = {"name": spelled, "type": _avro(field, parent, f"{space or name}.{spelled}")}
        entry |= {} if capabilities.never_null(field, parent) else {"default": None}
        entries[spelled] = entry | ({"doc": field.description} if field.description else {})
    return {"type": "record", "name": name, **({"namespace": space} if space else {}), "fields": list(entries.values())}


def _avro(field: Field, parent: Field | None, space: str) -> Any:
    kind = _avro_type(field, space)
    if capabilities.never_null(field, parent) or kind == "null":
        return kind
    return ["null", *kind] if isinstance(kind, list) else ["null", kind]


def _avro_type(field: Field, space: str) -> Any:
    kind, named = capabilities.logical(field), capabilities.avro_name(field)
    stored = next(iter(capabilities.carriers(field, AVRO)), None)
    name = named[1] if named else space.rpartition(".")[2].capitalize() + "Type"
    spelling = field.physical.spelling if field.physical else ""
    if kind == "object":
        return _record(name, space, field.members, field)
    if kind in ("array", "map"):
        inner = _avro(field.members[-1], field, space) if field.members else "string"
        return {"type": kind, "items" if kind == "array" else "values": inner}
    if kind == "vector":
        return {"type": "array", "items": "double" if field.options.get("elementType") == "float64" else "float"}
    if field.enum and capabilities.expresses_enum(field, AVRO):
        return {"type": "enum", "name": name, "namespace": space, "symbols": list(dict.fromkeys(field.enum))}
    if named and named[2]:
        return {"type": "fixed", "name": name, "namespace": space, "size": int(named[2])}
    if kind in ("date", "time", "timestamp"):
        return _avro_moment(field, kind, stored)
    if kind == "number" and stored == "DECIMAL" and field.physical:
        precision, scale = (field.physical.size, field.physical.scale) if field.physical.size else _USUAL_DECIMAL
        return {"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale}
    if spelling.startswith("union<"):
        branches = spelling[6:-1].split(", ")
        return [_PLAIN[each] for each in branches] if set(branches) <= _PLAIN.keys() else "string"
    if stored == "UUID":
        return {"type": "string", "logicalType": "uuid"}
    by_stored = {"INTEGER": "int", "FLOAT": "float", "BLOB": "bytes"}.get(stored or "")
    by_kind = {"integer": "long", "number": "double", "boolean": "boolean"}.get(kind or "")
    return by_stored or by_kind or ("null" if spelling == "null" else "string")


def _avro_moment(field: Field, kind: str, stored: str | None) -> dict[str, str]:
    unit = _UNITS[capabilities.second_digits(field) or 6]
    if kind == "date":
        return {"type": "int", "logicalType": "date"}
    if kind == "time":
        short = unit == "millis"
        return {"type": "int" if short else "long", "logicalType": "time-millis" if short else "time-micros"}
    local = stored == "TIMESTAMP" and len(capabilities.stored(field)) == 1
    return {"type": "long", "logicalType": f"{'local-' if local else ''}timestamp-{unit}"}


def _properties(fields: tuple[Field, ...], parent: Field | None) -> dict[str, Any]:
    stored = [field for field in fields if not field.derived]
    required = [field.column for field in stored if capabilities.never_null(field, parent)]
    node = {"properties": {field.column: _json(field, parent) for field in stored}}
    return node | ({"required": required} if required else {})


def _json(field: Field, parent: Field | None) -> dict[str, Any]:
    nullable, node = not capabilities.never_null(field, parent), dict[str, Any]()
    kind = "string" if field.type in _JSON_FORMATS else {"map": "object", "vector": "array"}.get(field.type or "")
    if kind := kind or field.type:
        node["type"] = [kind, "null"] if nullable else kind
    elif not nullable:
        node["type"] = ["string", "number", "boolean", "object", "array"]
    if field.type in _JSON_FORMATS and not capabilities.has_own_format(field):
        node["format"] = _JSON_FORMATS[field.type]
    node |= {
        key: field.options[key] for key in capabilities.expressed_options(field, JSON_SCHEMA) if key in field.options
    }
    if field.enum and capabilities.expresses_enum(field, JSON_SCHEMA):
        node["enum"] = [*field.enum, *([None] if nullable else [])]
    node |= {"description": field.description} if field.description else {}
    node |= {"deprecated": True} if field.lifecycle.stage == "deprecated" else {}
    if field.type == "vector":
        node["items"] = {"type": "number"}
    elif field.type == "object":
        node |= _properties(field.members, field)
    elif field.members:
        node["items" if field.type == "array" else "additionalProperties"] = _json(field.members[-1], field)
    return node
