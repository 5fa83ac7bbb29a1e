"""A read-only client of a Confluent-compatible schema registry."""

from __future__ import annotations

import base64
import json
import os
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote, unquote
from urllib.request import HTTPRedirectHandler, Request, build_opener

from contract_ops.common.errors import ContractOpsError

AUTH_VARIABLE = "CONTRACT_OPS_REGISTRY_AUTH"
TIMEOUT_SECONDS = 10.0
MAX_RESPONSE_BYTES = 4_000_000  # the largest schema file, with room for JSON's escapes
MAX_REFERENCES = 50

_CHUNK_BYTES = 65_536
_MAX_ERROR_BODY_BYTES = 4096
_SUBJECT_URL = re.compile(
    r"(?P<base>https?://[^?#]+?)/subjects/(?P<subject>[^/?#]+)(?:/versions/(?P<version>[0-9]{1,10}|latest))?/?",
    re.IGNORECASE,
)
_REMEDY_BY_STATUS = {
    401: f"set {AUTH_VARIABLE} to a valid user:password",
    403: f"the user in {AUTH_VARIABLE} needs the right to read it",
    404: "check the subject's name and version, or the schema's id",
}
_SCHEMA_NOT_FOUND_CODE = re.compile(rb'"error_code"\s*:\s*40403\b')


class UnknownSchemaError(ContractOpsError):
    """The registry itself says that it has no schema with this id. A 404 from a wrong address is not this error."""


@dataclass(frozen=True)
class RegisteredSchema:
    """A schema as a registry holds it."""

    type: str  # AVRO, JSON or PROTOBUF
    text: str
    references: tuple[str, ...] = ()  # the texts of the schemas that it refers to, each after those that it needs
    subject: str | None = None


def fetch_subject(url: str, timeout: float = TIMEOUT_SECONDS) -> RegisteredSchema:
    """Fetch the latest schema at `BASE/subjects/NAME`, or one version at `BASE/subjects/NAME/versions/N`."""
    _reject_credentials(url)
    match = _SUBJECT_URL.fullmatch(url)
    if not match:
        address = re.split("[?#]", url)[0]
        raise ContractOpsError(f"{address} is not a registry's subject; write http://HOST/subjects/NAME[/versions/N]")
    subject = unquote(match["subject"])
    path = _version_path(subject, match["version"] or "latest")
    return _fetch_with_references(match["base"], path, timeout, subject)


def fetch_schema_by_id(base_url: str, schema_id: int, timeout: float = TIMEOUT_SECONDS) -> RegisteredSchema:
    """Fetch the schema whose id a Kafka message carries. Raise `UnknownSchemaError` if the registry has none."""
    validate_registry_url(base_url)
    return _fetch_with_references(base_url.rstrip("/"), f"/schemas/ids/{schema_id}", timeout, subject=None)


def validate_registry_url(base_url: str) -> None:
    """Raise unless this is an HTTP or HTTPS address with no password in it."""
    _reject_credentials(base_url)
    if not re.match("https?://", base_url, re.IGNORECASE):
        raise ContractOpsError(f"{base_url} is not a registry's address; begin it with http:// or https://")


def _reject_credentials(url: str) -> None:
    """Raise if a URL holds a user or a password, without showing the URL."""
    if "@" in url.partition("/subjects/")[0]:
        raise ContractOpsError(f"the registry's URL holds a password, which logs would show; use {AUTH_VARIABLE}")


def _version_path(subject: str, version: object) -> str:
    """Return the API's path for one version of a subject."""
    return f"/subjects/{quote(subject, safe='')}/versions/{quote(str(version), safe='')}"


def _fetch_with_references(base_url: str, root_path: str, timeout: float, subject: str | None) -> RegisteredSchema:
    """Fetch a schema, and once each of those that it refers to, directly or not."""
    seen_paths = {root_path}
    referenced_texts: list[str] = []

    def fetch(path: str) -> dict[str, Any]:
        url = base_url + path
        response = _parse_response(_download(url, timeout), url)
        for reference in response.get("references") or ():
            referenced_path = _version_path(reference["subject"], reference["version"])
            if referenced_path in seen_paths:
                continue
            if len(seen_paths) > MAX_REFERENCES:
                raise ContractOpsError(f"{url}: more than {MAX_REFERENCES} references; inline some")
            seen_paths.add(referenced_path)
            referenced_texts.append(fetch(referenced_path)["schema"])
        return response

    root = fetch(root_path)
    return RegisteredSchema(root.get("schemaType", "AVRO"), root["schema"], tuple(referenced_texts), subject)


class _NoRedirects(HTTPRedirectHandler):
    """A handler that follows no redirect, as one would carry the password to another address."""

    def redirect_request(self, *arguments: Any, **options: Any) -> None:
        """Decline the redirect, so that urllib raises `HTTPError`."""
        return


def _download(url: str, timeout: float) -> bytes:
    """Return the body of a GET request. The timeout also covers a body that arrives slowly."""
    headers = _request_headers()
    deadline = time.monotonic() + timeout
    body = b""
    try:
        with build_opener(_NoRedirects).open(Request(url, headers=headers), timeout=timeout) as response:
            while chunk := response.read1(_CHUNK_BYTES):
                body += chunk
                if len(body) > MAX_RESPONSE_BYTES:
                    message = f"{url}: the answer is larger than {MAX_RESPONSE_BYTES:,} bytes; split the schema"
                    raise ContractOpsError(message)
                if time.monotonic() > deadline:
                    raise TimeoutError("timed out")
    except HTTPError as error:
        raise _translate_http_error(error, url) from None
    except (OSError, HTTPException, ValueError) as error:
        reason = getattr(error, "reason", error)
        raise ContractOpsError(f"{url}: the registry cannot be reached ({reason}); check the address") from None
    return body


def _request_headers() -> dict[str, str]:
    """Return a request's headers, with basic authentication if the environment gives a user and a password."""
    headers = {"Accept": "application/vnd.schemaregistry.v1+json, application/json"}
    if credentials := os.environ.get(AUTH_VARIABLE, "").strip():
        if ":" not in credentials:
            raise ContractOpsError(f"{AUTH_VARIABLE} has no colon; write it as user:password")
        headers["Authorization"] = f"Basic {base64.b64encode(os.fsencode(credentials)).decode()}"
    return headers


def _translate_http_error(error: HTTPError, url: str) -> ContractOpsError:
    """Close an error response, and return the error to raise for it, with a remedy."""
    is_unknown_schema = False
    with error, suppress(OSError, HTTPException):
        if error.code == HTTPStatus.NOT_FOUND:
            is_unknown_schema = bool(_SCHEMA_NOT_FOUND_CODE.search(error.read(_MAX_ERROR_BODY_BYTES)))
    if error.code < HTTPStatus.BAD_REQUEST:
        remedy = "give the address that it redirects to"
    else:
        remedy = _REMEDY_BY_STATUS.get(error.code, "check the registry, and try again")
    message = f"{url}: the registry answered {error.code}; {remedy}"
    return UnknownSchemaError(message) if is_unknown_schema else ContractOpsError(message)


def _parse_response(body: bytes, url: str) -> dict[str, Any]:
    """Parse a registry's response, and raise unless it holds a schema of a known type with well-formed references."""
    with suppress(ValueError, KeyError, TypeError, AttributeError, RecursionError):
        response: dict[str, Any] = json.loads(body)
        references = response.get("references") or ()
        has_valid_references = all(isinstance(entry["subject"], str) and entry["version"] for entry in references)
        has_known_type = response.get("schemaType", "AVRO") in ("AVRO", "JSON", "PROTOBUF")
        if has_valid_references and has_known_type and isinstance(response["schema"], str):
            return response
    raise ContractOpsError(f"{url}: the answer is not an Avro, JSON or Protobuf schema; check that this is a registry")
