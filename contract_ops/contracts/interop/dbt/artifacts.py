"""Read and validate dbt's `manifest.json` and `catalog.json`."""

from __future__ import annotations

import json
import re
from decimal import Decimal
from pathlib import Path
from typing import Any, TypeVar

from pydantic import Field, ValidationError

from contract_ops.common.encoding import decode_text
from contract_ops.common.errors import ContractOpsError
from contract_ops.contracts.interop.dbt.nodes import ArtifactPart, Macro, Node

# The versions of each artifact's schema that can be read. Manifest v20 is v12, as dbt Fusion has numbered it.
_VERSIONS = {"manifest": (7, 8, 9, 10, 11, 12, 20), "catalog": (1,)}
_COMMANDS = {"manifest": "dbt compile", "catalog": "dbt docs generate"}
_SCHEMA_URL = re.compile(r"/dbt/([\w-]+)/v([0-9]{1,6})\b")


class _Metadata(ArtifactPart):
    adapter_type: str = ""
    project_name: str = ""


class ManifestFile(ArtifactPart):
    """The parts of `manifest.json`, each by the ids of its entries."""

    metadata: _Metadata
    nodes: dict[str, Node]
    sources: dict[str, Node] = Field(default_factory=dict)
    exposures: dict[str, Node] = Field(default_factory=dict)
    groups: dict[str, Node] = Field(default_factory=dict)
    metrics: dict[str, Node] = Field(default_factory=dict)
    semantic_models: dict[str, Node] = Field(default_factory=dict)
    unit_tests: dict[str, Node] = Field(default_factory=dict)
    macros: dict[str, Macro] = Field(default_factory=dict)
    disabled: dict[str, Any] = Field(default_factory=dict)


class _CatalogColumn(ArtifactPart):
    name: str
    type: str = ""
    index: int = 0


class _CatalogTable(ArtifactPart):
    columns: dict[str, _CatalogColumn] = Field(default_factory=dict)


class _CatalogFile(ArtifactPart):
    nodes: dict[str, _CatalogTable] = Field(default_factory=dict)
    sources: dict[str, _CatalogTable] = Field(default_factory=dict)


_File = TypeVar("_File", ManifestFile, _CatalogFile)


def read_manifest(path: Path) -> ManifestFile:
    """Return a manifest's content. Raises ContractOpsError if it cannot be read."""
    return _read_artifact(path, "manifest", ManifestFile)


def read_catalog(path: Path) -> dict[str, dict[str, str]]:
    """Return the type of each column, in the table's order, by the id of its node."""
    content = _read_artifact(path, "catalog", _CatalogFile)
    return {
        node_id: {column.name: column.type for column in sorted(table.columns.values(), key=lambda c: c.index)}
        for node_id, table in (content.nodes | content.sources).items()
        if table.columns
    }


def _read_artifact(path: Path, artifact: str, form: type[_File]) -> _File:
    """Read a manifest or a catalog. An error names the place, and never a value, which may be a secret."""
    remedy = f"write it anew with '{_COMMANDS[artifact]}'"
    try:
        document = json.loads(decode_text(path.read_bytes()), parse_float=Decimal)
    except OSError as error:
        raise ContractOpsError(f"{path}: cannot be read ({error.strerror}); check the path, or {remedy}") from None
    except json.JSONDecodeError as error:
        raise ContractOpsError(f"{path}:{error.lineno}: invalid JSON in column {error.colno}; {remedy}") from None
    except (ValueError, RecursionError):
        raise ContractOpsError(f"{path}: is not a JSON file in UTF-8; {remedy}") from None
    _check_version(path, artifact, document)
    try:
        return form.model_validate(document)
    except ValidationError as error:
        problem = error.errors()[0]
        place = "/".join(map(str, problem["loc"]))
        fault = "is missing" if problem["type"] == "missing" else f"is not as in dbt's {artifact}"
        raise ContractOpsError(f"{path}: '{place}' {fault}; {remedy}") from None


def _check_version(path: Path, artifact: str, document: Any) -> None:
    """Raise ContractOpsError unless a document says that it is this artifact, in a version that can be read."""
    metadata = document.get("metadata") if isinstance(document, dict) else None
    stated = _SCHEMA_URL.search(str(metadata.get("dbt_schema_version"))) if isinstance(metadata, dict) else None
    if not stated:
        problem = f"does not say in metadata.dbt_schema_version which version of dbt's {artifact} it is"
        raise ContractOpsError(f"{path}: {problem}; write it anew with '{_COMMANDS[artifact]}'")
    if stated[1] != artifact:
        raise ContractOpsError(f"{path}: is dbt's {stated[1]}, not its {artifact}; use target/{artifact}.json")
    version, known = int(stated[2]), _VERSIONS[artifact]
    if version not in known:
        remedy = "upgrade dbt to 1.3 or later" if version < known[0] else "upgrade contract-ops, or use dbt 1.3 to 1.11"
        versions = ", ".join(f"v{number}" for number in known)
        raise ContractOpsError(f"{path}: is a {artifact} of the unknown version v{version}, not {versions}; {remedy}")
