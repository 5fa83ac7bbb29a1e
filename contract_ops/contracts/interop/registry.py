"""A read-only client of a Confluent-compatible schema registry."""

from __future__ import annotations

import base64
import json
import os
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote, unquote
from urllib.request import HTTPRedirectHandler, Request, build_opener

from contract_ops.common.errors import ContractOpsError

AUTH_VARIABLE = "CONTRACT_OPS_REGISTRY_AUTH"
TIMEOUT_SECONDS = 10.0
MAX_BYTES = 4_000_000  # the largest schema file, with room for JSON's escapes
MAX_REFERENCES = 50

_SUBJECT = re.compile(r"(https?://[^?#]+?)/subjects/([^/?#]+)(?:/versions/([0-9]{1,10}|latest))?/?", re.IGNORECASE)
_REMEDIES = {
    401: f"set {AUTH_VARIABLE} to a valid user:password",
    403: f"the user in {AUTH_VARIABLE} needs the right to read it",
    404: "check the subject's name and version, or the schema's id",
}
_NO_SUCH_SCHEMA = re.compile(rb'"error_code"\s*:\s*40403\b')


class UnknownSchemaError(ContractOpsError):
    """The registry itself says that it has no such id, which a wrong address does not."""


@dataclass(frozen=True)
class RegisteredSchema:
    type: str  # AVRO, JSON or PROTOBUF
    text: str
    references: tuple[str, ...] = ()  # the schemas that it refers to, each after those that it needs
    subject: str | None = None


def fetch_subject(url: str, timeout: float = TIMEOUT_SECONDS) -> RegisteredSchema:
    """The schema at `BASE/subjects/NAME`, or at `BASE/subjects/NAME/versions/N`."""
    _refuse_credentials(url)
    if not (match := _SUBJECT.fullmatch(url)):
        shown = re.split("[?#]", url)[0]
        raise ContractOpsError(f"{shown} is not a registry's subject; write http://HOST/subjects/NAME[/versions/N]")
    return _fetch(match[1], _version_path(unquote(match[2]), match[3] or "latest"), timeout, unquote(match[2]))


def fetch_schema_by_id(base_url: str, schema_id: int, timeout: float = TIMEOUT_SECONDS) -> RegisteredSchema:
    """The schema whose id a Kafka message carries."""
    validate_registry_url(base_url)
    return _fetch(base_url.rstrip("/"), f"/schemas/ids/{schema_id}", timeout, None)


def validate_registry_url(base_url: str) -> None:
    _refuse_credentials(base_url)
    if not re.match("https?://", base_url, re.IGNORECASE):
        raise ContractOpsError(f"{base_url} is not a registry's address; begin it with http:// or https://")


def _refuse_credentials(url: str) -> None:
    if "@" in url.partition("/subjects/")[0]:
        raise ContractOpsError(f"the registry's URL holds a password, which logs would show; use {AUTH_VARIABLE}")


def _version_path(subject: str, version: object) -> str:
    return f"/subjects/{quote(subject, safe='')}/versions/{quote(str(version), safe='')}"


def _fetch(base: str, path: str, timeout: float, subject: str | None) -> RegisteredSchema:
    seen, texts = {path}, []

    def follow(path: str) -> dict[str, Any]:
        answer = _get(base + path, timeout)
        for reference in answer.get("references") or ():
            if (further := _version_path(reference["subject"], reference["version"])) not in seen:
                if len(seen) > MAX_REFERENCES:
                    raise ContractOpsError(f"{base}{path}: more than {MAX_REFERENCES} references; inline some")
                seen.add(further)
                texts.append(follow(further)["schema"])
        return answer

    answer = follow(path)
    return RegisteredSchema(answer.get("schemaType", "AVRO"), answer["schema"], tuple(texts), subject)


class _NoRedirects(HTTPRedirectHandler):
    """A redirect would carry the password to another address."""

    def redirect_request(self, *arguments: Any, **options: Any) -> None:
        return None


def _get(url: str, timeout: float) -> dict[str, Any]:
    headers = {"Accept": "application/vnd.schemaregistry.v1+json, application/json"}
    if auth := os.environ.get(AUTH_VARIABLE, "").strip():
        if ":" not in auth:
            raise ContractOpsError(f"{AUTH_VARIABLE} has no colon; write it as user:password")
        headers["Authorization"] = f"Basic {base64.b64encode(os.fsencode(auth)).decode()}"
    body, deadline = b"", time.monotonic() + timeout
    try:
        with build_opener(_NoRedirects).open(Request(url, headers=headers), timeout=timeout) as response:
            while chunk := response.read1(65_536):
                body += chunk
                if len(body) > MAX_BYTES:
                    raise ContractOpsError(f"{url}: the answer is larger than {MAX_BYTES:,} bytes; split the schema")
                if time.monotonic() > deadline:
                    raise TimeoutError("timed out")
    except HTTPError as error:
        unknown = False
        with error, suppress(OSError, HTTPException):
            unknown = error.code == 404 and bool(_NO_SUCH_SCHEMA.search(error.read(4096)))
        other = "give the address that it redirects to" if error.code < 400 else "check the registry, and try again"
        raise (UnknownSchemaError if unknown else ContractOpsError)(
            f"{url}: the registry answered {error.code}; {_REMEDIES.get(error.code, other)}"
        ) from None
    except (OSError, HTTPException, ValueError) as error:
        reason = getattr(error, "reason", error)
        raise ContractOpsError(f"{url}: the registry cannot be reached ({reason}); check the address") from None
    return _checked(body, url)


def _checked(body: bytes, url: str) -> dict[str, Any]:
    try:
        answer: dict[str, Any] = json.loads(body)
        named = all(isinstance(each["subject"], str) and each["version"] for each in answer.get("references") or ())
        if (
            named
            and isinstance(answer["schema"], str)
            and answer.get("schemaType", "AVRO") in ("AVRO", "JSON", "PROTOBUF")
        ):
            return answer
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        pass
    raise ContractOpsError(f"{url}: the answer is not an Avro, JSON or Protobuf schema; check that this is a registry")
