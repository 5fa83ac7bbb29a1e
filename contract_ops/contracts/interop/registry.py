"""A read-only client of a Confluent-compatible schema registry."""

from __future__ import annotations

import base64
import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote, unquote
from urllib.request import HTTPRedirectHandler, Request, build_opener
from uuid import UUID

from contract_ops.common.deadlines import call_within
from contract_ops.common.errors import ContractOpsError

AUTH_VARIABLE = "CONTRACT_OPS_REGISTRY_AUTH"
TIMEOUT_SECONDS = 10.0
MAX_RESPONSE_BYTES = 4_000_000  # the largest schema file, with room for JSON's escapes
MAX_REFERENCES = 50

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
_CONTEXT_PREFIX = re.compile(r":\.[^:]*:")  # of a qualified subject, as in `:.staging:orders-value`


class _NotServedError(ContractOpsError):
    """The registry has nothing at a path, or nothing that this user may read."""


class UnknownSchemaError(_NotServedError):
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
    return _fetch_with_references(match["base"], [path], timeout, subject)


def fetch_schema_by_id(
    base_url: str, schema_id: int | UUID, subject: str | None = None, timeout: float = TIMEOUT_SECONDS
) -> RegisteredSchema:
    """Fetch the schema whose id or GUID a Kafka message carries. Raise `UnknownSchemaError` if the registry has none.

    Each of a registry's contexts counts its own ids, and the registry finds the right context by `subject`. A schema
    that is not under that subject is looked for in the default context.
    """
    validate_registry_url(base_url)
    if isinstance(schema_id, UUID):
        paths = [f"/schemas/guids/{schema_id}"]
    else:
        path = f"/schemas/ids/{schema_id}"
        paths = [f"{path}?subject={quote(subject, safe='')}", path] if subject else [path]
    return _fetch_with_references(base_url.rstrip("/"), paths, timeout, subject=None)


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


def _fetch_with_references(
    base_url: str, root_paths: Sequence[str], timeout: float, subject: str | None
) -> RegisteredSchema:
    """Fetch the schema at the first of these paths that has one, and once each of those that it refers to."""
    seen_paths = {root_paths[0]}
    referenced_texts: list[str] = []

    def fetch(paths: Sequence[str], asked_subject: str | None) -> dict[str, Any]:
        response = _fetch_first(base_url, paths, timeout)
        for reference in response.get("references") or ():
            referenced_subject = _qualify(reference["subject"], str(response.get("subject") or asked_subject or ""))
            path = _version_path(referenced_subject, reference["version"])
            if path in seen_paths:
                continue
            if len(seen_paths) > MAX_REFERENCES:
                raise ContractOpsError(f"{base_url}{paths[-1]}: more than {MAX_REFERENCES} references; inline some")
            seen_paths.add(path)
            # Old messages still need the versions that have been soft-deleted since.
            referenced_texts.append(fetch([path, f"{path}?deleted=true"], referenced_subject)["schema"])
        return response

    root = fetch(root_paths, subject)
    return RegisteredSchema(root.get("schemaType", "AVRO"), root["schema"], tuple(referenced_texts), subject)


def _qualify(subject: str, referring_subject: str) -> str:
    """Return a reference's subject, which is in the context of the schema that refers to it unless it names its own."""
    context = _CONTEXT_PREFIX.match(referring_subject)
    return context[0] + subject if context and not _CONTEXT_PREFIX.match(subject) else subject


def _fetch_first(base_url: str, paths: Sequence[str], timeout: float) -> dict[str, Any]:
    """Return the response at the first of these paths that the registry serves, or raise the error of the last."""
    *preferred_urls, last_url = (base_url + path for path in paths)
    for url in preferred_urls:
        with suppress(_NotServedError):
            return _parse_response(_download(url, timeout), url)
    return _parse_response(_download(last_url, timeout), last_url)


class _NoRedirects(HTTPRedirectHandler):
    """A handler that follows no redirect, as one would carry the password to another address."""

    def redirect_request(self, *arguments: Any, **options: Any) -> None:
        """Decline the redirect, so that urllib raises `HTTPError`."""
        return


def _download(url: str, timeout: float) -> bytes:
    """Return the body of a GET request. The timeout also covers an answer that arrives slowly."""
    headers = _request_headers()

    def get() -> bytes:
        try:
            with build_opener(_NoRedirects).open(Request(url, headers=headers), timeout=timeout) as response:
                return bytes(response.read(MAX_RESPONSE_BYTES + 1))
        except HTTPError as error:
            raise _translate_http_error(error, url) from None

    try:
        body = call_within(timeout, get)
    except (OSError, HTTPException, ValueError) as error:
        reason = getattr(error, "reason", error)
        raise ContractOpsError(f"{url}: the registry cannot be reached ({reason}); check the address") from None
    if len(body) > MAX_RESPONSE_BYTES:
        raise ContractOpsError(f"{url}: the answer is larger than {MAX_RESPONSE_BYTES:,} bytes; split the schema")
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
    if is_unknown_schema:
        return UnknownSchemaError(message)
    is_not_served = error.code in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)
    return _NotServedError(message) if is_not_served else ContractOpsError(message)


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
