"""Write the server entry of a node's contract.

A manifest has no connection details, and `profiles.yml` is never read, as it holds credentials. What is missing comes
from `--server-setting`, or else is a variable.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import quote_value, suggest_alternative
from contract_ops.contracts.interop.dbt.nodes import Node
from contract_ops.contracts.interop.dbt.project import Project, to_name
from contract_ops.contracts.servers import has_credentials
from contract_ops.contracts.standard import odcs_schema

SERVER_NAME = "dbt"

_HOST = {"host": "${DBT_HOST}"}
_SQL_SERVER = ("sqlserver", "database", "schema", _HOST)
# For each adapter: its ODCS type, its keys for dbt's database and schema, and the keys that a manifest cannot fill.
_SERVERS: dict[str, tuple[str, str | None, str, dict[str, str]]] = {
    "duckdb": ("duckdb", None, "schema", {}),
    "postgres": ("postgres", "database", "schema", _HOST | {"port": "${DBT_PORT:-5432}"}),
    "snowflake": ("snowflake", "database", "schema", {"account": "${DBT_ACCOUNT}"}),
    "bigquery": ("bigquery", "project", "dataset", {}),
    "databricks": ("databricks", "catalog", "schema", _HOST),
    "trino": ("trino", "catalog", "schema", _HOST | {"port": "${DBT_PORT:-443}"}),
    "mysql": ("mysql", None, "database", _HOST | {"port": "${DBT_PORT:-3306}"}),
    "mariadb": ("mysql", None, "database", _HOST | {"port": "${DBT_PORT:-3306}"}),
    "redshift": ("redshift", "database", "schema", _HOST),
    "athena": ("athena", "catalog", "schema", {}),
    "clickhouse": ("clickhouse", None, "database", _HOST | {"port": "${DBT_PORT:-8123}"}),
    "sqlserver": _SQL_SERVER,
    "fabric": _SQL_SERVER,
}
_LOCAL_FILES = re.compile(r"'([^':?]+\.(csv|parquet|json))'", re.IGNORECASE)


def parse_server_settings(pairs: Sequence[str], adapter: str) -> dict[str, str]:
    """Return the values of `--server-setting` by key. Raise for a key that ODCS lacks, or for a credential."""
    server_type = _SERVERS[adapter][0] if adapter in _SERVERS else ""
    definitions = {name.lower(): value for name, value in odcs_schema()["$defs"]["ServerSource"].items()}
    known = [*definitions.get(f"{server_type}server", {}).get("properties", ()), "environment"]
    settings = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not (equals and value):
            raise ContractOpsError("--server-setting takes KEY=VALUE, as in host=db.example.com")
        if key not in known:
            remedy = f"{suggest_alternative(key, known)} (credentials belong in the monitor's environment)"
            raise ContractOpsError(f"a server for dbt-{adapter} has no setting {quote_value(key)}; {remedy}")
        if has_credentials(value):
            raise ContractOpsError(f"the setting '{key}' holds a credential; set that in the monitor's environment")
        settings[key] = value
    return settings


def describe_server(project: Project, node: Node) -> tuple[dict[str, Any], list[str]] | None:
    """Return a node's server entry and those of its keys that are only a guess, or None if it can have none."""
    if node.is_external:
        return _describe_files(project, node)
    if project.manifest.adapter not in _SERVERS:
        return None
    server_type, database_key, schema_key, placeholders = _SERVERS[project.manifest.adapter]
    settings: dict[str, Any] = dict(project.server_settings)
    guesses = dict(placeholders)
    known = {schema_key: node.schema_name}
    if database_key and node.database:
        known = {database_key: node.database} | known
    elif database_key:
        guesses[database_key] = "${DBT_DATABASE}"
    if server_type == "duckdb":
        files = [file for file in project.manifest.duckdb_files if file.stem == node.database]
        variable = f"${{DBT_{to_name(node.database).upper()}_PATH}}"
        guesses["database"] = project.relative_path(files[0], node) if len(files) == 1 else variable
        if "database" in settings and "$" not in settings["database"]:
            settings["database"] = project.relative_path(Path(settings["database"]), node)
    if str(settings.get("port")).isdecimal():
        settings["port"] = int(settings["port"])
    entry = {"server": SERVER_NAME, "type": server_type, **guesses, **known, **settings}
    if server_type == "postgres":  # where SQL would otherwise be taken for DuckDB's
        entry["customProperties"] = [{"property": "sqlDialect", "value": "server"}]
    return entry, [key for key in guesses if key not in settings]


def _describe_files(project: Project, node: Node) -> tuple[dict[str, Any], list[str]] | None:
    """Return the entry of a source in local files. Any other location may hold a credential, and is not copied."""
    files = _LOCAL_FILES.fullmatch(node.relation_name)
    if not files:
        return None
    path = project.relative_path(project.manifest.project_folder / files[1], node)
    return {"server": SERVER_NAME, "type": "local", "path": path, "format": files[2].lower()}, []
