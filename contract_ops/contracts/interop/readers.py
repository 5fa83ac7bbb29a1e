"""Read a producer's schema from a file or a registry, with the reader for its format.

Each reader is imported only when it is needed, as the parsers that they use are slow to import.
"""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from contract_ops.common.encoding import detect_encoding
from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import quote_value, suggest_alternative
from contract_ops.contracts.interop.model import AVRO, JSON_SCHEMA, PROTOBUF, SQL, Schema
from contract_ops.contracts.interop.sql import migrations
from contract_ops.contracts.loader import iter_contract_files

MAX_SCHEMA_BYTES = 2_000_000  # as for a contract
MAX_SQL_BYTES = 250_000_000  # a dump may hold its rows too, and is read into memory
_BINARY_HEADER_CHARACTERS = 32  # gzip, SQLite and pg_dump's archives each have a zero byte among these

_FORMAT_BY_SUFFIX = {
    ".avsc": AVRO,
    ".json": JSON_SCHEMA,
    ".proto": PROTOBUF,
    **dict.fromkeys(migrations.SQL_SUFFIXES, SQL),
}
_FORMAT_BY_REGISTRY_TYPE = {"AVRO": AVRO, "JSON": JSON_SCHEMA, "PROTOBUF": PROTOBUF}
_URL = re.compile("https?://", re.IGNORECASE)
# A .json file may hold a schema or a contract, and its top-level keys tell which.
_SCHEMA_KEYS = {"$schema", "$ref", "type", "properties", "allOf"}
_CONTRACT_KEYS = {"apiVersion", "kind", "contract", "dataContractSpecification"}
_CONTRACT_TEXT = re.compile(rb"""(?m)\bDataContract\b|^\W*(?:contract|dataContractSpecification)["']?\s*:""")


@dataclass(frozen=True)
class _SchemaText:
    """A schema that has been fetched but not yet parsed."""

    format: str
    text: str
    name: str  # from its file or subject, for a JSON Schema with no title
    references: tuple[str, ...] = ()  # the texts of the registered schemas that it refers to


def is_schema_source(source: str) -> bool:
    """Return whether a path or URL names a producer's schema, its migrations or its subject, and not a contract."""
    if _URL.match(source):
        return True
    path = Path(source)
    if path.is_dir():
        return bool(migrations.list_sql_files(path)) and not _holds_contract(path)
    if path.suffix.lower() not in _FORMAT_BY_SUFFIX or path.name.lower().endswith(".odcs.json"):
        return False
    if path.suffix.lower() != ".json":
        return True
    keys = _peek_at_json(path).keys()
    return bool(keys & _SCHEMA_KEYS) and not keys & _CONTRACT_KEYS


def read_schema(source: str, dialect: str | None = None, is_whole: bool = True) -> Schema:
    """Read the schema in a file or a folder of migrations, or at the URL of a registry's subject.

    The other arguments apply only to SQL. `is_whole` says that every table is wanted, and not just a contract's.
    """
    path = Path(source)
    if not _URL.match(source) and (path.is_dir() or path.suffix.lower() in migrations.SQL_SUFFIXES):
        return _read_sql(source, dialect, is_whole)
    schema_text = _load_from_registry(source) if _URL.match(source) else _load_from_file(source)
    schema = Schema(source, schema_text.format)
    if dialect:
        raise schema.error("", f"is {schema.format}, which has no dialects; leave out --dialect")
    try:
        _parse_into(schema, schema_text)
    except RecursionError:
        raise schema.error("", "is nested too deeply to read; flatten it") from None
    return schema


def read_objects(source: str, names: Sequence[str], dialect: str | None = None) -> Schema:
    """Read only the named objects of a schema, with the foreign keys among them. Raise if one is not there."""
    schema = read_schema(source, dialect, is_whole=False)
    available = {node.name.casefold(): node.name for node in schema.objects}
    for name in names:
        if name.casefold() not in available:
            raise _missing_object_error(schema, name)
    chosen = {available[name.casefold()] for name in names}
    schema.objects = [node for node in schema.objects if node.name in chosen]
    schema.sql_names = [name for name in schema.sql_names if name.node and name.node.name in chosen]
    keys = [key for key in schema.foreign_keys if key.table in chosen]
    schema.foreign_keys = [key for key in keys if key.target_table in chosen]
    for key in keys:
        if key.target_table not in chosen:
            schema.add_note(key.table, f"its foreign key to {quote_value(key.target_table)} is left out")
    if schema.format == SQL:
        from contract_ops.contracts.interop.sql.to_schema import note_left_out

        note_left_out(schema)
    return schema


def _missing_object_error(schema: Schema, name: str) -> ContractOpsError:
    """Return the error for an object that was asked for: why its table could not be read, or else the nearest name."""
    for sql_name in schema.sql_names:
        if sql_name.address.name.casefold() == name.casefold() and sql_name.unread:
            return ContractOpsError(sql_name.unread[0])
    remedy = suggest_alternative(name, [node.name for node in schema.objects])
    return schema.error("", f"has no object named {quote_value(name)}; {remedy}")


def _read_sql(source: str, dialect: str | None, is_whole: bool) -> Schema:
    """Read a SQL script, or a folder of them in the order in which they are applied."""
    from contract_ops.contracts.interop.sql.reader import read_sql
    from contract_ops.contracts.interop.sql.statements import Script

    path = Path(source)
    files = migrations.order_migrations(path) if path.is_dir() else [path]
    schema = Schema(source, SQL)
    try:
        read_sql(schema, [Script(str(file), _read_script(file)) for file in files], dialect, is_whole)
    except RecursionError:
        raise schema.error("", "is nested too deeply to read; flatten it") from None
    return schema


def _holds_contract(folder: Path) -> bool:
    """Return whether a folder holds a contract at any depth. A migration tool's own YAML is none."""
    files = filter(Path.is_file, iter_contract_files(folder))
    return any(_CONTRACT_TEXT.search(_read_bytes(file, MAX_SCHEMA_BYTES).replace(b"\0", b"")) for file in files)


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


def _parse_into(schema: Schema, source: _SchemaText) -> None:
    """Fill in `schema` with the reader for its format."""
    if schema.format == AVRO:
        from contract_ops.contracts.interop.from_avro import read_avro

        read_avro(schema, source.text, source.references)
    elif schema.format == JSON_SCHEMA:
        from contract_ops.contracts.interop.from_json_schema import read_json_schema

        read_json_schema(schema, source.text, source.name or "record")
    else:
        from contract_ops.contracts.interop.from_protobuf import read_protobuf

        read_protobuf(schema, source.text, source.references)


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
    content = _read_bytes(path, MAX_SCHEMA_BYTES + 1)
    if len(content) > MAX_SCHEMA_BYTES:
        raise ContractOpsError(f"{path}: larger than the limit of {MAX_SCHEMA_BYTES:,} bytes; split the schema")
    try:
        return re.sub("\r\n?", "\n", content.decode(detect_encoding(content)))
    except UnicodeDecodeError:
        raise ContractOpsError(f"{path}: is not a text file; save the schema as UTF-8") from None


def _read_script(path: Path) -> str:
    """Return a SQL file's text with Unix line endings. A dump's rows may hold bytes that are not text."""
    content = _read_bytes(path, MAX_SQL_BYTES + 1)
    if len(content) > MAX_SQL_BYTES:
        remedy = "dump the schema without its data"
        raise ContractOpsError(f"{path}: larger than the limit of {MAX_SQL_BYTES:,} bytes; {remedy}")
    text = content.decode(detect_encoding(content[:MAX_SCHEMA_BYTES]), errors="replace")
    if "\0" in text[:_BINARY_HEADER_CHARACTERS]:
        raise ContractOpsError(f"{path}: is not a text file; dump the schema as plain SQL, uncompressed")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _read_bytes(path: Path, limit: int) -> bytes:
    """Return a file's first bytes, and raise if it cannot be read."""
    try:
        with path.open("rb") as file:
            return file.read(limit)
    except OSError as error:
        raise ContractOpsError(f"{path}: cannot be read ({error.strerror}); check the path") from None
