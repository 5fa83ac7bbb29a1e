"""Turn a message's bytes into one line of JSON, or say why they are no record."""

from __future__ import annotations

import io
import json
import os
import time
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from pydantic_core import to_json

from contract_ops.common.errors import ContractOpsError, SourceError
from contract_ops.common.formatting import quote_value
from contract_ops.contracts.model import Server
from contract_ops.sources.files.text import MAX_LINE_CHARACTERS

REGISTRY_VARIABLE = "CONTRACT_OPS_REGISTRY_URL"
UNKNOWN_SCHEMA_CACHE_SECONDS = 5.0  # for which an id stays unknown, so that a flood of it does not flood the registry

_FRAME = 5  # a zero byte, and the schema's id
_MAX_SCHEMAS = 10_000

PayloadDecoder = Callable[[bytes], str]
_Schema = tuple[Any, Callable[[Any], str]]  # as fastavro parsed it, and how its records become JSON


class MalformedMessageError(Exception):
    """The message is at fault. The reason quotes none of it."""


class RegistryUnavailableError(SourceError):
    """The message may well be good."""


def make_decoder(server: Server) -> PayloadDecoder:
    match form := str(server.settings.get("format", "json")).lower():
        case "json":
            encoding = server.reader.encoding or "utf-8"
            return lambda payload: _json_line(payload, encoding)
        case "avro":
            if not (url := os.environ.get(REGISTRY_VARIABLE, "").strip()):
                raise SourceError(f"Avro messages need their schema registry; set {REGISTRY_VARIABLE}")
            return _Avro(url).line
    raise SourceError(f"messages in the format {quote_value(form)} cannot be read; use 'json' or 'avro'")


def _json_line(payload: bytes, encoding: str) -> str:
    try:
        text = payload.decode(encoding).strip(" \t\r\n")
    except UnicodeError:
        raise MalformedMessageError(f"not {encoding.upper()}") from None
    if not (text.startswith("{") and text.endswith("}")):
        raise MalformedMessageError("not a JSON object" if text else "empty")
    # Like a line break, and unlike a space, a tab is valid between JSON's values and invalid inside its strings.
    return _bounded(text.replace("\n", "\t").replace("\r", "\t"))


def _bounded(line: str) -> str:
    if len(line) >= MAX_LINE_CHARACTERS:
        raise MalformedMessageError(f"longer than {MAX_LINE_CHARACTERS:,} characters")
    return line


def _plain(value: Any) -> Any:
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral_value() else float(value)
    if isinstance(value, bytes):
        return value.decode("latin-1")  # as Avro's own JSON encoding writes bytes
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def _quick_json(record: Any) -> str:
    """Several times faster than the standard encoder, but wrong for bytes and for the decimals that they hold."""
    return to_json(record).decode()


_any_json = json.JSONEncoder(default=_plain, separators=(",", ":"), check_circular=False).encode


class _Avro:
    def __init__(self, url: str) -> None:
        from fastavro import schemaless_reader

        from contract_ops.contracts.interop.registry import validate_registry_url

        try:
            validate_registry_url(url)
        except ContractOpsError as error:
            raise SourceError(f"{REGISTRY_VARIABLE}: {error}") from None
        self._url, self._read = url, schemaless_reader
        self._schemas: dict[int, _Schema] = {}
        self._unusable: dict[int, tuple[float, str]] = {}

    def line(self, payload: bytes) -> str:
        if len(payload) < _FRAME or payload[0]:
            raise MalformedMessageError("not framed for a schema registry")
        number = int.from_bytes(payload[1:_FRAME])
        schema, encode = self._schemas.get(number) or self._fetched(number)
        body = io.BytesIO(payload[_FRAME:])
        try:
            record = self._read(body, schema, None)
            line = encode(record)
        except Exception:  # fastavro has no error of its own for damaged bytes
            raise MalformedMessageError(f"not valid Avro for the schema {number}") from None
        if body.read(1):
            raise MalformedMessageError(f"longer than a record of the schema {number}")
        if not isinstance(record, dict):
            raise MalformedMessageError(f"not a record in the schema {number}")
        return _bounded(line)

    def _fetched(self, number: int) -> _Schema:
        until, reason = self._unusable.get(number, (0.0, ""))
        if time.monotonic() < until:
            raise MalformedMessageError(reason)
        if len(self._unusable) + len(self._schemas) > _MAX_SCHEMAS:
            self._unusable, self._schemas = {}, {}
        try:
            self._schemas[number] = self._fetch(number)
        except MalformedMessageError as fault:
            self._unusable[number] = time.monotonic() + UNKNOWN_SCHEMA_CACHE_SECONDS, str(fault)
            raise
        return self._schemas[number]

    def _fetch(self, number: int) -> _Schema:
        from fastavro import parse_schema

        from contract_ops.contracts.interop.registry import UnknownSchemaError, fetch_schema_by_id

        if number >= 2**31:  # ids are signed, and a registry takes a larger one for a wrong path
            raise MalformedMessageError("not framed for a schema registry")
        try:
            found = fetch_schema_by_id(self._url, number)
        except UnknownSchemaError:
            raise MalformedMessageError(f"the registry has no schema {number}") from None
        except ContractOpsError as error:
            raise RegistryUnavailableError(str(error)) from None
        if found.type != "AVRO":
            raise MalformedMessageError(f"the schema {number} is {found.type}, not Avro")
        named: dict[str, Any] = {}
        texts = (*found.references, found.text)
        encode = _any_json if any('"bytes"' in text or '"fixed"' in text for text in texts) else _quick_json
        try:
            return [parse_schema(json.loads(text), named) for text in texts][-1], encode
        except Exception:  # nor for a damaged schema
            raise MalformedMessageError(f"the schema {number} is not valid Avro") from None
