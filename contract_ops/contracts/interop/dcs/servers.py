"""Convert servers, whose keys are nearly those of ODCS."""

from __future__ import annotations

from pathlib import PurePosixPath
from typing import Any

from contract_ops.common.formatting import join_limited, quote_value
from contract_ops.contracts.interop.dcs.section import Section
from contract_ops.contracts.standard import Schema, odcs_schema
from contract_ops.contracts.yaml_reader import YamlMap

_TYPE_ALIASES = {"mssql": "sqlserver"}
# What a server's client assumes for a key that ODCS demands.
_POSTGRES_DEFAULTS = {"port": 5432, "schema": "public"}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "postgres": _POSTGRES_DEFAULTS,
    "postgresql": _POSTGRES_DEFAULTS,
    "mysql": {"port": 3306},
    "oracle": {"port": 1521},
}


def convert_servers(root: Section) -> list[YamlMap]:
    """Take the document's `servers`."""
    return [
        _convert_server(name, Section(node, f"servers.{name}", root.ledger))
        for name, node in root.named_mappings("servers")
    ]


def _convert_server(name: str, server: Section) -> YamlMap:
    """Return one server with the keys that ODCS has for its type."""
    server_type, defaults = _choose_type(server)
    settings = {key: server.text(key) or defaults.get(key) for key in _keys_of(server_type)["properties"]}
    if settings.get("port") and (port := server.number("port")):
        settings["port"] = port
    roles = [
        role.to_odcs({"role": role.text("name"), "description": role.text("description")})
        for role in server.children("roles")
    ]
    return server.to_odcs(
        {
            "server": name,
            "type": server_type,
            "environment": server.text("environment"),
            "description": server.text("description"),
            **settings,
            "roles": roles,
            "customProperties": server.custom_properties("topic"),
        }
    )


def _choose_type(server: Section) -> tuple[str, dict[str, Any]]:
    """Take a server's type, and return it with its keys' defaults. It is `custom` if ODCS would refuse the entry."""
    declared = (server.text("type") or "custom").lower()
    server_type = _TYPE_ALIASES.get(declared, declared)
    defaults = _DEFAULTS.get(server_type, {})
    if server_type == "local":
        defaults = {"format": PurePosixPath(server.peek_text("path") or "").suffix.removeprefix(".")}
    keys = _keys_of(server_type)
    if not keys:
        server.note(f"ODCS has no server type {quote_value(declared)}, so its type is 'custom'")
        return "custom", {}
    if missing := [key for key in keys.get("required", ()) if not (server.peek_text(key) or defaults.get(key))]:
        server.note(f"its type is 'custom' for now; add {join_limited(missing)}, and set 'type: {server_type}'")
        return "custom", {}
    return server_type, defaults


def _keys_of(server_type: str) -> Schema:
    """Return the standard's schema for the keys of one type of server, which is empty for an unknown type."""
    definitions = odcs_schema()["$defs"]
    for clause in definitions["Server"]["allOf"]:
        condition = clause["if"]["properties"]["type"]
        if server_type in condition.get("enum", [condition.get("const")]):
            keys: Schema = definitions["ServerSource"][clause["then"]["$ref"].rpartition("/")[2]]
            return keys
    return {}
