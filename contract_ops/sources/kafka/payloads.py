"""Decode the bytes of a JSON or Avro message to one line of JSON, or say why they are not a record."""

from __future__ import annotations

import io
import json
import os
import time
from collections.abc import Callable
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID

from pydantic_core import to_json

from contract_ops.common.errors import ContractOpsError, SourceError
from contract_ops.common.formatting import quote_value
from contract_ops.contracts.model import Server
from contract_ops.sources.files.text import MAX_LINE_CHARACTERS

REGISTRY_VARIABLE = "CONTRACT_OPS_REGISTRY_URL"
UNKNOWN_SCHEMA_CACHE_SECONDS = 5.0  # so that a flood of messages with an unknown id does not flood the registry

_SCHEMA_ID_HEADER = "__value_schema_id"
_ID_FRAME_BYTES = 5  # the version byte 0, and the schema's id
_GUID_FRAME_BYTES = 17  # the version byte 1, and the schema's GUID
_MAX_SCHEMA_ID = 2**31 - 1  # ids are signed, and a registry takes a larger one for a wrong path
_MAX_CACHED_SCHEMAS = 10_000

PayloadDecoder = Callable[[Any], str]  # takes a Kafka message that is no tombstone


class MalformedMessageError(Exception):
    """A message is not a record. The reason quotes none of its content."""


class RegistryUnavailableError(SourceError):
    """The schema registry could not be asked, so the message may well be good."""


def make_decoder(server: Server, topic: str) -> PayloadDecoder:
    """Return the function that decodes a topic's messages in the server's format. It raises MalformedMessageError."""
    match message_format := str(server.settings.get("format", "json")).lower():
        case "json":
            encoding = server.reader.encoding or "utf-8"
            return lambda message: _decode_json(message.value(), encoding)
        case "avro":
            if not (url := os.environ.get(REGISTRY_VARIABLE, "").strip()):
                raise SourceError(f"Avro messages need their schema registry; set {REGISTRY_VARIABLE}")
            return _AvroDecoder(url, subject=f"{topic}-value").decode
    raise SourceError(f"messages in the format {quote_value(message_format)} cannot be read; use 'json' or 'avro'")


def read_headers(message: Any) -> list[tuple[str, Any]] | None:
    """Return a message's headers, or None if a name is not UTF-8, which the client can neither read nor write."""
    try:
        return message.headers() or []
    except (UnicodeError, SystemError):
        return None


def _decode_json(payload: bytes, encoding: str) -> str:
    """Return a JSON message on one line. It is only checked to begin and end as an object does."""
    try:
        text = payload.decode(encoding).strip(" \t\r\n")
    except UnicodeError:
        raise MalformedMessageError(f"not {encoding.upper()}") from None
    if not (text.startswith("{") and text.endswith("}")):
        raise MalformedMessageError("not a JSON object" if text else "empty")
    # Like a line break, and unlike a space, a tab is valid between JSON's values and invalid inside its strings.
    return _check_length(text.replace("\n", "\t").replace("\r", "\t"))


def _check_length(line: str) -> str:
    """Return a line unchanged, or raise MalformedMessageError if it is too long."""
    if len(line) >= MAX_LINE_CHARACTERS:
        raise MalformedMessageError(f"longer than {MAX_LINE_CHARACTERS:,} characters")
    return line


def _to_json_compatible(value: Any) -> Any:
    """Convert an Avro value that `json` cannot write to a number or text."""
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral_value() else float(value)
    if isinstance(value, bytes):
        return value.decode("latin-1")  # as Avro's own JSON encoding writes bytes
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


_encode_any_record = json.JSONEncoder(default=_to_json_compatible, separators=(",", ":"), check_circular=False).encode


def _encode_record_without_bytes(record: Any) -> str:
    """Return a record as JSON several times faster, in a way that is wrong for bytes and the decimals they hold."""
    return to_json(record).decode()


def _split_frame(message: Any) -> tuple[int | UUID, bytes]:
    """Return a message's schema id, from its header or else from the start of its value, and its record's bytes."""
    payload = message.value()
    header = dict(read_headers(message) or ()).get(_SCHEMA_ID_HEADER)  # the last, as in Confluent's Java client
    frame, record = (payload[:_ID_FRAME_BYTES], payload[_ID_FRAME_BYTES:]) if header is None else (header, payload)
    if len(frame) == _ID_FRAME_BYTES and frame[0] == 0 and (schema_id := int.from_bytes(frame)) <= _MAX_SCHEMA_ID:
        return schema_id, record
    if len(frame) == _GUID_FRAME_BYTES and frame[0] == 1:
        return UUID(bytes=frame[1:]), record
    raise MalformedMessageError("not framed for a schema registry")


class _AvroSchema(NamedTuple):
    """A schema as fastavro parsed it, and the function that writes its records as JSON."""

    parsed: Any
    encode: Callable[[Any], str]


class _AvroDecoder:
    """Decodes Avro messages that are framed for a schema registry, and caches the registry's answers."""

    def __init__(self, registry_url: str, subject: str) -> None:
        from fastavro import schemaless_reader

        from contract_ops.contracts.interop.registry import validate_registry_url

        try:
            validate_registry_url(registry_url)
        except ContractOpsError as error:
            raise SourceError(f"{REGISTRY_VARIABLE}: {error}") from None
        self._registry_url = registry_url
        self._subject = subject
        self._read_record = schemaless_reader
        self._schemas: dict[int | UUID, _AvroSchema] = {}
        self._unusable_ids: dict[int | UUID, tuple[float, str]] = {}  # until when, and why

    def decode(self, message: Any) -> str:
        """Return a message's record as one line of JSON."""
        schema_id, record_bytes = _split_frame(message)
        schema = self._schemas.get(schema_id) or self._fetch_and_cache(schema_id)
        body = io.BytesIO(record_bytes)
        try:
            record = self._read_record(body, schema.parsed, None)
            line = schema.encode(record)
        except Exception:  # fastavro has no error of its own for damaged bytes
            raise MalformedMessageError(f"not valid Avro for the schema {schema_id}") from None
        if body.read(1):
            raise MalformedMessageError(f"longer than a record of the schema {schema_id}")
        if not isinstance(record, dict):
            raise MalformedMessageError(f"not a record in the schema {schema_id}")
        return _check_length(line)

    def _fetch_and_cache(self, schema_id: int | UUID) -> _AvroSchema:
        """Fetch a schema and cache it. An id that proves unusable is not asked for again for a few seconds."""
        unusable_until, reason = self._unusable_ids.get(schema_id, (0.0, ""))
        if time.monotonic() < unusable_until:
            raise MalformedMessageError(reason)
        if len(self._unusable_ids) + len(self._schemas) > _MAX_CACHED_SCHEMAS:
            self._unusable_ids.clear()
            self._schemas.clear()
        try:
            self._schemas[schema_id] = self._fetch_schema(schema_id)
        except MalformedMessageError as error:
            self._unusable_ids[schema_id] = (time.monotonic() + UNKNOWN_SCHEMA_CACHE_SECONDS, str(error))
            raise
        return self._schemas[schema_id]

    def _fetch_schema(self, schema_id: int | UUID) -> _AvroSchema:
        """Fetch and parse a schema, with those that it refers to. Raises RegistryUnavailableError too."""
        from fastavro import parse_schema

        from contract_ops.contracts.interop.registry import UnknownSchemaError, fetch_schema_by_id
        from contract_ops.sources.kafka.avro_nanoseconds import read_nanoseconds

        try:
            registered = fetch_schema_by_id(self._registry_url, schema_id, self._subject)
        except UnknownSchemaError:
            raise MalformedMessageError(f"the registry has no schema {schema_id}") from None
        except ContractOpsError as error:
            raise RegistryUnavailableError(str(error)) from None
        if registered.type != "AVRO":
            raise MalformedMessageError(f"the schema {schema_id} is {registered.type}, not Avro")
        texts = (*registered.references, registered.text)
        named_types: dict[str, Any] = {}
        try:
            parsed = [parse_schema(json.loads(text, object_hook=read_nanoseconds), named_types) for text in texts]
        except Exception:  # fastavro has no error of its own for a damaged schema
            raise MalformedMessageError(f"the schema {schema_id} is not valid Avro") from None
        may_hold_bytes = any('"bytes"' in text or '"fixed"' in text for text in texts)
        return _AvroSchema(parsed[-1], _encode_any_record if may_hold_bytes else _encode_record_without_bytes)
