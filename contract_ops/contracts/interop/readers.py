"""Tell which format a source is in, and hand it to that format's reader."""

from __future__ import annotations

import json
import re
from pathlib import Path

from contract_ops.common.encoding import detect_encoding
from contract_ops.common.errors import ContractOpsError
from contract_ops.contracts.interop.model import AVRO, JSON_SCHEMA, PROTOBUF, SQL, Schema

MAX_BYTES = 2_000_000  # as for a contract

_BY_SUFFIX = {".avsc": AVRO, ".json": JSON_SCHEMA, ".proto": PROTOBUF, ".sql": SQL, ".ddl": SQL}
_BY_REGISTRY_TYPE = {"AVRO": AVRO, "JSON": JSON_SCHEMA, "PROTOBUF": PROTOBUF}
_URL = re.compile("https?://", re.IGNORECASE)


def is_schema_source(source: str) -> bool:
    """Whether this is a producer's schema, or a registry's subject, and not a contract."""
    path = Path(source)
    if _URL.match(source):
        return True
    if path.suffix.lower() not in _BY_SUFFIX or path.name.lower().endswith(".odcs.json") or path.is_dir():
        return False
    if path.suffix.lower() != ".json":
        return True
    document = _peek(path)
    marks = {"$schema", "$ref", "type", "properties", "allOf"}
    return bool(marks & document.keys()) and not {"apiVersion", "kind", "contract"} & document.keys()


def read_schema(source: str, dialect: str | None = None) -> Schema:
    path, references = Path(source), tuple[str, ...]()
    if _URL.match(source):
        from contract_ops.contracts.interop.registry import fetch_subject

        found = fetch_subject(source)
        schema = Schema(source, _BY_REGISTRY_TYPE[found.type])
        text, references, name = found.text, found.references, (found.subject or "").removesuffix("-value")
    elif path.suffix.lower() in _BY_SUFFIX:
        schema, text, name = Schema(source, _BY_SUFFIX[path.suffix.lower()]), _text(path), path.name.split(".")[0]
        if schema.format == JSON_SCHEMA and _peek(path).get("type") == "record":
            schema.format = AVRO
    else:
        raise ContractOpsError(f"{source} is not a schema; its name must end in one of: {', '.join(_BY_SUFFIX)}")
    if dialect and schema.format != SQL:
        raise schema.fault("", f"is {schema.format}, which has no dialects; leave out --dialect")
    try:
        _read(schema, text, name or "record", references, dialect)
    except RecursionError:
        raise schema.fault("", "is nested too deeply to read; flatten it") from None
    return schema


def _read(schema: Schema, text: str, name: str, references: tuple[str, ...], dialect: str | None) -> None:
    if schema.format == AVRO:
        from contract_ops.contracts.interop.from_avro import read_avro

        read_avro(schema, text, references)
    elif schema.format == JSON_SCHEMA:
        from contract_ops.contracts.interop.from_json_schema import read_json_schema

        read_json_schema(schema, text, name)
    elif schema.format == PROTOBUF:
        from contract_ops.contracts.interop.from_protobuf import read_protobuf

        read_protobuf(schema, text, references)
    else:
        from contract_ops.contracts.interop.from_sql import read_sql

        read_sql(schema, text, dialect)


def _peek(path: Path) -> dict[str, object]:
    """A JSON file's top level, or every key of a broken one, whose reader will say what is wrong with it."""
    try:
        document = json.loads(_text(path))
    except ContractOpsError:
        return {}
    except (ValueError, RecursionError):
        return dict.fromkeys(re.findall(r'"([\w$]+)"\s*:', _text(path)))
    return document if isinstance(document, dict) else {}


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise ContractOpsError(f"{path}: larger than the limit of {MAX_BYTES:,} bytes; split the schema")
        return re.sub("\r\n?", "\n", content.decode(detect_encoding(content)))
    except OSError as error:
        raise ContractOpsError(f"{path}: cannot be read ({error.strerror}); check the path") from None
    except UnicodeDecodeError:
        raise ContractOpsError(f"{path}: is not a text file; save the schema as UTF-8") from None
