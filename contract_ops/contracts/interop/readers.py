"""Read a producer's schema from a file or a registry, with the reader for its format.

Each reader is imported only when it is needed, as the parsers that they use are slow to import.
"""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from pathlib import Path

from contract_ops.common.encoding import detect_encoding
from contract_ops.common.errors import ContractOpsError
from contract_ops.contracts.interop.model import AVRO, JSON_SCHEMA, PROTOBUF, SQL, Schema

MAX_SCHEMA_BYTES = 2_000_000  # as for a contract

_FORMAT_BY_SUFFIX = {".avsc": AVRO, ".json": JSON_SCHEMA, ".proto": PROTOBUF, ".sql": SQL, ".ddl": SQL}
_FORMAT_BY_REGISTRY_TYPE = {"AVRO": AVRO, "JSON": JSON_SCHEMA, "PROTOBUF": PROTOBUF}
_URL = re.compile("https?://", re.IGNORECASE)
# A .json file may hold a schema or a contract, and its top-level keys tell which.
_SCHEMA_KEYS = {"$schema", "$ref", "type", "properties", "allOf"}
_CONTRACT_KEYS = {"apiVersion", "kind", "contract", "dataContractSpecification"}


@dataclass(frozen=True)
class _SchemaText:
    """A schema that has been fetched but not yet parsed."""

    format: str
    text: str
    name: str  # from its file or subject, for a JSON Schema with no title
    references: tuple[str, ...] = ()  # the texts of the registered schemas that it refers to


def is_schema_source(source: str) -> bool:
    """Return whether a path or URL names a producer's schema or a registry's subject, and not a contract."""
    if _URL.match(source):
        return True
    path = Path(source)
    if path.suffix.lower() not in _FORMAT_BY_SUFFIX or path.name.lower().endswith(".odcs.json") or path.is_dir():
        return False
    if path.suffix.lower() != ".json":
        return True
    keys = _peek_at_json(path).keys()
    return bool(keys & _SCHEMA_KEYS) and not keys & _CONTRACT_KEYS


def read_schema(source: str, dialect: str | None = None) -> Schema:
    """Read the schema in a file, or at the URL of a registry's subject. `dialect` applies only to SQL."""
    schema_text = _load_from_registry(source) if _URL.match(source) else _load_from_file(source)
    schema = Schema(source, schema_text.format)
    if dialect and schema.format != SQL:
        raise schema.error("", f"is {schema.format}, which has no dialects; leave out --dialect")
    try:
        _parse_into(schema, schema_text, dialect)
    except RecursionError:
        raise schema.error("", "is nested too deeply to read; flatten it") from None
    return schema


def _load_from_registry(url: str) -> _SchemaText:
    """Fetch a subject's schema, with those that it refers to."""
    from contract_ops.contracts.interop.registry import fetch_subject

    registered = fetch_subject(url)
    name = (registered.subject or "").removesuffix("-value")
    return _SchemaText(_FORMAT_BY_REGISTRY_TYPE[registered.type], registered.text, name, registered.references)


def _load_from_file(source: str) -> _SchemaText:
    """Load a schema file, whose suffix gives its format. A .json file that holds a record is Avro."""
    path = Path(source)
    schema_format = _FORMAT_BY_SUFFIX.get(path.suffix.lower())
    if not schema_format:
        raise ContractOpsError(f"{source} is not a schema; its name must end in one of: {', '.join(_FORMAT_BY_SUFFIX)}")
    text = _read_text(path)
    if schema_format == JSON_SCHEMA and _peek_at_json(path).get("type") == "record":
        schema_format = AVRO
    return _SchemaText(schema_format, text, name=path.name.split(".")[0])


def _parse_into(schema: Schema, source: _SchemaText, dialect: str | None) -> None:
    """Fill in `schema` with the reader for its format."""
    if schema.format == AVRO:
        from contract_ops.contracts.interop.from_avro import read_avro

        read_avro(schema, source.text, source.references)
    elif schema.format == JSON_SCHEMA:
        from contract_ops.contracts.interop.from_json_schema import read_json_schema

        read_json_schema(schema, source.text, source.name or "record")
    elif schema.format == PROTOBUF:
        from contract_ops.contracts.interop.from_protobuf import read_protobuf

        read_protobuf(schema, source.text, source.references)
    else:
        from contract_ops.contracts.interop.from_sql import read_sql

        read_sql(schema, source.text, dialect)


def _peek_at_json(path: Path) -> dict[str, object]:
    """Return a JSON file's top-level object, or nothing if it has none or cannot be read.

    For invalid JSON, return every key in the file, so that the right reader gets to say what is wrong with it.
    """
    try:
        text = _read_text(path)
    except ContractOpsError:
        return {}
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        return dict.fromkeys(re.findall(r'"([\w$]+)"\s*:', text))
    return document if isinstance(document, dict) else {}


def _read_text(path: Path) -> str:
    """Return a file's text with Unix line endings. Raise if it is unreadable, too large, or not text."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_SCHEMA_BYTES + 1)
        if len(content) > MAX_SCHEMA_BYTES:
            raise ContractOpsError(f"{path}: larger than the limit of {MAX_SCHEMA_BYTES:,} bytes; split the schema")
        return re.sub("\r\n?", "\n", content.decode(detect_encoding(content)))
    except OSError as error:
        raise ContractOpsError(f"{path}: cannot be read ({error.strerror}); check the path") from None
    except UnicodeDecodeError:
        raise ContractOpsError(f"{path}: is not a text file; save the schema as UTF-8") from None
